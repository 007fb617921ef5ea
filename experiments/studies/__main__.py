"""Runs a study, saves NAME.csv and NAME.svg, and prints its tables.

python -m experiments.studies codes
python -m experiments.studies all --quick
python -m experiments.studies bits --redraw --out docs/experiments
"""

import argparse
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Protocol

from matplotlib.figure import Figure

from experiments.harness import ROOT, Trainmem, parser_for
from experiments.studies import (
    bandwidth,
    bits,
    codes,
    detectors,
    figures,
    goodput,
    locality,
    protocols,
    rungs,
    schedules,
    tiers,
)
from experiments.studies.data import Data, Row
from experiments.studies.lab import Lab


class Study(Protocol):
    def measure(self, lab: Lab) -> Iterator[Row]: ...
    def draw(self, data: Data) -> Figure: ...
    def tables(self, data: Data) -> Iterator[str]: ...


STUDIES: dict[str, Study] = {
    "codes": codes,
    "bits": bits,
    "detectors": detectors,
    "rungs": rungs,
    "protocols": protocols,
    "schedules": schedules,
    "tiers": tiers,
    "bandwidth": bandwidth,
    "goodput": goodput,
    "locality": locality,
}


def parse() -> argparse.Namespace:
    parser = parser_for(__doc__)
    parser.prog = "python -m experiments.studies"
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    parser.add_argument("name", choices=[*STUDIES, "all"])
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--quick", action="store_true", help="a test: too small for findings")
    mode.add_argument("--redraw", action="store_true", help="use the CSV in --out, and run nothing")
    parser.add_argument("--out", type=Path, help="runs/studies, or with --quick runs/studies-quick")
    parser.add_argument("--channels", type=int, help="for bandwidth: the host's memory channels")
    parser.add_argument("--speed", type=int, help="and their millions of transfers a second")
    options = parser.parse_args()
    if (options.channels is None) != (options.speed is None):
        parser.error("--channels and --speed go together")
    if not options.redraw and not options.trainmem.is_file():
        parser.error(f"there is no {options.trainmem}: build it, or give --trainmem")
    options.out = options.out or ROOT / "runs" / ("studies-quick" if options.quick else "studies")
    return options


def measure(study: Study, options: argparse.Namespace) -> Data:
    with tempfile.TemporaryDirectory() as scratch:
        memory = (options.channels, options.speed) if options.channels else None
        lab = Lab(Trainmem(options.trainmem), options.quick, Path(scratch), memory)
        return Data([lab.machine, *study.measure(lab)])


def present(name: str, path: Path) -> None:
    if not path.is_file():
        raise SystemExit(f"there is no {path} to draw from")
    data, study = Data.load(path), STUDIES[name]
    figures.save(study.draw(data), path.with_suffix(".svg"))
    machine = "{mode} mode; {cores} cores of {cpu}; {mpi}".format(**data.part("machine")[0])
    print(f"## {name}: {machine}", *study.tables(data), "", sep="\n\n", flush=True)


def main() -> None:
    options = parse()
    names = list(STUDIES) if options.name == "all" else [options.name]

    def recorded(name: str) -> Path:
        path: Path = options.out / f"{name}.csv"
        if not options.redraw:
            options.out.mkdir(parents=True, exist_ok=True)
            measure(STUDIES[name], options).save(path)
        return path

    start = time.monotonic()
    # Quick times mean nothing, so there one study may be measured while another is drawn.
    with ThreadPoolExecutor(2) as pool:
        paths = pool.map(recorded, names) if options.quick else map(recorded, names)
        for name, path in zip(names, paths, strict=True):
            present(name, path)
            print(
                f"{path.with_suffix('.svg')} at {time.monotonic() - start:.0f} s", file=sys.stderr
            )


if __name__ == "__main__":
    main()
