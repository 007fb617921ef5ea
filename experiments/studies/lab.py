"""What a study measures with: the program, the mode, models of its own, and checks."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from experiments.harness import Run, Trainmem
from experiments.studies import published
from experiments.studies.data import Row

Case = TypeVar("Case")
Answer = TypeVar("Answer")

# The row model would take time in the first step, and no study reads it.
STREAM = ["compute=stream", "dram.row_model=off"]

# A step is one short sample, so that a trial on a published model takes seconds.
FINE_TUNING = ["compute=real", "optimizer.lr=5e-5", "batch.seq_len=32", "batch.microbatches=1"]
FINE_TUNING += ["dram.row_model=off"]

# Masked, corrected, detected and uncorrectable, and silent data corruption.
CLASSES = ["masked", "ce", "due", "sdc"]


def require(holds: object, claim: str) -> None:
    if not holds:
        raise SystemExit(f"this should hold, and does not: {claim}")


def require_one_digest(runs: Iterable[Run], of: str) -> None:
    digests = {run.result["digest"] for run in runs}
    require(len(digests) == 1 and None not in digests, f"{of} give one digest, of {digests}")


@dataclass
class Lab:
    trainmem: Trainmem
    quick: bool
    scratch: Path
    channels_and_speed: tuple[int, int] | None

    @cached_property
    def machine(self) -> Row:
        facts = self.trainmem.ask("plan", None)["machine"]
        return {
            "part": "machine",
            "mode": "quick" if self.quick else "full",
            **{key: facts[key] for key in ("cpu", "cores", "mpi")},
        }

    def pick(self, full: Case, quick: Case) -> Case:
        return quick if self.quick else full

    def rounds(self, count: int, cases: Sequence[Case]) -> Iterator[tuple[int, Case]]:
        """For what is timed: every case once in each round, and every other round backwards."""
        for lap in range(self.pick(count, 1)):
            for case in reversed(cases) if lap % 2 else cases:
                yield lap, case

    def together(
        self, ask: Callable[[Case], Answer], cases: Sequence[Case]
    ) -> list[tuple[Case, Answer]]:
        """For what is only counted: as many cases at once as there are cores."""
        with ThreadPoolExecutor(self.machine["cores"]) as pool:
            return list(zip(cases, pool.map(ask, cases), strict=True))

    def model(self, **config: object) -> str:
        """The key that names a model with this config.json."""
        path = self.scratch / f"{'-'.join(map(str, config.values()))}.json"
        path.write_text(json.dumps(config))
        return f"model={path}"

    def llama(self, layers: int, width: int, vocabulary: int = 256) -> str:
        return self.model(
            model_type="llama",
            num_hidden_layers=layers,
            hidden_size=width,
            intermediate_size=3 * width,
            num_attention_heads=max(2, width // 64),
            vocab_size=vocabulary,
        )

    def gpt2(self, layers: int, width: int) -> str:
        return self.model(model_type="gpt2", n_layer=layers, n_embd=width, n_head=2, vocab_size=256)

    def published(self, name: str) -> list[str]:
        """The keys of a model from Hugging Face, for which a quick study takes a small one."""
        return [self.gpt2(1, 32)] if self.quick else published.keys_for(name, self.scratch)

    def experts(self, width: int, expert_width: int) -> str:
        return self.model(
            model_type="mixtral",
            num_hidden_layers=2,
            hidden_size=width,
            intermediate_size=expert_width,
            num_attention_heads=2,
            num_key_value_heads=2,
            vocab_size=256,
            num_local_experts=32,
            num_experts_per_tok=2,
        )

    def workloads(self) -> dict[str, list[str]]:
        """Small jobs whose microbatches read all, some and few of their weights."""
        rows = self.model(model_type="embedding", vocab_size=4096, hidden_size=64)
        return {
            "dense": [self.llama(4, 64), "batch.seq_len=16", *STREAM],
            "expert": [self.experts(32, 64), "batch.seq_len=4", *STREAM],
            "embedding": [rows, "batch.seq_len=32", *STREAM],
        }
