"""Logging a run to a local MLflow store: python examples/log_to_mlflow.py [DIR]

It needs `pip install mlflow`. To look: mlflow ui --backend-store-uri sqlite:///DIR/mlflow.db
"""

import json
import os
import sys
from pathlib import Path

os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")

import mlflow

import a3c_trainer


def on_progress(status) -> None:
    names = "score", "steps_per_second", "entropy", "explained_variance"
    known = {name: getattr(status, name) for name in names if getattr(status, name) is not None}
    mlflow.log_metrics(known, step=status.steps)


def train(directory: Path, steps: int) -> str:
    """Returns the id of MLflow's run."""
    directory.mkdir(parents=True, exist_ok=True)
    mlflow.set_tracking_uri(f"sqlite:///{directory.absolute()}/mlflow.db")
    with mlflow.start_run() as tracked:
        log_dir = directory / tracked.info.run_id
        a3c_trainer.fit("CartPole-v1", log_dir, max_steps=steps, on_progress=on_progress)
        mlflow.log_params(json.loads((log_dir / "config.json").read_text()))
    return tracked.info.run_id


if __name__ == "__main__":
    train(Path(sys.argv[1] if len(sys.argv) > 1 else "/tmp/mlflow"), steps=60_000)
