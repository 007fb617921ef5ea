"""Which detector finds silent corruption, how soon, and at what cost?"""

from collections.abc import Iterator
from typing import NamedTuple

from matplotlib.figure import Figure

from experiments.studies import figures
from experiments.studies.data import Data, Estimate, Row, percent, table
from experiments.studies.lab import FINE_TUNING, Lab, require, require_one_digest
from experiments.studies.published import DISTILGPT2

DETECTORS = {
    "nonfinite": "detect.nonfinite=on",
    "spike": "detect.spike=on",
    "abft": "detect.abft=on",
    "redundant": "detect.redundant=25%",
}
ALL_LOGGING = [*DETECTORS.values(), "detect.action=log"]

SITES = ["matmul", "attention", "norm", "optimizer"]
REGIONS = ["weights", "master", "moment1", "gradients", "activations"]


class Population(NamedTuple):
    """The faults of one campaign, which draws evenly from the entries."""

    entries: list[str]
    trials: int
    keys: tuple[str, ...] = ()
    ranks: int | None = None


ANY_BIT, TOP_BIT = "compute, any bit", "compute, bit 30"
POPULATIONS = {
    ANY_BIT: Population([f"kind: compute, site: {site}" for site in SITES], 240),
    TOP_BIT: Population([f"kind: compute, site: {site}, bit: 30" for site in SITES], 160),
    "memory, bit 30": Population(
        [f"kind: bit, region: {region}, bit: 30" for region in REGIONS], 100, ("memory.ecc=none",)
    ),
    "message, bit 30": Population(["kind: message, bit: 30"], 40, ranks=2),
}


def costs(lab: Lab, job: list[str]) -> Iterator[Row]:
    """Each detector alone: its own timer, and whole steps against those of no detector."""
    variants = {"none": [], **{name: [key] for name, key in DETECTORS.items()}}
    keys = [*job, "batch.seq_len=128", "steps=4", "detect.action=log"]
    runs = []
    for lap, name in lab.rounds(7, lab.pick(list(variants), ["none", "abft"])):
        runs.append(run := lab.trainmem.run(None, *keys, *variants[name]))
        timed = run.result["detect"][name]["overhead"] if variants[name] else 0.0
        step_s = run.step_seconds()
        yield {"part": "cost", "detector": name, "round": lap, "timed": timed, "step_s": step_s}
    require_one_digest(runs, "all detectors")


def clean_runs(lab: Lab, job: list[str]) -> Iterator[Row]:
    def train(seed: int) -> Row:
        keys = [f"steps={lab.pick(1000, 10)}", f"seed={seed}", "checkpoint.every=off"]
        return lab.trainmem.run(None, *job, *ALL_LOGGING, *keys).result

    for seed, result in lab.together(train, lab.pick([1, 2], [1])):
        for name in DETECTORS:
            row = {"part": "clean", "detector": name, "seed": seed}
            yield row | {"steps": result["steps_completed"], **result["detect"][name]}
        require(not result["detect"]["abft"]["alarms"], "ABFT raises no false alarm")
        require(not result["detect"]["redundant"]["alarms"], "the arithmetic is repeatable")


def coverage_rows(detectors: dict[str, Row], **names: str) -> Iterator[Row]:
    for name, of in detectors.items():
        steps = of["steps_to_detection"]
        yield {
            **names,
            "detector": name,
            "faults": of["coverage"]["of"],
            "found": of["coverage"]["count"],
            "harmful": of["harmful_coverage"]["of"],
            "harmful_found": of["harmful_coverage"]["count"],
            **{f"steps_{end}": steps[end] for end in ("mean", "low", "high")},
        }


def drift_rows(name: str, drift: Row) -> Iterator[Row]:
    for of in ("weights", "loss"):
        trials, seeds = drift[of]["trials"], drift[of]["seeds"]
        yield {
            "part": "drift",
            "population": name,
            "of": of,
            "trials": drift["trials"],
            "median": float("inf") if trials["median"] is None else trials["median"],
            "seeds_min": seeds["min"],
            "seeds_max": seeds["max"],
            "beyond_seeds": drift[of]["beyond_seeds"]["count"],
        }


def campaigns(lab: Lab, job: list[str]) -> Iterator[Row]:
    keys = [*job, *ALL_LOGGING, "steps=2", "campaign.follow=1", "--tolerance", "0.01"]
    for name in lab.pick(list(POPULATIONS), [TOP_BIT]):
        entries, trials, own_keys, ranks = POPULATIONS[name]
        faults = f"faults=[{', '.join(f'{{{entry}, step: 2}}' for entry in entries)}]"
        result = lab.trainmem.campaign(ranks, lab.pick(trials, 16), *keys, *own_keys, faults).result
        require(result["detectors"]["any"]["coverage"]["count"], f"some of {name} is detected")
        yield from coverage_rows(result["detectors"], part="coverage", population=name)
        yield from drift_rows(name, result["drift"])
        for site, group in result["by"].get("site", {}).items():
            if site in SITES:
                yield from coverage_rows(
                    group["detectors"], part="site", population=name, site=site
                )


