"""Kills ranks from outside at random moments, and counts the runs that keep their digest.

    python -m experiments.outside_kills [--runs 100] [--spares 2]

Each run gets one SIGKILL while it trains, and every other run a second one during the recovery.
Steps are mostly update, and a checkpoint is nearly always being written. Spares need a build with
Open MPI 5. It needs no Python packages.
"""

import json
import random
import tempfile
import time
from collections import Counter
from pathlib import Path

from experiments.harness import Trainmem, parser_for
from experiments.live import LiveRun

WORKERS = 4
STEPS = 40
JOB = [
    "compute=stream",
    "fit=100MB",
    f"steps={STEPS}",
    "batch={seq_len: 8, microbatches: 2}",
    "pipeline.stages=2",
    "recovery={redundancy: parity, timeout: 10s}",
    "checkpoint.every=2 steps",
]


def one_run(
    run: LiveRun, draw: random.Random, step_s: float, twice: bool, seen: Counter[str]
) -> None:
    run.await_step(draw.randrange(1, STEPS - 8))
    time.sleep(draw.uniform(0, 2 * step_s))
    rank = draw.randrange(WORKERS)
    seen["while a checkpoint was being written"] += any(run.folder.glob("checkpoints/*.part"))
    seen["of rank 0"] += rank == 0
    seen["in all"] += run.kill(run.pid_of(rank))
    if twice:
        # A spare takes over in hundredths of a second, and a relaunch in tenths.
        time.sleep(10 ** draw.uniform(-2.3, -0.2))
        repaired = '"repair"' in (run.folder / "events.jsonl").read_text()
        killed = run.kill(draw.choice(run.await_processes()))
        seen["in all"] += killed
        seen["before the first was recovered from"] += killed and not repaired


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--runs", type=int, default=100)
    parser.add_argument("--spares", type=int, default=0)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    trainmem = Trainmem(options.trainmem)
    job = [*JOB, f"recovery.spares={options.spares}"]
    ranks = WORKERS + options.spares
    clean = trainmem.run(ranks, *job).result
    draw = random.Random(options.seed)
    kills: Counter[str] = Counter()
    rungs: Counter[str] = Counter()
    right = 0
    for number in range(options.runs):
        with (
            tempfile.TemporaryDirectory() as name,
            LiveRun(trainmem, ranks, job, Path(name)) as run,
        ):
            one_run(run, draw, clean["step_seconds"]["p50"], number % 2 == 1, kills)
            code, result = run.finish()
            if code == 0 and result["digest"] == clean["digest"]:
                right += 1
            else:
                print(f"run {number} exited with {code}:\n{run.log()}")
            rungs.update({rung: figures["count"] for rung, figures in result["recovery"].items()})
    print(f"{right} of {options.runs} runs have the fault-free digest")
    print(f"kills: {json.dumps(kills)}\nrungs: {json.dumps(+rungs)}")
    if right < options.runs:
        raise SystemExit(1)


if __name__ == "__main__":
    main()
