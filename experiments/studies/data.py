"""A study's rows, their CSV file, and the estimates and tables that are made from them."""

import contextlib
import csv
import math
import statistics
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

Row = dict[str, Any]
Z_95 = 1.959964


def number(value: float) -> str:
    """Three significant digits or all the whole ones, and never an exponent."""
    if value == 0 or not math.isfinite(value):
        return f"{value:g}"
    return f"{value:,.{max(0, 2 - math.floor(math.log10(abs(value))))}f}"


def binary_size(size: float) -> str:
    power = min(int(math.log2(max(size, 1))) // 10, 4)
    return f"{size / 1024**power:.4g} {['B', 'KiB', 'MiB', 'GiB', 'TiB'][power]}"


class Estimate(NamedTuple):
    """A median and its range, or a share and its interval."""

    middle: float
    low: float
    high: float

    def times(self, factor: float) -> "Estimate":
        return Estimate(*(value * factor for value in self))

    def __str__(self) -> str:
        if self.low == self.high:
            return number(self.middle)
        return f"{number(self.middle)} ({number(self.low)} to {number(self.high)})"


def spread(values: Sequence[float]) -> Estimate:
    return Estimate(statistics.median(values), min(values), max(values))


def percent(count: float, trials: float) -> Estimate:
    """A share of trials, with its 95% Wilson interval."""
    centre = count + Z_95**2 / 2
    half = Z_95 * math.sqrt(count * (trials - count) / trials + Z_95**2 / 4)
    low = (centre - half) / (trials + Z_95**2) if count else 0
    high = (centre + half) / (trials + Z_95**2) if count < trials else 1
    return Estimate(count / trials, low, high).times(100)


def parse_cell(text: str) -> int | float | str:
    for kind in (int, float):
        with contextlib.suppress(ValueError):
            return kind(text)
    return text


class Data(list[Row]):
    """Each row names the `part` of the study that it is from, and has that part's columns."""

    def where(self, **cells: object) -> "Data":
        return Data(row for row in self if all(row.get(key) == cells[key] for key in cells))

    def part(self, name: str, **cells: object) -> "Data":
        return self.where(part=name, **cells)

    def groups(self, column: str) -> dict[Any, "Data"]:
        """The rows for each value of a column, in the order of first appearance."""
        groups: dict[Any, Data] = {}
        for row in self:
            groups.setdefault(row[column], Data()).append(row)
        return groups

    def total(self, *columns: str) -> float:
        return float(sum(row[column] for row in self for column in columns))

    def spread(self, column: str) -> Estimate:
        return spread([row[column] for row in self])

    def over(self, base: "Data", column: str) -> Estimate:
        """The ratio to `base` within each round, so that the machine's drift cancels."""
        bases = {row["round"]: row[column] for row in base}
        return spread([row[column] / bases[row["round"]] for row in self])

    def save(self, path: Path) -> None:
        with path.open("w", newline="") as file:
            columns = list(dict.fromkeys(key for row in self for key in row))
            writer = csv.DictWriter(file, columns, lineterminator="\n")
            writer.writeheader()
            for row in self:
                writer.writerow(
                    {key: f"{v:.6g}" if isinstance(v, float) else v for key, v in row.items()}
                )

    @staticmethod
    def load(path: Path) -> "Data":
        with path.open(newline="") as file:
            return Data(
                {key: parse_cell(text) for key, text in row.items() if text}
                for row in csv.DictReader(file)
            )


def table(heads: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    def line(cells: Sequence[object]) -> str:
        texts = (number(cell) if isinstance(cell, float) else str(cell) for cell in cells)
        return f"| {' | '.join(texts)} |"

    return "\n".join([line(heads), "|---" * len(heads) + "|", *map(line, rows)])
