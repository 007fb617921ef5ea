"""What do schedule and placement do to idle time, memory and traffic?"""

from collections.abc import Iterator
from itertools import product

from matplotlib.figure import Figure

from experiments.harness import Run, servers
from experiments.studies import figures
from experiments.studies.data import Data, Estimate, Row, table
from experiments.studies.lab import Lab, require, require_one_digest

SCHEDULES = {name: [f"pipeline.schedule={name}"] for name in ("gpipe", "1f1b", "zb-h1")}
SCHEDULES["interleaved"] = ["pipeline.schedule=interleaved", "pipeline.chunks=2"]
PLACEMENTS = ["replicated", "colocated", "dedicated"]
LARGE = ["model=llama-3-8b", "precision=bf16", "batch.seq_len=2048", "batch.microbatches=16"]
STAGES, REPLICAS, SERVERS = 4, 8, 16


def placed(placement: str, workers: int, owners: int) -> tuple[int, list[str]]:
    """The ranks and keys of a job."""
    if placement == "dedicated":
        return workers + owners, servers(owners)
    return workers, [f"sharding.placement={placement}"]


def sent_bytes(plan: Row) -> int:
    return int(sum(plan["bytes"]["sent"].values()))


def run_as_planned(lab: Lab, ranks: int, *keys: str) -> tuple[Run, Row]:
    """A run, held to its plan's traffic, since the large job is only planned."""
    run, plan = lab.trainmem.run(ranks, *keys), lab.trainmem.ask("plan", ranks, *keys)
    result, steps = run.result, len(run.steps)
    sent = sum(result["cache"]["message_bytes"].values())
    require(sent == steps * sent_bytes(plan) > 0, f"{keys} sends what its plan says")
    require(result["bytes"]["useful"] == steps * plan["bytes"]["useful"], "it moves what it says")
    return run, {
        "step_s": run.step_seconds(),
        "idle": result["pipeline"]["measured_idle_fraction"],
        "idle_in_theory": result["pipeline"]["idle_fraction"],
        "waiting": (result["time"]["idle"] + result["time"]["comm"]) / result["wall_s"],
        "rss_bytes": result["ranks"][0]["peak_rss_bytes"],
        "sent_bytes": sent // steps,
    }


def pipelines(lab: Lab, job: list[str]) -> Iterator[Row]:
    cases = list(product(lab.pick([2, 4, 8], [4]), lab.pick(list(SCHEDULES), ["1f1b"])))
    runs: dict[int, list[Run]] = {}
    for lap, (count, schedule) in lab.rounds(3, cases):
        keys = ["pipeline.stages=2", f"batch.microbatches={count}", *SCHEDULES[schedule]]
        run, row = run_as_planned(lab, 2, *job, *keys)
        runs.setdefault(count, []).append(run)
        yield {"part": "pipeline", "schedule": schedule, "microbatches": count, "round": lap} | row
    for alike in runs.values():
        require_one_digest(alike, "all schedules")


def placements(lab: Lab, job: list[str]) -> Iterator[Row]:
    runs = []
    for lap, placement in lab.rounds(3, lab.pick(PLACEMENTS, PLACEMENTS[1:])):
        ranks, keys = placed(placement, 2, 1)
        run, row = run_as_planned(lab, ranks, *job, *keys)
        runs.append(run)
        yield {"part": "placement", "placement": placement, "ranks": ranks, "round": lap} | row
    require_one_digest(runs, "all placements")


def plans(lab: Lab) -> Iterator[Row]:
    def plan_of(case: tuple[str, str]) -> Row:
        ranks, keys = placed(case[1], STAGES * REPLICAS, SERVERS)
        keys += [f"pipeline.stages={STAGES}", *SCHEDULES[case[0]]]
        return lab.trainmem.ask("plan", ranks, *LARGE, *keys)

    cases = list(product(SCHEDULES, PLACEMENTS))
    for (schedule, placement), plan in lab.together(plan_of, lab.pick(cases, cases[:2])):
        yield {
            "part": "plan",
            "schedule": schedule,
            "placement": placement,
            "idle_in_theory": plan["pipeline"]["idle_fraction"],
            "largest_bytes": plan["memory"]["planned_bytes"],
            "total_bytes": plan["memory"]["total_bytes"],
            "moved_bytes": plan["bytes"]["useful"],
            "sent_bytes": sent_bytes(plan),
        }


