"""One look for all figures, and SVG files that are small and the same for the same data."""

import io
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator

from experiments.studies.data import Estimate

# Okabe and Ito's colours, without the yellow. Markers tell series apart in grey too.
COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000"]
MARKERS = "os^DvPX"
GREY = "#666666"

Series = Mapping[Any, Mapping[Any, Estimate]]

matplotlib.rcParams.update(
    {
        "svg.fonttype": "none",
        "svg.hashsalt": "trainmem",
        "font.sans-serif": ["DejaVu Sans"],
        "font.size": 8,
        "axes.titlesize": 8.5,
        "axes.titleweight": "bold",
        "axes.titlelocation": "left",
        "axes.titley": 1.01,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.axisbelow": True,
        "grid.color": "#e6e6e6",
        "legend.frameon": False,
        "legend.fontsize": 7.5,
        "lines.linewidth": 1.1,
        "lines.markersize": 3.8,
    }
)


def panels(rows: int, columns: int, height: float = 2.9) -> tuple[Figure, list[Axes]]:
    figure = Figure(figsize=(9.6, height * rows), layout="constrained")
    return figure, list(figure.subplots(rows, columns, squeeze=False).flat)


def label(axes: Axes, title: str, x: str = "", y: str = "") -> None:
    letter = chr(ord("a") + axes.figure.axes.index(axes))
    axes.set(title=f"({letter}) {title}", xlabel=x, ylabel=y)


def plain(value: float) -> str:
    return f"{value:,.10g}"


def mark(
    axes: Axes,
    index: int,
    name: object,
    at: list[float],
    of: list[Estimate],
    sideways: bool = False,
    **style: Any,
) -> None:
    """Estimates with their bars, in the colour and marker of series `index`."""
    middles = [estimate.middle for estimate in of]
    bars = [[max(0, e.middle - e.low) for e in of], [max(0, e.high - e.middle) for e in of]]
    look: dict[str, Any] = {"color": COLOURS[index], "marker": MARKERS[index], **style}
    if sideways:
        axes.errorbar(middles, at, xerr=bars, label=str(name), elinewidth=0.8, **look)
    else:
        axes.errorbar(at, middles, yerr=bars, label=str(name), elinewidth=0.8, **look)


def lines(
    axes: Axes, series: Series, ticks: Callable[[Any], str] = plain, most_ticks: int = 7
) -> None:
    """A line for each series, over a logarithmic x axis with ticks where it was measured."""
    for index, (name, points) in enumerate(series.items()):
        mark(axes, index, name, sorted(points), [points[x] for x in sorted(points)])
    xs = sorted({x for points in series.values() for x in points})
    xs = xs[:: -(-len(xs) // most_ticks)]
    axes.set_xscale("log")
    axes.set_xticks(xs, map(ticks, xs))
    axes.xaxis.set_minor_locator(NullLocator())
    axes.grid(axis="y")


def dots(axes: Axes, series: Series, **style: Any) -> None:
    """A row for each category, and in it a dot with its bar for each series."""
    names = list(dict.fromkeys(name for points in series.values() for name in points))
    gap = min(0.2, 0.7 / len(series))
    for index, (name, points) in enumerate(series.items()):
        shift = (index - (len(series) - 1) / 2) * gap
        at = [names.index(category) + shift for category in points]
        mark(axes, index, name, at, list(points.values()), sideways=True, linestyle="none", **style)
    for row in range(1, len(names), 2):
        axes.axhspan(row - 0.5, row + 0.5, color="#f4f4f4", linewidth=0, zorder=0)
    axes.set_yticks(range(len(names)), map(str, names))
    axes.set_ylim(len(names) - 0.5, -0.5)
    axes.tick_params(axis="y", length=0)
    axes.grid(axis="x")


def logarithmic(axis: Axis) -> None:
    """Call it after plotting. Ticks are plain numbers, and denser over a short range."""
    axis.axes.set(**{"xscale" if axis is axis.axes.xaxis else "yscale": "log"})
    low, high = axis.get_view_interval()
    if high / low < 9:
        axis.set_major_locator(LogLocator(subs=(1, 1.5, 2, 3, 4, 5, 7)))
    else:
        axis.set_major_locator(LogLocator(subs=(1, 2, 5) if high / low < 400 else (1,)))
    axis.set_major_formatter(FuncFormatter(lambda value, _: plain(value)))
    axis.set_minor_locator(NullLocator())


def legend_above(figure: Figure, axes: Axes) -> None:
    """One legend for panels that share the series of `axes`."""
    handles, names = axes.get_legend_handles_labels()
    figure.legend(handles, names, loc="outside upper center", ncols=len(names))


def save(figure: Figure, path: Path) -> None:
    text = io.StringIO()
    figure.savefig(
        text, format="svg", metadata=dict.fromkeys(["Date", "Creator", "Format", "Type"])
    )

    def shorten(tag: re.Match[str]) -> str:
        return re.sub(r"\s+", " ", re.sub(r"(\.\d\d)\d+", r"\1", tag[0]))

    svg = re.sub(r"<[a-z][^>]*>", shorten, text.getvalue())
    path.write_text(re.sub(r"\n +", "\n", svg), encoding="utf-8")
