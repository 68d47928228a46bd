"""Stable-Baselines3 on the same cores, from a virtual environment of its own."""

import contextlib
import functools
import json
import statistics
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from a3c_trainer.system import machine
from benchmarks import learning
from benchmarks.runs import ROOT, curve, latest, recorded

ENVIRONMENT = ROOT / ".venv-peers"
PACKAGES = [
    *("torch==2.13.0", "stable-baselines3==2.9.*"),
    *("ale-py", "opencv-python-headless", "gymnasium[box2d,mujoco]"),
]
ALGORITHMS = ["A2C", "PPO"]
PONG_SECONDS = 100  # They would need hours to solve it, so we time them for about as long as ours.


def pong(seeds: list[int]) -> None:
    # Convolutions gain from threads, so each has the machine to itself.
    limits = {"target": 18, "seconds": PONG_SECONDS, "threads": machine.usable_cpus()}
    for seed in seeds:
        for algorithm in ALGORITHMS:
            _measure("sb3", [algorithm], {"env_id": "Pong", "seed": seed, **limits})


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
    command = [_python(), "-P", str(ROOT / "benchmarks" / "sb3.py")]

    def train(algorithm: str) -> dict[str, Any]:
        argument = json.dumps({"algorithm": algorithm, **task})
        return json.loads(subprocess.check_output([*command, argument]))

    with contextlib.ExitStack() as stack, ThreadPoolExecutor() as pool:
        names = [f"{name}-{algorithm.lower()}" for algorithm in algorithms]
        records = [stack.enter_context(recorded(one, seed=task["seed"])) for one in names]
        for record, outcome in zip(records, pool.map(train, algorithms), strict=True):
            points = curve(outcome.pop("episodes"))
            record |= {**outcome, "curve": points, "score": points[-1][2] if points else None}


@functools.cache
def _python() -> str:
    python = str(ENVIRONMENT / "bin" / "python")
    subprocess.run([sys.executable, "-m", "venv", ENVIRONMENT], check=True)
    subprocess.run([python, "-m", "pip", "install", "-q", *PACKAGES], check=True)
    return python
