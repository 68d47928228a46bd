"""The examples for Optuna and MLflow. They need the `trackers` extra."""

import importlib

import pytest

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
    assert status.current(RunDir(tmp_path / "trial-1")).reason == "stopped by on_progress"


def test_mlflow_gets_the_curve_and_the_settings(tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.chdir(tmp_path)
    module = example("log_to_mlflow", "mlflow", monkeypatch)
    run_id = module.train(tmp_path, steps=10_000)
    last = module.mlflow.MlflowClient().get_metric_history(run_id, "score")[-1]
    end = status.current(RunDir(tmp_path / run_id))
    assert (last.step, last.value) == (end.steps, end.score)
    assert module.mlflow.get_run(run_id).data.params["env_id"] == "CartPole-v1"
