"""A supervised run that an experiment watches, and whose processes it may kill."""

import contextlib
import json
import os
import signal
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

from experiments.harness import Trainmem

POLL_S = 0.002


def children_of(pid: int) -> list[int]:
    with contextlib.suppress(OSError):
        return [int(word) for word in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]
    return []


class LiveRun:
    def __init__(
        self,
        trainmem: Trainmem,
        ranks: int,
        job: Sequence[str],
        scratch: Path,
        timeout_s: float = 300,
    ) -> None:
        self.folder = scratch / "run"
        self.log_path = scratch / "log"
        command = ["timeout", timeout_s, trainmem.program.resolve(), "run", *job]
        command += ["--ranks", ranks, "--out", self.folder]
        with self.log_path.open("w") as log:
            self.process = subprocess.Popen([*map(str, command)], stdout=log, stderr=log)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.process.terminate()
        self.process.wait()

    def going(self) -> bool:
        return self.process.poll() is None

    def log(self) -> str:
        return self.log_path.read_text()

    def supervisors(self) -> list[int]:
        return children_of(self.process.pid)

    def processes(self) -> list[int]:
        """Ranks and spares, from their first instant: the children of the supervisor's mpirun."""
        launchers = [pid for supervisor in self.supervisors() for pid in children_of(supervisor)]
        return [pid for launcher in launchers for pid in children_of(launcher)]

    def await_processes(self) -> list[int]:
        while not (found := self.processes()) and self.going():
            time.sleep(POLL_S)
        return found or [0]

    def await_step(self, step: int) -> None:
        steps = self.folder / "steps.jsonl"
        while self.going() and not (steps.exists() and steps.read_text().count("\n") >= step):
            time.sleep(POLL_S)

    def pid_of(self, rank: int) -> int:
        with contextlib.suppress(FileNotFoundError):
            return int(json.loads((self.folder / f"regions.{rank}.json").read_text())["pid"])
        return 0

    def kill(self, pid: int) -> bool:
        """Kills it only if it is one of this run's."""
        with contextlib.suppress(ProcessLookupError):
            if pid in self.processes():
                os.kill(pid, signal.SIGKILL)
                return True
        return False

    def finish(self) -> tuple[int, dict[str, Any]]:
        code = self.process.wait()
        return code, json.loads((self.folder / "result.json").read_text())
