"""Write the tables of README.md and docs/benchmarks.md: python -m benchmarks.tables

To add a table, name it in TABLES, and put these two lines where it belongs:

    <!-- table: NAME -->
    <!-- end -->
"""

import re
import statistics
from collections.abc import Callable
from pathlib import Path

from benchmarks import cells, factorial, learning, peers, runs, side_by_side, suite
from benchmarks.cells import Column, each, median_to_target, only, span, to_target
from benchmarks.rendering import Table, markdown, records_of

PAGES = [runs.ROOT / "README.md", runs.ROOT / "docs" / "benchmarks.md"]
MARKED = re.compile(r"(<!-- table: (\S+) -->\n)(?:\|.*\n)*(?=<!-- end -->)")


def games(names: list[str], suffix: str = "") -> tuple[str, ...]:
    return tuple(f"atari-{name.lower()}{suffix}" for name in names)


CONTROL = {name: f"{env} to {target:,}" for name, (env, target) in learning.CONTROL.items()}
FACTORIAL = {f"factorial-{game.lower()}": game for game in factorial.GAMES}
RATE = {"Emulator rate": span("emulator_rate")}
LENGTH = {"Steps": each("steps", "k"), "Seconds": each("seconds")}
SCALED = {"Scaled seconds": to_target("scaled_seconds")}
TO_TARGET = {"Steps": to_target("steps", "k"), "Seconds": to_target("seconds")} | SCALED
ATARI_LENGTH = {
    "Steps": span("steps", "k"),
    "Scaled minutes": span(lambda record: record["scaled_seconds"] / 60),
}


def played(form: str) -> dict[str, Column]:
    scores = {"Held score": each("held", form), "Greedy score": each("greedy", form)}
    return {"Steps": span("steps", "k")} | scores


def races() -> list[list[str]]:
    """The lines of the side-by-side table, which has a column for each trainer."""
    titles = [peer.title for peer in side_by_side.PEERS.values()]
    lines = [["Task", "Seeds", "Ours", *titles, "Ours / fastest peer", "Commit"]]
    for name, task in side_by_side.TASKS.items():
        entries = side_by_side.latest(name)
        ours = entries.get(side_by_side.OURS, [])
        times = dict.fromkeys([side_by_side.OURS, *task.algorithms], "not run")
        times |= {trainer: cells.time_to_target(records) for trainer, records in entries.items()}
        is_whole = entries.keys() == times.keys()
        theirs = [entries.get(peer, []) for peer in task.algorithms]
        lines.append(
            [
                CONTROL[task.control] + ", ours with SAC" * name.endswith("-sac"),
                cells.seeds(ours),
                *(
                    times.get(one, cells.NOTHING)
                    for one in [side_by_side.OURS, *side_by_side.PEERS]
                ),
                cells.over_fastest(ours, theirs) if is_whole else cells.NOTHING,
                cells.commits(ours) or cells.NOTHING,
            ]
        )
    return lines


def interfaces() -> list[list[str]]:
    [record] = runs.latest("interfaces")
    return [[f"Interface, at {record['commit']}", "Cost", "Floor", "Ratio"]] + [
        [what, f"{cost:g} {unit}", f"{floor:g}, {floor_is}", f"{cost / floor:.1f}"]
        for what, cost, unit, floor, floor_is in record["timings"]
    ]


def shares() -> list[list[str]]:
    """The lines of the suite's table, which has the last release beside the newest commit."""
    columns = [runs.latest("suite", "04dbd42"), runs.latest("suite")]
    titles = [f"{cells.commits(records)}, seeds {cells.seeds(records)}" for records in columns]
    lines = [["Task", "Good", *titles]]
    for group, tasks in suite.GROUPS.items():
        means = []
        for name, task in tasks.items():
            results = [[r["results"][name] for r in x if name in r["results"]] for x in columns]
            means.append([statistics.fmean(x["share"] for x in each) for each in results])
            scores = [", ".join(f"{x['score']:.4g}" for x in each) for each in results]
            shown = (f"{mean:.2f} ({text})" for mean, text in zip(means[-1], scores, strict=True))
            lines.append([name, f"{task.good:,g}", *shown])
        overall = (f"**{statistics.fmean(column):.2f}**" for column in zip(*means, strict=True))
        lines.append([f"**Mean of `{group}`**", cells.NOTHING, *overall])
    return lines


def roles() -> list[list[str]]:
    lines = [["Benchmark", "Seeds", "Role", "Ours", "Random", "Least lead", "Commit"]]
    for row in ("tag", "adversary", "speaker-listener+f3aab91"):
        records = records_of(row)
        name = records[0]["name"]
        for role in records[0]["roles"]:
            own = [record["roles"][role] for record in records]
            figures = ["ours", "random", lambda result: result["difference_interval"][0]]
            scores = (each(figure, ".1f")(own) for figure in figures)
            lines.append([f"`{name}`", cells.seeds(records), role, *scores, cells.commits(records)])
    return lines


