"""Does training need temporal locality more than spatial, and larger caches for weights?"""

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

from matplotlib.figure import Figure

from experiments.harness import Run, servers
from experiments.studies import figures
from experiments.studies.data import Data, Estimate, Row, binary_size, number, table
from experiments.studies.lab import Lab, require, require_one_digest

SHARES = [6, 12, 25, 50, 75, 90, 100]  # of the weights that the cache holds, in percent
BLOCKS = [256, 1024, 4096, 16384]
MICROBATCHES = [1, 2, 4, 8, 16]
EVICTIONS = ["schedule", "lru"]
# An update empties the cache of the first two. Only the table's stays warm, and needs time to fill.
STEPS = {"dense": 4, "expert": 6, "embedding": 128}
LARGE = ["model=llama-3-8b", "batch.seq_len=2048", "batch.microbatches=8", "pipeline.stages=4"]


class Case(NamedTuple):
    workload: str
    share: int = 25
    block: int = 4096
    eviction: str = "schedule"
    microbatches: int = 4
    schedule: str = "1f1b"


# A cache of everything in the smallest blocks can use only reuse in time; the smallest cache in
# the largest blocks, little but nearness in space.
CORNERS = {
    "neither": (SHARES[0], BLOCKS[0]),
    "temporal": (SHARES[-1], BLOCKS[0]),
    "spatial": (SHARES[0], BLOCKS[-1]),
    "both": (SHARES[-1], BLOCKS[-1]),
}


class Jobs:
    def __init__(self, lab: Lab) -> None:
        self.lab, self.keys = lab, lab.workloads()
        self.weight_bytes = {
            name: lab.trainmem.ask("plan", None, *keys)["memory"]["regions"]["weights"]["bytes"]
            for name, keys in self.keys.items()
        }

    def run(self, case: Case, ranks: int | None, *more: str) -> Run:
        size = self.weight_bytes[case.workload] * case.share // 100 // case.block * case.block
        keys = [
            f"cache.size={'all' if case.share == 100 else f'{size}B'}",
            f"cache.block_size={case.block}B",
            f"cache.eviction={case.eviction}",
            f"batch.microbatches={case.microbatches}",
            f"pipeline.schedule={case.schedule}",
            "cache.protocol=directory",
            f"steps={self.lab.pick(STEPS[case.workload], 2)}",
        ]
        return self.lab.trainmem.run(ranks, *self.keys[case.workload], *keys, *more)


def misses_of(run: Run, case: Case) -> float:
    """For each microbatch."""
    cache = run.result["cache"]
    misses: int = round(cache["reads"] * (1 - cache["hit_rate"]))
    return misses / len(run.steps) / case.microbatches


def counts(lab: Lab, jobs: Jobs) -> Iterator[Row]:
    """On one rank, which is the home of its own cache, and misses as it would with a server."""
    cases: list[tuple[str, Case]] = []
    for workload in lab.pick(list(jobs.keys), ["expert"]):
        for share, eviction in product(lab.pick(SHARES, [25, 100]), EVICTIONS):
            cases.append(("size", Case(workload, share=share, eviction=eviction)))
        cases += [("block", Case(workload, block=b)) for b in lab.pick(BLOCKS, BLOCKS[-1:])]
        for share, count in product((25, 100), lab.pick(MICROBATCHES, [2])):
            cases.append(("microbatches", Case(workload, share=share, microbatches=count)))
    for share, eviction in product(lab.pick(SHARES, [25]), EVICTIONS):
        cases.append(("gpipe", Case("dense", share=share, eviction=eviction, schedule="gpipe")))
    runs: dict[tuple[str, int], list[Run]] = {}
    for (part, case), run in lab.together(lambda c: jobs.run(c[1], None), cases):
        runs.setdefault((case.workload, case.microbatches), []).append(run)
        cache, misses = run.result["cache"], misses_of(run, case)
        require(misses and (case.share > 25 or cache["evictions"]), f"{case} misses and evicts")
        yield {
            "part": part,
            **case._asdict(),
            "hit_rate": cache["hit_rate"],
            "misses": misses,
            "missed_share": misses * case.block / jobs.weight_bytes[case.workload],
        }
    for alike in runs.values():
        require_one_digest(alike, "all caches")


def corners(lab: Lab, jobs: Jobs) -> Iterator[Row]:
    cases = lab.pick(list(product(jobs.keys, CORNERS)), [("embedding", "neither")])
    for lap, (workload, corner) in lab.rounds(3, cases):
        case = Case(workload, *CORNERS[corner])
        run = jobs.run(case, 2, "link=rdma", *servers(1))
        row = {"part": "corner", "workload": workload, "corner": corner, "round": lap}
        yield row | {"step_s": run.step_seconds(), "misses": misses_of(run, case)}


