"""An Optuna study that ends its bad trials early: python examples/tune_with_optuna.py [DIR]

It needs `pip install optuna`. Each study keeps its trials in a new directory inside DIR.
"""

import math
import sys
import tempfile
from pathlib import Path

import optuna

import a3c_trainer

STEPS = 60_000
REPORT_STEPS = 5_000


def objective(trial: optuna.Trial, directory: Path) -> float:
    def on_progress(status) -> None:
        # Optuna compares trials at equal steps, so report at round ones, and at each only once.
        if status.score is not None:
            for step in range(REPORT_STEPS, status.steps + 1, REPORT_STEPS):
                if step not in reported:
                    reported.add(step)
                    trial.report(status.score, step)
        if trial.should_prune():
            raise optuna.TrialPruned  # The run saves and ends, and then `fit` raises this.

    reported: set[int] = set()
    run = a3c_trainer.fit(
        "CartPole-v1",
        directory / f"trial-{trial.number}",
        learning_rate=trial.suggest_float("learning_rate", 1e-6, 1e-2, log=True),
        max_steps=STEPS,
        mode="serial",
        on_progress=on_progress,
    )
    # A very short run has no score. NaN fails the trial, and the study goes on.
    return math.nan if run.score is None else run.score


def tune(directory: Path, trials: int) -> optuna.Study:
    # Every study counts its trials from 0, and `fit` would resume those of an earlier one.
    directory.mkdir(parents=True, exist_ok=True)
    directory = Path(tempfile.mkdtemp(prefix="study-", dir=directory))
    pruner = optuna.pruners.MedianPruner(n_startup_trials=1, n_warmup_steps=2 * REPORT_STEPS)
    study = optuna.create_study(direction="maximize", pruner=pruner)
    study.enqueue_trial({"learning_rate": 2e-3})  # The default, as a yardstick,
    study.enqueue_trial({"learning_rate": 1e-6})  # and one that is sure to be pruned.
    study.optimize(lambda trial: objective(trial, directory), n_trials=trials)
    return study


if __name__ == "__main__":
    print(tune(Path(sys.argv[1] if len(sys.argv) > 1 else "/tmp/study"), trials=8).best_params)
