"""What a notebook's user hands to `fit`, and sees of it."""

import functools
import sys
import threading
import types

import aimed
import gymnasium as gym
import numpy as np
import pytest

import a3c_trainer
from a3c_trainer.supervisor import view
from a3c_trainer.system import inline


def test_a_lambda_and_a_local_class_reach_the_workers(run, capsys):
    class Doubled(gym.RewardWrapper):
        def reward(self, reward):
            return 2 * reward

    level = 3
    options = {"wrapper": Doubled, "num_workers": 1, "max_steps": 2000, "quiet": True}
    assert a3c_trainer.fit(lambda: aimed.Level(level), run.dir, **options).score == 6
    assert not capsys.readouterr().out and a3c_trainer.evaluate(run.dir).mean == 6
    elsewhere = run.a3c("evaluate")
    assert elsewhere.returncode == 2 and "Call `fit` there again" in elsewhere.stderr


def test_runs_keep_their_own_lambdas_and_seeds_share_one(tmp_path, capsys):
    for name, level in (("a", 1), ("b", 1), ("c", 2)):
        options = {"mode": "serial", "max_steps": 1000, "quiet": True}
        make = lambda level=level: aimed.Level(level)  # noqa: E731
        a3c_trainer.fit(make, tmp_path / name, on_progress=lambda _: print("mine"), **options)
    assert set(capsys.readouterr().out.split()) == {"mine"}
    assert [a3c_trainer.evaluate(tmp_path / name).mean for name in "ac"] == [1, 2]
    assert [group.runs for group in a3c_trainer.compare(tmp_path).groups] == [1, 2]
    with pytest.raises(a3c_trainer.UsageError, match="cannot become"):
        a3c_trainer.fit(make, tmp_path / "a", **options)


def test_functions_that_differ_in_any_value_have_different_names():
    class Config:
        def __init__(self, n):
            self.n = n

    def functions(n):
        config, table = Config(n), np.r_[np.zeros(5000), n, np.zeros(5000)]

        class Local(aimed.Level):
            def close(self):
                return n

        partial = functools.partial(aimed.Level, n)
        return lambda: config.n, lambda *, m=n: m, lambda: table, Local, partial, config.__init__

    one, again, two = ([inline.name_of(f, "env_id") for f in functions(n)] for n in (1, 1, 2))
    assert one == again and len({*one, *two}) == 12


def test_what_cannot_be_sent_gets_the_line_that_works(tmp_path):
    lock = threading.Lock()
    with pytest.raises(a3c_trainer.UsageError, match="pass mode='serial'"):
        a3c_trainer.fit(lambda: lock, tmp_path)
    with pytest.raises(a3c_trainer.UsageError, match="pass mode='child'"):
        a3c_trainer.fit(lambda: aimed.Level(), tmp_path, mode="nohup")
    with pytest.raises(a3c_trainer.UsageError, match=r"no --algo PPO: use the default, --algo a3c"):
        a3c_trainer.fit("CartPole-v1", tmp_path, algo="PPO")


def test_in_a_notebook_progress_is_one_line(tmp_path, capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "ipykernel", types.ModuleType("ipykernel"))
    monkeypatch.setattr(view, "PLAIN_SECONDS", 0)
    calls = iter([True, True, False])
    a3c_trainer.fit("aimed:Level", tmp_path, mode="serial", on_progress=lambda _: next(calls, True))
    [line, *_] = [line for line in capsys.readouterr().out.split("\n") if "steps/s" in line]
    assert line.count("\r") > 1 and "steps/s" in line.rpartition("\r")[2]
