"""Compares synchronisation modes, schedules, caches and coherence protocols.

    python -m experiments.sharing

Each round runs every variant of a table in turn, and speeds are ratios to the first within a round.
It needs no Python packages.
"""

import statistics
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from experiments.harness import PROTOCOLS, Trainmem, parser_for, servers

Result = dict[str, Any]
LARGE = ["model=bench-33m", "compute=stream", "batch.seq_len=128", "steps=8"]


@dataclass
class Table:
    title: str
    ranks: int
    job: list[str]
    variants: dict[str, list[str]]
    columns: dict[str, Callable[[Result], float]]
    one_digest: bool = True


def per_step(path: str, scale: float = 1) -> Callable[[Result], float]:
    section, key = path.split(".")
    return lambda result: float(result[section][key] / result["steps_completed"] * scale)


def figure(path: str, scale: float = 1) -> Callable[[Result], float]:
    section, key = path.split(".")
    return lambda result: float(result[section][key] * scale)


def stragglers() -> Table:
    turns = (
        f"{{kind: slow, rank: {step % 3}, step: {step}, delay: 50ms}}" for step in range(1, 61)
    )
    modes = {"bsp": [], "asp": ["sync.mode=asp"]}
    for bound in (0, 1, 3):
        modes[f"ssp {bound}"] = ["sync.mode=ssp", f"sync.staleness={bound}"]
    return Table(
        "stragglers",
        4,
        ["steps=60", *servers(1), f"faults=[{', '.join(turns)}]"],
        modes,
        {"most staleness": figure("sync.max_staleness"), "last loss": figure("loss.last")},
        one_digest=False,
    )


def schedules() -> Table:
    variants = {name: [f"pipeline.schedule={name}"] for name in ("1f1b", "gpipe", "zb-h1")}
    variants["interleaved"] = ["pipeline.schedule=interleaved", "pipeline.chunks=2"]
    return Table(
        "schedules",
        2,
        ["model=bench-33m", "batch.seq_len=128", "steps=3", "pipeline.stages=2"],
        variants,
        {
            "idle %": figure("pipeline.measured_idle_fraction", 100),
            "in theory": figure("pipeline.idle_fraction", 100),
        },
    )


def caches() -> Table:
    variants: dict[str, list[str]] = {"all": []}
    for size in ("96MiB", "32MiB"):
        for eviction in ("schedule", "lru"):
            variants[f"{size}, {eviction}"] = [f"cache.size={size}", f"cache.eviction={eviction}"]
    return Table(
        "caches",
        2,
        [*LARGE, "pipeline.schedule=gpipe", *servers(1)],
        variants,
        {
            "hit %": figure("cache.hit_rate", 100),
            "worker's RSS, MB": lambda result: float(result["ranks"][0]["peak_rss_bytes"] / 1e6),
        },
    )


def protocols() -> Table:
    variants = {name: [f"cache.protocol={name}"] for name in PROTOCOLS}
    variants["hierarchical"].append("cache.group=2")
    return Table(
        "protocols",
        5,
        ["embedding", "steps=5", "link={latency: 50us}", *servers(1)],
        variants,
        {
            "messages a step": per_step("cache.protocol_messages"),
            "transactions": per_step("cache.bus_transactions"),
            "transfers": per_step("cache.ownership_transfers"),
            "hit %": figure("cache.hit_rate", 100),
            "directory bytes": figure("cache.directory_bytes"),
        },
    )


def measure(trainmem: Trainmem, table: Table, rounds: int) -> dict[str, float]:
    """Prints the table, and returns the least speed of each variant against the first."""
    laps = [
        {
            name: trainmem.run(table.ranks, *table.job, *keys).result
            for name, keys in table.variants.items()
        }
        for _ in range(rounds)
    ]
    if table.one_digest and len({run["digest"] for lap in laps for run in lap.values()}) > 1:
        raise SystemExit(f"{table.title}: the digests differ")
    print(f"\n| {table.title} | seconds | speed | {' | '.join(table.columns)} |")
    least = {}
    for name in table.variants:
        speeds = [next(iter(lap.values()))["wall_s"] / lap[name]["wall_s"] for lap in laps]
        cells = [
            f"{statistics.median(lap[name]['wall_s'] for lap in laps):.2f}",
            f"{statistics.median(speeds):.2f} ({min(speeds):.2f} to {max(speeds):.2f})",
            *(
                f"{statistics.median(column(lap[name]) for lap in laps):,.2f}"
                for column in table.columns.values()
            ),
        ]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)
        least[name] = min(speeds)
    return least


def main() -> None:
    tables = {table.title: table for table in (stragglers(), schedules(), caches(), protocols())}
    parser = parser_for(__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--only", choices=list(tables))
    options = parser.parse_args()
    for title, table in tables.items():
        if options.only in (None, title):
            least = measure(Trainmem(options.trainmem), table, options.rounds)
            if least.get("ssp 3", 2) <= 1:
                raise SystemExit("ssp did not finish sooner than bsp in every round")


if __name__ == "__main__":
    main()
