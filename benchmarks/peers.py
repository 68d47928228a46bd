"""Stable-Baselines3 on the same cores, from a virtual environment of its own."""

import functools
import json
import subprocess
import sys

from a3c_trainer import machine
from benchmarks import learning
from benchmarks.runs import ROOT, curve, latest, recorded

ENVIRONMENT = ROOT / ".venv-peers"
PACKAGES = [
    *("torch==2.13.0", "stable-baselines3==2.9.*"),
    *("ale-py", "opencv-python-headless", "gymnasium[box2d,mujoco]"),
]
PONG_SECONDS = 100  # They would need hours to solve it, so we time them for about as long as ours.


def pong(seeds: list[int]) -> None:
    # Convolutions gain from threads.
    limits = {"target": 18, "seconds": PONG_SECONDS, "threads": machine.usable_cpus()}
    _measure("sb3", "Pong", seeds, limits)


def control(name: str, seeds: list[int]) -> None:
    """They get as long as our slowest recorded seed took, which settles who is first."""
    env_id, target, _ = learning.CONTROL[name]
    seconds = max(record["seconds"] for record in latest(name))
    # With networks this small, a second thread only slows PyTorch down.
    _measure(f"{name}-sb3", env_id, seeds, {"target": target, "seconds": seconds, "threads": 1})


def _measure(name: str, env_id: str, seeds: list[int], limits: dict[str, float]) -> None:
    command = [_python(), "-P", str(ROOT / "benchmarks" / "sb3.py")]
    for algorithm in ("A2C", "PPO"):
        for seed in seeds:
            with recorded(f"{name}-{algorithm.lower()}", seed=seed) as record:
                task = {"algorithm": algorithm, "env_id": env_id, "seed": seed, **limits}
                record |= json.loads(subprocess.check_output([*command, json.dumps(task)]))
                record["curve"] = curve(record.pop("episodes"))
                record["score"] = record["curve"][-1][2] if record["curve"] else None


@functools.cache
def _python() -> str:
    python = str(ENVIRONMENT / "bin" / "python")
    subprocess.run([sys.executable, "-m", "venv", ENVIRONMENT], check=True)
    subprocess.run([python, "-m", "pip", "install", "-q", *PACKAGES], check=True)
    return python
