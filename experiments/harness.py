"""Runs trainmem and its peers for the experiments."""

import argparse
import json
import re
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
TIMEOUT_S = 1800


def output_of(command: Sequence[object]) -> str:
    """The standard output of a command that must succeed."""
    words = ["timeout", str(TIMEOUT_S), *map(str, command)]
    done = subprocess.run(words, capture_output=True, text=True, cwd=ROOT, check=False)
    if done.returncode != 0:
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


@dataclass
class Trainmem:
    program: Path

    def ask(self, command: str, ranks: int, *words: object) -> dict[str, Any]:
        program = self.program.resolve()
        answer: dict[str, Any] = json.loads(
            output_of([program, command, *words, "--ranks", ranks, "--json"])
        )
        return answer

    def run(self, ranks: int, *words: object) -> Run:
        with tempfile.TemporaryDirectory() as folder:
            result = self.ask("run", ranks, *words, "--out", folder)
            lines = (Path(folder) / "steps.jsonl").read_text().splitlines()
        return Run(result, [json.loads(line) for line in lines])
