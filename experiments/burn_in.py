"""Sets the burn-in beside stressapptest, on the same memory and cores.

    python -m experiments.burn_in [--mebibytes 2048] [--stuck]

Each round runs every tester in turn: once undisturbed, for the bytes that it checks a second, and
once while bits are flipped in its memory from outside. With --stuck it instead holds cells of a
burn-in stuck, and times how long the last takes to be found. It needs stressapptest, the right to
write to its children's /proc/PID/mem, and no Python packages.
"""

import contextlib
import json
import math
import os
import random
import re
import signal
import statistics
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from experiments.harness import Trainmem, output_of, parser_for
from experiments.live import LiveRun, children_of

CORES = len(os.sched_getaffinity(0))
SPEED_S = 10
FLIPS = 30  # a rank announces only its first 32 errors
MODES = {
    "stressapptest": ["-m", CORES],
    "stressapptest -W": ["-m", CORES, "-W"],
    "stressapptest -m 0 -c N": ["-m", 0, "-c", CORES],
}


@dataclass
class Span:
    """Memory under test, in one process."""

    pid: int
    address: int
    size: int


@dataclass
class Figures:
    checked_gbps: list[float] = field(default_factory=list)
    found_after_s: list[float] = field(default_factory=list)
    flips: int = 0

    def cells(self) -> list[str]:
        rates, times = self.checked_gbps, self.found_after_s
        never = [math.inf] * (self.flips - len(times))
        seconds = [
            statistics.median(times + never),
            statistics.median(times),
            statistics.quantiles(times, n=10)[-1],
        ]
        return [
            f"{statistics.median(rates):.1f} ({min(rates):.1f} to {max(rates):.1f})",
            f"{len(times)} of {self.flips}",
            *(f"{1e3 * each:.0f} ms" for each in seconds),
        ]


class Tester:
    """A running tester, and the time at which its output first named each address."""

    def __init__(self, command: list[object], pattern: str) -> None:
        words = ["timeout", "600", *map(str, command)]
        self.process = subprocess.Popen(
            words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        )
        self.pattern = re.compile(pattern)
        self.named_at: dict[int, float] = {}
        self.lines: list[str] = []
        threading.Thread(target=self._read, daemon=True).start()

    def _read(self) -> None:
        for line in self.process.stdout or []:
            self.lines.append(line)
            if match := self.pattern.search(line):
                self.named_at.setdefault(int(match[1], 16), time.monotonic())

    def await_line(self, pattern: str) -> re.Match[str]:
        while self.process.poll() is None:
            if match := re.search(pattern, "".join(self.lines)):
                return match
            time.sleep(0.05)
        raise SystemExit("".join(self.lines))

    def stop(self) -> None:
        self.process.terminate()
        self.process.wait()


