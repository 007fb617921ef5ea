"""A row of the benchmark's table, and the jobs that most rows time."""

import statistics
from dataclasses import dataclass
from pathlib import Path

from experiments.harness import ROOT, Trainmem

RANKS, WARM_STEPS = 2, 2
MODEL = ROOT / "configs" / "models" / "bench-33m.json"
LEAST_STATE_IN_CACHES = 16
HEADING = "| Work | Against | Ours and theirs | Ratio | Target |\n|---|---|---|---|---|"


@dataclass
class Row:
    work: str
    against: str
    unit: str
    pairs: list[tuple[float, float]]  # ours and the peer's, in each round
    target: float | None
    at_most: bool = False

    def ratios(self) -> list[float]:
        """A speed unless `at_most`, also where what was measured is a time."""
        inverted = self.unit == "s" and not self.at_most
        return [peer / ours if inverted else ours / peer for ours, peer in self.pairs]

    def is_missed(self) -> bool:
        ratio = statistics.median(self.ratios())
        if self.target is None:
            return False
        return ratio > self.target if self.at_most else ratio < self.target

    def __str__(self) -> str:
        ours, peer = (statistics.median(column) for column in zip(*self.pairs, strict=True))
        ratios = self.ratios()
        ratio = f"{statistics.median(ratios):.3f}"
        if self.is_missed():
            ratio = f"**{ratio}**"
        if len(ratios) > 1:
            ratio += f" ({min(ratios):.3f} to {max(ratios):.3f})"
        target = f"{'at most ' * self.at_most}{self.target}" if self.target else ""
        cells = [self.work, self.against, f"{ours:.4g} and {peer:.4g} {self.unit}", ratio, target]
        return f"| {' | '.join(cells)} |"


@dataclass
class Cost:
    seconds: float  # of the median step
    megabytes: float  # at the peak, on the largest rank


def job(microbatches: int, tokens: int, model: Path = MODEL) -> list[str]:
    return [f"model={model}", f"batch.microbatches={microbatches}", f"batch.seq_len={tokens}"]


def stream_job(trainmem: Trainmem) -> list[str]:
    """The model grows on a machine whose cache would hold much of it."""
    words = [*job(4, 128), "compute=stream"]
    plan = trainmem.ask("plan", RANKS, *words)
    least_bytes = LEAST_STATE_IN_CACHES * plan["machine"]["cache_bytes"]
    if plan["memory"]["total_bytes"] < least_bytes:
        words.append(f"fit={least_bytes * 5 // 4}B")
    return words


def our_cost(trainmem: Trainmem, steps: int, *words: str, ranks: int = RANKS) -> Cost:
    run = trainmem.run(ranks, f"steps={WARM_STEPS + steps}", *words)
    seconds = statistics.median(step["seconds"] for step in run.steps[WARM_STEPS:])
    return Cost(seconds, run.result["memory"]["peak_rss_bytes"] / 1e6)