def reuse(lab: Lab) -> Iterator[Row]:
    plan = lab.trainmem.ask("plan", 32, *LARGE)
    for region, distance in plan["reuse_distance"].items():
        if distance["mean_bytes"]:
            yield {
                "part": "reuse",
                "region": region,
                "mean_bytes": distance["mean_bytes"],
                "max_bytes": distance["max_bytes"],
                "traffic_share": sum(plan["bytes"]["regions"][region].values())
                / plan["bytes"]["useful"],
            }


def measure(lab: Lab) -> Iterator[Row]:
    jobs = Jobs(lab)
    yield from counts(lab, jobs)
    yield from corners(lab, jobs)
    yield from reuse(lab)


def curves(rows: Data, x: str, y: str) -> dict[str, dict[int, Estimate]]:
    return {
        workload: {at: row.spread(y) for at, row in of.groups(x).items()}
        for workload, of in rows.groups("workload").items()
    }


def by_size(data: Data) -> Data:
    gpipe = [row | {"workload": "dense, gpipe"} for row in data.part("gpipe")]
    return Data([*data.part("size"), *gpipe])


def speeds(data: Data) -> dict[str, dict[str, Estimate]]:
    return {
        workload: {
            corner: of.where(corner="neither").over(rows, "step_s")
            for corner, rows in of.groups("corner").items()
        }
        for workload, of in data.part("corner").groups("workload").items()
    }


def draw(data: Data) -> Figure:
    figure, (size, batches, distance, misses, volume, speed) = figures.panels(2, 3, height=3.1)
    missed = "bytes missed by a microbatch,\nover all weights"

    for axes, rows, x, dashed, note in (
        (size, by_size(data), "share", {"eviction": "lru"}, "dashed: lru"),
        (batches, data.part("microbatches"), "microbatches", {"share": 25}, "dashed: 25% cache"),
    ):
        others = rows.where(**dashed)
        solid = Data(row for row in rows if row not in others)
        figures.lines(axes, curves(solid, x, "missed_share"))
        for index, points in enumerate(curves(others, x, "missed_share").values()):
            figures.mark(
                axes, index, "_", list(points), list(points.values()), ls="--", mfc="white"
            )
        figures.logarithmic(axes.yaxis)
        axes.text(0.03, 0.03, note, transform=axes.transAxes, color=figures.GREY)
    size.set(xscale="linear", xlim=(0, 104))
    figures.label(size, "Cache size and eviction", "cache, % of the weights", missed)
    figures.label(batches, "Microbatches, whole cache", "microbatches in a step", missed)

    spans = {
        f"{row['region']}\n{row['traffic_share']:.0%} of traffic": Estimate(
            row["mean_bytes"], row["mean_bytes"], row["max_bytes"]
        ).times(1e-9)
        for row in data.part("reuse")
    }
    figures.dots(distance, {"": spans}, color=figures.GREY)
    distance.set_xlim(left=0)
    figures.label(distance, "Llama 3 8B, planned", "reuse distance, GB: mean to most")

    for axes, column, title, unit in (
        (misses, "misses", "Block size: misses", "misses of a microbatch"),
        (volume, "missed_share", "Block size: bytes", missed),
    ):
        figures.lines(axes, curves(data.part("block"), "block", column), binary_size)
        figures.logarithmic(axes.yaxis)
        figures.label(axes, title, "block, in a 25% cache", unit)

    figures.dots(speed, speeds(data))
    figures.logarithmic(speed.xaxis)
    figures.label(speed, "Locality that can be used", "speed over neither, on rdma")
    figures.legend_above(figure, size)
    return figure


def tables(data: Data) -> Iterator[str]:
    def change(rows: Data, column: str) -> str:
        return " to ".join(number(row[column]) for row in rows[:1] + rows[1:][-1:])

    views = {
        "Bytes, smallest cache to whole": (
            by_size(data).where(eviction="schedule"),
            "missed_share",
        ),
        "Bytes, `schedule` to `lru`": (by_size(data).where(share=25), "missed_share"),
        "Bytes, fewest microbatches to most": (
            data.part("microbatches", share=100),
            "missed_share",
        ),
        "Bytes, smallest block to largest": (data.part("block"), "missed_share"),
        "Misses, smallest block to largest": (data.part("block"), "misses"),
    }
    workloads = list(by_size(data).groups("workload"))
    yield table(
        ["For a microbatch; bytes missed are over all weights", *workloads],
        (
            [name, *(change(rows.where(workload=workload), column) for workload in workloads)]
            for name, (rows, column) in views.items()
        ),
    )
    yield table(
        ["Misses, by the locality that can be used", *data.part("corner").groups("corner")],
        (
            [workload, *(rows.spread("misses") for rows in of.groups("corner").values())]
            for workload, of in data.part("corner").groups("workload").items()
        ),
    )
    yield table(
        ["Speed, by the locality that can be used", *data.part("corner").groups("corner")],
        ([workload, *of.values()] for workload, of in speeds(data).items()),
    )
    yield table(
        ["Llama 3 8B", "Mean reuse distance, GB", "Traffic, %"],
        (
            [row["region"], row["mean_bytes"] / 1e9, 100.0 * row["traffic_share"]]
            for row in data.part("reuse")
        ),
    )
