"""Does training need temporal locality more than spatial, and larger caches for weights?"""

from collections.abc import Iterator
from itertools import pairwise, product
from typing import NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from experiments.harness import Run
from experiments.studies import figures
from experiments.studies.data import Data, Estimate, Row, binary_size, number, spread, table
from experiments.studies.lab import STREAM, Lab, require, require_one_digest

# Both double from one to the next, so that a step along either is the same change in size.
SHARES: list[float] = [6.25, 12.5, 25, 50, 100]  # of the weights that the cache holds, in percent
BLOCKS = [256 * 2**power for power in range(9)]
NEARLY_ALL: list[float] = [75, 90]
MICROBATCHES = [1, 2, 4, 8, 16]
EVICTIONS = ["schedule", "lru"]
LINKS = ["cxl", "rdma"]
# An update empties the cache of the first two. Only the table's stays warm, and needs time to fill.
STEPS = {"dense": 2, "expert": 4, "embedding": 128}
LARGE = ["model=llama-3-8b", "batch.seq_len=2048", "batch.microbatches=8", "pipeline.stages=4"]


class Case(NamedTuple):
    workload: str
    share: float = 25
    block: int = 4096
    eviction: str = "schedule"
    microbatches: int = 4
    schedule: str = "1f1b"


def workloads(lab: Lab) -> dict[str, list[str]]:
    """Each has over 4 MB of weights, so the smallest cache holds four of the largest blocks."""
    rows = lab.model(model_type="embedding", vocab_size=16384, hidden_size=64)
    return {
        "dense": [lab.llama(5, 128), "batch.seq_len=16", *STREAM],
        "expert": [lab.experts(64, 96), "batch.seq_len=4", *STREAM],
        "embedding": [rows, "batch.seq_len=128", *STREAM],
    }


class Jobs:
    def __init__(self, lab: Lab) -> None:
        self.lab = lab
        self.keys = lab.pick(workloads(lab), {"expert": lab.workloads()["expert"]})
        self.weight_bytes = {
            name: lab.trainmem.ask("plan", None, *keys)["memory"]["regions"]["weights"]["bytes"]
            for name, keys in self.keys.items()
        }

    def run(self, case: Case) -> Run:
        """On one rank, which is the home of its own cache, and misses as it would with a server."""
        blocks = int(self.weight_bytes[case.workload] * case.share / 100) // case.block
        keys = [
            f"cache.size={'all' if case.share == 100 else f'{blocks * case.block}B'}",
            f"cache.block_size={case.block}B",
            f"cache.eviction={case.eviction}",
            f"batch.microbatches={case.microbatches}",
            f"pipeline.schedule={case.schedule}",
            "cache.protocol=directory",
            f"steps={self.lab.pick(STEPS[case.workload], 2)}",
        ]
        return self.lab.trainmem.run(None, *self.keys[case.workload], *keys)


def misses_of(run: Run, case: Case) -> float:
    """For each microbatch."""
    cache = run.result["cache"]
    misses: int = round(cache["reads"] * (1 - cache["hit_rate"]))
    return misses / len(run.steps) / case.microbatches


def cases_of(lab: Lab, workload: str) -> Iterator[tuple[str, Case]]:
    shares: list[float] = lab.pick(sorted(SHARES + NEARLY_ALL), [50, 100])
    for share, block in lab.pick(product(SHARES, BLOCKS), product(shares, [4096, 8192])):
        yield "grid", Case(workload, share, block)
    for share, eviction in product(shares, EVICTIONS):
        yield "size", Case(workload, share, eviction=eviction)
        if workload == "dense":
            yield "gpipe", Case(workload, share, eviction=eviction, schedule="gpipe")
    for share, count in product((25, 100), lab.pick(MICROBATCHES, [2])):
        yield "microbatches", Case(workload, share, microbatches=count)


def counts(lab: Lab) -> Iterator[Row]:
    jobs = Jobs(lab)
    parts = [part for workload in jobs.keys for part in cases_of(lab, workload)]
    runs = dict(lab.together(jobs.run, list(dict.fromkeys(case for _, case in parts))))
    alike: dict[tuple[str, int], list[Run]] = {}
    for part, case in parts:
        run = runs[case]
        alike.setdefault((case.workload, case.microbatches), []).append(run)
        cache, misses = run.result["cache"], misses_of(run, case)
        require(misses and (case.share > 25 or cache["evictions"]), f"{case} misses and evicts")
        yield {
            "part": part,
            **case._asdict(),
            "hit_rate": cache["hit_rate"],
            "misses": misses,
            "missed_share": misses * case.block / jobs.weight_bytes[case.workload],
        }
    for group in alike.values():
        require_one_digest(group, "all caches")


def links(lab: Lab) -> Iterator[Row]:
    """The presets, and a link whose latency is all hidden, as by perfect prefetching."""
    presets = {
        name: lab.trainmem.ask("plan", None, f"memory.place.weights={name}")["tiers"][0]
        for name in LINKS
    }
    yield {
        "part": "link",
        "link": "no latency",
        "latency_s": 0,
        "gbps": presets["cxl"]["rank_gbps"],
    }
    for name, tier in presets.items():
        yield {
            "part": "link",
            "link": name,
            "latency_s": tier["latency_s"],
            "gbps": tier["rank_gbps"],
        }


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
    yield from counts(lab)
    yield from links(lab)
    yield from reuse(lab)


