"""Which checkpoint interval and redundancy give the best goodput at 16,384 GPUs? A forecast."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

from matplotlib.figure import Figure

from experiments.studies import figures
from experiments.studies.data import Data, Estimate, Row, number, table
from experiments.studies.lab import Lab, require

GPUS = 16384
STALL_S, OVERHEAD = 10, 0.01
# These are assumptions, not measurements. The stall and the overhead are also varied.
COSTS = {
    "cost.step": "5s",
    "cost.checkpoint": f"{STALL_S}s",
    "cost.write": "60s",
    "cost.restart": "10m",
    "cost.rollback": "60s",
    "cost.replace": "30s",
    "cost.rebuild": "1s",
    "cost.redundancy": OVERHEAD,
}
STALLS_S = [1, 3, STALL_S, 30, 60, 180]
OVERHEADS = [0.0, OVERHEAD, 0.02, 0.04, 0.08]
SHAPES: dict[str, dict[str, int]] = {
    "mirror": {},
    "parity, 8 + 1": {"redundancy.stripe": 8},
    "parity, 16 + 2": {"redundancy.stripe": 16, "redundancy.shares": 2},
    "mirror, 4 spares": {"spares": 4},
    "mirror, 1 spare": {"spares": 1},
}
PLAIN = "rollback"  # the best policy that needs no redundancy


def measure(lab: Lab) -> Iterator[Row]:
    cases: list[tuple[str, Any, Row]] = [
        *(("stall", s, {"cost.checkpoint": f"{s}s"}) for s in lab.pick(STALLS_S, [STALL_S])),
        *(("overhead", o, {"cost.redundancy": o}) for o in lab.pick(OVERHEADS, [0.0, 0.08])),
        *(("shape", name, SHAPES[name]) for name in lab.pick(list(SHAPES), ["parity, 8 + 1"])),
    ]

    def forecast(case: tuple[str, Any, Row]) -> Row:
        keys = COSTS | case[2] | {"gpus": GPUS, "samples": lab.pick(200_000, 2000)}
        return lab.trainmem.ask("forecast", None, *(f"{key}={keys[key]}" for key in keys))

    for (part, setting, _), result in lab.together(forecast, cases):
        require(not result["left_out"], "every policy is forecast")
        require(abs(result["goodput"] - result["at_daly"]["goodput"]) < 0.01, "Daly's is near best")
        for policy, prospects in result["policies"].items():
            best = prospects["best"]
            require(abs(best["goodput"] + sum(best["lost"].values()) - 1) < 1e-3, "time adds up")
            yield {
                "part": part,
                "setting": setting,
                "policy": policy,
                **{key: best[key] for key in ("interval_s", "goodput", "low", "high")},
                **{key: best[key] for key in ("rate_low", "rate_high")},
                **{key: result[key] for key in ("young_s", "daly_s")},
                "stripes_lost": prospects["stripes_lost"],
            }
            if (part, setting) == ("stall", STALL_S):
                yield from ({"part": "curve", "policy": policy} | at for at in prospects["curve"])


def goodput(row: Row) -> Estimate:
    """In percent, with the doubt in the failure rate where it is given, and that of the sample."""
    low = min(row["low"], row.get("rate_low", 1))
    return Estimate(row["goodput"], low, max(row["high"], row.get("rate_high", 0))).times(100)


def draw(data: Data) -> Figure:
    figure, (curves, intervals, stalls, overheads) = figures.panels(2, 2)
    for index, (policy, rows) in enumerate(data.part("curve").groups("policy").items()):
        colour = figures.COLOURS[index]
        curves.plot(
            [r["interval_s"] / 60 for r in rows], [100 * r["goodput"] for r in rows], c=colour
        )
        best = data.part("stall", setting=STALL_S, policy=policy)[0]
        figures.mark(curves, index, "_", [best["interval_s"] / 60], [goodput(best)])
    curves.axvline(best["daly_s"] / 60, color="black", linestyle=":", label="Daly's interval")
    curves.set_ylim(bottom=75, top=100)
    figures.logarithmic(curves.xaxis)
    curves.grid(axis="y")
    curves.legend(loc="upper left")
    title = f"Forecast for {GPUS:,} GPUs, stall of {STALL_S} s"
    figures.label(curves, title, "checkpoint interval, min", "goodput, %")

    policies = data.part("stall").groups("policy")
    figures.lines(
        intervals,
        {
            policy: {row["setting"]: Estimate(*[row["interval_s"] / 60] * 3) for row in rows}
            for policy, rows in policies.items()
        },
    )
    plain = policies["relaunch"]
    (daly,) = intervals.plot(
        [row["setting"] for row in plain],
        [row["daly_s"] / 60 for row in plain],
        ":k",
        zorder=3,
    )
    intervals.legend([daly], ["Daly's interval"])
    figures.logarithmic(intervals.yaxis)
    figures.label(intervals, "Best interval", "stall of a checkpoint, s", "interval, min")

    figures.lines(stalls, {p: {r["setting"]: goodput(r) for r in of} for p, of in policies.items()})
    figures.label(stalls, "At the best interval", "stall of a checkpoint, s", "goodput, %")

    for index, (policy, rows) in enumerate(data.part("overhead").groups("policy").items()):
        at = [100 * row["setting"] for row in rows]
        figures.mark(overheads, index, policy, at, list(map(goodput, rows)))
    overheads.grid(axis="y")
    figures.label(overheads, "When redundancy pays", "time that it adds to a step, %", "goodput, %")
    figures.legend_above(figure, stalls)
    return figure


def break_even(data: Data, policy: str) -> str:
    """The overhead at which the policy gains nothing, between the two that were forecast."""
    plain = data.part("overhead", policy=PLAIN)[0]["goodput"]
    for near, far in pairwise(data.part("overhead", policy=policy)):
        if near["goodput"] > plain >= far["goodput"]:
            share = (near["goodput"] - plain) / (near["goodput"] - far["goodput"])
            overhead = near["setting"] + share * (far["setting"] - near["setting"])
            return f"`{policy}` beats `{PLAIN}` until redundancy adds {overhead:.1%} to a step."
    return f"`{policy}` does not change places with `{PLAIN}`."


def tables(data: Data) -> Iterator[str]:
    rows = data.part("stall", setting=STALL_S)
    yield table(
        ["Forecast, by policy", "Best interval, min", "Goodput, %"],
        ([row["policy"], row["interval_s"] / 60, goodput(row)] for row in rows),
    )
    young, daly = (number(rows[0][key] / 60) for key in ("young_s", "daly_s"))
    gains = [break_even(data, policy) for policy in ("rebuild", "replace")]
    yield " ".join([f"Young's interval is {young} min, and Daly's {daly}.", *gains])
    yield table(
        [
            "Forecast, under `replace`",
            "Best interval, min",
            "Goodput, %",
            "Failures that lost a stripe",
        ],
        (
            [row["setting"], row["interval_s"] / 60, goodput(row), row["stripes_lost"]]
            for row in data.part("shape", policy="replace")
        ),
    )
