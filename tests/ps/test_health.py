"""A run that is not learning says so, and one that is says nothing."""

import numpy as np
import pytest

import a3c_trainer
from a3c_trainer.logdir.metrics import Metrics
from a3c_trainer.logdir.rundir import Launch, Mark, RunDir
from a3c_trainer.ps.health import Health
from a3c_trainer.ps.progress import Progress
from a3c_trainer.ps.store import Store
from a3c_trainer.rl.trajectory import Census
from a3c_trainer.supervisor import status
from tests.support.harness import scalars_in
from tests.support.made import settings_of
from tests.support.rig import episodes

CUES = "mistakes:Cues-v0"


@pytest.mark.parametrize(
    ("env_id", "options", "cause", "remedy"),
    [
        ("CartPole-v1", {"learning_rate": 10}, "entropy has collapsed", "--learning-rate"),
        ("Pendulum-v1", {"learning_rate": 10}, "", "--learning-rate"),
        ("CartPole-v1", {"learning_rate": 10, "algo": "apex"}, "", "--learning-rate"),
        (CUES, {"mistake": "no reward"}, "was 0", "step()"),
        (CUES, {"mistake": "blind"}, "has not changed", "step()"),
        (CUES, {"mistake": "endless", "target_score": 5}, "no episode", "max_episode_steps"),
        (CUES, {"max_seconds": 0.001}, "before its first step", "--max-seconds"),
        (CUES, {"algo": "apex", "replay_start": 10**5}, "no update", "--replay-start"),
        ("CartPole-v1", {"learning_rate": 1e-8}, "no better than it began", "too low"),
        *[
            (env_id, {"wrapper": "scored:Zeroed"}, "has not changed", "--wrapper")
            for env_id in ("CartPole-v1", "Acrobot-v1", "Taxi", "mistakes:Skewed")
        ],
    ],
)
def test_a_run_that_learns_nothing_says_why(tmp_path, capsys, env_id, options, cause, remedy):
    kwargs = {"mistake": options.pop("mistake")} if "mistake" in options else {}
    steps = 4000 if env_id == CUES else 10_000
    options = {"env_kwargs": kwargs, "max_steps": steps, "mode": "serial", **options}
    [warning] = a3c_trainer.fit(env_id, tmp_path, **options).warnings
    assert cause in warning and remedy in warning
    assert status.current(RunDir(tmp_path)).public()["warnings"] == [warning]
    closing_line = capsys.readouterr().out.splitlines()[-1]
    assert closing_line.startswith("finished") and "warning: " in closing_line


def test_a_healthy_run_has_no_warning_and_logs_the_usual_diagnostics(tmp_path):
    options = {"mode": "serial", "max_steps": 15_000, "warmup_updates": 0, "halving_updates": 100}
    run = a3c_trainer.fit(CUES, tmp_path, entropy_weight=0, cooldown=0, **options)
    assert run.score > 9.5 and not run.warnings
    tags, now = scalars_in(tmp_path), status.current(RunDir(tmp_path))
    assert tags["diagnostics/saturated_fraction"][0] == 0 and now.entropy < 0.1
    assert 0 < max(tags["diagnostics/approx_kl"]) < 1
    assert 0 < max(tags["diagnostics/clip_fraction"]) < 1
    assert max(tags["diagnostics/explained_variance"]) <= 1 and now.explained_variance <= 1
    assert set(tags["diagnostics/dropped_gradients"]) == {0}
    rate = 2e-3 / np.sqrt(1 + 3 * now.updates / 100)
    # A mean in single precision, of anything from the last update alone to the whole run.
    assert 0.9999 * rate <= tags["diagnostics/learning_rate"][-1] < 2 * rate


def test_a_solved_run_may_give_its_weights_to_another_but_a_useless_one_is_named(tmp_path):
    def fit(name, **options):
        options = {"mode": "serial", "max_steps": 15_000, "entropy_weight": 0, **options}
        return a3c_trainer.fit(CUES, tmp_path / name, **options)

    solved, frozen = fit("solved", max_steps=30_000), fit("frozen", learning_rate=1e-8)
    assert not fit("heir", init_from=solved.log_dir).warnings
    assert not fit("solved", max_steps=40_000, wrapper="scored:Doubled").warnings
    [warning] = fit("still frozen", init_from=frozen.log_dir, learning_rate=1e-8).warnings
    assert "no better than random play" in warning
    [warning] = fit("ruined", init_from=solved.log_dir, entropy_weight=100).warnings
    assert "no better than it began" in warning


def test_a_run_that_is_stopped_gets_the_verdict_too(run):
    run.start("--learning-rate", 1e-8)
    assert not run.status().warnings
    assert "no better than it began (raise --learning-rate)" in run.a3c("stop").stdout


