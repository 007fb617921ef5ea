"""Which protocol and consistency model suit which training, as ranks and link latency grow?"""

from collections.abc import Iterator
from itertools import combinations, pairwise
from typing import NamedTuple

from matplotlib.figure import Figure

from experiments.harness import PROTOCOLS, Run
from experiments.studies import figures
from experiments.studies.data import Data, Estimate, Row, table
from experiments.studies.lab import Lab, require, require_one_digest

BASE = "directory"
VARIANTS = {name: [f"cache.protocol={name}"] for name in PROTOCOLS}
VARIANTS["hierarchical"].append("cache.group=2")
STRICTER = {
    f"{BASE}, {model}": [*VARIANTS[BASE], f"cache.consistency={model}"] for model in ("tso", "sc")
}
BLOCKS = {"dense": "16KiB", "expert": "8KiB", "embedding": "4KiB"}
STEPS = {"dense": 5, "expert": 5, "embedding": 10}

# Ranks, and the link's latency in microseconds. Many ranks are timed only on the slowest link,
# where they mostly wait, and so suffer least from sharing cores.
SLOWEST_US = 400
TIMED = [(2, 1), (2, 20), (2, SLOWEST_US), (4, SLOWEST_US)]
COUNTED = (8, 1)


class Case(NamedTuple):
    workload: str
    ranks: int
    latency_us: int
    variant: str


def cases_at(points: list[tuple[int, int]]) -> list[Case]:
    return [
        Case(workload, ranks, latency, variant)
        for workload in BLOCKS
        for ranks, latency in points
        for variant in [*VARIANTS, *(STRICTER if latency == SLOWEST_US else [])]
    ]


def row_of(case: Case, run: Run) -> Row:
    cache, worker_steps = run.result["cache"], case.ranks * len(run.steps)
    require(cache["protocol_messages"], f"messages are sent in {case}")
    payload = sum(cache["message_bytes"].values()) - cache["message_bytes"]["gradients"]
    return case._asdict() | {
        "messages": cache["protocol_messages"] / worker_steps,
        "kilobytes": payload / worker_steps / 1e3,
        "hit_rate": cache["hit_rate"],
    }


def measure(lab: Lab) -> Iterator[Row]:
    workloads = lab.workloads()
    runs: dict[tuple[str, int], list[Run]] = {}

    def run_of(case: Case) -> Run:
        keys = [
            f"steps={lab.pick(STEPS[case.workload], 2)}",
            "batch.microbatches=2",
            *(VARIANTS | STRICTER)[case.variant],
        ]
        keys += [f"cache.block_size={BLOCKS[case.workload]}", f"link.latency={case.latency_us}us"]
        run = lab.trainmem.run(case.ranks, *workloads[case.workload], *keys)
        runs.setdefault((case.workload, case.ranks), []).append(run)
        return run

    few = [Case("embedding", 2, SLOWEST_US, name) for name in ("push", BASE)]
    for lap, case in lab.rounds(3, lab.pick(cases_at(TIMED), few)):
        run = run_of(case)
        yield {"part": "run", "round": lap, **row_of(case, run), "step_s": run.step_seconds()}
    for case in lab.pick(cases_at([COUNTED]), [Case("embedding", 2, 1, f"{BASE}, sc")]):
        yield {"part": "run", **row_of(case, run_of(case))}
    for key, alike in runs.items():
        require_one_digest(alike, f"all protocols for {key}")


def timed_points(rows: Data) -> dict[tuple[int, int], dict[str, Data]]:
    """The rows of each variant, at each number of ranks and latency that was timed."""
    points = dict.fromkeys((row["ranks"], row["latency_us"]) for row in rows if "step_s" in row)
    return {
        (ranks, latency): rows.where(ranks=ranks, latency_us=latency).groups("variant")
        for ranks, latency in points
    }


def speeds(variants: dict[str, Data]) -> dict[str, Estimate]:
    return {name: variants[BASE].over(rows, "step_s") for name, rows in variants.items()}


def by_ranks(rows: Data, column: str) -> dict[str, dict[int, Estimate]]:
    return {
        name: {n: of.spread(column) for n, of in rows.where(variant=name).groups("ranks").items()}
        for name in PROTOCOLS
    }


