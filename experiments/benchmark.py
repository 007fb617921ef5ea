"""Measures trainmem's speed and memory beside its peers, on two ranks, against its targets.

    python -m experiments.benchmark --trainmem build-openmpi5/trainmem

Each round runs the peer and trainmem in turn, and a figure is the median of the rounds' ratios,
because only a ratio taken within one run means anything on a shared machine. It prints a Markdown
table, and exits with 1 if a target is missed. `rebuild` needs a build with Open MPI 5.
"""

import json
import statistics
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from experiments.harness import ROOT, Trainmem, has_spares, likwid_speed, output_of, parser_for

RANKS, WARM_STEPS = 2, 2
MODEL = ROOT / "configs" / "models" / "bench-33m.json"
LIKWID_KERNELS = {"read": "load_avx", "update": "update_avx", "copy": "copy_mem_avx"}
STREAM_TARGETS = {"none": 0.85, "secded": 0.65, "chipkill": 0.65}
REAL_TARGETS = {(4, 128): 1.4, (2, 16): 1.5}  # by microbatches and their tokens
LEAST_STATE_IN_CACHES = 16


@dataclass
class Line:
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
        target = f"{'at most ' * self.at_most}{self.target or ''}{', missed' * self.is_missed()}"
        return (
            f"| {self.work} | {self.against} | {ours:.4g} and {peer:.4g} {self.unit} |"
            f" {statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f}) |"
            f" {target} |"
        )


@dataclass
class Cost:
    seconds: float  # of the median step
    megabytes: float  # at the peak, on the largest rank


def job(microbatches: int, tokens: int, model: Path = MODEL) -> list[str]:
    return [f"model={model}", f"batch.microbatches={microbatches}", f"batch.seq_len={tokens}"]


def our_cost(trainmem: Trainmem, steps: int, *words: str) -> Cost:
    run = trainmem.run(RANKS, f"steps={WARM_STEPS + steps}", *words)
    seconds = statistics.median(step["seconds"] for step in run.steps[WARM_STEPS:])
    return Cost(seconds, run.result["memory"]["peak_rss_bytes"] / 1e6)


def torch_cost(steps: int, microbatches: int, tokens: int) -> Cost:
    launch = [
        "-m",
        "torch.distributed.run",
        "--master-addr",
        "127.0.0.1",
        "--nproc-per-node",
        RANKS,
    ]
    peer = ["-m", "experiments.torch_ddp", MODEL, WARM_STEPS + steps, microbatches, tokens]
    answer = json.loads(output_of([sys.executable, *launch, *peer]).splitlines()[-1])
    return Cost(statistics.median(answer["seconds"][WARM_STEPS:]), answer["peak_rss_bytes"] / 1e6)


def stream(trainmem: Trainmem, rounds: int) -> Iterator[Line]:
    words = [*job(4, 128), "compute=stream"]
    plan = trainmem.ask("plan", RANKS, *words)
    least_bytes = LEAST_STATE_IN_CACHES * plan["machine"]["cache_bytes"]
    if plan["memory"]["total_bytes"] < least_bytes:
        words.append(f"fit={least_bytes * 5 // 4}B")
        plan = trainmem.ask("plan", RANKS, *words)
    pairs: dict[str, list[tuple[float, float]]] = {code: [] for code in STREAM_TARGETS}
    for _ in range(rounds):
        ours, peer = {}, 0.0
        for code, (kind, kernel) in zip(pairs, LIKWID_KERNELS.items(), strict=True):
            speed = likwid_speed(kernel, plan["memory"]["total_bytes"], RANKS)
            peer += plan["bytes"]["mix"][kind] / speed
            ours[code] = our_cost(trainmem, 8, *words, f"memory.ecc={code}").seconds
        for code, seconds in ours.items():
            pairs[code].append((seconds, peer))
    for code, target in STREAM_TARGETS.items():
        yield Line(f"`stream`, `{code}`", "`likwid-bench`", "s", pairs[code], target)


