"""Runs for half an hour under memory faults and kills, and checks that nothing drifts or leaks.

    python -m experiments.soak [--minutes 30] [--spares 0]

Rank 0 is never killed, so with spares (Open MPI 5) one process is watched through many recoveries.
Resident memory must grow by under 1%, and be flat: its highest tenth and its fitted rise must be
under 1% too. Random addresses move a process's library pages by about 0.3% from launch to launch,
which `setarch -R python -m experiments.soak` prevents.
The fault-free run that gives the digest comes afterwards. It needs no Python packages.
"""

import contextlib
import itertools
import json
import os
import statistics
import tempfile
import time
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from experiments.harness import Trainmem, parser_for
from experiments.live import LiveRun

PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")
WORKERS = 2
FAULTS = 110_000
KILLS = 22
TRAINING = ["compute=stream", "model=tiny"]  # small, so that a small leak is 1% of it
ROLES = [*(f"rank {rank}" for rank in range(WORKERS)), "supervisor"]
MAX_RISE = 0.01
SAMPLES = 1800
PARTS = 10
# A process takes its last pages in its first checkpoint and its first recoveries, so it is not
# watched for this share of the run, which is 15 s of 30 minutes.
SETTLE_SHARE = 1 / 120


@dataclass
class Sample:
    role: str
    t_s: float
    rss_bytes: int
    shared_bytes: int  # of that: libraries, and MPI's shared memory
    descriptors: int


@dataclass
class Soak:
    first_and_last_mb: dict[str, tuple[float, float]] = field(default_factory=dict)  # RSS by role
    wrong: list[str] = field(default_factory=list)
    report: list[str] = field(default_factory=list)  # lines to print


def faults_for(seconds: float) -> str:
    """Counts, unlike rates, are exact. Without steps they are spread over the duration."""
    return (
        f"faults=[{{kind: bit, count: {FAULTS}}}, {{kind: double, count: {int(seconds / 4)}}},"
        f" {{kind: bit, permanent: true, count: 20}}, {{kind: kill, rank: 1, count: {KILLS}}}]"
    )


def watch(run: LiveRun, seconds: float) -> list[Sample]:
    """Samples the processes while they train, and not while rank 0 writes the result."""
    samples = []
    born: dict[int, float] = {}
    run.await_step(1)
    start = time.monotonic()
    while run.going() and (now := time.monotonic() - start) < seconds:
        roles = {f"rank {rank}": run.pid_of(rank) for rank in range(WORKERS)}
        for role, pid in [*roles.items(), *(("supervisor", pid) for pid in run.supervisors())]:
            with contextlib.suppress(OSError):
                pages, shared = map(int, Path(f"/proc/{pid}/statm").read_text().split()[1:3])
                descriptors = len(list(Path(f"/proc/{pid}/fd").iterdir()))
                if pages and now - born.setdefault(pid, now) > SETTLE_SHARE * seconds:
                    samples.append(
                        Sample(role, now, pages * PAGE_BYTES, shared * PAGE_BYTES, descriptors)
                    )
        time.sleep(max(0.1, seconds / SAMPLES))
    return samples


