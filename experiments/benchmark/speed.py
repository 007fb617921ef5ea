"""The rows for training without faults."""

import json
import statistics
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from experiments.benchmark.table import (
    MODEL,
    RANKS,
    WARM_STEPS,
    Cost,
    Row,
    job,
    our_cost,
    stream_job,
)
from experiments.harness import Trainmem, likwid_figures, output_of

LIKWID_KERNELS = {"read": "load_avx", "update": "update_avx", "copy": "copy_mem_avx"}
LIKWID_PASSES = 12
STREAM_TARGETS = {"none": 0.9, "secded": 0.75, "chipkill": 0.7}
REAL_TARGETS = {(4, 128): 1.5, (2, 16): 2.0}  # by microbatches and their tokens
READ_TARGETS = {("ssc-dsd", "avx2"): 0.5}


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


def stream(trainmem: Trainmem, rounds: int) -> Iterator[Row]:
    words = stream_job(trainmem)
    plan = trainmem.ask("plan", RANKS, *words)
    pairs: dict[str, list[tuple[float, float]]] = {code: [] for code in STREAM_TARGETS}
    for _ in range(rounds):
        ours, peer = {}, 0.0
        for code, (kind, kernel) in zip(pairs, LIKWID_KERNELS.items(), strict=True):
            figures = likwid_figures(kernel, plan["memory"]["total_bytes"], RANKS, LIKWID_PASSES)
            peer += plan["bytes"]["mix"][kind] / (figures["MByte/s"] * 1e6)
            ours[code] = our_cost(trainmem, 8, *words, f"memory.ecc={code}").seconds
        for code, seconds in ours.items():
            pairs[code].append((seconds, peer))
    for code, target in STREAM_TARGETS.items():
        yield Row(f"`stream`, `{code}`", "`likwid-bench`", "s", pairs[code], target)


def real(trainmem: Trainmem, rounds: int) -> Iterator[Row]:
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
        yield Row(name, "PyTorch DDP", "s", seconds, target)
        yield Row("Its peak memory", "the same", "MB", sizes, 0.7, at_most=True)


def codes(trainmem: Trainmem, rounds: int) -> Iterator[Row]:
    build = trainmem.program.resolve().parent
    output_of(["cmake", "--build", build, "--target", "code_speed"])
    laps = [
        [json.loads(line) for line in output_of([build / "code_speed"]).splitlines()]
        for _ in range(rounds)
    ]
    for rows in zip(*laps, strict=True):
        code, isa = rows[0]["code"], rows[0]["isa"]
        pairs = [(row["read"] * row["plain_gbps"], row["plain_gbps"]) for row in rows]
        if code != "none":
            name = f"Verified read, `{code}`, `{isa}`"
            yield Row(name, "our plain read", "GB/s", pairs, READ_TARGETS.get((code, isa)))


def scaling(trainmem: Trainmem, rounds: int) -> Iterator[Row]:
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
            yield Row(name, "the smaller run", "s", seconds, 11, at_most=True)
    sizes = [(big.megabytes, little.megabytes) for big, little in costs]
    yield Row("Its peak memory", "the same", "MB", sizes, 11, at_most=True)
