"""Checks `probe bandwidth` against likwid-bench, and `probe latency` against hwloc.

    python -m experiments.probes

Bandwidth: a survey finds likwid's fastest AVX kernel that does the same as each of ours. Each round
then runs that kernel and ours, over the same working set and for about as long. The figures are
medians over rounds, because only a ratio taken within one run means anything on a shared machine.
"""

import statistics
from typing import Any

from experiments.harness import Trainmem, likwid_figures, parser_for

# Each of these goes once over its whole working set in a pass, as ours do. likwid calls the triad
# a = b + s * c "stream"; its "triad" has four arrays. "{}" is avx or avx512.
COMPARABLE = {
    "read": ["load_{}", "sum_{}"],
    "copy": ["copy_{}", "copy_mem_{}"],
    "triad": [
        "stream_{}_fma",
        "stream_sp_{}_fma",
        "stream_mem_{}",
        "stream_sp_mem_{}",
        "stream_mem_avx_fma",
        "stream_sp_mem_avx_fma",
    ],
}
LEAST_RATIO = 0.95
LEAST_STEP = 1.5  # of latency, from one level to the next
LEAST_RANDOM_OVER_SEQUENTIAL = 3
TRIALS, TRIAL_S = 5, 0.1

Point = dict[str, Any]


def likwid_gbps(kernel: str, working_bytes: int, cores: int, expected_gbps: float) -> float:
    """Stops unless likwid counts bytes as we do: once for each that is read or written."""
    passes = max(TRIALS, round(TRIALS * TRIAL_S * expected_gbps * 1e9 / working_bytes))
    figures = likwid_figures(kernel, working_bytes, cores, passes)
    counted = figures["Data volume (Byte)"] / (figures["Size (Byte)"] * passes)
    if abs(counted - 1) > 0.001:
        raise SystemExit(f"likwid's {kernel} counts {counted:.3f} times the bytes that we do")
    return figures["MByte/s"] / 1e3


def compare_kernel(trainmem: Trainmem, kind: str, cores: int, options: Any) -> float:
    """Prints a row, and returns the median ratio of our sustained rate to likwid's."""
    working_bytes = int(options.megabytes * 1e6)
    settings = [
        f"kernel={kind}",
        f"size={working_bytes // cores}B",
        f"time={TRIAL_S}s",
        f"trials={TRIALS}",
        f"memory.huge_pages={options.huge_pages}",
    ]
    first = trainmem.ask("probe", cores, "bandwidth", *settings)
    widths = ["avx", "avx512"] if first["machine"]["isa"].startswith("avx512") else ["avx"]
    rivals = sorted({name.format(width) for name in COMPARABLE[kind] for width in widths})

    def theirs(kernel: str) -> float:
        return likwid_gbps(kernel, working_bytes, cores, first[f"{kind}_gbps"])

    def ours() -> float:
        return float(trainmem.ask("probe", cores, "bandwidth", *settings)[f"{kind}_gbps"])

    rival = max(rivals, key=theirs)
    rounds = [(theirs(rival), ours()) for _ in range(options.rounds)]
    ratios = [our / their for their, our in rounds]
    their_gbps, our_gbps = (statistics.median(side) for side in zip(*rounds, strict=True))
    print(
        f"{cores:5} {kind:6} {our_gbps:8.1f} {their_gbps:7.1f} {statistics.median(ratios):6.2f} "
        f"({min(ratios):.2f} to {max(ratios):.2f})  {rival}",
        flush=True,
    )
    return statistics.median(ratios)


def check_bandwidth(trainmem: Trainmem, options: Any) -> list[str]:
    print(f"Sustained GB/s over {options.megabytes:g} MB, our huge pages {options.huge_pages}")
    print(f"{'cores':5} {'kernel':6} {'trainmem':>8} {'likwid':>7}  ratio (least to most)")
    return [
        f"{kind} on {cores} cores is below {LEAST_RATIO} of likwid's"
        for cores in options.cores
        for kind in options.kernels
        if compare_kernel(trainmem, kind, cores, options) < LEAST_RATIO
    ]


def median_points(results: list[dict[str, Any]]) -> list[Point]:
    return [
        {
            key: statistics.median(point[key] for point in points)
            for key in ("bytes", "sequential_ns", "random_ns")
        }
        for points in zip(*(result["points"] for result in results), strict=True)
    ]


def check_step(points: list[Point], cache: dict[str, Any], nearer_bytes: int) -> list[str]:
    """The step is at the first size whose latency is past the geometric mean of the levels."""

    def latency_at(size: float) -> float:
        return float(min(points, key=lambda point: abs(point["bytes"] - size))["random_ns"])

    name, size = cache["name"], cache["bytes"]
    start = min(size / 2, 4 * nearer_bytes) if nearer_bytes else size / 2
    inside, beyond = latency_at(start), latency_at(4 * size)
    if beyond < LEAST_STEP * inside:
        return [f"there is no step at {name}: {inside:.1f} ns inside, and {beyond:.1f} beyond"]
    step = next(
        point["bytes"]
        for point in points
        if point["bytes"] > start and point["random_ns"] > (inside * beyond) ** 0.5
    )
    print(f"{name:5} {size / 1024:9.0f} {step / 1024:9.0f} {inside:9.1f} {beyond:9.1f}")
    if size / 2 <= step <= size * 2:
        return []
    hint = "; other tenants of the machine may be holding the rest" if step < size else ""
    return [f"{name}'s step is at {step / size:.2f} of the size that hwloc reports{hint}"]


def check_latency(trainmem: Trainmem, rounds: int) -> list[str]:
    results = [trainmem.ask("probe", 1, "latency") for _ in range(rounds)]
    points, caches = median_points(results), results[0]["caches"]
    if not caches:
        return ["hwloc reports no caches"]
    print(f"\nRandom chase, in {results[0]['pages']} pages")
    print(f"{'cache':5} {'hwloc KiB':>9} {'step KiB':>9} {'ns inside':>9} {'ns beyond':>9}")
    missed = []
    for cache, nearer in zip(caches, [0, *(cache["bytes"] for cache in caches)], strict=False):
        missed += check_step(points, cache, nearer)
    dram = points[-1]
    ratio = dram["random_ns"] / dram["sequential_ns"]
    print(
        f"At {dram['bytes'] / 2**20:.0f} MiB: sequential {dram['sequential_ns']:.1f} ns, "
        f"random {dram['random_ns']:.1f} ns, {ratio:.1f} times as slow"
    )
    if ratio < LEAST_RANDOM_OVER_SEQUENTIAL:
        missed.append(f"random access is only {ratio:.1f} times as slow as sequential")
    return missed


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--only", choices=["bandwidth", "latency"])
    parser.add_argument("--cores", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--kernels", choices=COMPARABLE, nargs="+", default=list(COMPARABLE))
    parser.add_argument("--megabytes", type=float, default=1000, help="of all cores together")
    parser.add_argument(
        "--huge-pages", choices=["on", "off"], default="on", help="likwid never asks for them"
    )
    options = parser.parse_args()
    trainmem = Trainmem(options.trainmem)
    missed = []
    if options.only != "latency":
        missed += check_bandwidth(trainmem, options)
    if options.only != "bandwidth":
        missed += check_latency(trainmem, options.rounds)
    if missed:
        raise SystemExit("\n" + "\n".join(missed))


if __name__ == "__main__":
    main()