def measure(lab: Lab) -> Iterator[Row]:
    job = [lab.llama(4, lab.pick(192, 32)), "compute=real", "dram.row_model=off"]
    job += ["batch.seq_len=128", f"steps={lab.pick(6, 2)}"]
    yield from pipelines(lab, job)
    yield from placements(lab, job)
    yield from plans(lab)


def draw(data: Data) -> Figure:
    figure, (idle, speed, waiting, *planned) = figures.panels(2, 3, height=3.1)
    schedules = {
        schedule: rows.groups("microbatches")
        for schedule, rows in data.part("pipeline").groups("schedule").items()
    }
    figures.lines(
        idle,
        {
            s: {m: rows.spread("idle").times(100) for m, rows in of.items()}
            for s, of in schedules.items()
        },
    )
    for colour, of in zip(figures.COLOURS, schedules.values(), strict=False):
        idle.plot(
            list(of), [100 * rows[0]["idle_in_theory"] for rows in of.values()], ":", c=colour
        )
    idle.set_ylim(bottom=0)
    idle.legend()
    figures.label(idle, "Idle time on 2 stages", "microbatches", "% of the passes (dotted: theory)")

    base = schedules["1f1b"]
    figures.lines(
        speed,
        {
            s: {m: base[m].over(rows, "step_s") for m, rows in of.items()}
            for s, of in schedules.items()
        },
    )
    figures.label(speed, "Speed on 2 stages", "microbatches", "speed over 1f1b")

    cores = data.part("machine")[0]["cores"]
    shares = {
        name + f"\n({of[0]['ranks']} ranks,\n{cores} cores)" * (of[0]["ranks"] > cores): of.spread(
            "waiting"
        ).times(100)
        for name, of in data.part("placement").groups("placement").items()
    }
    figures.dots(waiting, {"": shares})
    waiting.set_xlim(0, 110 * data.part("placement").spread("waiting").high)
    figures.label(waiting, "Waiting, of 2 replicas", "% of a worker's time")

    views = {
        "largest_bytes": ("Llama 3 8B: memory", "largest rank, GB", 1e9),
        "sent_bytes": ("Llama 3 8B: messages", "all ranks, GB a step", 1e9),
        "moved_bytes": ("Llama 3 8B: memory traffic", "all ranks, TB a step", 1e12),
    }
    for axes, (column, (title, unit, scale)) in zip(planned, views.items(), strict=True):
        series = {
            placement: {row["schedule"]: Estimate(*[row[column] / scale] * 3) for row in rows}
            for placement, rows in data.part("plan").groups("placement").items()
        }
        figures.dots(axes, series)
        axes.set_xlim(0, 1.1 * data.part("plan").spread(column).high / scale)
        figures.label(axes, title, f"{unit} (planned)")
    planned[-1].legend(loc="upper left")
    return figure


def tables(data: Data) -> Iterator[str]:
    def line(name: str, rows: Data, base: Data, share: str) -> list[object]:
        megabytes = [rows.spread(column).middle / 1e6 for column in ("rss_bytes", "sent_bytes")]
        return [name, base.over(rows, "step_s"), rows.spread(share).times(100), *megabytes]

    sizes = ["Rank 0's RSS, MB", "Sent, MB a step"]
    schedules = data.part("pipeline", microbatches=4).groups("schedule")
    yield table(
        ["2 stages, 4 microbatches", "Speed", "Idle, %", *sizes, "Idle in theory, %"],
        (
            [*line(name, rows, schedules["1f1b"], "idle"), 100.0 * rows[0]["idle_in_theory"]]
            for name, rows in schedules.items()
        ),
    )
    owners = data.part("placement").groups("placement")
    yield table(
        ["2 replicas", "Speed", "Waiting, %", *sizes, "Ranks"],
        (
            [*line(name, rows, owners["colocated"], "waiting"), rows[0]["ranks"]]
            for name, rows in owners.items()
        ),
    )
    yield table(
        [
            "Llama 3 8B: largest rank; sent a step, GB",
            *data.part("plan").groups("placement"),
            "Idle in theory, %",
        ],
        (
            [
                schedule,
                *(
                    f"{row['largest_bytes'] / 1e9:.1f}; {row['sent_bytes'] / 1e9:.0f}"
                    for row in rows
                ),
                100.0 * rows[0]["idle_in_theory"],
            ]
            for schedule, rows in data.part("plan").groups("schedule").items()
        ),
    )
