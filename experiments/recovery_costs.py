"""Measures each rung of the ladder, and the stall of a checkpoint, on bench-33m.

    python -m experiments.recovery_costs --trainmem build-openmpi5/trainmem

It needs a build with Open MPI 5, for `replace`, and likwid. It needs no Python packages.
"""

import statistics
from typing import Any

from experiments.harness import PHASES, Trainmem, likwid_speed, parser_for

WORKERS = 2
JOB = ["model=bench-33m", "batch.seq_len=128", "steps=19", "checkpoint.every=10 steps"]
MIRROR = "recovery.redundancy=mirror"
KILL = "{kind: kill, rank: 1, step: 19}"
SMALL_FAULTS = ", ".join(
    f"{{kind: double, region: {region}, step: {step}}}"
    for step, region in ((3, "weights"), (5, "master"), (7, "activations"))
)

# Each: its spares, its keys, and the rungs that it measures. A relaunch is not made to pay for a
# mirror that it would not use.
CASES = [
    (1, [MIRROR, f"faults=[{KILL}, {SMALL_FAULTS}]"], ["refetch", "rebuild", "replay", "replace"]),
    (0, ["faults=[{kind: double, region: master, step: 19}]"], ["rollback"]),
    (0, [f"faults=[{KILL}]"], ["relaunch"]),
]


def spread(values: list[float]) -> str:
    return f"{statistics.median(values):.2f} ({min(values):.2f} to {max(values):.2f})"


def show_rung(name: str, rounds: list[dict[str, Any]]) -> None:
    """The round whose total is the median, so that its phases add up to it."""
    middle = sorted(rounds, key=lambda rung: float(rung["max_s"]))[len(rounds) // 2]
    cells = [middle["max_s"], *(middle["phases"][phase] for phase in PHASES)]
    print(f"| `{name}` | " + " | ".join(f"{1e3 * seconds:,.1f}" for seconds in cells) + " |")


def measure(trainmem: Trainmem, compute: str, rounds: int) -> list[str]:
    rungs: dict[str, list[dict[str, Any]]] = {}
    stalls, stall_ratios, writes, digests, cached = [], [], [], set(), 0
    for _ in range(rounds):
        for spares, keys, names in CASES:
            words = [*JOB, f"compute={compute}", f"recovery.spares={spares}", *keys]
            result = trainmem.run(WORKERS + spares, *words).result
            digests.add(result["digest"])
            for name in names:
                rungs.setdefault(name, []).append(result["recovery"][name])
            cached += result["checkpoint"]["page_cache_loads"]
        checkpoint = result["checkpoint"]
        moved = 2 * checkpoint["bytes"]
        stalls.append(checkpoint["stall"]["p50_s"])
        writes.append(checkpoint["write"]["p50_s"])
        stall_ratios.append(stalls[-1] / (moved / likwid_speed("copy_mem_avx", moved, WORKERS)))
    print(f"\n| {compute}, ms | Total | " + " | ".join(PHASES) + " |")
    for name, figures in rungs.items():
        show_rung(name, figures)
    pairs = zip(rungs["relaunch"], rungs["replace"], strict=True)
    gains = [slow["max_s"] / fast["max_s"] for slow, fast in pairs]
    print(f"replace is {spread(gains)} times as fast as relaunch")
    print(f"the page cache may have served {cached} of {2 * rounds} loads")
    print(
        f"a checkpoint of {checkpoint['bytes'] / 1e6:.0f} MB stalls for"
        f" {1e3 * statistics.median(stalls):.1f} ms, {spread(stall_ratios)} times a plain copy,"
        f" and is written in {spread(writes)} s"
    )
    missed = ["one digest"] * (len(digests) > 1)
    missed += [f"replace under {compute}"] * (statistics.median(gains) < 5)
    return missed + [f"the stall under {compute}"] * (statistics.median(stall_ratios) > 2)


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--compute", nargs="+", default=["real", "stream"])
    options = parser.parse_args()
    trainmem = Trainmem(options.trainmem)
    missed = [miss for kind in options.compute for miss in measure(trainmem, kind, options.rounds)]
    if missed:
        raise SystemExit(f"missed: {', '.join(missed)}")


if __name__ == "__main__":
    main()
