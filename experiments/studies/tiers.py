"""What does it cost to move optimizer state or weights to each tier?"""

import tempfile
from collections.abc import Iterator
from itertools import product

from matplotlib.figure import Figure

from experiments.harness import Run
from experiments.studies import figures
from experiments.studies.data import Data, Estimate, Row, spread, table
from experiments.studies.lab import STREAM, Lab, require, require_one_digest

MOVED = {"optimizer state": ["master", "moment1", "moment2"], "weights": ["weights"]}
MODELLED = {name: name for name in ("cxl", "cxl-pool", "rdma", "ntb")}
MODELLED["2 GB/s, 10 us"] = "{bandwidth: 2GB/s, latency: 10us, coherent: off}"
STEPS = 4


def charged(run: Run, key: str) -> float:
    return float(run.result["tiers"][0]["measured"][key])


def compare(lab: Lab, tiers: dict[str, str]) -> Iterator[Row]:
    job = [lab.pick(lab.llama(2, 512), lab.llama(1, 32)), *STREAM]

    def run_of(case: tuple[str, str], steps: int = STEPS) -> Run:
        keys = [f"memory.place.{region}={tiers[case[1]]}" for region in MOVED.get(case[0], [])]
        return lab.trainmem.run(None, *job, f"steps={steps}", *keys)

    cases = list(product(MOVED, tiers))
    # Start-up and the digest are charged for too: a run of one step is taken off, to leave steps.
    short = dict(lab.together(lambda c: run_of(c, 1), [c for c in cases if c[1] in MODELLED]))
    runs = []
    for lap, case in lab.rounds(5, [("nothing", "dram"), *cases]):
        runs.append(run := run_of(case))
        row = {"part": "run", "moved": case[0], "tier": case[1], "round": lap}
        row["step_s"] = run.step_seconds()
        if case[0] in MOVED:
            row["held_bytes"] = run.result["tiers"][0]["bytes"]
        if case in short:
            for key in ("bytes", "transfers", "modelled_s"):
                row[key] = (charged(run, key) - charged(short[case], key)) / (STEPS - 1)
                require(row[key], f"{key} are charged for {case}")
        yield row
    require_one_digest(runs, "all tiers")


def measure(lab: Lab) -> Iterator[Row]:
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        file = {"file in RAM": f"file:{folder}"}
        controls = {"numa:0": "numa:0"} | file | {"no delay": "{latency: 0ns}"}
        yield from compare(lab, lab.pick(controls | MODELLED, file | {"rdma": "rdma"}))


def cases_of(data: Data) -> dict[str, dict[str, Data]]:
    return {moved: data.part("run", moved=moved).groups("tier") for moved in MOVED}


def slowdown(data: Data, rows: Data) -> Estimate:
    return rows.over(data.part("run", tier="dram"), "step_s")


def seconds_a_gigabyte(rows: Data) -> Estimate:
    """What the model charges a step for each GB that leaves DRAM. It is the same on any machine."""
    return spread([row["modelled_s"] / row["held_bytes"] * 1e9 for row in rows])


def draw(data: Data) -> Figure:
    figure, (measured, modelled) = figures.panels(1, 2, height=3.3)
    cases = cases_of(data)
    figures.dots(
        measured,
        {
            moved: {tier: slowdown(data, rows) for tier, rows in of.items()}
            for moved, of in cases.items()
        },
    )
    measured.axvline(1, color=figures.GREY, linewidth=0.8)
    figures.label(measured, "Measured on this machine", "step time, over that in DRAM")
    figures.dots(
        modelled,
        {
            moved: {
                t: seconds_a_gigabyte(rows).times(1e3) for t, rows in of.items() if t in MODELLED
            }
            for moved, of in cases.items()
        },
    )
    figures.logarithmic(modelled.xaxis)
    figures.label(modelled, "Charged by the model", "ms a step, for each GB moved out of DRAM")
    figures.legend_above(figure, measured)
    return figure


def tables(data: Data) -> Iterator[str]:
    def line(moved: str, tier: str, rows: Data) -> list[object]:
        first = rows[0]
        charges = (
            [first["bytes"] / 1e6, first["modelled_s"] * 1e3] if tier in MODELLED else ["", ""]
        )
        return [moved, tier, slowdown(data, rows), first["held_bytes"] / 1e6, *charges]

    yield table(
        ["Moved", "To", "Step time over DRAM's", "Held, MB", "Crosses, MB a step", "Modelled, ms"],
        (
            line(moved, tier, rows)
            for moved, of in cases_of(data).items()
            for tier, rows in of.items()
        ),
    )
    yield f"A step in DRAM takes {data.part('run', tier='dram').spread('step_s').times(1e3)} ms."