TABLES: dict[str, Table | Callable[[], list[list[str]]]] = {
    "headline": Table(
        {("pong",): "Pong to 18"} | {(name,): task for name, task in CONTROL.items()},
        {
            "Steps": median_to_target("steps", "k"),
            "Seconds": median_to_target("seconds"),
            "Scaled seconds": median_to_target("scaled_seconds"),
        },
    ),
    "pong": Table(
        {
            "pong": "",
            **{f"pong-{n}": f"{n} worker{'s' * (n > 1)}" for n in (1, 8, 32)},
            "pong-impala": "",
            "pong-apex": "",
            "pong-join+ea69546": "two hosts",
            "pong-ray": "two hosts, one killed and replaced",
        },
        TO_TARGET | {"Peak memory (PSS), GB": span("peak_gb", ".1f")} | RATE,
    ),
    "other-pong": Table(
        {
            "sticky": "`ALE/Pong-v5`",
            "classic": "`--preset classic`",
            "sb3-a2c": "Stable-Baselines3",
            "sb3-ppo": "Stable-Baselines3",
        },
        LENGTH | {"Last score": each("score", ".1f"), "Held score": each("held", ".1f")} | RATE,
    ),
    "control": Table(
        CONTROL
        | {"pendulum-sac": "the same target with `--algo sac`"}
        | {"taxi-target": "Taxi to 7", "cartpole-impala": "", "cartpole-apex": ""}
        | {"lunarlander-impala+ea69546": "", "lunarlander-apex+ea69546": ""}
        | {"lottery": "which must never reach 0.95"},
        TO_TARGET | RATE,
    ),
    "suite": shares,
    "side-by-side": races,
    "overhead": Table(
        {"overhead-cartpole": "a vector environment", "overhead-halfcheetah": "plain copies"},
        {
            "Steps a second": each("steps_per_second", "k"),
            "CPU for a step, µs": each("cpu_us", ".1f"),
            "A bare plain step, µs": each("bare_us", ".1f"),
            "First update, s": each("first_update_seconds", ".1f"),
            "TensorFlow's import, s": span("import_seconds", ".1f"),
        }
        | RATE,
    ),
    "interfaces": interfaces,
    "sleeping": Table(
        {"sleeping-1": "1 worker", "sleeping-32": "32 workers"},
        {"Steps": to_target("steps", "k"), "Seconds": to_target("seconds")},
    ),
    "score": Table(
        dict.fromkeys([*CONTROL, "taxi-target"], ""),
        {
            "Mean of `best`": each("best.mean", ",.1f"),
            "Hold": cells.holding,
            "Cost": cells.over_first_lucky_window,
        },
    ),
    "atari-5": Table(
        {
            games([*cells.ATARI_5]): "`--preset fast`",
            games([*cells.ATARI_5], "-timed"): "`--preset long`",
            games(peers.GAMES, "-sb3-ppo"): "Stable-Baselines3 2.9, PPO",
            games(peers.GAMES, "-sample-factory"): "Sample Factory 2.1.1",
        },
        {game: only(game.lower(), cells.held_and_share) for game in cells.ATARI_5}
        | {
            "Summary": cells.atari_5_summary(),
            "With random play in DoubleDunk": cells.atari_5_summary(
                DoubleDunk=cells.ATARI_5["DoubleDunk"].random
            ),
        }
        | ATARI_LENGTH,
    ),
    "breakout": Table(
        {
            ("atari-breakout-timed@9bb6d20",): "`--preset fast`",
            ("atari-breakout-timed@0540adf",): "The default, `long`",
        },
        {"Breakout": cells.held_and_share} | ATARI_LENGTH,
    ),
    "factorial": Table(
        {(name,): game for name, game in FACTORIAL.items()}
        | {tuple(FACTORIAL): "Mean and standard error"},
        {f"`{change}`": cells.effect(change) for change in factorial.CHANGES},
    ),
    "ablations": Table(
        {"pong@cf7d4c4": "no change"}
        | {name: f"`{' '.join(flags)}`" for name, flags in learning.ABLATIONS.items()},
        {"Score at 100k steps": cells.score_at(learning.ABLATION_STEPS)},
    ),
    "cores": Table(
        {
            "cores-8+b11ed87": "Pong",
            "cores-32": "Pong",
            "cores-16-impala": "Pong",
            "cores-16-apex": "Pong",
            "cores-2-lunarlander": "",
            "cores-16-lunarlander": "",
            **{f"check-{kind}-{n}": "" for n in (1, 2) for kind in ("real", "simulated")},
        },
        TO_TARGET | {"Start-up seconds": span("start_up_seconds")},
    ),
    "masks": Table(
        {
            "taxi+b11ed87": "Taxi with its action mask",
            "doorkey+b11ed87": "MiniGrid-DoorKey-8x8-v0",
            "memory+b11ed87": "MiniGrid-MemoryS7-v0 with `--lstm`",
        },
        played(".2f"),
    ),
    "sac": Table(
        {
            "sac-pendulum+21ff059": "",
            "sac-halfcheetah": "",
            "sac-hopper+129cb82": "",
            "sac-cheetah-run": "",
            "halfcheetah-sb3-sac": "Stable-Baselines3",
        },
        played(",.0f")
        | {
            "Greedy score of `best`": each("best.greedy"),
            "Last score": each("score"),
            "Seconds": each("seconds"),
        },
    ),
    "study": Table(
        {"study": "four learning rates"},
        {
            "Runs": each("runs"),
            "Seconds": each("seconds", ".1f"),
            "A shell loop at 04dbd42": each("loop_seconds", ".1f"),
            "Ratio": each(lambda record: record["seconds"] / record["loop_seconds"], ".2f"),
            "Whole after three kills": each("whole_after_kills"),
        },
    ),
    "demonstrations": Table(
        {"demonstrations": "MountainCar"},
        {
            "The rule": span("rule"),
            "Lowest mean of 20 episodes": each("lowest"),
            "100 new episodes, after 20k steps": each("after"),
        },
    ),
    "goals": Table(
        {"bits": "20 of them, with Ape-X", "fetch-reach": "with SAC", "fetch-push": "with SAC"},
        {
            "Steps": each("steps", "k"),
            "Scaled seconds": span("scaled_seconds"),
            "Held success": each("success", ".0%"),
            "Greedy success": each("greedy_success", ".0%"),
        },
    ),
    "partners": Table(
        {"hanabi-5-minutes": "", "hanabi-hour": "", "spread": ""},
        {"Scaled minutes": ATARI_LENGTH["Scaled minutes"]} | played(".2f"),
    ),
    "contests": Table(
        {"tictactoe+21ff059": "", "connect-four": ""},
        {
            "Steps": span("steps", "k"),
            "Wins": each("wins"),
            "Losses": each("losses"),
            "Lines lost": each("lines_lost_to_perfect_play"),
        },
    ),
    "roles": roles,
    "strangers": Table(
        {
            "cat-or-dog": "",
            "cat-or-dog-off-belief": "",
            "hanabi-off-belief@2b53b27": "10 scaled minutes",
            "hanabi-off-belief@12f8500": "30 scaled minutes",
            "hanabi-off-belief@47387e2": "25 scaled minutes with batches of 4,096",
            "hanabi-off-belief@6f2be30": "15 scaled minutes with no advantage floor",
        },
        {
            "Seeds": each("seeds", "d"),
            "With itself": each("greedy", ".3g"),
            "Each pair": each("cross_play", ".3g"),
        },
    ),
    "real-time": Table(
        {"vnc-pace": "Pong", "vnc-pong": "to a score of 0", "racer": ""},
        LENGTH
        | {
            "Last score": each("score"),
            "Steps a second, per worker": each("worker_rate.mean", ".1f"),
            "Reaction, ms": each("reaction_ms.mean", ".1f"),
            "Slowest reaction, ms": each("reaction_ms.most", ".1f"),
            "Dropped steps": each("dropped_steps"),
        },
    ),
    "vnc-clients": Table(
        {"vnc-clients": "ms of CPU for a raw frame from TigerVNC"},
        {
            f"{size}, {client}": each(f"{size}.{client}", ".2f")
            for size in ("160x212", "640x480")
            for client in ("ours", "vncdotool")
        },
    ),
    "recovery": Table(
        {"recovery": "seconds in three trials"},
        {
            f"{who} {how}": each(f"{process} {signal}", ".1f")
            for who, process in (("Worker", "w-1"), ("Server", "ps"))
            for how, signal in (("killed", "SIGKILL"), ("frozen", "SIGSTOP"))
        }
        | RATE,
    ),
    "faults": Table(
        {
            "chaos": "Pong to 18, with a kill or a freeze every 20 s",
            "kills-impala": "Pong to 18, killing the learner or a worker every minute",
            "kills-apex": "the same",
            "sac-soak": "1.6M steps in which the learner is killed",
            "hanabi": "in which workers are frozen",
        },
        {
            "Faults": each(lambda record: len(record["faults"])),
            "Restarts": each("restarts"),
            "Seconds": to_target("seconds"),
            "PSS, MB": cells.memory("mb"),
            "Resident, MB": cells.memory("resident_mb"),
        },
    ),
    "server": Table(
        {"server-32": "32 workers", "server-128": "128 workers"},
        {
            "Pushes a second": each("pushes_per_second"),
            "Steps a second that they carry": each("steps_per_second"),
            "Server CPU per push, ms": each("server_cpu_ms_per_push", ".2f"),
        }
        | RATE,
    ),
    "profile": Table(
        {"profile": ""},
        {
            f"{part.capitalize()}, µs": each(part)
            for part in ("emulator", "gradient", "acting", "preprocessing", "optimiser", "replay")
        }
        | {
            "Importing TensorFlow, s": each("import_seconds", ".1f"),
            "Building a worker, s": each("build_seconds", ".1f"),
        }
        | RATE,
    ),
}


def text(page: Path) -> str:
    """The page, with fresh tables between its markers."""
    return MARKED.sub(lambda found: found[1] + markdown(TABLES[found[2]]), page.read_text())


if __name__ == "__main__":
    for path in PAGES:
        path.write_text(text(path))