def draw(data: Data) -> Figure:
    workloads = data.part("run").groups("workload")
    cores = data.part("machine")[0]["cores"]
    figure, all_axes = figures.panels(3, len(workloads), height=2.7)
    for column, (workload, rows) in enumerate(workloads.items()):
        counts, links, slowest = all_axes[column :: len(workloads)]
        figures.lines(counts, by_ranks(rows, "messages"))
        figures.logarithmic(counts.yaxis)
        figures.label(counts, f"{workload}: messages", "ranks", "for a worker's step")

        points = {point: speeds(variants) for point, variants in timed_points(rows).items()}
        pairs = {latency: speed for (ranks, latency), speed in points.items() if ranks == 2}
        figures.lines(
            links,
            {name: {us: of[name] for us, of in pairs.items() if name in of} for name in PROTOCOLS},
        )
        figures.logarithmic(links.yaxis)
        figures.label(links, f"{workload}: 2 ranks", "link latency, µs", f"speed over {BASE}")

        figures.dots(
            slowest,
            {
                f"{ranks} ranks" + f" on {cores} cores" * (ranks > cores): speed
                for (ranks, latency), speed in points.items()
                if latency == SLOWEST_US
            },
        )
        slowest.axvline(1, color=figures.GREY, linewidth=0.8)
        figures.logarithmic(slowest.xaxis)
        figures.label(slowest, f"{workload}: {SLOWEST_US} µs", f"speed over {BASE}")
        slowest.legend(loc="upper center", bbox_to_anchor=(0.4, -0.2), ncols=2, columnspacing=0.6)
    figures.legend_above(figure, all_axes[0])
    return figure


def beats(variants: dict[str, Data], one: str, other: str) -> bool:
    """In every round, and by a tenth at the median."""
    if one not in variants or other not in variants:
        return False
    speed = variants[other].over(variants[one], "step_s")
    return speed.low > 1 and speed.middle > 1.1


def place(point: tuple[int, int]) -> str:
    return "{} ranks, {} us".format(*point)


def crossovers(rows: Data) -> Iterator[str]:
    """Pairs of protocols that change places, in time or in messages."""
    points, counts = timed_points(rows), by_ranks(rows, "messages")
    for pair in combinations(PROTOCOLS, 2):
        leads = [
            (one, other, point)
            for point, variants in points.items()
            for one, other in (pair, pair[::-1])
            if beats(variants, one, other)
        ]
        for (was, _, before), (one, other, after) in pairwise(leads):
            if was != one:
                yield f"`{one}` overtakes `{other}` between {place(before)} and {place(after)}"
        for one, other in (pair, pair[::-1]):
            ranks = sorted(counts[one].keys() & counts[other].keys())
            fewer = [n for n in ranks if counts[one][n].high < 0.95 * counts[other][n].low]
            more = [n for n in ranks if counts[other][n].high < 0.95 * counts[one][n].low]
            if fewer and more and more[-1] < fewer[0]:
                yield f"`{one}` undercuts `{other}` in messages by {fewer[0]} ranks"


def summary(workload: str, rows: Data) -> Iterator[list[object]]:
    for point, variants in timed_points(rows).items():
        speed = speeds(variants)
        best = max(speed, key=lambda name: speed[name].middle)
        level = [name for name in speed if name != best and not beats(variants, best, name)]
        stricter = [speed.get(name, "") for name in STRICTER]
        yield [workload, place(point), best, speed[best], "; ".join(level), *stricter]


def tables(data: Data) -> Iterator[str]:
    workloads = data.part("run").groups("workload")
    yield table(
        ["Workload", "At", "Fastest", f"Speed over `{BASE}`", "Not clearly slower", *STRICTER],
        (line for workload, rows in workloads.items() for line in summary(workload, rows)),
    )
    most = {
        workload: rows.where(ranks=max(rows.groups("ranks"))).groups("variant")
        for workload, rows in workloads.items()
    }
    yield table(
        ["Messages; kB, for a worker's step", *PROTOCOLS],
        (
            [f"{workload}, {max(workloads[workload].groups('ranks'))} ranks"]
            + [
                "{messages:,.0f}; {kilobytes:,.0f}".format(**of[name][0]) if name in of else ""
                for name in PROTOCOLS
            ]
            for workload, of in most.items()
        ),
    )
    yield "\n".join(
        f"- {workload}: {'; '.join(crossovers(rows)) or 'no protocols clearly change places'}."
        for workload, rows in workloads.items()
    )
    yield f"Jobs of more than {data.part('machine')[0]['cores']} ranks had more ranks than cores."
