"""Other trainers on the same cores, each from a virtual environment of its own."""

import contextlib
import functools
import json
import math
import statistics
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

from a3c_trainer.rl import score
from a3c_trainer.system import machine
from benchmarks import emulator, learning
from benchmarks.runs import ROOT, curve, held, latest, recorded


class Peer(NamedTuple):
    script: str
    environment: str
    packages: str


SB3 = Peer(
    "sb3.py",
    ".venv-peers",
    "torch==2.13.0 stable-baselines3==2.9.* ale-py opencv-python-headless gymnasium[box2d,mujoco]",
)
SAMPLE_FACTORY = Peer(  # It needs a Gymnasium before 1.0, which a later ale-py does not support.
    "sample_factory_ppo.py",
    ".venv-sample-factory",
    "torch==2.13.0 sample-factory==2.1.1 ale-py==0.10.1",
)
GAMES = ["BattleZone", "NameThisGame", "Phoenix"]  # Those that weigh most in Atari-5.
GAME_SECONDS = 600  # Scaled.
ALGORITHMS = ["A2C", "PPO"]
PONG_SECONDS = 100  # They would need hours to solve it, so we time them for about as long as ours.


def pong(seeds: list[int]) -> None:
    # Convolutions gain from threads, so each has the machine to itself.
    limits = {"target": 18, "seconds": PONG_SECONDS, "threads": machine.usable_cpus()}
    for seed in seeds:
        for algorithm in ALGORITHMS:
            _measure("sb3", [algorithm], {"env_id": "PongNoFrameskip-v4", "seed": seed, **limits})


def atari(game: str, seeds: list[int]) -> None:
    """One after the other, so that each has every core."""
    peers = {
        "sb3-ppo": (SB3, {"algorithm": "PPO", "target": math.inf}),
        "sample-factory": (SAMPLE_FACTORY, {}),
    }
    for seed in seeds:
        for name, (peer, own) in peers.items():
            _command(peer)  # Installing must not overlap the timing.
            with recorded(f"atari-{game.lower()}-{name}", GAME_SECONDS, seed=seed) as record:
                seconds = GAME_SECONDS / emulator.speed(record)
                task = {"env_id": f"ALE/{game}-v5", "seed": seed, "seconds": seconds, **own}
                record |= _train(peer, {**task, "threads": machine.usable_cpus()})


def control(name: str, seeds: list[int]) -> None:
    """They get as long as our slowest recorded seed took, which settles who is first."""
    env_id, target, _ = learning.CONTROL[name]
    seconds = max(record["seconds"] for record in latest(name))
    # Networks this small have no use for a second thread, so the two run side by side.
    limits = {"target": target, "seconds": seconds, "threads": 1}
    for seed in seeds:
        _measure(f"{name}-sb3", ALGORITHMS, {"env_id": env_id, "seed": seed, **limits})


def sac(seeds: list[int]) -> None:
    """It gets three times as long as our median seed took to a score of 5,000."""
    ours = [
        next((t for t, _, score in record["curve"] if score >= 5000), record["seconds"])
        for record in latest("sac-halfcheetah")
    ]
    limits = {"target": 5000, "seconds": 3 * statistics.median(ours)}
    limits["threads"] = machine.usable_cpus()
    for seed in seeds:
        _measure("halfcheetah-sb3", ["SAC"], {"env_id": "HalfCheetah-v5", "seed": seed, **limits})


def _measure(name: str, algorithms: list[str], task: dict[str, Any]) -> None:
    _command(SB3)
    with contextlib.ExitStack() as stack, ThreadPoolExecutor() as pool:
        names = [f"{name}-{algorithm.lower()}" for algorithm in algorithms]
        records = [stack.enter_context(recorded(one, seed=task["seed"])) for one in names]
        outcomes = pool.map(lambda one: _train(SB3, {"algorithm": one, **task}), algorithms)
        for record, outcome in zip(records, outcomes, strict=True):
            record |= outcome


def _train(peer: Peer, task: dict[str, Any]) -> dict[str, Any]:
    printed = subprocess.check_output([*_command(peer), json.dumps(task)])
    outcome = json.loads(printed.splitlines()[-1])
    episodes = outcome.pop("episodes")
    points = curve(_scores_along(episodes))
    ended = [{"step": step, "return": total} for _, step, total, _ in episodes]
    outcome |= {"score": points[-1][2] if points else None, "held": held(ended, outcome["steps"])}
    return {**outcome, "curve": points}


def _scores_along(episodes: list[list[Any]]) -> list[tuple[float, int, float | None]]:
    """By our estimate. A peer has few copies, so episodes end nearly in the order they began."""
    returns, lengths = ([episode[column] for episode in episodes] for column in (2, 3))
    return [
        (at, step, score.estimate(returns[:count], lengths[:count], count).mean)
        for count, (at, step, *_) in enumerate(episodes, 1)
    ]


@functools.cache
def _command(peer: Peer) -> list[str]:
    """The first call installs it."""
    python = str(ROOT / peer.environment / "bin" / "python")
    subprocess.run([sys.executable, "-m", "venv", ROOT / peer.environment], check=True)
    subprocess.run([python, "-m", "pip", "install", "-q", *peer.packages.split()], check=True)
    return [python, "-P", str(ROOT / "benchmarks" / peer.script)]
