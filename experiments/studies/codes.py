"""What does each code cost, what does it let through, and what do scrubbing and retirement add?"""

from collections import Counter
from collections.abc import Iterator
from itertools import product

from matplotlib.figure import Figure

from experiments.studies import figures
from experiments.studies.data import Data, Estimate, Row, percent, table
from experiments.studies.lab import CLASSES, FINE_TUNING, Lab, require, require_one_digest
from experiments.studies.published import DISTILGPT2

CODES = ["none", "crc", "secded", "chipkill", "ddr5", "ddr5-ondie", "ssc-dsd", "hbm3"]

# A code that corrects a failed chip must decode every word of it, so its trials take far longer.
FIELD_TRIALS = {"none": 100, "crc": 60, "secded": 300, "chipkill": 60}

# Each code with the kind of memory that it is built for.
MEMORIES = {
    "DDR4, secded": ["table=ddr4", "memory.ecc=secded", "devices=36"],
    "DDR4, chipkill": ["table=ddr4", "memory.ecc=chipkill", "devices=36"],
    "DDR5, ddr5": ["table=ddr5", "memory.ecc=ddr5", "devices=20"],
    "DDR5, ddr5-ondie": ["table=ddr5", "memory.ecc=ddr5-ondie", "devices=20"],
    "HBM3, hbm3": ["table=hbm", "memory.ecc=hbm3", "devices=16"],
}
SCRUB, RETIRE = "memory.scrub=24h", "memory.retire=50"
UPKEEP = {"neither": [], "scrub": [SCRUB], "retire": [RETIRE], "both": [SCRUB, RETIRE]}


def costs(lab: Lab, job: list[str]) -> Iterator[Row]:
    runs = []
    for lap, code in lab.rounds(3, lab.pick(CODES, ["none", "chipkill"])):
        run = lab.trainmem.run(None, *job, "batch.seq_len=128", "steps=3", f"memory.ecc={code}")
        runs.append(run)
        moved = run.result["bytes"]
        yield {
            "part": "cost",
            "code": code,
            "round": lap,
            "step_s": run.step_seconds(),
            "check_share": moved["protection"] / moved["useful"],
        }
    require_one_digest(runs, "all codes")


def field_faults(lab: Lab, job: list[str]) -> Iterator[Row]:
    keys = ["steps=2", "campaign.seeds=0", "faults=[{table: ddr4}]", "--tolerance", "0.01"]
    for code, count in lab.pick(FIELD_TRIALS, {"none": 8, "chipkill": 8}).items():
        trials = lab.trainmem.campaign(None, count, *job, f"memory.ecc={code}", *keys).trials
        classes = Counter(trial["class"] for trial in trials)
        effects = Counter(trial["effect"] for trial in trials)
        require(sum(classes[name] for name in CLASSES) == count, "every trial has a class")
        require(classes[{"none": "sdc", "crc": "due"}.get(code, "ce")], f"{code} acts")
        require(code != "chipkill" or not classes["sdc"], "chipkill survives any one chip")
        yield {
            "part": "field",
            "code": code,
            "trials": count,
            **{name: classes[name] for name in CLASSES},
            "harmful": effects["degraded"] + effects["diverged"],
            "stopped": effects["stopped"],
        }


def lifetimes(lab: Lab) -> Iterator[Row]:
    def simulate(case: tuple[str, str]) -> Row:
        keys = [*MEMORIES[case[0]], *UPKEEP[case[1]], "years=5"]
        return lab.trainmem.ask("lifetime", None, *keys, "--trials", lab.pick(10**7, 10**4))

    cases = list(product(MEMORIES, UPKEEP))
    for (memory, upkeep), result in lab.together(simulate, lab.pick(cases, cases[:2])):
        yield {
            "part": "lifetime",
            "memory": memory,
            "upkeep": upkeep,
            "trials": result["trials"],
            **{name: result["probability"][name]["count"] for name in ("due", "sdc")},
        }


def measure(lab: Lab) -> Iterator[Row]:
    job = [*lab.published(DISTILGPT2), *FINE_TUNING]
    yield from costs(lab, job)
    yield from field_faults(lab, job)
    yield from lifetimes(lab)


def step_times(data: Data) -> dict[str, Estimate]:
    base = data.part("cost", code="none")
    return {code: of.over(base, "step_s") for code, of in data.part("cost").groups("code").items()}


def failed_of_a_million(row: Row) -> Estimate:
    return percent(row["due"] + row["sdc"], row["trials"]).times(10**4)


def draw(data: Data) -> Figure:
    figure, (cost, field, lifetime) = figures.panels(1, 3, height=3.9)
    extra = {row["code"]: 100 * row["check_share"] for row in data.part("cost")}
    times = step_times(data)
    names = {code: f"{code}\n+{extra[code]:.3g}% memory" for code in times}
    figures.dots(cost, {"": {names[code]: times[code] for code in times}})
    cost.axvline(1, color=figures.GREY, linewidth=0.8)
    figures.label(cost, "Cost in software", "step time, over that with no code")

    rows = data.part("field")
    figures.dots(field, {c: {r["code"]: percent(r[c], r["trials"]) for r in rows} for c in CLASSES})
    figures.label(field, "One field fault", "% of trials")

    figures.dots(
        lifetime,
        {
            upkeep: {row["memory"].replace(", ", ",\n"): failed_of_a_million(row) for row in of}
            for upkeep, of in data.part("lifetime").groups("upkeep").items()
        },
    )
    figures.logarithmic(lifetime.xaxis)
    figures.label(lifetime, "Five years", "memories that fail, of a million")
    for axes in (field, lifetime):
        axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.14), ncols=2)
    return figure


def tables(data: Data) -> Iterator[str]:
    yield table(["Code", "Step time over `none`"], step_times(data).items())
    shares = [*CLASSES, "harmful", "stopped"]
    yield table(
        ["Code", "Trials", *(f"{name}, %" for name in shares)],
        (
            [row["code"], row["trials"], *(percent(row[name], row["trials"]) for name in shares)]
            for row in data.part("field")
        ),
    )
    rows = data.part("lifetime")
    yield table(
        ["Of a million, fail in 5 years", *rows.groups("upkeep")],
        ([memory, *map(failed_of_a_million, of)] for memory, of in rows.groups("memory").items()),
    )
