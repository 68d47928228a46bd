"""Stable-Baselines3 on the same cores, from a virtual environment of its own."""

import json
import subprocess
import sys

from a3c_trainer import machine
from benchmarks.runs import ROOT, curve, recorded

ENVIRONMENT = ROOT / ".venv-peers"
PACKAGES = ["torch==2.13.0", "stable-baselines3==2.9.*", "ale-py", "opencv-python-headless"]
SECONDS = 100  # They would need hours to solve it, so we time them for about as long as ours runs.


def stable_baselines(seeds: list[int]) -> None:
    python = str(ENVIRONMENT / "bin" / "python")
    subprocess.run([sys.executable, "-m", "venv", ENVIRONMENT], check=True)
    subprocess.run([python, "-m", "pip", "install", "-q", *PACKAGES], check=True)
    for algorithm in ("A2C", "PPO"):
        for seed in seeds:
            with recorded(f"sb3-{algorithm.lower()}", seed=seed) as record:
                script = str(ROOT / "benchmarks" / "sb3_pong.py")
                numbers = map(str, (seed, SECONDS, machine.usable_cpus()))
                output = subprocess.check_output([python, "-P", script, algorithm, *numbers])
                record |= json.loads(output)
                record["curve"] = curve(record.pop("episodes"))
                record["score"] = record["curve"][-1][2] if record["curve"] else None
