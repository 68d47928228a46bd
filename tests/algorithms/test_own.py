"""A user's own algorithm, in a module outside the checkout."""

import json
import shutil
import sys
from typing import Annotated

import keras
import numpy as np
import pytest
import tensorflow as tf

import a3c_trainer
from a3c_trainer import Algorithm, UsageError, setting
from a3c_trainer.launch import flags
from a3c_trainer.launch.probe import Request
from a3c_trainer.launch.resolve import resolve
from a3c_trainer.logdir import checkpoint
from a3c_trainer.logdir.rundir import RunDir
from tests.support.harness import ROOT, scalars_in

EXAMPLES = ROOT / "examples"


def test_the_examples_are_short():
    for name, limit in (("own_algorithm", 60), ("own_loss", 20)):
        assert len((EXAMPLES / f"{name}.py").read_text().splitlines()) < limit


def test_reinforce_trains_in_tmux_with_its_own_flag_then_resumes_and_plays_from_elsewhere(run):
    shutil.copy(EXAMPLES / "own_algorithm.py", run.home)
    words = ["-e", "CartPole-v1", "--algo", "own_algorithm:Reinforce", "--batch-size", 200]
    done = run.train_py("-l", run.dir, *words, "-w", 1, "--no-tensorboard", "--target-score", 80)
    assert done.returncode == 0, done.stderr
    run.wait_for_state("w-0", "finished")
    run.stop()
    assert run.status().score >= 80 and run.settings().algorithm["batch_size"] == 200

    before = run.saved().state
    more = {"mode": "serial", "target_score": None, "max_steps": before["steps"] + 12_000}
    assert a3c_trainer.fit("CartPole-v1", run.dir, **more).state == "finished"
    assert run.saved().state["updates"] > before["updates"]
    assert a3c_trainer.evaluate(run.dir, 1).steps == run.saved().state["steps"]
    # REINFORCE may collapse in its last updates. Random play scores 22.
    assert a3c_trainer.evaluate(a3c_trainer.load(run.dir, "best")).mean > 40


def test_an_added_term_is_logged_and_does_what_it_says(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [str(EXAMPLES), *sys.path])
    sizes = []
    for weight in (0, 10):
        options = {"algo": "own_loss:SmallLogits", "mode": "serial", "logit_weight": weight}
        log_dir = tmp_path / str(weight)
        a3c_trainer.fit("CartPole-v1", log_dir, max_steps=4000, **options)
        a3c_trainer.fit("CartPole-v1", log_dir, max_steps=5000, mode="serial")
        sizes.append(scalars_in(log_dir)["model/logit_penalty"][-1])
    assert sizes[1] < sizes[0] / 10 and a3c_trainer.evaluate(log_dir, 1).steps >= 5000


class Accountant(Algorithm):
    """It has a learner, predicts an entry of `info` with a head of its own, and keeps a count."""

    has_learner = True
    extras = {"array": np.ones(3), "absent": 2.0}
    defaults = {"vector": {"rollout_length": 5, "total_envs": 2, "warmup_updates": 0}}

    def heads(self):
        return {"policy": self.distribution.size, "guess": 1}

    def annotate(self, trajectory, params):
        return trajectory._replace(extras={**trajectory.extras, "added": trajectory.rewards})

    def learn(self, trajectory, optimiser):
        extras, is_first = trajectory.extras, trajectory.is_first
        assert (extras["added"] == trajectory.rewards).all()
        assert (extras["array"] == is_first[..., None]).all()  # Only a reset has the default.
        optimiser.keep(count=optimiser.state.get("count", 0) + 1)
        optimiser.step(trajectory)

    def loss(self, params, batch):
        features = self.network(params, batch.observations).features
        guesses = self.network.head(params, "guess", features)[..., 0]
        loss = tf.reduce_mean(tf.square(guesses - batch.extras["absent"]))
        return loss, {"mine/guess": tf.reduce_mean(guesses)}


