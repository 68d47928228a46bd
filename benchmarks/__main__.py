"""python -m benchmarks NAME...: run benchmarks, and add their records to results.jsonl."""

import argparse
from collections.abc import Callable
from functools import partial

from benchmarks import (
    cores,
    factorial,
    faults,
    games,
    interfaces,
    learning,
    network,
    peers,
    plot,
    profile,
    remote,
    researcher,
    server,
    side_by_side,
    sleeping,
    tasks,
)

BENCHMARKS: dict[str, Callable[[list[int]], None]] = {
    "pong": learning.pong,
    **{f"pong-{n}": partial(learning.pong, workers=n) for n in (1, 4, 8, 32)},
    "peers": peers.pong,
    **{f"{game.lower()}-peers": partial(peers.atari, game) for game in peers.GAMES},
    "plot": plot.draw_all,
    "classic": learning.classic,
    **{name: partial(learning.control, name) for name in learning.CONTROL},
    "pendulum-sac": learning.pendulum_sac,
    **{f"side-by-side-{name}": partial(side_by_side.measure, name) for name in side_by_side.TASKS},
    "interfaces": interfaces.measure,
    "overhead": interfaces.overhead,
    "taxi-target": learning.taxi,
    "lottery": learning.lottery,
    "sticky": learning.sticky_pong,
    **{name: partial(learning.ablation, name) for name in learning.ABLATIONS},
    "factorial": factorial.measure,
    **{name: partial(tasks.measure, name, x) for name, x in (tasks.TASKS | games.TASKS).items()},
    **{name: partial(games.cross_play, name) for name in games.STRANGERS},
    "study": researcher.study,
    "demonstrations": researcher.demonstrations,
    **{name: partial(researcher.goals, name) for name in researcher.GOALS},
    "sac-peer": peers.sac,
    **{f"sleeping-{n}": partial(sleeping.measure, n) for n in (1, 32)},
    "cores-check": cores.check,
    "server": server.capacity,
    "gate": server.capacity_through_gate,
    "pong-join": network.pong_by_join,
    "pong-ray": network.pong_on_ray,
    "profile": profile.where_time_goes,
    "vnc-pace": remote.pace,
    "vnc-pong": remote.pong,
    "vnc-clients": remote.clients,
    "racer": remote.racer,
    "racer-baselines": remote.racer_baselines,
    "chaos": faults.chaos,
    "recovery": faults.recovery,
    "soak": faults.soak,
    "sac-soak": faults.sac_soak,
}
for algo in ("impala", "apex"):
    BENCHMARKS[f"pong-{algo}"] = partial(learning.pong_with, algo)
    BENCHMARKS[f"kills-{algo}"] = partial(faults.kills, algo)
    for task in ("cartpole", "lunarlander"):
        BENCHMARKS[f"{task}-{algo}"] = partial(learning.control, task, algo=algo)
for n in (8, 16, 32):
    BENCHMARKS[f"cores-{n}"] = partial(cores.measure, f"cores-{n}", n, learning.PONG)
for n in (2, 16):
    for task, flags in {
        "lunarlander": learning.control_flags("lunarlander"),
        "impala": [*learning.PONG, "--algo=impala"],
        "apex": [*learning.PONG, "--algo=apex"],
    }.items():
        BENCHMARKS[f"cores-{n}-{task}"] = partial(cores.measure, f"cores-{n}-{task}", n, flags)
GROUPS = {
    "compare": ["pong", "peers", "plot"],
    "workers": ["pong-1", "pong-4", "pong-8"],
    "control": list(learning.CONTROL),
    "side-by-side": [f"side-by-side-{name}" for name in side_by_side.TASKS],
    "atari-peers": [f"{game.lower()}-peers" for game in peers.GAMES],
    "ablations": list(learning.ABLATIONS),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="+", choices=[*GROUPS, *BENCHMARKS])
    parser.add_argument("--seeds", nargs="+", type=int, default=[101], metavar="SEED")
    given = parser.parse_args()
    for chosen in given.names:
        for name in GROUPS.get(chosen, [chosen]):
            BENCHMARKS[name](given.seeds)
