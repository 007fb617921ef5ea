"""What does it cost to move optimizer state or weights to each tier?"""

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

from matplotlib.figure import Figure

from experiments.harness import Run
from experiments.studies import figures
from experiments.studies.data import Data, Estimate, Row, spread, table
from experiments.studies.lab import STREAM, Lab, require, require_one_digest

MOVED = {"optimizer state": ["master", "moment1", "moment2"], "weights": ["weights"]}
TIERS = ["ntb", "cxl", "cxl-pool", "rdma"]
MICROBATCHES = [1, 2, 4, 8, 16, 32]
# The baselines: one rank's DRAM bandwidth, from a share of a busy socket to all of a large one.
DRAM_GBPS = [12.5, 25, 50, 100, 200, 400]
SHOWN_TIER, SHOWN_MICROBATCHES = "cxl", 8
LARGE = ["model=llama-3-8b", "precision=bf16", "batch.seq_len=2048", "pipeline.stages=4"]
LARGE_RANKS = 32


class Case(NamedTuple):
    moved: str
    tier: str
    microbatches: int

    def keys(self) -> list[str]:
        places = [f"memory.place.{region}={self.tier}" for region in MOVED[self.moved]]
        return [*places, f"batch.microbatches={self.microbatches}"]


def charged(run: Run, key: str) -> float:
    return float(run.result["tiers"][0]["measured"][key])


def counts(lab: Lab) -> Iterator[Row]:
    """Each tier at one number of microbatches, and one tier at each number."""
    job = [lab.pick(lab.llama(2, 512), lab.llama(1, 32)), "batch.seq_len=16", *STREAM]
    settings = [(tier, SHOWN_MICROBATCHES) for tier in lab.pick(TIERS, [])]
    settings += [(SHOWN_TIER, count) for count in lab.pick(MICROBATCHES, [SHOWN_MICROBATCHES])]
    cases = [Case(moved, *setting) for moved, setting in product(MOVED, dict.fromkeys(settings))]

    def run_of(case_and_steps: tuple[Case, int]) -> Run:
        case, steps = case_and_steps
        return lab.trainmem.run(None, *job, *case.keys(), f"steps={steps}")

    runs = dict(lab.together(run_of, list(product(cases, (1, 2)))))
    for case in cases:
        # Start-up and the digest are charged for too, so a step is the difference of two runs.
        one, two = runs[case, 1], runs[case, 2]
        step = {key: charged(two, key) - charged(one, key) for key in ("bytes", "modelled_s")}
        tier = two.result["tiers"][0]
        extra_bytes = step["bytes"] - tier["step_bytes"]  # of blocks that are copied whole
        as_planned = extra_bytes == 0 if tier["coherent"] else extra_bytes >= 0
        require(as_planned, f"{case} moves its planned bytes")
        yield {
            "part": "run",
            **case._asdict(),
            **step,
            "held_bytes": tier["bytes"],
            "planned_bytes": tier["step_bytes"],
        }
    for count in {case.microbatches for case in cases}:
        alike = [runs[case, 2] for case in cases if case.microbatches == count]
        require_one_digest(alike, "all tiers")


def plans(lab: Lab) -> Iterator[Row]:
    for moved, count in product(MOVED, lab.pick(MICROBATCHES, [SHOWN_MICROBATCHES])):
        keys = Case(moved, SHOWN_TIER, count).keys()
        plan = lab.trainmem.ask("plan", LARGE_RANKS, *LARGE, *keys)
        yield {
            "part": "plan",
            "moved": moved,
            "microbatches": count,
            "held_bytes": plan["tiers"][0]["bytes"] // LARGE_RANKS,
            "planned_bytes": plan["tiers"][0]["step_bytes"] // LARGE_RANKS,
            "all_bytes": plan["bytes"]["useful"] // LARGE_RANKS,
        }


def measure(lab: Lab) -> Iterator[Row]:
    yield from counts(lab)
    yield from plans(lab)


