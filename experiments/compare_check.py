"""Measures how often `compare` calls one of two identical runs slower, and how often it finds a
real slowdown.

    python -m experiments.compare_check

Each job is run many times over, and each run is compared with the next, both ways round. A slowdown
is made by stretching the step times in a copy of the second run's log. It needs no Python packages.
"""

import json
import shutil
import tempfile
from itertools import pairwise
from pathlib import Path

from experiments.harness import Trainmem, parser_for

JOBS = [
    ["compute=stream", "steps=200"],
    ["compute=real", "steps=20"],
    ["compute=real", "steps=200"],
    ["model=bench-33m", "compute=stream", "batch.microbatches=1", "steps=20"],
]
SLOWDOWNS = [0.1, 0.2, 0.5]
EXIT_SLOWER = 7
MOST_FALSE_ALARMS = 0.05


def stretched(run: Path, slowdown: float) -> Path:
    copy = run.with_name(f"{run.name}+{slowdown}")
    if not copy.exists():
        shutil.copytree(run, copy)
        steps = map(json.loads, (run / "steps.jsonl").read_text().splitlines())
        slower = (step | {"seconds": step["seconds"] * (1 + slowdown)} for step in steps)
        (copy / "steps.jsonl").write_text("".join(json.dumps(step) + "\n" for step in slower))
    return copy


def verdicts(trainmem: Trainmem, pairs: list[tuple[Path, Path]]) -> list[str]:
    return [trainmem.ask("compare", None, a, b)["speed"]["verdict"] for a, b in pairs]


def check_job(trainmem: Trainmem, job: list[str], count: int) -> float:
    """Prints the job's row of the table, and returns its share of false alarms."""
    with tempfile.TemporaryDirectory() as folder:
        runs = [Path(folder) / str(number) for number in range(count)]
        for run in runs:
            trainmem.ask("run", None, *job, "--out", run)
        pairs = [*pairwise(runs), *pairwise(reversed(runs))]
        equal = verdicts(trainmem, pairs)
        counts = [equal.count("not_slower"), equal.count("slower")]
        for slowdown in SLOWDOWNS:
            slowed = [(a, stretched(b, slowdown)) for a, b in pairs]
            counts.append(verdicts(trainmem, slowed).count("slower"))
    shares = " | ".join(f"{count / len(pairs):.2f}" for count in counts)
    print(f"| `{' '.join(job)}` | {len(pairs)} | {shares} |", flush=True)
    return equal.count("slower") / len(pairs)


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--runs", type=int, default=51, help="of each job")
    options = parser.parse_args()
    if options.runs < 2:
        parser.error("--runs must be 2 or more")
    trainmem = Trainmem(options.trainmem, exit_codes=(0, EXIT_SLOWER))
    found = " | ".join(f"{slowdown:.0%} slower: `slower`" for slowdown in SLOWDOWNS)
    print(f"| Job | Pairs | Identical: `not_slower` | Identical: `slower` | {found} |")
    print("|---" * (4 + len(SLOWDOWNS)) + "|")
    false_alarms = [check_job(trainmem, job, options.runs) for job in JOBS]
    if max(false_alarms) > MOST_FALSE_ALARMS:
        raise SystemExit(f"more than {MOST_FALSE_ALARMS:.0%} of a job's pairs were false alarms")


if __name__ == "__main__":
    main()
