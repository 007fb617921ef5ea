"""Holds modelled tiers to their bandwidth, and gives the cost of moving AdamW's moments to each.

    python -m experiments.tiers

Each round runs every tier in turn, and speeds are ratios to DRAM within a round. It needs no Python
packages.
"""

import statistics
import tempfile
from typing import Any

from experiments.harness import Run, Trainmem, parser_for

RANKS = 2
JOB = ["model=bench-33m", "compute=stream", "batch.seq_len=128", "steps=6"]
SLOW, SLOWER = "{bandwidth: 500MB/s}", "{bandwidth: 250MB/s}"
NO_DELAY = "{latency: 0ns}"  # the control, whose speed is that of the model's own bookkeeping
TOLERANCE = 0.1


def tier_of(run: Run) -> dict[str, Any]:
    tiers: list[dict[str, Any]] = run.result["tiers"]
    return tiers[0] if tiers else {}


def judge(name: str, runs: list[Run]) -> str:
    """The asked and the delivered bandwidth. A run must be near the first, or warn."""
    if not tier_of(runs[0]).get("rank_gbps"):
        return " | | "
    asked = tier_of(runs[0])["rank_gbps"]
    delivered = [tier_of(run)["measured"]["rank_gbps"] for run in runs]
    warned = [any("faster than" in text for text in run.result["warnings"]) for run in runs]
    for gbps, warns in zip(delivered, warned, strict=True):
        if (abs(gbps / asked - 1) <= TOLERANCE) == warns:
            raise SystemExit(f"{name}: {gbps} of {asked} GB/s, and the warning is {warns}")
    return f"{asked:g} | {statistics.median(delivered):.2f} | {sum(warned)} of {len(runs)}"


def by_the_clock(lap: dict[str, Run]) -> float:
    """Halving a bandwidth adds the time that the bytes take at it, whatever the tier reports."""
    added_s = lap[SLOWER].step_seconds() - lap[SLOW].step_seconds()
    tier = tier_of(lap[SLOW])
    return float(tier["step_bytes"] / RANKS / added_s / 1e9 / tier["rank_gbps"])


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    trainmem = Trainmem(options.trainmem)
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        tiers = ["dram", "numa:0", f"file:{folder}", NO_DELAY, "cxl", "cxl-pool", "rdma", "ntb"]
        tiers += ["{bandwidth: 5GB/s}", SLOW, SLOWER]
        laps = [
            {
                tier: trainmem.run(RANKS, *JOB, *(f"memory.place.moment{i}={tier}" for i in (1, 2)))
                for tier in tiers
            }
            for _ in range(options.rounds)
        ]
    if len({run.result["digest"] for lap in laps for run in lap.values()}) > 1:
        raise SystemExit("the digests differ")
    print("| tier | seconds a step | speed | asked GB/s | delivered | warned |")
    for tier in tiers:
        runs = [lap[tier] for lap in laps]
        speeds = [lap["dram"].step_seconds() / lap[tier].step_seconds() for lap in laps]
        print(
            f"| {tier} | {statistics.median(map(Run.step_seconds, runs)):.3f} "
            f"| {statistics.median(speeds):.2f} ({min(speeds):.2f} to {max(speeds):.2f}) "
            f"| {judge(tier, runs)} |"
        )
    shares = [by_the_clock(lap) for lap in laps]
    share = statistics.median(shares)
    print(
        f"By the clock, {SLOW} delivers {share:.3f} of it ({min(shares):.3f} to {max(shares):.3f})."
    )
    if abs(share - 1) > TOLERANCE:
        raise SystemExit("that is not within 10%")


if __name__ == "__main__":
    main()
