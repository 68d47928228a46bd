"""Validation tasks, checkpoints that are kept, and the record of each launch."""

import importlib.metadata
import json
import subprocess

import pytest

import a3c_trainer
from a3c_trainer.logdir import checkpoint


def fit(log_dir, **settings):
    settings = {"mode": "serial", "total_envs": 2, "evaluate_every": 500, **settings}
    return a3c_trainer.fit("aimed:Level", log_dir, **settings)


def test_best_follows_the_validation_task_and_checkpoints_are_kept(tmp_path):
    def best():
        return checkpoint.load(tmp_path / "checkpoints/best.safetensors").state["evaluation"]

    assert fit(tmp_path, evaluate_env_kwargs={"level": 7}, keep_every=50, max_steps=1500).score == 1
    assert best() == 7
    last = fit(tmp_path, evaluate_env_kwargs={"level": 3}, max_steps=2200).steps
    assert best() == 3  # The old figure was of another task.
    kept = sorted(tmp_path.glob("checkpoints/kept-*"))
    assert [int(path.stem[5:]) for path in kept] == [*range(50, last + 1, 50)]
    assert 600 <= a3c_trainer.load(tmp_path, 600).steps < 670


def test_a_validation_task_that_does_not_fit_is_refused_at_the_launch(tmp_path):
    with pytest.raises(a3c_trainer.UsageError, match="CartPole-v1 has the observation space"):
        fit(tmp_path, evaluate_env_id="CartPole-v1", max_steps=9)


def test_each_launch_records_its_packages_and_the_users_commit(tmp_path, monkeypatch):
    def git(*words):
        command = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com", *words]
        return subprocess.check_output(command, text=True).strip()

    monkeypatch.chdir(tmp_path)
    (tmp_path / "notes").write_text("one")
    git("init", "-q"), git("add", "notes"), git("commit", "-qm", "First")
    for steps in (1, 2000):
        a3c_trainer.fit("CartPole-v1", "log", mode="serial", max_steps=steps)
        (tmp_path / "notes").write_text("two")
    first, second = map(json.loads, (tmp_path / "log/launches.jsonl").read_text().splitlines())
    assert first["packages"]["ale-py"] == importlib.metadata.version("ale-py")
    assert first["git"] == [
        {"path": str(tmp_path), "commit": git("rev-parse", "HEAD"), "dirty": False}
    ]
    assert second["git"][0]["dirty"] and second["step"] > first["step"] == 0
