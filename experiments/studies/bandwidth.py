"""How near to its theoretical bandwidth does this machine get, and what does random access cost?"""

from collections.abc import Iterator

from matplotlib.figure import Figure

from experiments.studies import figures
from experiments.studies.data import Data, Estimate, Row, binary_size, spread, table
from experiments.studies.lab import STREAM, Lab, require

KERNELS = ["read", "copy", "triad", "update"]
CHASES = ["sequential", "strided", "random", "random, small pages"]
TRAINING = "training step"
LINE_BYTES = 64


def kernels(lab: Lab, ranks: int | None) -> Iterator[Row]:
    keys = lab.pick(["trials=3"], ["max_size=1MiB", "trials=1", "time=1ms"])
    if lab.channels_and_speed:
        channels, speed = lab.channels_and_speed
        keys += [f"channels={channels}", f"speed={speed}"]
    result = lab.trainmem.ask("probe", ranks, "bandwidth", "per_doubling=0.5", *keys)
    for part, points in (("size", result["points"]), ("cores", result["scaling"])):
        for point in points:
            for kernel in KERNELS:
                require(point[f"{kernel}_gbps"] > 0, f"{kernel} moves bytes")
                yield {
                    "part": part,
                    "kernel": kernel,
                    "ranks": point["ranks_per_host"],
                    "bytes": point["bytes"],
                    "gbps": point[f"{kernel}_gbps"],
                    "theoretical_gbps": result["theoretical_gbps"],
                }


def training(lab: Lab, ranks: int | None) -> Iterator[Row]:
    model = lab.pick("model=bench-33m", lab.llama(1, 32))
    run = lab.trainmem.run(ranks, model, *STREAM, "batch.seq_len=128", "steps=4")
    gbps = run.steps[-1]["useful_bytes"] / run.step_seconds() / 1e9
    yield {"part": "cores", "kernel": TRAINING, "ranks": ranks or 1, "gbps": gbps}


def chases(lab: Lab) -> Iterator[Row]:
    keys = lab.pick(["trials=3"], ["max_size=1MiB", "trials=1", "time=1ms"])
    result = lab.trainmem.ask("probe", None, "latency", "min_size=16KiB", "per_doubling=0.5", *keys)
    for point in result["points"]:
        times = [point[f"{chase}_ns"] for chase in CHASES[:-1]] + [
            point["small_pages"]["random_ns"]
        ]
        for chase, ns in zip(CHASES, times, strict=True):
            require(ns > 0, f"a {chase} load takes time")
            yield {"part": "chase", "chase": chase, "bytes": point["bytes"], "ns": ns}


def measure(lab: Lab) -> Iterator[Row]:
    ranks = lab.pick(lab.machine["cores"], None)
    for lap in range(lab.pick(3, 1)):
        for row in (*kernels(lab, ranks), *training(lab, ranks), *chases(lab)):
            yield row | {"round": lap}


def by_size(rows: Data, series: str, column: str) -> dict[str, dict[int, Estimate]]:
    return {
        name: {size: at.spread(column) for size, at in of.groups("bytes").items()}
        for name, of in rows.groups(series).items()
    }


def theoretical(data: Data) -> float | None:
    return data.part("size")[0].get("theoretical_gbps")


def in_memory(data: Data) -> dict[str, Data]:
    """The chases of the largest working set."""
    return data.part("chase", bytes=max(data.part("chase").groups("bytes"))).groups("chase")


def draw(data: Data) -> Figure:
    figure, (sizes, cores, latency) = figures.panels(1, 3, height=3.4)
    figures.lines(sizes, by_size(data.part("size"), "kernel", "gbps"), binary_size, most_ticks=3)
    figures.logarithmic(sizes.yaxis)
    sizes.legend()
    figures.label(
        sizes, f"Bandwidth, ranks: {data.part('size')[0]['ranks']}", "working set of a rank", "GB/s"
    )

    series = {
        kernel: {ranks: rows.spread("gbps") for ranks, rows in of.groups("ranks").items()}
        for kernel, of in data.part("cores").groups("kernel").items()
    }
    figures.lines(cores, series)
    if peak := theoretical(data):
        cores.axhline(
            peak, color=figures.GREY, linestyle="--", label=f"theoretical, {peak:.0f} GB/s"
        )
    cores.set_ylim(bottom=0)
    cores.legend()
    figures.label(cores, "At the largest working set", "ranks", "GB/s")

    figures.lines(latency, by_size(data.part("chase"), "chase", "ns"), binary_size, most_ticks=3)
    figures.logarithmic(latency.yaxis)
    latency.legend()
    figures.label(latency, "Dependent loads", "working set", "ns a load")
    return figure


def tables(data: Data) -> Iterator[str]:
    peak, ranks = theoretical(data), max(data.part("cores").groups("ranks"))
    rates = {
        k: of.spread("gbps") for k, of in data.part("cores", ranks=ranks).groups("kernel").items()
    }
    yield table(
        [f"Ranks: {ranks}", "GB/s", "% of theoretical"],
        ([kernel, gbps, gbps.times(100 / peak) if peak else ""] for kernel, gbps in rates.items()),
    )
    if not peak:
        yield "The theoretical bandwidth is not known: give --channels and --speed."
    chased = in_memory(data)
    yield table(
        [
            f"Loads over {binary_size(chased['random'][0]['bytes'])}",
            "ns",
            "Over sequential",
            "GB/s",
        ],
        (
            [
                chase,
                rows.spread("ns"),
                rows.over(chased["sequential"], "ns"),
                spread([LINE_BYTES / row["ns"] for row in rows]),
            ]
            for chase, rows in chased.items()
        ),
    )
    latency = chased["random"].spread("ns").middle
    one_core = data.part("cores", kernel="read", ranks=1).spread("gbps").middle
    yield (
        f"By Little's law, one core's {one_core:.1f} GB/s of reads at {latency:.0f} ns is"
        f" {one_core * latency / LINE_BYTES:.0f} lines in flight."
        + (f" The theoretical rate would take {peak / one_core:.0f} such cores." if peak else "")
    )
