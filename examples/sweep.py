"""Two learning rates, two seeds each, and one plot with a band for each rate."""

import subprocess
import sys
from pathlib import Path

import a3c_trainer

home = Path(sys.argv[1] if len(sys.argv) > 1 else "/tmp/sweep")
runs = []
for rate in (1e-4, 2e-3):
    for seed in (0, 1):
        # A run that is already done returns at once, so an interrupted sweep can be run again.
        run = a3c_trainer.fit(
            "CartPole-v1",
            home / f"rate-{rate}-seed-{seed}",
            learning_rate=rate,
            seed=seed,
            max_steps=6_000,
            mode="serial",
        )
        runs.append(run.log_dir)

plot = [sys.executable, "-m", "a3c_trainer", "plot", *runs, "-o", home / "sweep.png"]
subprocess.run(plot, check=True)
