"""Checks a forecast against a real run whose ranks are killed at random.

    python -m experiments.forecast_check

One short run measures the costs. The forecast is made from them before a second run starts, which
has another seed and kills at Poisson times. It needs no Python packages.

A few dozen kills are a small sample of their rate, and their number alone moves goodput by several
points. So the forecast is made again for the rate that the run met, from the same costs, and that
is the one which must be within 5 points. Both are shown.
"""

import json
import math
import tempfile
from typing import Any

from experiments.harness import Trainmem, output_of, parser_for

RANKS = 2
JOB = ["compute=stream", "recovery.retries=1000"]
MOST_POINTS = 5
MEASURING_S, MEASURING_KILLS = 20, 10

# The kills are this many relaunches' time apart, and checkpoints this many.
KILL_GAP, INTERVAL = 3.0, 0.5


def forecast(trainmem: Trainmem, folder: str, *words: str) -> dict[str, Any]:
    # The injector's clock stands still during an outage, so the forecast's must too.
    fixed = ["--from", folder, "failures_in_recovery=off", "--json"]
    answer: dict[str, Any] = json.loads(
        output_of([trainmem.program.resolve(), "forecast", *fixed, *words])
    )
    return answer


def predict(trainmem: Trainmem, folder: str, mtbf_s: float, interval_s: float) -> dict[str, Any]:
    answer = forecast(trainmem, folder, f"mtbf={mtbf_s:.6f}s", f"interval={interval_s:.3f}s")
    point: dict[str, Any] = answer["policies"]["relaunch"]["fixed"]
    return point


def measure_costs(trainmem: Trainmem, folder: str, seed: int) -> float:
    """Returns the cost of a relaunch."""
    kills = f"faults=[{{kind: kill, count: {MEASURING_KILLS}}}]"
    length = [f"duration={MEASURING_S}s", "checkpoint.every=500ms", f"seed={seed}"]
    trainmem.ask("run", RANKS, *JOB, *length, kills, "--out", folder)
    costs = forecast(trainmem, folder)["assumptions"]
    for key in ("cost.step", "cost.checkpoint", "cost.write", "cost.restart"):
        if costs[key]["origin"] != "measured":
            raise SystemExit(f"the short run did not measure {key}")
        print(f"{key}: {1e3 * costs[key]['value']:.1f} ms")
    return float(costs["cost.restart"]["value"])


def outage_s(result: dict[str, Any]) -> float:
    """In all. The replay is not part of an outage: kills strike it, and the forecast models it."""
    relaunch = result["recovery"]["relaunch"]
    if not relaunch["count"]:
        raise SystemExit("the run met no kill; make it longer")
    phases = relaunch["phases"]
    return float(relaunch["count"] * (sum(phases.values()) - phases["replay"]))


def show_row(name: str, mtbf_s: float, goodput: float, outages: float) -> None:
    cells = [f"{100 * share:.1f}%" for share in (goodput, outages, 1 - goodput - outages)]
    print(f"| {name} | {mtbf_s:.2f} s | " + " | ".join(cells) + " |")


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--seconds", type=float, default=140, help="the length of the second run")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    trainmem = Trainmem(options.trainmem)
    with tempfile.TemporaryDirectory() as folder:
        restart_s = measure_costs(trainmem, folder, options.seed)
        mtbf_s, interval_s = KILL_GAP * restart_s, INTERVAL * restart_s
        before = predict(trainmem, folder, mtbf_s, interval_s)
        print(f"forecast: {before['goodput']:.1%}, with a checkpoint every {interval_s:.2f} s")
        result = trainmem.run(
            RANKS,
            *JOB,
            f"seed={options.seed + 1}",
            f"duration={options.seconds}s",
            f"checkpoint.every={interval_s:.3f}s",
            f"faults=[{{kind: kill, rate: {1 / mtbf_s:.6f}/s}}]",
        ).result
        kills, down_s = result["recovery"]["relaunch"]["count"], outage_s(result)
        exposed_s = result["wall_s"] - down_s
        after = predict(trainmem, folder, exposed_s / kills, interval_s)

    expected = exposed_s / mtbf_s
    print(f"{kills} kills, where {expected:.0f} +- {math.sqrt(expected):.0f} were expected")
    print(f"a relaunch took {down_s / kills:.3f} s, against {restart_s:.3f} s in the short run")
    print("\n| | Training between kills | Goodput | Outages | Stalls and work done again |")
    print("|---|---|---|---|---|")
    show_row("Forecast, before the run", mtbf_s, before["goodput"], before["lost"]["relaunch"])
    show_row(
        "Forecast, at the rate met", exposed_s / kills, after["goodput"], after["lost"]["relaunch"]
    )
    show_row("Measured", exposed_s / kills, result["goodput"], down_s / result["wall_s"])
    blind, matched = (100 * (point["goodput"] - result["goodput"]) for point in (before, after))
    print(f"\noff by {blind:+.1f} points before the run, and by {matched:+.1f} at the rate met")
    if abs(matched) > MOST_POINTS:
        raise SystemExit(f"missed: goodput within {MOST_POINTS} points")


if __name__ == "__main__":
    main()
