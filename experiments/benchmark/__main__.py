"""Measures trainmem's speed, memory and repairs beside its peers, against its targets.

    python -m experiments.benchmark --trainmem build-openmpi5/trainmem

Each round runs the peer and trainmem in turn, and a figure is the median of the rounds' ratios,
because only a ratio taken within one run means anything on a shared machine. It prints a Markdown
table, and exits with 1 if a target is missed. `rebuild`, and the soak with spares, need a build
with Open MPI 5.
"""

import ctypes
import importlib.metadata
import re
from collections.abc import Callable, Iterator
from typing import Any

from experiments.benchmark import faults, speed
from experiments.benchmark.table import HEADING, RANKS, Row
from experiments.harness import Trainmem, has_spares, output_of, parser_for

TIMED_PARTS: dict[str, Callable[[Trainmem, int], Iterator[Row]]] = {
    part.__name__: part
    for part in (
        speed.stream,
        speed.codes,
        speed.real,
        faults.corrections,
        faults.redundancy,
        faults.repairs,
        faults.rebuild,
        speed.scaling,
    )
}
PARTS = [*TIMED_PARTS, "soak"]


def describe(trainmem: Trainmem, machine: dict[str, Any], parts: list[str]) -> str:
    """The machine, and the versions of the peers that these parts run."""
    facts = ["{cpu}, {cores} cores, {isa}".format(**machine), machine["mpi"]]
    if "stream" in parts:
        facts.append(f"likwid-bench {output_of(['likwid-bench', '-v']).split()[-1]}")
    if "real" in parts:
        facts.append(f"{openblas_version(trainmem)} with its {machine['blas_kernel']} kernel")
        facts += [
            f"{name} {importlib.metadata.version(name)}" for name in ("torch", "transformers")
        ]
    return "; ".join(facts)


def openblas_version(trainmem: Trainmem) -> str:
    """Of the library that trainmem is linked with, which need not be the system's."""
    linked = re.search(r"libopenblas\S* => (\S+)", output_of(["ldd", trainmem.program.resolve()]))
    if not linked:
        return "OpenBLAS"
    get_config = ctypes.CDLL(linked[1]).openblas_get_config
    get_config.restype = ctypes.c_char_p
    return " ".join(get_config().decode().split()[:2])


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--soak-minutes", type=float, default=30)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    options = parser.parse_args()
    if options.rounds < 1 or options.soak_minutes <= 0:
        parser.error("--rounds and --soak-minutes must be above 0")
    trainmem = Trainmem(options.trainmem)
    machine = trainmem.ask("plan", RANKS)["machine"]
    print(describe(trainmem, machine, options.only), HEADING, sep="\n\n")
    missed = 0
    for name in options.only:
        if name == "rebuild" and not has_spares(machine):
            print("| Rebuilding a whole shard | | not measured: it needs Open MPI 5 | | |")
            continue
        if name == "soak":
            rows = faults.soak(trainmem, options.soak_minutes, has_spares(machine))
        else:
            rows = TIMED_PARTS[name](trainmem, options.rounds)
        for row in rows:
            print(row, flush=True)
            missed += row.is_missed()
    if missed:
        raise SystemExit(f"\ntargets missed: {missed}")


if __name__ == "__main__":
    main()
