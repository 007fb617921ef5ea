"""Which bits, in which regions, hurt training?"""

from collections import Counter
from collections.abc import Iterator

from matplotlib.figure import Figure

from experiments.studies import figures
from experiments.studies.data import Data, Estimate, Row, percent, table
from experiments.studies.lab import FINE_TUNING, Lab, require
from experiments.studies.published import DISTILGPT2, SMOLLM2

REGIONS = ["weights", "master", "moment1", "moment2", "gradients", "activations"]
EFFECTS = ["identical", "within_tolerance", "degraded", "diverged"]
HARM = EFFECTS[2:]

TOP = "top of exponent, 30"
FIELDS = {
    "mantissa, 0-22": range(23),
    "rest of exponent, 23-29": range(23, 30),
    TOP: range(30, 31),
    "sign, 31": range(31, 32),
}

# A field's weight in a campaign is a multiple of its number of bits, so that they can share it.
WEIGHTS = dict(zip(FIELDS, [23, 28, 50, 25], strict=True))


def faults_in(region: str, fields: list[str]) -> str:
    """A campaign draws entries in proportion to their counts."""
    entries = (
        f"{{kind: bit, step: 2, region: {region}, bit: {bit}, "
        f"count: {WEIGHTS[field] // len(FIELDS[field])}}}"
        for field in fields
        for bit in FIELDS[field]
    )
    return f"faults=[{', '.join(entries)}]"


def flips(lab: Lab, model: list[str], region: str, fields: list[str], count: int) -> Iterator[Row]:
    keys = ["memory.ecc=none", "steps=2", "campaign.follow=1", "campaign.seeds=0"]
    trials = lab.trainmem.campaign(
        None, count, *model, *FINE_TUNING, *keys, faults_in(region, fields), "--tolerance", "0.01"
    ).trials
    require(all(trial["class"] == "sdc" for trial in trials), "every flip is used, and unseen")
    for field in fields:
        effects = Counter(trial["effect"] for trial in trials if trial["bit"] in FIELDS[field])
        if effects:
            row = {"region": region, "field": field, "trials": effects.total()}
            yield row | {effect: effects[effect] for effect in EFFECTS}


def measure(lab: Lab) -> Iterator[Row]:
    distilgpt2 = lab.published(DISTILGPT2)
    for region in lab.pick(REGIONS, REGIONS[1:2]):
        for row in flips(lab, distilgpt2, region, list(FIELDS), lab.pick(sum(WEIGHTS.values()), 8)):
            yield {"part": "regions", **row}

    models = {"distilgpt2": distilgpt2, "SmolLM2-135M": lab.published(SMOLLM2)}
    models |= {"small GPT-2": [lab.gpt2(2, 32)], "small Llama": [lab.llama(2, 32)]}
    for name in lab.pick(list(models), ["small Llama"]):
        for row in flips(lab, models[name], "weights", [TOP], lab.pick(80, 8)):
            require(row["degraded"] + row["diverged"], f"bit 30 harms {name}")
            yield {"part": "models", "model": name, **row}


def share(rows: Data, *effects: str) -> Estimate:
    return percent(rows.total(*effects), rows.total("trials"))


def harm_by_region(data: Data) -> dict[str, dict[str, Estimate]]:
    return {
        field: {region: share(rows, *HARM) for region, rows in of.groups("region").items()}
        for field, of in data.part("regions").groups("field").items()
    }


def draw(data: Data) -> Figure:
    figure, (regions, models) = figures.panels(1, 2, height=3.9)
    figures.dots(regions, harm_by_region(data))
    figures.label(regions, "distilgpt2", "flips that did harm, %")
    by_model = data.part("models").groups("model")
    figures.dots(
        models,
        {
            name: {model: share(rows, *effects) for model, rows in by_model.items()}
            for name, effects in {"did harm": HARM, "diverged": ["diverged"]}.items()
        },
    )
    models.set_xlim(0, 100)
    figures.label(models, "Bit 30 of a weight", "% of flips")
    for axes in (regions, models):
        axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.14), ncols=2)
    return figure


def tables(data: Data) -> Iterator[str]:
    harm = harm_by_region(data)
    yield table(
        ["Harm, % of flips", *harm, "Harmful flips that diverged"],
        (
            [
                region,
                *(of.get(region, "") for of in harm.values()),
                f"{rows.total('diverged'):.0f} of {rows.total(*HARM):.0f}",
            ]
            for region, rows in data.part("regions").groups("region").items()
        ),
    )
    yield table(
        ["Bit 30 of a weight", "Did harm, %", "Diverged, %"],
        (
            [model, share(rows, *HARM), share(rows, "diverged")]
            for model, rows in data.part("models").groups("model").items()
        ),
    )
