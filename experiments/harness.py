"""Runs trainmem and its peers for the experiments."""

import argparse
import json
import re
import statistics
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
TIMEOUT_S = 1800
PHASES = ["detect", "agree", "fetch", "verify", "replay"]
PROTOCOLS = ["push", "none", "snoop", "directory", "hierarchical", "lease-strong", "lease-weak"]


def servers(count: int) -> list[str]:
    return ["sharding.placement=dedicated", f"sharding.servers={count}"]


def has_spares(machine: dict[str, Any]) -> bool:
    version = re.search(r"Open MPI v(\d+)", machine["mpi"])
    return version is not None and int(version[1]) >= 5


def output_of(command: Sequence[object], exit_codes: Sequence[int] = (0,)) -> str:
    """The standard output of a command that must end with one of these codes."""
    words = ["timeout", str(TIMEOUT_S), *map(str, command)]
    done = subprocess.run(words, capture_output=True, text=True, cwd=ROOT, check=False)
    if done.returncode not in exit_codes:
        raise SystemExit(f"{' '.join(words)} exited with {done.returncode}:\n{done.stderr}")
    return done.stdout


def likwid_figures(
    kernel: str, working_bytes: int, threads: int, passes: int | None = None
) -> dict[str, float]:
    """The figures that likwid-bench prints, by label. Left to itself it runs for a second."""
    unit, name = (10**6, "MB") if working_bytes >= 10**8 else (10**3, "kB")
    group = f"N:{working_bytes // unit}{name}:{threads}"
    length = ["-i", passes] if passes else []
    output = output_of(["likwid-bench", "-t", kernel, "-w", group, *length])
    pairs = re.findall(r"^([^:\n]+):\s+([0-9][0-9.e+-]*)(?: sec)?$", output, re.MULTILINE)
    figures = {label: float(value) for label, value in pairs}
    if "MByte/s" not in figures:
        raise SystemExit(f"likwid-bench printed no speed:\n{output}")
    return figures


def likwid_speed(kernel: str, working_bytes: int, threads: int) -> float:
    """In bytes read plus written a second."""
    return likwid_figures(kernel, working_bytes, threads)["MByte/s"] * 1e6


def parser_for(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--trainmem", type=Path, default=ROOT / "build" / "trainmem")
    return parser


@dataclass
class Run:
    result: dict[str, Any]
    steps: list[dict[str, Any]]

    def step_seconds(self) -> float:
        """The median step, without the first, which warms up."""
        return float(statistics.median(step["seconds"] for step in self.steps[1:]))


@dataclass
class Campaign:
    result: dict[str, Any]
    trials: list[dict[str, Any]]


@dataclass
class Trainmem:
    """With `ranks` None, a command gets no --ranks: it is one process, and starts no MPI."""

    program: Path
    exit_codes: Sequence[int] = (0,)

    def ask(self, command: str, ranks: int | None, *words: object) -> dict[str, Any]:
        flags = ["--json"] if ranks is None else ["--ranks", ranks, "--json"]
        answer: dict[str, Any] = json.loads(
            output_of([self.program.resolve(), command, *words, *flags], self.exit_codes)
        )
        return answer

    def run(self, ranks: int | None, *words: object) -> Run:
        return Run(*self._ask_with_log("run", "steps.jsonl", ranks, *words))

    def campaign(self, ranks: int | None, count: int, *words: object) -> Campaign:
        """All of its trials must be explained by their faults."""
        result, trials = self._ask_with_log(
            "campaign", "trials.jsonl", ranks, *words, "--trials", count
        )
        if result["unexplained"] or len(trials) != count:
            raise SystemExit(f"a campaign has unexplained or missing trials: {words}")
        return Campaign(result, trials)

    def _ask_with_log(
        self, command: str, log: str, ranks: int | None, *words: object
    ) -> tuple[dict[str, Any], list[dict[str, Any]]]:
        with tempfile.TemporaryDirectory() as folder:
            result = self.ask(command, ranks, *words, "--out", folder)
            lines = (Path(folder) / log).read_text().splitlines()
        return result, [json.loads(line) for line in lines]
