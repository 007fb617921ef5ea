"""Which bits, in which regions, hurt training?"""

from collections import Counter
from collections.abc import Iterator

from matplotlib.figure import Figure

from experiments.studies import figures
from experiments.studies.data import Data, Estimate, Row, percent, table
from experiments.studies.lab import CLASSES, Lab, require

REGIONS = ["weights", "master", "moment1", "moment2", "gradients", "activations", "data"]
EFFECTS = ["identical", "within_tolerance", "degraded", "diverged", "stopped"]
HARM = EFFECTS[2:]

# Each column gets as many trials, spread evenly over its bits.
COLUMNS = [range(8), range(8, 16), range(16, 23), *(range(bit, bit + 1) for bit in range(23, 32))]
FIELDS = {
    "mantissa, 0-22": range(23),
    "top of exponent, 30": range(30, 31),
    "rest of exponent, 23-29": range(23, 30),
    "sign, 31": range(31, 32),
}


def faults_in(region: str, columns: list[range]) -> str:
    """A campaign draws entries in proportion to their counts."""
    entries = (
        f"{{kind: bit, region: {region}, bit: {bit}, count: {56 // len(column)}}}"
        for column in columns
        for bit in column
    )
    return f"faults=[{', '.join(entries)}]"


def measure(lab: Lab) -> Iterator[Row]:
    columns = lab.pick(COLUMNS, [COLUMNS[0], COLUMNS[-2]])
    count = lab.pick(80, 6) * len(columns)
    job = [lab.llama(2, 32), "compute=real", "memory.ecc=none", "optimizer.lr=1e-2", "steps=10"]
    job += ["batch.seq_len=32", "batch.microbatches=2", "--tolerance", "0.01"]

    def campaign(region: str) -> list[Row]:
        return lab.trainmem.trials(count, *job, faults_in(region, columns))

    rows = Data()
    for region, trials in lab.together(campaign, lab.pick(REGIONS, REGIONS[:2])):
        for bit in sorted({trial["bit"] for trial in trials}):
            struck = [trial for trial in trials if trial["bit"] == bit]
            effects = Counter(trial["effect"] for trial in struck)
            classes = Counter(trial["class"] for trial in struck)
            harmed = effects["degraded"] + effects["diverged"]
            require(harmed <= classes["sdc"], "only an SDC harms a run that goes on")
            row = {"part": "flips", "region": region, "bit": bit, "trials": len(struck)}
            row |= {name: classes[name] for name in CLASSES}
            rows.append(row | {effect: effects[effect] for effect in EFFECTS})
    require(rows.where(region="master", bit=30).total(*HARM), "bit 30 of master does harm")
    yield from rows


def harm(rows: Data, bits: range) -> Estimate | None:
    struck = Data(row for row in rows if row["bit"] in bits)
    return percent(struck.total(*HARM), struck.total("trials")) if struck else None


def draw(data: Data) -> Figure:
    figure, (grid, fields) = figures.panels(1, 2, height=3.9)
    regions = data.part("flips").groups("region")
    shares = [
        [share.middle if (share := harm(rows, bits)) else float("nan") for bits in COLUMNS]
        for rows in regions.values()
    ]
    grid.pcolormesh(shares, cmap="Blues", vmin=0, vmax=100, edgecolors="white", linewidth=0.5)
    for y, line in enumerate(shares):
        for x, value in enumerate(line):
            if value >= 0:
                ink = "white" if value > 55 else "black" if value else "#999999"
                grid.text(x + 0.5, y + 0.5, f"{value:.0f}", ha="center", va="center", color=ink)
    heads = [f"{bits[0]}\nto\n{bits[-1]}" if len(bits) > 1 else str(bits[0]) for bits in COLUMNS]
    grid.set_xticks([x + 0.5 for x in range(len(heads))], heads)
    grid.set_yticks([y + 0.5 for y in range(len(regions))], regions)
    grid.invert_yaxis()
    grid.tick_params(length=0)
    grid.spines[:].set_visible(False)
    figures.label(grid, "Flips that did harm, %", "bit of the 32-bit value")

    floats = {region: rows for region, rows in regions.items() if region != "data"}
    series = {
        field: {region: share for region, rows in floats.items() if (share := harm(rows, bits))}
        for field, bits in FIELDS.items()
    }
    figures.dots(fields, series)
    fields.legend(loc="upper center", bbox_to_anchor=(0.5, -0.14), ncols=2)
    figures.label(fields, "By the fields of a float", "flips that did harm, %")
    return figure


def tables(data: Data) -> Iterator[str]:
    regions = data.part("flips").groups("region")
    yield table(
        ["Class, % of flips", *CLASSES],
        (
            [region, *(percent(rows.total(name), rows.total(*CLASSES)) for name in CLASSES)]
            for region, rows in regions.items()
        ),
    )
    yield table(
        ["Harm, % of flips", *FIELDS, "Diverged", "Trials"],
        (
            [
                region,
                *(harm(rows, bits) or "" for bits in FIELDS.values()),
                int(rows.total("diverged")),
                int(rows.total("trials")),
            ]
            for region, rows in regions.items()
        ),
    )