def test_a_learner_with_extras_a_head_and_state_that_outlasts_a_resume(tmp_path):
    options = {"algo": f"{__name__}:Accountant", "mode": "serial", "env_kwargs": {"pause": 0}}
    for steps in (1000, 2000):
        a3c_trainer.fit("faulty:Faulty-v0", tmp_path, max_steps=steps, **options)
    saved = checkpoint.load_named(RunDir(tmp_path), "latest")
    assert saved.arrays["algorithm/count"] == saved.state["updates"] > 150
    assert scalars_in(tmp_path)["mine/guess"][-1] == pytest.approx(2, abs=0.2)
    assert json.loads((tmp_path / "config.json").read_text())["rollout_length"] == 5


class Wide(Algorithm):
    class Settings(Algorithm.Settings):
        width: Annotated[int, setting("of a head", 1, 9, fixed=True)] = 2

    def loss(self, params, batch):
        return tf.reduce_mean(self.network(params, batch.observations).policy), {}


class Mistyped(Wide):
    defaults = {"vectors": {}}


class Detached(Algorithm):
    def loss(self, params, batch):
        return tf.constant(1.0), {}


class Bare(Algorithm):
    def loss(self, params, batch):
        return tf.reduce_mean(params.flat)


class Wordy(Wide):
    def learn(self, trajectory, optimiser):
        optimiser.step(trajectory, "critic")


class Direct(Wide):
    def heads(self):
        self.critic = keras.layers.Dense(1)
        return {"policy": 2, "critic": self.critic}

    def loss(self, params, batch):
        return tf.reduce_mean(self.critic(self.network(params, batch.observations).features)), {}


@pytest.mark.parametrize(
    ("name", "options", "words"),
    [
        ("Wide", {"width": 10}, "--width must be a whole number from 1 to 9"),
        ("Wide", {"widht": 3}, "did you mean --width"),
        ("Wde", {}, "did you mean Wide"),
        ("UsageError", {}, "not a subclass of a3c_trainer.Algorithm"),
        ("Mistyped", {}, "did you mean vector"),
        ("Detached", {}, "does not depend on `params`"),
        ("Bare", {}, "one number and a dict"),
        ("Wordy", {}, "only arrays and numbers, not 'critic'"),
        ("Direct", {}, "through self.network.head"),
    ],
)
def test_a_mistake_is_named(tmp_path, name, options, words):
    with pytest.raises(UsageError, match=words):
        a3c_trainer.fit(
            "CartPole-v1", tmp_path, algo=f"{__name__}:{name}", mode="serial", **options
        )


def test_a_worker_is_told_of_the_parameters_before_each_rollout(tmp_path, monkeypatch):
    versions = []
    monkeypatch.setattr(Wide, "before_rollout", lambda _, params: versions.append(params.version))
    a3c_trainer.fit("CartPole-v1", tmp_path, algo=f"{__name__}:Wide", mode="serial", max_steps=2500)
    assert versions[:5] == [0, 0, 1, 2, 3]


def test_help_shows_the_algorithms_own_defaults(capsys):
    with pytest.raises(SystemExit):
        flags.parse(["--algo", "apex", "--help"])
    assert "before it decays (default: 0.0005)" in " ".join(capsys.readouterr().out.split())


def test_a_fixed_setting_cannot_change(tmp_path):
    options = {"algo": f"{__name__}:Wide", "mode": "serial", "max_steps": 1}
    a3c_trainer.fit("CartPole-v1", tmp_path, width=3, **options)
    with pytest.raises(UsageError, match="--width 3, which cannot become 4"):
        a3c_trainer.fit("CartPole-v1", tmp_path, width=4, **options)


class Patient(a3c_trainer.A3C):
    defaults = {"any": {"entropy_weight": 0.123}}


def test_a_subclasss_defaults_go_on_top_of_its_bases():
    values = resolve(Request({"env_id": "CartPole-v1", "algo": f"{__name__}:Patient"}, True)).values
    assert (values["entropy_weight"], values["ratio_clip"], values["priority"]) == (0.123, 0.35, 0)
