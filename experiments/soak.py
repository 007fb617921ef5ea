"""Runs for half an hour under memory faults and kills, and checks that nothing drifts or leaks.

    python -m experiments.soak [--minutes 30] [--spares 0]

Rank 0 is never killed, so with spares (Open MPI 5) one process is watched through many recoveries.
The fault-free run that gives the digest comes afterwards. It needs no Python packages.
"""

import contextlib
import json
import os
import statistics
import tempfile
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from experiments.harness import Trainmem, parser_for
from experiments.live import LiveRun

PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")
WORKERS = 2
FAULTS = 110_000
KILLS = 22
TRAINING = ["compute=stream", "model=tiny"]  # small, so that a small leak is 2% of it
SETTLE_S = 15  # a process takes its last pages in its first checkpoint and its first recoveries


@dataclass
class Sample:
    role: str
    t_s: float
    rss_bytes: int
    shared_bytes: int  # of that: libraries, and MPI's shared memory
    descriptors: int


def faults_for(seconds: float) -> str:
    """Counts, unlike rates, are exact. Without steps they are spread over the duration."""
    return (
        f"faults=[{{kind: bit, count: {FAULTS}}}, {{kind: double, count: {int(seconds / 4)}}},"
        f" {{kind: bit, permanent: true, count: 20}}, {{kind: kill, rank: 1, count: {KILLS}}}]"
    )


def watch(run: LiveRun) -> list[Sample]:
    samples = []
    start = time.monotonic()
    born: dict[int, float] = {}
    while run.going():
        now = time.monotonic() - start
        roles = {f"rank {rank}": run.pid_of(rank) for rank in range(WORKERS)}
        for role, pid in [*roles.items(), *(("supervisor", pid) for pid in run.supervisors())]:
            with contextlib.suppress(OSError):
                pages, shared = map(int, Path(f"/proc/{pid}/statm").read_text().split()[1:3])
                descriptors = len(list(Path(f"/proc/{pid}/fd").iterdir()))
                if pages and now - born.setdefault(pid, now) > SETTLE_S:
                    samples.append(
                        Sample(role, now, pages * PAGE_BYTES, shared * PAGE_BYTES, descriptors)
                    )
        time.sleep(1)
    return samples


def check_flat(samples: list[Sample]) -> list[str]:
    """A file may be open for a moment, so descriptors are compared by their medians."""
    missed = [] if any(sample.role == "rank 0" for sample in samples) else ["too short to watch"]
    for role in sorted({sample.role for sample in samples}):
        own = [sample for sample in samples if sample.role == role]
        first, last = own[: len(own) // 10], own[-len(own) // 10 :]
        rss = [statistics.median(sample.rss_bytes for sample in part) for part in (first, last)]
        held = [statistics.median_low(s.descriptors for s in part) for part in (first, last)]
        shared = [statistics.median(s.shared_bytes for s in part) for part in (first, last)]
        growth = rss[1] / rss[0] - 1
        print(
            f"{role}, first tenth to last: RSS {rss[0] / 1e6:.1f} to {rss[1] / 1e6:.1f} MB"
            f" ({growth:+.2%}, of which shared {(shared[1] - shared[0]) / rss[0]:+.2%}),"
            f" descriptors {held[0]} to {held[1]}"
        )
        missed += [f"{role}'s RSS"] * (abs(growth) > 0.02)
        missed += [f"{role}'s descriptors"] * (held[1] > held[0])
    return missed


def check_ledger(folder: Path, result: dict[str, Any]) -> list[str]:
    lines = [json.loads(line) for line in (folder / "faults.jsonl").read_text().splitlines()]
    outcomes = Counter(line["outcome"] for line in lines)
    struck = Counter(line["kind"] for line in lines if line["t_struck_s"] is not None)
    print(f"struck: {json.dumps(struck)}\noutcomes: {json.dumps(outcomes)}")
    counted = result["faults"]
    balanced = outcomes == +Counter(counted["outcomes"]) and not counted["unexpected"]
    once = len({line["id"] for line in lines}) == len(lines) == counted["planned"]
    enough = struck["bit"] >= FAULTS and struck["kill"] == KILLS
    return [] if balanced and once and enough else ["the ledger"]


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--spares", type=int, default=0)
    options = parser.parse_args()
    trainmem = Trainmem(options.trainmem)
    seconds = 60 * options.minutes
    job = [
        *TRAINING,
        f"duration={seconds}s",
        f"recovery={{redundancy: mirror, spares: {options.spares}}}",
        "checkpoint.every=auto",
        "memory.spare_frames=1e5",  # so many faults on so few pages retire each of them
        faults_for(seconds),
    ]
    ranks = WORKERS + options.spares
    with (
        tempfile.TemporaryDirectory() as name,
        LiveRun(trainmem, ranks, job, Path(name), 2 * seconds + 300) as run,
    ):
        samples = watch(run)
        code, result = run.finish()
        print(run.log()[-3000:])
        missed = ["the exit code"] * (code != 0)
        missed += check_flat(samples) + check_ledger(run.folder, result)
        steps = f"steps={result['steps_completed']}"
        clean = trainmem.ask(
            "run", WORKERS, *TRAINING, steps, "memory.ecc=none", "--out", Path(name) / "clean"
        )
    print(f"digest {result['digest']}, and without faults {clean['digest']}")
    missed += ["the digest"] * (result["digest"] != clean["digest"])
    if missed:
        raise SystemExit(f"wrong: {', '.join(missed)}")


if __name__ == "__main__":
    main()
