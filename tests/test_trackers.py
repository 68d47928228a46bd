"""The examples for Optuna, MLflow and Weights & Biases. They need the `trackers` extra."""

import importlib
import json
import sys

import pytest

import a3c_trainer
from a3c_trainer.logdir.rundir import RunDir
from a3c_trainer.supervisor import status
from tests.support.harness import ROOT

pytestmark = pytest.mark.slow


def example(name, library, monkeypatch):
    pytest.importorskip(library)
    monkeypatch.syspath_prepend(ROOT / "examples")
    return importlib.import_module(name)


def test_optuna_prunes_a_bad_trial(tmp_path, monkeypatch):
    study = example("tune_with_optuna", "optuna", monkeypatch).tune(tmp_path, trials=2)
    assert [trial.state.name for trial in study.trials] == ["COMPLETE", "PRUNED"]
    [pruned] = tmp_path.rglob("trial-1")
    assert status.current(RunDir(pruned)).reason == "stopped by on_progress"


def test_a_second_study_trains_trials_of_its_own(tmp_path, monkeypatch):
    module = example("tune_with_optuna", "optuna", monkeypatch)
    monkeypatch.setattr(module, "STEPS", 1000)
    for _ in range(2):
        module.tune(tmp_path, trials=1)
    assert len(list(tmp_path.rglob("config.json"))) == 2


def test_a_trial_that_ends_before_any_episode_fails_and_the_study_goes_on(tmp_path, monkeypatch):
    module, fit = example("tune_with_optuna", "optuna", monkeypatch), a3c_trainer.fit

    def fit_briefly(_, log_dir, **settings):
        """MountainCar's first episodes last 200 steps."""
        return fit("MountainCar-v0", log_dir, **{**settings, "max_steps": 1})

    monkeypatch.setattr(a3c_trainer, "fit", fit_briefly)
    assert [trial.state.name for trial in module.tune(tmp_path, trials=2).trials] == ["FAIL"] * 2


def test_mlflow_gets_the_curve_and_the_settings(tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.chdir(tmp_path)
    module = example("log_to_mlflow", "mlflow", monkeypatch)
    run_id = module.train(tmp_path, steps=10_000)
    last = module.mlflow.MlflowClient().get_metric_history(run_id, "score")[-1]
    end = status.current(RunDir(tmp_path / run_id))
    assert (last.step, last.value) == (end.steps, end.score)
    assert module.mlflow.get_run(run_id).data.params["env_id"] == "CartPole-v1"