def crossings(row: Row) -> float:
    """The bytes that cross the link in a step, for each byte that the tier holds."""
    return float(row["bytes"] / row["held_bytes"])


def tier_seconds(data: Data, plan: Row, tier: str) -> float:
    """The large model's bytes, at the rate that the tier gave the same regions in a run."""
    run = data.part("run", moved=plan["moved"], tier=tier, microbatches=SHOWN_MICROBATCHES)[0]
    return float(plan["planned_bytes"] * run["modelled_s"] / run["planned_bytes"])


def slowdown(data: Data, plan: Row, tier: str, dram_gbps: float) -> float:
    """Of a step that is all memory traffic. A tier is never faster than the rank can go in DRAM."""
    all_in_dram_s = plan["all_bytes"] / (dram_gbps * 1e9)
    moved_in_dram_s = plan["planned_bytes"] / (dram_gbps * 1e9)
    added_s = max(0, tier_seconds(data, plan, tier) - moved_in_dram_s)
    return float(1 + added_s / all_in_dram_s)


def draw(data: Data) -> Figure:
    figure, (traffic, baseline) = figures.panels(1, 2, height=3.3)
    runs = data.part("run", tier=SHOWN_TIER).groups("moved")
    figures.lines(
        traffic,
        {
            moved: {row["microbatches"]: spread([crossings(row)]) for row in rows}
            for moved, rows in runs.items()
        },
    )
    figures.logarithmic(traffic.yaxis)
    unit = "bytes that cross in a step,\nfor each byte held"
    figures.label(traffic, "Traffic, counted", "microbatches in a step", unit)

    def over_microbatches(rows: Data, gbps: float) -> Estimate:
        """At the number that is shown, with the range over all of them."""
        values = {row["microbatches"]: slowdown(data, row, SHOWN_TIER, gbps) for row in rows}
        return Estimate(values[SHOWN_MICROBATCHES], min(values.values()), max(values.values()))

    figures.lines(
        baseline,
        {
            moved: {gbps: over_microbatches(rows, gbps) for gbps in DRAM_GBPS}
            for moved, rows in data.part("plan").groups("moved").items()
        },
    )
    figures.logarithmic(baseline.yaxis)
    title = f"Llama 3 8B on {SHOWN_TIER}, modelled"
    figures.label(baseline, title, "a rank's DRAM bandwidth, GB/s", "step time, over that in DRAM")
    figures.legend_above(figure, traffic)
    return figure


def traffic_table(data: Data) -> str:
    runs = data.part("run", tier=SHOWN_TIER)
    numbers = sorted(runs.groups("microbatches"))
    return table(
        ["Bytes that cross for each byte held, by microbatches", *map(str, numbers)],
        (
            [moved, *(crossings(rows.where(microbatches=count)[0]) for count in numbers)]
            for moved, rows in runs.groups("moved").items()
        ),
    )


def slowdown_table(data: Data) -> str:
    def line(plan: Row, tier: str) -> list[object]:
        slowdowns = [slowdown(data, plan, tier, gbps) for gbps in DRAM_GBPS]
        return [plan["moved"], tier, tier_seconds(data, plan, tier), *slowdowns]

    shown = data.part("plan", microbatches=SHOWN_MICROBATCHES)
    return table(
        ["Moved", "To", "On the tier, s", *(f"{gbps:g} GB/s" for gbps in DRAM_GBPS)],
        (line(plan, tier) for plan, tier in product(shown, data.part("run").groups("tier"))),
    )


def plan_table(data: Data) -> str:
    return table(
        ["Llama 3 8B, a rank", "Microbatches", "Held, GB", "Crosses, GB", "All traffic, GB"],
        (
            [row["moved"], row["microbatches"]]
            + [row[key] / 1e9 for key in ("held_bytes", "planned_bytes", "all_bytes")]
            for row in data.part("plan")
        ),
    )


def tables(data: Data) -> Iterator[str]:
    yield traffic_table(data)
    yield slowdown_table(data)
    yield plan_table(data)