def test_a_bandit_that_is_learned_is_not_called_blind(tmp_path):
    options = {"mode": "serial", "max_steps": 10_000, "env_kwargs": {"max_episode_steps": 10}}
    options["wrapper"] = "gymnasium.wrappers:RecordEpisodeStatistics"
    assert not a3c_trainer.fit("toys:Stay-v0", tmp_path, **options).warnings


class Fed:
    """The parts of a server, given steps by hand."""

    def __init__(self, path, saved=None, **values):
        self.settings = settings = settings_of(**values)
        launch = Launch("", 0, "", 0.0, 0.0, ".", 0)
        metrics = Metrics(RunDir(path))
        self.progress = Progress(settings.limits, launch, metrics, saved or {}, Mark())
        shapes = {"observation": [1]}
        self.store = Store(shapes, np.zeros(3, np.float32), settings.optimiser, settings.learning)
        self.health = Health(settings, self.progress, self.store)

    def feed(self, steps, seen=(0, 1), reward=(0, 1), scores=()):
        """A mean and a variance of each. Returns the short forms of the diagnoses."""
        observed, rewarded = np.float64(seen)[:, None], np.float64([reward, (0, 0)]).T
        self.progress.count("w-0", steps, episodes(*scores), Census())
        self.health.take_steps("w-0", observed, rewarded)
        if scores:
            self.health.take_episodes()
        self.health.take_gradient("w-0", 0, is_dropped=False)
        return [brief.partition(" (")[0] for brief in self.health.diagnose(self.store)]


@pytest.mark.parametrize(
    ("fault", "brief"),
    [
        ({"reward": (0, 0)}, "every reward is 0"),
        ({"reward": (-1, 0)}, "every reward is the same"),
        ({"seen": (0.1, 1e-34)}, "the observations never change"),
        ({"scores": []}, "no episode ends"),
    ],
)
def test_a_warning_waits_then_comes_then_clears(tmp_path, fault, brief):
    fed = Fed(tmp_path, has_time_limit=False, target_score=9)
    assert fed.feed(1000, **{"scores": [0], **fault}) == []
    assert fed.feed(60_000, **{"scores": [0], **fault}) == [brief]
    assert fed.feed(100, scores=[0]) == []
    fed.feed(100, **{"scores": [0], **fault})  # It may also begin in mid-run.
    assert fed.feed(1_300_000, **{"scores": [0], **fault}) == [brief]


def test_a_run_too_short_for_one_episode_is_not_told_to_add_a_time_limit(tmp_path):
    fed = Fed(tmp_path, target_score=9, max_steps=100)
    assert fed.feed(100) == ["it ended before its first episode did"]


def test_a_server_that_restarts_past_the_limit_does_not_say_that_nothing_was_trained(tmp_path):
    assert not Fed(tmp_path, saved={"steps": 100}, max_steps=100).health.diagnose(None)


def test_a_policy_may_be_certain_if_it_has_improved(tmp_path):
    fed = Fed(tmp_path)
    fed.health.take_scalars({"diagnostics/saturated_fraction": 1.0})
    assert fed.feed(100, scores=[0, 2] * 20) == ["the policy's entropy has collapsed"]
    assert fed.feed(100, scores=[2] * 60) == []


def test_long_episodes_and_rare_rewards_are_no_fault(tmp_path):
    fed = Fed(tmp_path, target_score=9)
    fed.feed(4000, reward=(0.001, 0.001))
    assert fed.feed(70_000, reward=(0, 0)) == []
    assert fed.feed(20_000, reward=(0, 0)) == ["every reward is 0"]


@pytest.mark.parametrize(
    ("limits", "expected"),
    [
        ({}, (1e-5, "100,000,000 steps")),
        ({"max_steps": 4000}, (0.25, "4,000 steps")),
        ({"max_seconds": 40}, (0.25, "40 seconds")),
        ({"max_seconds": 1e4, "max_steps": 4000}, (0.25, "4,000 steps")),
        ({"target_score": 20}, (0.25, "the way to a score of 20")),
        ({"target_score": 20, "max_steps": 2000}, (0.5, "2,000 steps")),
        ({"target_score": -10}, (1, "the way to a score of -10")),
    ],
)
def test_the_bar_follows_the_limit_that_will_end_the_run(tmp_path, monkeypatch, limits, expected):
    monkeypatch.setattr(Launch, "elapsed", lambda _: 10.0)
    monkeypatch.setattr(Progress, "steps_per_second", lambda _: 100.0)
    fed = Fed(tmp_path, **limits)
    fed.feed(1000, scores=[-20] * 20 + [-10] * 20)
    assert fed.progress.towards_limit() == expected
