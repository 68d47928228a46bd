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


def records_in(path):
    """Of a .wandb file. It has blocks of 32 KiB, in which a record may come in several pieces."""
    from wandb.proto.wandb_internal_pb2 import Record

    data, at, pieces, header, block = path.read_bytes(), 7, b"", 7, 2**15
    while at + header <= len(data):
        size, kind = int.from_bytes(data[at + 4 : at + 6], "little"), data[at + 6]
        pieces += data[at + header : at + header + size]
        at += header + size
        if -at % block < header:  # Padding.
            at += -at % block
        if kind in (1, 4):  # A whole record, or the last piece of one.
            yield Record.FromString(pieces)
            pieces = b""


def values_of(items):
    return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}


def test_wandb_gets_the_curve_and_the_settings_in_a_run_that_it_would_sync(run):
    pytest.importorskip("wandb")
    run.env = {name: value for name, value in run.env.items() if not name.startswith("WANDB_")}
    run.env |= {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false"}
    run.env["PYTHONPATH"] = str(ROOT / "examples")
    code = "import log_to_wandb, pathlib; log_to_wandb.train(pathlib.Path('tracked'), 10_000)"
    done = run.call([sys.executable, "-c", code])
    assert done.returncode == 0, done.stderr

    [file] = run.home.glob("tracked/wandb/offline-run-*/*.wandb")
    records = list(records_in(file))
    last = [values_of(one.history.item) for one in records if one.HasField("history")][-1]
    end = status.current(RunDir(run.home / "tracked" / file.stem.removeprefix("run-")))
    assert (last["steps"], last["score"]) == (end.steps, end.score)
    config = values_of(item for record in records for item in record.config.update)
    assert config["env_id"] == "CartPole-v1"

    listed = run.call([sys.executable, "-m", "wandb", "sync", "--dry-run", "tracked/wandb"])
    assert "Would sync 1 run" in listed.stderr