@contextlib.contextmanager
def memory_of(pid: int) -> Iterator[int]:
    descriptor = os.open(f"/proc/{pid}/mem", os.O_RDWR)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def flip_and_time(tester: Tester, spans: list[Span], figures: Figures, patience_s: float) -> None:
    """Flips bits at random times and places, and notes how long each took to be named."""
    flipped_at = {}
    for span in random.choices(spans, [span.size for span in spans], k=FLIPS):
        time.sleep(random.uniform(0, patience_s / 10))
        word = span.address + 8 * random.randrange(span.size // 8)
        byte = word + random.randrange(8)
        with memory_of(span.pid) as memory:
            flipped = os.pread(memory, 1, byte)[0] ^ 1 << random.randrange(8)
            os.pwrite(memory, bytes([flipped]), byte)
        flipped_at[word] = time.monotonic()
    time.sleep(patience_s)
    named_at = dict(tester.named_at)
    tester.stop()
    figures.flips += FLIPS
    figures.found_after_s += [named_at[at] - t for at, t in flipped_at.items() if at in named_at]


def regions_of(folder: Path) -> list[Span]:
    ranks = [json.loads(file.read_text()) for file in sorted(folder.glob("regions.*.json"))]
    return [
        Span(rank["pid"], region["address"], region["bytes"])
        for rank in ranks
        for region in rank["regions"]
    ]


def measure_trainmem(trainmem: Trainmem, mebibytes: int, figures: Figures, wait_s: float) -> None:
    """Every load of training is verified, so those count beside the memory test's checks."""
    job = ["burn-in", f"fit={mebibytes}MiB"]
    result = trainmem.run(CORES, *job, f"duration={SPEED_S}s").result
    regions = trainmem.ask("plan", CORES, *job)["bytes"]["regions"].values()
    loaded_bytes = result["steps_completed"] * sum(region["loaded"] for region in regions)
    checked_bytes = result["hosts"][0]["memtest"]["checked_bytes"] + loaded_bytes
    figures.checked_gbps.append(checked_bytes / result["wall_s"] / 1e9)
    with tempfile.TemporaryDirectory() as folder:
        command = [trainmem.program, "run", *job, "--ranks", CORES, "--out", folder]
        tester = Tester(command, r"error on \S+: address (0x[0-9a-f]+)")
        tester.await_line("step 1 ")
        flip_and_time(tester, regions_of(Path(folder)), figures, wait_s)


def measure_stressapptest(mode: str, mebibytes: int, figures: Figures, wait_s: float) -> None:
    """A copy thread counts each byte twice, for its read and its write, and checks it once."""
    command: list[object] = ["stressapptest", "-M", mebibytes, *MODES[mode]]
    output = output_of([*command, "-s", SPEED_S])
    rates = dict(re.findall(r"(Memory Copy|Data Check): \S+ at ([0-9.]+)MB/s", output))
    checked_mibps = float(rates["Memory Copy"]) / 2 + float(rates["Data Check"])
    figures.checked_gbps.append(checked_mibps * 2**20 / 1e9)
    tester = Tester([*command, "-s", 500], r"miscompare on CPU .* at (0x[0-9a-f]+)")
    address = int(tester.await_line(r"allocation at (0x[0-9a-f]+)")[1], 16)
    tester.await_line("Region mask")  # which follows the filling of its memory
    span = Span(children_of(tester.process.pid)[0], address, mebibytes * 2**20)
    flip_and_time(tester, [span], figures, wait_s)


def compare(trainmem: Trainmem, mebibytes: int, rounds: int) -> None:
    figures = {name: Figures() for name in ["trainmem", *MODES]}
    wait_s = max(2, mebibytes / 1024)
    for _ in range(rounds):
        measure_trainmem(trainmem, mebibytes, figures["trainmem"], wait_s)
        for mode in MODES:
            measure_stressapptest(mode, mebibytes, figures[mode], wait_s)
    print("| Tester | Checked, GB/s | Flips found | Half of all | Half of those found | 90% |")
    print("|---|---|---|---|---|---|")
    for name, own in figures.items():
        print(f"| `{name}` | {' | '.join(own.cells())} |")


def force_bits(pid: int, cells: dict[int, int], value: int) -> None:
    """`cells` gives the stuck bit of each word. The rank is paused, so no other bit can change."""
    os.kill(pid, signal.SIGSTOP)
    while Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "T":
        time.sleep(0.001)
    with memory_of(pid) as memory:
        for word, bit in cells.items():
            found = int.from_bytes(os.pread(memory, 8, word), "little")
            os.pwrite(memory, (found & ~(1 << bit) | value << bit).to_bytes(8, "little"), word)
    os.kill(pid, signal.SIGCONT)


def time_stuck_cells(trainmem: Trainmem, mebibytes: int, value: int) -> None:
    """Holds a cell stuck at each bit of a word, in every region of one rank, until it is logged."""
    job = ["burn-in", f"fit={mebibytes}MiB", "recovery.redundancy=mirror", "batch.seq_len=128"]
    with (
        tempfile.TemporaryDirectory() as scratch,
        LiveRun(trainmem, CORES, job, Path(scratch), timeout_s=600) as run,
    ):
        run.await_step(1)
        pid = run.pid_of(0)
        cells = {
            span.address + 8 * word: bit
            for span in regions_of(run.folder)
            if span.pid == pid
            for bit, word in enumerate(random.sample(range(span.size // 8), 64))
        }
        count, began = len(cells), time.monotonic()
        while cells and run.going():
            force_bits(pid, cells, value)
            time.sleep(mebibytes / 50e3)  # about half a pass over memory
            events = (run.folder / "events.jsonl").read_text()
            for address in re.findall(r'"address": "(0x[0-9a-f]+)"', events):
                cells.pop(int(address, 16), None)
        seconds = time.monotonic() - began
        print(f"stuck at {value}: {count - len(cells)} of {count} found in {seconds:.1f} s")


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--mebibytes", type=int, default=2048)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--stuck", action="store_true")
    options = parser.parse_args()
    trainmem = Trainmem(options.trainmem)
    if options.stuck:
        for value in (0, 1):
            time_stuck_cells(trainmem, options.mebibytes, value)
    else:
        compare(trainmem, options.mebibytes, options.rounds)


if __name__ == "__main__":
    main()
