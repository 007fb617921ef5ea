"""What does each code cost, what does it let through, and what do scrubbing and retirement add?"""

import dataclasses
from collections import Counter
from collections.abc import Iterator
from itertools import product

from matplotlib.figure import Figure

from experiments.studies import figures
from experiments.studies.data import Data, Estimate, Row, percent, table
from experiments.studies.lab import CLASSES, STREAM, Lab, require, require_one_digest

CODES = ["none", "crc", "secded", "chipkill", "ddr5", "ssc-dsd"]
OUTCOMES = ["corrected", "recovered", "fatal", "silent", "overwritten", "latent", "not_injected"]
CORRUPT = 4  # the exit code of a run that used wrong data

# Rates are far above the field's, so that faults meet in a word within a short run.
STORMS = {
    "transient bits, secded": ["faults=[{kind: bit, rate: 200/step}]"],
    "stuck bits, secded": ["faults=[{kind: bit, permanent: on, rate: 40/step}]"],
    "field mix, chipkill": [
        "memory.ecc=chipkill",
        "faults=[{table: jaguar, step_time: 1h, acceleration: 4e5}]",
    ],
}
SCRUB, RETIRE = "memory.scrub=0.1 steps", ["memory.retire=50", "memory.spare_frames=4096"]
UPKEEP = {
    "neither": ["memory.retire=off"],
    "scrub": ["memory.retire=off", SCRUB],
    "retire": RETIRE,
    "both": [*RETIRE, SCRUB],
}


def costs(lab: Lab, codes: list[str]) -> Iterator[Row]:
    job = [lab.pick(lab.llama(3, 512), lab.llama(1, 32)), *STREAM, "steps=4"]
    variants = {code: [f"memory.ecc={code}"] for code in codes}
    variants["secded, scrub"] = [SCRUB]
    runs = []
    for lap, name in lab.rounds(5, list(variants)):
        runs.append(run := lab.trainmem.run(None, *job, *variants[name]))
        moved = run.result["bytes"]
        yield {
            "part": "cost",
            "code": name,
            "round": lap,
            "step_s": run.step_seconds(),
            "check_share": moved["protection"] / moved["useful"],
        }
    require_one_digest(runs, "all codes")


def field_faults(lab: Lab, job: list[str], codes: list[str]) -> Iterator[Row]:
    count = lab.pick(1000, 12)

    def campaign(code: str) -> list[Row]:
        keys = ["steps=3", f"memory.ecc={code}", "faults=[{table: jaguar}]"]
        return lab.trainmem.trials(count, *job, *keys)

    for code, trials in lab.together(campaign, codes):
        seen = Counter(trial["outcome"] for trial in trials)
        require(seen["silent" if code == "none" else "corrected"] or code == "crc", f"{code} acts")
        require(code not in CODES[3:] or not seen["silent"], f"{code} survives any one chip")
        classes = Counter(trial["class"] for trial in trials)
        require(not seen["not_injected"], "every trial has a class")
        yield {
            "part": "field",
            "code": code,
            "trials": count,
            **{name: classes[name] for name in CLASSES},
            **{name: seen[name] for name in OUTCOMES},
        }


def storms(lab: Lab, job: list[str]) -> Iterator[Row]:
    trainmem = dataclasses.replace(lab.trainmem, exit_codes=(0, CORRUPT))
    job = [*job, f"steps={lab.pick(500, 6)}", "recovery.on_loss=restart"]

    def weather(case: tuple[str, str]) -> Row:
        return trainmem.run(None, *job, *STORMS[case[0]], *UPKEEP[case[1]]).result

    cases = list(product(STORMS, lab.pick(list(UPKEEP), ["neither", "both"])))
    for (storm, upkeep), result in lab.together(weather, lab.pick(cases, cases[-2:])):
        faults, mttf = result["faults"], result["mttf"]
        require(faults["outcomes"]["corrected"], f"faults are corrected under {storm}")
        require(bool(result["scrub"]["bytes"]) == (SCRUB in UPKEEP[upkeep]), "scrubs as asked")
        yield {
            "part": "storm",
            "storm": storm,
            "upkeep": upkeep,
            "steps": result["steps_completed"],
            "faults": faults["planned"],
            "collisions": faults["collisions"],
            **faults["classes"],
            "silent": faults["outcomes"]["silent"],
            "retired_bytes": faults["retired_bytes"],
            "losses": mttf["losses"],
            **{f"mttf_{key}": steps for key, steps in mttf["steps"].items()},
        }


def measure(lab: Lab) -> Iterator[Row]:
    codes = lab.pick(CODES, ["none", "chipkill"])
    small = [lab.llama(2, 32), "batch.seq_len=16", *STREAM]
    yield from costs(lab, codes)
    yield from field_faults(lab, small, codes)
    yield from storms(lab, small)


def step_times(data: Data) -> dict[str, Estimate]:
    base = data.part("cost", code="none")
    return {code: of.over(base, "step_s") for code, of in data.part("cost").groups("code").items()}


def loss_rate(row: Row) -> Estimate:
    """In 100 steps. With no loss, the time between losses has only a lower bound."""
    return Estimate(
        *(100 / row.get(f"mttf_{end}", float("inf")) for end in ("mean", "high", "low"))
    )


def draw(data: Data) -> Figure:
    figure, (cost, field, storm) = figures.panels(1, 3, height=3.9)
    extra = {row["code"]: 100 * row["check_share"] for row in data.part("cost")}
    times = step_times(data)
    names = {code: f"{code}\n+{extra[code]:.3g}% memory" for code in times}
    figures.dots(cost, {"": {names[code]: times[code] for code in times}})
    cost.axvline(1, color=figures.GREY, linewidth=0.8)
    figures.label(cost, "Cost in software", "step time, over that with no code")

    rows = data.part("field")
    figures.dots(field, {c: {r["code"]: percent(r[c], r["trials"]) for r in rows} for c in CLASSES})
    figures.label(field, "One field fault", "% of trials")

    upkeeps = data.part("storm").groups("upkeep")
    figures.dots(
        storm,
        {
            upkeep: {row["storm"].replace(", ", ",\n"): loss_rate(row) for row in of}
            for upkeep, of in upkeeps.items()
        },
    )
    figures.label(storm, "Faults that pile up", "losses of state in 100 steps")
    for axes in (field, storm):
        axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.14), ncols=2)
    return figure


def tables(data: Data) -> Iterator[str]:
    field = {row["code"]: row for row in data.part("field")}
    yield table(
        ["Code", "Step time over `none`", *(f"{name}, %" for name in CLASSES)],
        (
            [code, time]
            + [
                percent(field[code][name], field[code]["trials"]) if code in field else ""
                for name in CLASSES
            ]
            for code, time in step_times(data).items()
        ),
    )
    yield table(
        ["Losses in 100 steps", *data.part("storm").groups("upkeep")],
        ([storm, *map(loss_rate, of)] for storm, of in data.part("storm").groups("storm").items()),
    )
