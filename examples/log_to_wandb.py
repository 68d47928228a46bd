"""Logging a run to Weights & Biases: python examples/log_to_wandb.py [DIR]

It needs `pip install wandb`. It sends nothing: upload the run with `wandb sync DIR/wandb`, or set
WANDB_MODE=online for live curves.
"""

import json
import os
import sys
from pathlib import Path

os.environ.setdefault("WANDB_MODE", "offline")
os.environ.setdefault("WANDB_ERROR_REPORTING", "false")

import wandb

import a3c_trainer


def on_progress(status) -> None:
    names = "steps", "score", "steps_per_second", "entropy", "explained_variance"
    # Some are None at first, such as the score until enough episodes have ended.
    wandb.log({name: getattr(status, name) for name in names if getattr(status, name) is not None})


def train(directory: Path, steps: int) -> str:
    """Returns the id of wandb's run."""
    directory.mkdir(parents=True, exist_ok=True)
    with wandb.init(project="a3c-trainer", dir=directory) as tracked:
        tracked.define_metric("*", step_metric="steps")  # Or the x axis would count calls of `log`.
        log_dir = directory / tracked.id  # A new one, since `fit` would resume a run that it found.
        a3c_trainer.fit("CartPole-v1", log_dir, max_steps=steps, on_progress=on_progress)
        tracked.config.update(json.loads((log_dir / "config.json").read_text()))
    return tracked.id


if __name__ == "__main__":
    train(Path(sys.argv[1] if len(sys.argv) > 1 else "/tmp/wandb"), steps=60_000)
