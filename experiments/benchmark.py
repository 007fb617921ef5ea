"""Measures trainmem beside PyTorch and likwid-bench, on two ranks of bench-33m.

    python -m experiments.benchmark

Each round runs the peer and then trainmem, and the figures are medians over rounds, because only
a ratio taken within one run means anything on a shared machine.
"""

import json
import statistics
import sys
from collections.abc import Callable
from functools import partial

from experiments.harness import ROOT, Trainmem, likwid_speed, output_of, parser_for

RANKS, MICROBATCHES, SEQ_LEN, WARM_STEPS = 2, 4, 128, 2
JOB = ["model=bench-33m", f"batch.microbatches={MICROBATCHES}", f"batch.seq_len={SEQ_LEN}"]
LIKWID_KERNELS = {"read": "load_avx", "update": "update_avx", "copy": "copy_mem_avx"}

Timer = Callable[[], float]  # seconds for one step


def our_step(trainmem: Trainmem, steps: int, *words: str) -> float:
    run = trainmem.run(RANKS, *JOB, f"steps={WARM_STEPS + steps}", *words)
    return float(statistics.median(step["seconds"] for step in run.steps[WARM_STEPS:]))


def torch_step(steps: int) -> float:
    launch = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nproc-per-node",
        RANKS,
        "--master-addr",
        "127.0.0.1",
    ]
    config = ROOT / "configs" / "models" / "bench-33m.json"
    output = output_of(
        [*launch, "-m", "experiments.torch_ddp", config, WARM_STEPS + steps, MICROBATCHES, SEQ_LEN]
    )
    return float(statistics.median(json.loads(output.splitlines()[-1])["seconds"][WARM_STEPS:]))


def likwid_step(mix: dict[str, int], state_bytes: int) -> float:
    """The time that likwid-bench needs for a step's reads, updates and copies."""
    return sum(
        mix[kind] / likwid_speed(kernel, state_bytes, RANKS)
        for kind, kernel in LIKWID_KERNELS.items()
    )


def compare(
    rounds: int, peer_name: str, peer: Timer, ours: dict[str, Timer], gigabytes: float
) -> dict[str, float]:
    """Prints a table, and returns how many times as fast as the peer each of ours is."""
    timers = {peer_name: peer, **ours}
    laps = [{name: timer() for name, timer in timers.items()} for _ in range(rounds)]
    speeds = {}
    print(f"\n{'':28} {'s/step':>7} {'GB/s':>6}  speed against the peer (least to most)")
    for name in timers:
        seconds = statistics.median(lap[name] for lap in laps)
        ratios = [lap[peer_name] / lap[name] for lap in laps]
        speeds[name] = statistics.median(ratios)
        spread = (
            f"  {speeds[name]:.2f} ({min(ratios):.2f} to {max(ratios):.2f})" if name in ours else ""
        )
        print(f"{name:28} {seconds:7.3f} {gigabytes / seconds:6.1f}{spread}", flush=True)
    return speeds


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--only", choices=["real", "stream"])
    options = parser.parse_args()
    trainmem = Trainmem(options.trainmem)
    plan = trainmem.ask("plan", RANKS, *JOB)
    gigabytes = plan["bytes"]["useful"] / 1e9
    best = plan["machine"]["isa"]
    isas = [best, "avx2"] if best == "avx512" else [best]
    print(f"{plan['machine']['cpu']}, OpenBLAS kernel {plan['machine']['blas_kernel']}")
    print(f"{gigabytes:.2f} GB of useful traffic a step")

    def variants(compute: str, steps: int, ecc: str) -> dict[str, Timer]:
        return {
            f"{compute}, {ecc}, {isa}": partial(
                our_step, trainmem, steps, f"compute={compute}", f"memory.ecc={ecc}", f"isa={isa}"
            )
            for isa in (isas if ecc == "secded" else [best])
        }

    missed = []
    if options.only != "stream":
        speeds = compare(
            options.rounds,
            "PyTorch DDP",
            partial(torch_step, 5),
            variants("real", 5, "secded"),
            gigabytes,
        )
        missed += [name for name in variants("real", 5, "secded") if speeds[name] < 1.1]
    if options.only != "real":
        peer = partial(likwid_step, plan["bytes"]["mix"], plan["memory"]["total_bytes"])
        ours = {
            **variants("stream", 12, "secded"),
            **variants("stream", 12, "crc"),
            **variants("stream", 12, "none"),
        }
        speeds = compare(options.rounds, "likwid-bench", peer, ours, gigabytes)
        missed += [name for name in variants("stream", 12, "secded") if speeds[name] < 0.5]
    if missed:
        raise SystemExit(f"\nbelow target (real 1.1, stream 0.5): {'; '.join(missed)}")


if __name__ == "__main__":
    main()
