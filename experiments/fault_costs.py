"""Measures what the fault machinery costs: a rebuild, a campaign, an idle injector.

    python -m experiments.fault_costs

It needs valgrind, and no Python packages.
"""

import re
import tempfile
import time
from pathlib import Path

from experiments.harness import Trainmem, output_of, parser_for

BENCH = ["model=bench-33m", "batch.seq_len=128"]
BLOCK_BYTES = 256 * 1024


def rebuild(trainmem: Trainmem, compute: str) -> list[str]:
    """A DRAM row is made as long as a block, so that a row fault destroys one block's worth."""
    rows = ", ".join(f"{{kind: row, region: master, step: {step}}}" for step in range(2, 11, 2))
    job = [*BENCH, f"compute={compute}", "steps=11", f"dram.columns={BLOCK_BYTES // 8}"]
    result = trainmem.run(2, *job, "recovery.redundancy=mirror", f"faults=[{rows}]").result
    rung, step = result["recovery"]["rebuild"], result["step_seconds"]["p50"]
    lost = result["time"]["recovery"] / rung["count"]
    print(
        f"rebuilding one block, {compute}: {rung['p50_s'] * 1e3:.1f} ms from detection"
        f" ({rung['p50_s'] / step:.1%} of a {step:.2f} s step),"
        f" of which {lost * 1e3:.1f} ms ({lost / step:.1%}) is time lost"
    )
    return ["rebuild"] if compute == "real" and rung["p50_s"] > 0.05 * step else []


def campaign(trainmem: Trainmem, folder: Path, faults: str) -> list[str]:
    start = time.perf_counter()
    words = [
        "steps=3",
        f"faults=[{faults}]",
        "--trials",
        1000,
        "--out",
        tempfile.mkdtemp(dir=folder),
    ]
    trainmem.ask("campaign", 2, *words)
    seconds = time.perf_counter() - start
    print(f"1,000 trials of {faults} on 2 ranks: {seconds:.1f} s")
    return ["campaign"] if seconds > 60 else []


def step_instructions(trainmem: Trainmem, folder: Path, *words: str) -> int:
    """Instructions, because a difference of 1% in time is below this machine's noise."""
    counts = folder / "callgrind.out"
    tool = [
        "valgrind",
        "--tool=callgrind",
        "--toggle-collect=loop_step",
        f"--callgrind-out-file={counts}",
    ]
    job = ["run", *BENCH, "compute=stream", "steps=1", "--out", tempfile.mkdtemp(dir=folder)]
    output_of([*tool, trainmem.program.resolve(), *job, *words])
    total = re.search(r"^(?:totals|summary): (\d+)", counts.read_text(), re.MULTILINE)
    if not total or int(total[1]) == 0:
        raise SystemExit("callgrind counted nothing")
    return int(total[1])


def idle_injector(trainmem: Trainmem, folder: Path) -> list[str]:
    base = step_instructions(trainmem, folder)
    shares = []
    for rate in ("1e-9/step", "1e-9/h"):
        idle = step_instructions(trainmem, folder, f"faults=[{{kind: bit, rate: {rate}}}]")
        shares.append(idle / base - 1)
        print(f"an idle injector at {rate}: {shares[-1]:+.3%} instructions in a stream step")
    return ["idle injector"] if max(shares) > 0.01 else []


def main() -> None:
    trainmem = Trainmem(parser_for(__doc__).parse_args().trainmem)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        missed = [
            *rebuild(trainmem, "real"),
            *rebuild(trainmem, "stream"),
            *campaign(trainmem, folder, "{kind: bit}"),
            *campaign(trainmem, folder, "{table: jaguar}"),
            *idle_injector(trainmem, folder),
        ]
    if missed:
        raise SystemExit(f"above target: {', '.join(missed)}")


if __name__ == "__main__":
    main()
