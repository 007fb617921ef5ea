"""The rows for what faults, redundancy and repairs cost."""

import statistics
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from experiments.benchmark.table import RANKS, WARM_STEPS, Row, job, our_cost, stream_job
from experiments.harness import Trainmem
from experiments.soak import KILLS, MAX_RISE, run_soak

TIMED_STEPS = 8  # few, since a shared machine drifts within seconds
RUNS_IN_ROUND = 3
PARITY_RANKS = 3  # the fewest whose parity is not a mirror


def bandwidth_with_and_without(
    trainmem: Trainmem, words: list[str], faults: list[str], struck_steps: range
) -> tuple[float, float]:
    """Both come from one run, since runs differ by more than a fault costs."""
    steps = f"steps={WARM_STEPS + TIMED_STEPS}"
    run = trainmem.run(RANKS, *words, steps, "memory.retire=off", f"faults=[{', '.join(faults)}]")
    if run.result["faults"]["outcomes"]["corrected"] != len(faults):
        raise SystemExit(f"not every fault was corrected: {run.result['faults']}")
    step_gb = run.result["bytes"]["useful"] / len(run.steps) / 1e9
    gbps: dict[bool, list[float]] = {True: [], False: []}
    for step in run.steps[WARM_STEPS:]:
        gbps[step["step"] in struck_steps].append(step_gb / step["seconds"])
    return statistics.median(gbps[True]), statistics.median(gbps[False])


def corrections(trainmem: Trainmem, rounds: int) -> Iterator[Row]:
    words = stream_job(trainmem)
    end = WARM_STEPS + TIMED_STEPS + 1
    second_half = range(end - TIMED_STEPS // 2, end)
    every_other = range(WARM_STEPS + 1, end, 2)
    stuck = [f"{{kind: bit, region: weights, step: {second_half.start}, permanent: true}}"]
    flips = [f"{{kind: bit, region: weights, step: {step}}}" for step in every_other]
    for name, faults, steps in [
        ("A stuck bit", stuck, second_half),
        ("One corrected bit a step", flips, every_other),
    ]:
        runs = range(RUNS_IN_ROUND * rounds)
        pairs = [bandwidth_with_and_without(trainmem, words, faults, steps) for _ in runs]
        yield Row(name, "fault-free steps", "GB/s", pairs, 0.98)


def redundancy(trainmem: Trainmem, rounds: int) -> Iterator[Row]:
    words = stream_job(trainmem)
    for kind, ranks in [("mirror", RANKS), ("parity", PARITY_RANKS)]:
        pairs = []
        for _ in range(rounds):
            plain = our_cost(trainmem, 6, *words, ranks=ranks)
            kept = our_cost(trainmem, 6, *words, f"recovery.redundancy={kind}", ranks=ranks)
            pairs.append((kept.seconds, plain.seconds))
        name = f"A `stream` step with `{kind}`, {ranks} ranks"
        yield Row(name, "one without", "s", pairs, 1.25, at_most=True)


def repairs(trainmem: Trainmem, rounds: int) -> Iterator[Row]:
    """Each is the median of the recoveries of a run, from detection until training goes on."""
    struck = {"weights": range(3, 13, 2), "activations": range(4, 14, 2)}
    faults = ", ".join(
        f"{{kind: double, region: {region}, step: {step}}}"
        for region, steps in struck.items()
        for step in steps
    )
    words = [*stream_job(trainmem), "steps=12", f"faults=[{faults}]"]
    results = [trainmem.run(RANKS, *words).result for _ in range(rounds)]

    def over_step(result: dict[str, Any], rung: str) -> tuple[float, float]:
        return result["recovery"][rung]["p50_s"], result["step_seconds"]["p50"]

    for name, rung, target in [
        ("`refetch` of a block of weights", "refetch", 0.1),
        ("`replay` for damaged activations", "replay", None),
    ]:
        pairs = [over_step(result, rung) for result in results]
        yield Row(name, "a step", "s", pairs, target, at_most=True)


def rebuild(trainmem: Trainmem, rounds: int) -> Iterator[Row]:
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
    yield Row("Rebuilding a whole shard", "`probe comm`, p2p", "GB/s", pairs, 0.7)


def soak(trainmem: Trainmem, minutes: float, has_spares: bool) -> Iterator[Row]:
    """Memory does not depend on a quiet machine, so both kinds of soak run at once. A row is of the
    process that grew most, and the details go to standard error."""
    spares = {"`relaunch`": 0} | ({"`replace`": KILLS} if has_spares else {})
    with ThreadPoolExecutor() as pool:
        soaks = list(pool.map(lambda count: run_soak(trainmem, minutes, count), spares.values()))
    for rung, done in zip(spares, soaks, strict=True):
        print(f"soak by {rung}:", *done.report, sep="\n", file=sys.stderr)
        if done.first_and_last_mb:
            first, last = max(done.first_and_last_mb.values(), key=lambda mb: mb[1] / mb[0])
            name = f"Resident memory after a soak of {minutes:g} minutes, by {rung}"
            yield Row(name, "at its start", "MB", [(last, first)], 1 + MAX_RISE, at_most=True)
    if wrong := [what for done in soaks for what in done.wrong]:
        raise SystemExit(f"wrong in the soak: {', '.join(wrong)}")
