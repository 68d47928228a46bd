"""Two learning rates, three seeds each: which is better, and one plot with a band for each."""

import subprocess
import sys
from pathlib import Path

import a3c_trainer

home = Path(sys.argv[1] if len(sys.argv) > 1 else "/tmp/sweep")
# Runs that are done are left alone, so an interrupted sweep can be run again.
a3c_trainer.study("CartPole-v1", home, vary={"learning_rate": [1e-4, 2e-3]}, max_steps=6_000)
print(a3c_trainer.compare(home))

plot = [sys.executable, "-m", "a3c_trainer", "plot", home, "-o", home / "sweep.png"]
subprocess.run(plot, check=True)