class Grid:
    """The modelled time that a microbatch waits for its misses, by cache size and block size."""

    def __init__(self, rows: Data, link: Row) -> None:
        self.shares, self.blocks = list(rows.groups("share")), list(rows.groups("block"))
        self.seconds: dict[tuple[float, int], float] = {
            (row["share"], row["block"]): row["misses"]
            * (link["latency_s"] + row["block"] / (link["gbps"] * 1e9))
            for row in rows
        }

    def doublings(self) -> Iterator[tuple[float, float]]:
        """From every baseline, the speed-ups from twice the cache and from twice the block."""
        for (share, more), (block, larger) in product(pairwise(self.shares), pairwise(self.blocks)):
            baseline = self.seconds[share, block]
            yield baseline / self.seconds[more, block], baseline / self.seconds[share, larger]

    def best_block(self, share: float) -> int:
        return int(min(self.blocks, key=lambda block: self.seconds[share, block]))

    def best_seconds(self, share: float) -> float:
        return self.seconds[share, self.best_block(share)]


def grids(data: Data) -> Iterator[tuple[str, str, Grid]]:
    for workload, rows in data.part("grid").groups("workload").items():
        for link in data.part("link"):
            yield workload, link["link"], Grid(rows, link)


def curves(rows: Data, x: str, y: str) -> dict[str, dict[int, Estimate]]:
    return {
        workload: {at: row.spread(y) for at, row in of.groups(x).items()}
        for workload, of in rows.groups("workload").items()
    }


def by_size(data: Data) -> Data:
    gpipe = [row | {"workload": "dense, gpipe"} for row in data.part("gpipe")]
    return Data([*data.part("size"), *gpipe])


def draw_counts(data: Data, size: Axes, batches: Axes) -> None:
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
    figures.label(size, "Cache size and eviction, counted", "cache, % of the weights", missed)
    figures.label(batches, "Microbatches, whole cache, counted", "microbatches in a step", missed)


def draw_reuse(data: Data, axes: Axes) -> None:
    spans = {
        f"{row['region']}\n{row['traffic_share']:.0%} of traffic": Estimate(
            row["mean_bytes"], row["mean_bytes"], row["max_bytes"]
        ).times(1e-9)
        for row in data.part("reuse")
    }
    figures.dots(axes, {"": spans}, color=figures.GREY)
    axes.set_xlim(left=0)
    figures.label(axes, "Llama 3 8B, planned", "reuse distance, GB: mean to most")


def draw_grid(grid: Grid, title: str, axes: Axes) -> None:
    series = {
        f"{share:g}% cache": {b: spread([grid.seconds[share, b] * 1e3]) for b in grid.blocks}
        for share in grid.shares
    }
    figures.lines(axes, series, binary_size)
    figures.logarithmic(axes.yaxis)
    figures.label(axes, title, "block", "ms of misses in a microbatch")


def draw(data: Data) -> Figure:
    figure, (size, batches, distance, *lower) = figures.panels(2, 3, height=3.1)
    draw_counts(data, size, batches)
    draw_reuse(data, distance)
    shown = [(workload, grid) for workload, link, grid in grids(data) if link == LINKS[0]]
    for axes, (workload, grid) in zip(lower, shown, strict=False):
        draw_grid(grid, f"{workload.capitalize()} on {LINKS[0]}, modelled", axes)
    lower[0].legend()
    figures.legend_above(figure, size)
    return figure


def doubling_table(data: Data) -> str:
    def line(workload: str, link: str, grid: Grid) -> list[object]:
        gains = list(grid.doublings())
        wins = sum(of_cache > of_block for of_cache, of_block in gains)
        spreads = [spread(column) for column in zip(*gains, strict=True)]
        return [workload, link, *spreads, f"{wins} of {len(gains)}"]

    heads = ["Workload", "Link", "Twice the cache", "Twice the block", "The cache gains more"]
    return table(heads, (line(*of) for of in grids(data)))


def best_block_table(data: Data) -> str:
    def line(workload: str, link: str, grid: Grid) -> list[object]:
        smallest, half, whole = grid.shares[0], grid.shares[-2], grid.shares[-1]
        blocks = [binary_size(grid.best_block(share)) for share in (smallest, whole)]
        gains = [grid.best_seconds(smallest) / grid.best_seconds(share) for share in (half, whole)]
        return [workload, link, *blocks, *gains]

    blocks = ["Best block, smallest cache", "Best block, whole cache"]
    heads = ["Workload", "Link", *blocks, "Speed-up, half", "Speed-up, whole"]
    return table(heads, (line(*of) for of in grids(data)))


def bytes_table(data: Data) -> str:
    def change(rows: Data) -> str:
        return " to ".join(number(row["missed_share"]) for row in rows[:1] + rows[1:][-1:])

    views = {
        "Smallest cache to whole": by_size(data).where(eviction="schedule"),
        "Half cache, `schedule` to `lru`": by_size(data).where(share=50),
        "Whole cache, fewest microbatches to most": data.part("microbatches", share=100),
        "Quarter cache, fewest microbatches to most": data.part("microbatches", share=25),
    }
    names = list(by_size(data).groups("workload"))
    return table(
        ["Bytes missed by a microbatch, over all weights", *names],
        (
            [view, *(change(rows.where(workload=name)) for name in names)]
            for view, rows in views.items()
        ),
    )


def tables(data: Data) -> Iterator[str]:
    yield doubling_table(data)
    yield best_block_table(data)
    yield bytes_table(data)
    yield table(
        ["Llama 3 8B", "Mean reuse distance, GB", "Traffic, %"],
        (
            [row["region"], row["mean_bytes"] / 1e9, 100.0 * row["traffic_share"]]
            for row in data.part("reuse")
        ),
    )