def real(trainmem: Trainmem, rounds: int) -> Iterator[Line]:
    for (microbatches, tokens), target in REAL_TARGETS.items():
        steps = max(3, 320 // (microbatches * tokens))
        words = [*job(microbatches, tokens), "compute=real", "memory.ecc=secded"]
        costs = [
            (our_cost(trainmem, steps, *words), torch_cost(steps, microbatches, tokens))
            for _ in range(rounds)
        ]
        seconds = [(ours.seconds, peer.seconds) for ours, peer in costs]
        sizes = [(ours.megabytes, peer.megabytes) for ours, peer in costs]
        name = f"`real`, `secded`, {microbatches} x {tokens} tokens"
        yield Line(name, "PyTorch DDP", "s", seconds, target)
        yield Line("its peak memory", "the same", "MB", sizes, 0.7, at_most=True)


def codes(trainmem: Trainmem, rounds: int) -> Iterator[Line]:
    build = trainmem.program.resolve().parent
    output_of(["cmake", "--build", build, "--target", "code_speed"])
    laps = [
        [json.loads(line) for line in output_of([build / "code_speed"]).splitlines()]
        for _ in range(rounds)
    ]
    for rows in zip(*laps, strict=True):
        code, isa = rows[0]["code"], rows[0]["isa"]
        pairs = [(row["read"] * row["plain_gbps"], row["plain_gbps"]) for row in rows]
        target = 0.85 if isa == laps[0][-1]["isa"] else None
        if code != "none":
            name = f"verified read with check bytes, `{code}`, `{isa}`"
            yield Line(name, "our plain read", "GB/s", pairs, target)


def rebuild(trainmem: Trainmem, rounds: int) -> Iterator[Line]:
    """A spare is given a dead rank's shard and its mirror of the other's, which is as large."""
    kill = "faults=[{kind: kill, rank: 1, step: 2, region: weights}]"
    words = [*job(1, 16), "compute=stream", "steps=2", "recovery.redundancy=mirror", kill]
    pairs = []
    for _ in range(rounds):
        result = trainmem.run(RANKS + 1, *words, "recovery.spares=1").result
        phases = result["recovery"]["replace"]["phases"]
        shard_bytes = 12 * result["model"]["parameters"] // RANKS
        probe = trainmem.ask("probe", RANKS, "comm", f"size={shard_bytes // 256 * 256}B")
        ours = 2 * shard_bytes / (phases["fetch"] + phases["verify"]) / 1e9
        pairs.append((ours, probe["points"][0]["p2p"]["algbw_gbps"]))
    yield Line("rebuilding a whole shard", "`probe comm`, p2p", "GB/s", pairs, 0.5)


def scaling(trainmem: Trainmem, rounds: int) -> Iterator[Line]:
    with tempfile.TemporaryDirectory() as folder:
        models = [Path(folder) / f"{layers}.json" for layers in (40, 4)]
        for path in models:
            shape = {"num_hidden_layers": int(path.stem), "vocab_size": 256}
            path.write_text(json.dumps(json.loads(MODEL.read_text()) | shape))
        large, small = (
            trainmem.ask("plan", RANKS, f"model={path}")["model"]["parameters"] for path in models
        )
        for compute in ("stream", "real"):
            costs = [
                [our_cost(trainmem, 3, *job(2, 16, path), f"compute={compute}") for path in models]
                for _ in range(rounds)
            ]
            seconds = [(big.seconds, little.seconds) for big, little in costs]
            name = f"`{compute}`, {large / small:.1f} times the parameters: time"
            yield Line(name, "the smaller run", "s", seconds, 11, at_most=True)
    sizes = [(big.megabytes, little.megabytes) for big, little in costs]
    yield Line("its peak memory", "the same", "MB", sizes, 11, at_most=True)


PARTS: dict[str, Callable[[Trainmem, int], Iterator[Line]]] = {
    part.__name__: part for part in (stream, real, codes, rebuild, scaling)
}


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("--rounds must be 1 or more")
    trainmem = Trainmem(options.trainmem)
    machine = trainmem.ask("plan", RANKS)["machine"]
    print("{cpu}, {isa}, OpenBLAS kernel {blas_kernel}, {mpi}\n".format(**machine))
    print("| Work | Against | Ours and theirs | Ratio | Target |\n|---|---|---|---|---|")
    missed = 0
    for name in options.only:
        if name == "rebuild" and not has_spares(machine):
            print("| rebuilding a whole shard | | not measured: it needs Open MPI 5 | | |")
            continue
        for line in PARTS[name](trainmem, options.rounds):
            print(line, flush=True)
            missed += line.is_missed()
    if missed:
        raise SystemExit(f"\ntargets missed: {missed}")


if __name__ == "__main__":
    main()