def measure(lab: Lab) -> Iterator[Row]:
    job = [*lab.published(DISTILGPT2), *FINE_TUNING]
    yield from costs(lab, job)
    yield from clean_runs(lab, job)
    yield from campaigns(lab, job)


def coverage(rows: Data, found: str = "found", of: str = "faults") -> Estimate | None:
    return percent(rows.total(found), rows.total(of)) if rows.total(of) else None


def harmful_coverage(rows: Data) -> Estimate | None:
    return coverage(rows, "harmful_found", "harmful")


def steps_to_detection(rows: Data) -> Estimate | None:
    """The interval is missing if a detector found fewer than two faults."""
    row = rows[0]
    if "steps_mean" not in row:
        return None
    mean: float = row["steps_mean"]
    return Estimate(mean, row.get("steps_low", mean), row.get("steps_high", mean))


def step_ratio(data: Data, detector: str) -> Estimate:
    return data.part("cost", detector=detector).over(data.part("cost", detector="none"), "step_s")


def draw(data: Data) -> Figure:
    figure, (every, harmful, cost) = figures.panels(1, 3, height=3.6)
    by_detector = data.part("coverage").groups("detector")
    for axes, estimate in ((every, coverage), (harmful, harmful_coverage)):
        series = {
            detector: {
                population.replace(", ", ",\n"): share
                for population, rows in of.groups("population").items()
                if (share := estimate(rows))
            }
            for detector, of in by_detector.items()
        }
        figures.dots(axes, series)
    figures.label(every, "All faults", "detected, %")
    figures.label(harmful, "Faults that did harm", "detected, %")
    figures.legend_above(figure, every)

    timed = {
        detector: rows.spread("timed").times(100)
        for detector, rows in data.part("cost").groups("detector").items()
        if detector in DETECTORS
    }
    figures.dots(cost, {"": timed}, color=figures.GREY)
    cost.set_xlim(left=0)
    figures.label(cost, "Overhead", "% of a step of 128 tokens")
    return figure


def main_row(data: Data, detector: str) -> list[object]:
    top_bit = data.part("coverage", detector=detector, population=TOP_BIT)
    clean, cost = data.part("clean", detector=detector), data.part("cost", detector=detector)
    cells = [
        coverage(data.part("coverage", detector=detector, population=ANY_BIT)),
        coverage(top_bit),
        harmful_coverage(top_bit),
        steps_to_detection(top_bit),
        coverage(clean, "alarms", "steps"),
        cost.spread("timed").times(100) if cost else None,
    ]
    return [detector, *(cell or "" for cell in cells)]


def coverage_table(head: str, groups: dict[str, Data]) -> str:
    """Counts, since some groups have only a few harmful faults."""
    names = [*DETECTORS, "any"]

    def cells(rows: Data) -> list[str]:
        by_detector = {row["detector"]: row for row in rows}
        counts = [(rows[0]["faults"], rows[0]["harmful"])]
        counts += [(by_detector[n]["found"], by_detector[n]["harmful_found"]) for n in names]
        return [f"{faults} ({harmful})" for faults, harmful in counts]

    heads = [head, "Faults (harmful)", *names]
    return table(heads, ([name, *cells(rows)] for name, rows in groups.items()))


def tables(data: Data) -> Iterator[str]:
    heads = ["Detector", "Coverage of any bit, %", "Of bit 30, %", "Of harmful bit 30, %"]
    heads += ["Steps to detection", "False alarms, % of steps", "Overhead, %"]
    yield table(heads, (main_row(data, detector) for detector in [*DETECTORS, "any"]))

    places = data.part("site", population=TOP_BIT).groups("site")
    for name, rows in data.part("coverage").groups("population").items():
        if name not in (ANY_BIT, TOP_BIT):
            places[name.partition(",")[0]] = rows
    yield coverage_table("Bit 30 in", places)

    yield table(
        ["Faults", "Drift of", "Median", "Other seeds", "Beyond every seed, %"],
        (
            [
                row["population"],
                row["of"],
                f"{row['median']:.2g}",
                f"{row['seeds_min']:.2g} to {row['seeds_max']:.2g}",
                percent(row["beyond_seeds"], row["trials"]),
            ]
            for row in data.part("drift")
        ),
    )

    costs_by_detector = data.part("cost").groups("detector")
    yield table(
        ["Detector", "Step time over none", "Overhead at 32 tokens, %"],
        (
            [name, step_ratio(data, name), rows.spread("overhead").times(100)]
            for name, rows in data.part("clean").groups("detector").items()
            if name in costs_by_detector
        ),
    )