def judge_role(role: str, samples: list[Sample], soak: Soak) -> None:
    """Each tenth of the samples counts by its median, since a file or a buffer may be held for a
    moment. Growth alone would miss a rise in the middle, or a first tenth that was high."""
    if len(samples) < 3 * PARTS:
        soak.wrong.append(f"too short to watch {role}")
        return
    cuts = [len(samples) * part // PARTS for part in range(PARTS + 1)]
    tenths = [samples[start:end] for start, end in itertools.pairwise(cuts)]
    times = [statistics.median(sample.t_s for sample in tenth) for tenth in tenths]
    rss = [statistics.median(sample.rss_bytes for sample in tenth) for tenth in tenths]
    shared = [statistics.median(sample.shared_bytes for sample in tenth) for tenth in tenths]
    held = [statistics.median_low(sample.descriptors for sample in tenth) for tenth in tenths]
    bytes_per_s = statistics.linear_regression(times, rss).slope
    rises = {
        "growth": rss[-1] / rss[0] - 1,
        "highest tenth": max(rss) / rss[0] - 1,
        "fitted rise": bytes_per_s * (samples[-1].t_s - samples[0].t_s) / rss[0],
    }
    soak.first_and_last_mb[role] = rss[0] / 1e6, rss[-1] / 1e6
    soak.report += [
        f"{role}: {', '.join(f'{name} {rise:+.2%}' for name, rise in rises.items())};"
        f" growth of shared pages {(shared[-1] - shared[0]) / rss[0]:+.2%};"
        f" descriptors {held[0]} to {held[-1]}",
        f"  RSS by tenth, MB: {' '.join(f'{tenth / 1e6:.2f}' for tenth in rss)}",
    ]
    soak.wrong += [f"{role}'s RSS ({name})" for name, rise in rises.items() if rise >= MAX_RISE]
    soak.wrong += [f"{role}'s descriptors"] * (held[-1] > held[0])


def judge_ledger(folder: Path, result: dict[str, Any], soak: Soak) -> None:
    lines = [json.loads(line) for line in (folder / "faults.jsonl").read_text().splitlines()]
    outcomes = Counter(line["outcome"] for line in lines)
    struck = Counter(line["kind"] for line in lines if line["t_struck_s"] is not None)
    soak.report += [f"struck: {json.dumps(struck)}", f"outcomes: {json.dumps(outcomes)}"]
    counted = result["faults"]
    balanced = outcomes == +Counter(counted["outcomes"]) and not counted["unexpected"]
    once = len({line["id"] for line in lines}) == len(lines) == counted["planned"]
    enough = struck["bit"] >= FAULTS and struck["kill"] == KILLS
    soak.wrong += [] if balanced and once and enough else ["the ledger"]


def fault_free_result(trainmem: Trainmem, steps: int, timeout_s: float) -> dict[str, Any]:
    job = [*TRAINING, f"steps={steps}", "memory.ecc=none"]
    with (
        tempfile.TemporaryDirectory() as name,
        LiveRun(trainmem, WORKERS, job, Path(name), timeout_s) as run,
    ):
        code, result = run.finish()
        if code != 0:
            raise SystemExit(f"the fault-free run exited with {code}:\n{run.log()[-3000:]}")
    return result


def run_soak(trainmem: Trainmem, minutes: float, spares: int = 0) -> Soak:
    """A shorter soak has as many faults and kills. Spares need Open MPI 5, one for each kill."""
    soak = Soak()
    seconds = 60 * minutes
    timeout_s = 2 * seconds + 300
    job = [
        *TRAINING,
        f"duration={seconds}s",
        # In a short soak, many kills may come before the lost steps have been replayed.
        f"recovery={{redundancy: mirror, spares: {spares}, retries: {KILLS}}}",
        "checkpoint.every=auto",
        "memory.spare_frames=1e5",  # so many faults on so few pages retire each of them
        faults_for(seconds),
    ]
    with (
        tempfile.TemporaryDirectory() as name,
        LiveRun(trainmem, WORKERS + spares, job, Path(name), timeout_s) as run,
    ):
        samples = watch(run, seconds)
        code, result = run.finish()
        soak.report.append(run.log()[-3000:])
        soak.wrong += ["the exit code"] * (code != 0)
        for role in ROLES:
            judge_role(role, [sample for sample in samples if sample.role == role], soak)
        judge_ledger(run.folder, result, soak)
    clean = fault_free_result(trainmem, result["steps_completed"], timeout_s)
    soak.report.append(f"digest {result['digest']}, and without faults {clean['digest']}")
    soak.wrong += ["the digest"] * (result["digest"] != clean["digest"])
    return soak


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--spares", type=int, default=0)
    options = parser.parse_args()
    soak = run_soak(Trainmem(options.trainmem), options.minutes, options.spares)
    print(*soak.report, sep="\n")
    if soak.wrong:
        raise SystemExit(f"wrong: {', '.join(soak.wrong)}")


if __name__ == "__main__":
    main()
