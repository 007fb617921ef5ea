"""How long does each rung take, as state grows?"""

import math
import statistics
from collections.abc import Iterator
from itertools import product

from matplotlib.figure import Figure

from experiments.harness import PHASES, Run, has_spares
from experiments.studies import figures
from experiments.studies.data import Data, Estimate, Row, spread, table
from experiments.studies.lab import STREAM, Lab, require, require_one_digest

WORKERS = 2
OWNED_BYTES = 12  # of a parameter: master and two moments
FAULTS = {
    "correct": "{kind: bit, region: moment1, step: 1}",
    "refetch": "{kind: double, region: weights, step: 2}",
    "rebuild": "{kind: double, region: master, step: 3}",
    "replay": "{kind: double, region: activations, step: 4}",
    "replace": "{kind: kill, rank: 1, step: 5}",
    "rollback": "{kind: double, region: master, step: 5}",
    "relaunch": "{kind: kill, rank: 1, step: 5}",
}


def climb(lab: Lab, model: str, rungs: list[str]) -> Run:
    """The last two rungs are what is left without a mirror. They go back to step 0's checkpoint."""
    spares = int("replace" in rungs)
    means = "recovery.redundancy=mirror" if "rebuild" in rungs else "checkpoint.every=100 steps"
    keys = [
        means,
        f"recovery.spares={spares}",
        f"faults=[{', '.join(FAULTS[rung] for rung in rungs)}]",
    ]
    return lab.trainmem.run(WORKERS + spares, model, *STREAM, "steps=5", *keys)


def measure(lab: Lab) -> Iterator[Row]:
    models = [lab.llama(layers, 384) for layers in (1, 2, 6, 18)]
    mirrored = ["correct", "refetch", "rebuild", "replay"] + ["replace"] * has_spares(lab.machine)
    cases = product(lab.pick(models, [lab.llama(1, 32)]), [mirrored, ["rollback"], ["relaunch"]])
    runs: dict[str, list[Run]] = {}
    for lap, (model, rungs) in lab.rounds(3, list(cases)):
        run = climb(lab, model, rungs)
        runs.setdefault(model, []).append(run)
        for rung in rungs:
            times = run.result["recovery"][rung]
            require(times["count"] == 1, f"{rung} is used once, and not {times['count']} times")
            yield {
                "part": "rung",
                "rung": rung,
                "round": lap,
                "state_bytes": OWNED_BYTES * run.result["model"]["parameters"],
                "step_s": run.result["step_seconds"]["p50"],
                "total_s": times["max_s"],
                **{f"{phase}_s": times["phases"][phase] for phase in PHASES},
            }
    for of_model in runs.values():
        require_one_digest(of_model, "all rungs")


def by_state(data: Data, phases: list[str]) -> dict[str, dict[float, Estimate]]:
    """Milliseconds in these phases, by rung and megabytes of state."""
    return {
        rung: {
            size / 1e6: spread([1e3 * sum(row[f"{phase}_s"] for phase in phases) for row in rows])
            for size, rows in of_rung.groups("state_bytes").items()
        }
        for rung, of_rung in data.part("rung").groups("rung").items()
    }


def draw(data: Data) -> Figure:
    figure, all_axes = figures.panels(1, 3, height=3.5)
    views = {
        "Whole recovery": ["total"],
        "Without the replay": PHASES[:-1],
        "Fetching and verifying": ["fetch", "verify"],
    }
    for axes, (title, phases) in zip(all_axes, views.items(), strict=True):
        series = by_state(data, phases)
        if "detect" not in phases and "total" not in phases:
            series["correct"] = {}
        figures.lines(axes, series, lambda size: f"{size:.3g}")
        figures.logarithmic(axes.yaxis)
        figures.label(axes, title, "master and moments, MB", "time, ms")
    figures.legend_above(figure, all_axes[0])
    return figure


def exponent(times: dict[float, Estimate]) -> str:
    """The slope on logarithmic axes: 0 if the time is constant, and 1 if it follows the state."""
    if len(times) < 2:
        return ""
    logs = [math.log(time.middle) for time in times.values()]
    return f"{statistics.linear_regression(list(map(math.log, times)), logs).slope:.2f}"


def tables(data: Data) -> Iterator[str]:
    totals = by_state(data, ["total"])
    steps = [
        rows.spread("step_s").times(1e3)
        for rows in data.part("rung", rung="rollback").groups("state_bytes").values()
    ]
    yield table(
        ["Time, ms", *(f"{size:.3g} MB" for size in totals["rollback"]), "Exponent"],
        [
            *([rung, *times.values(), exponent(times)] for rung, times in totals.items()),
            ["a step with no mirror", *steps, ""],
        ],
    )
    if "replace" not in totals:
        yield "`replace` is left out: it needs a build with Open MPI 5."
