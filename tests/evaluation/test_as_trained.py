"""What was trained is what is played: by `evaluate`, `load`, a resume and an export."""

import json

import gymnasium as gym
import numpy as np
import onnxruntime
import pytest
import scipy.stats
import scored
import tensorflow as tf

import a3c_trainer
from a3c_trainer import envs
from a3c_trainer.environments.multi_agent import turn_in
from a3c_trainer.launch.probe import Request
from a3c_trainer.launch.resolve import resolve
from a3c_trainer.settings.groups import Environment

NORMALISED = {"wrapper": "gymnasium.wrappers:NormalizeObservation"}


def fit(env_id, log_dir, **settings):
    return a3c_trainer.fit(env_id, log_dir, mode="serial", **settings)


def onnx_player(path):
    session = onnxruntime.InferenceSession(path)
    state = np.zeros(session.get_inputs()[-1].shape, np.float32)
    return session, lambda seen, *names: session.run(names, {"observation": seen, "state": state})


@pytest.mark.parametrize(
    ("env_id", "options"),
    [("Gauge", NORMALISED), ("Holder", {}), ("Gauge", {"wrapper": "scored:Normalised"})],
)
def test_a_wrappers_statistics_are_part_of_the_checkpoint(tmp_path, env_id, options):
    env_id, evaluating = f"scored:{env_id}", {"evaluate_every": 10**6, "evaluate_greedy": True}
    run = fit(env_id, tmp_path, max_steps=20_000, **options, **evaluating)
    last = (tmp_path / "evaluations.jsonl").read_text().splitlines()[-1]
    assert json.loads(last)["mean"] == 10
    policy = a3c_trainer.load(tmp_path)
    for seed in range(8):  # Fresh statistics would show every first cue as 0.
        assert a3c_trainer.evaluate(policy, 1, greedy=True, seed=seed).mean == 10
        assert abs(policy.make_env().reset(seed=seed)[0]) > 0.3
    fit(env_id, tmp_path, max_steps=run.steps + 1)
    episodes = list(map(json.loads, (tmp_path / "episodes.jsonl").read_text().splitlines()))
    assert np.mean([episode["return"] for episode in episodes[run.episodes :][:16]]) > 8

    if options == NORMALISED:
        assert "does NormalizeObservation's job" in policy.export(tmp_path / "policy.onnx")
        _, play = onnx_player(tmp_path / "policy.onnx")
        assert [play(np.float32([100 * n]), "action")[0] for n in (1, 2, 3, 4)] == [0, 1, 2, 3]


def test_statistics_of_one_episode_are_left_alone():
    values = {"env_id": "scored:Gauge", "wrapper": ["scored:forgetful", "scored:Normalised"]}
    assert resolve(Request(values, is_new=True)).values["statistics"] == ["Normalised/0"]


def test_the_scale_of_normalised_rewards_is_kept_too(tmp_path):
    options = {"wrapper": "gymnasium.wrappers:NormalizeReward", "env_kwargs": {"pay": 50}}
    run = fit("scored:Steady", tmp_path, max_steps=8000, **options)
    assert a3c_trainer.evaluate(tmp_path, 2).returns == pytest.approx([run.score] * 2, rel=0.01)


def test_an_export_says_and_records_which_observation_it_takes(tmp_path):
    fit("scored:Steady", tmp_path, wrapper="scored:Halved", env_kwargs={"token": "s3"}, max_steps=1)
    policy = a3c_trainer.load(tmp_path)
    assert "after the wrappers Halved" in (said := policy.export(tmp_path / "policy.onnx"))
    session, play = onnx_player(tmp_path / "policy.onnx")
    record = json.loads(session.get_modelmeta().custom_metadata_map["a3c_trainer"])
    assert (record["takes"], record["wrappers"]) == (said, ["Halved"]) and "s3" not in str(record)
    seen, _ = scored.Halved(scored.Steady()).reset(seed=0)
    assert play(seen, "action")[0] == pytest.approx(policy.act(seen, greedy=True), abs=1e-5)
    policy.export(tmp_path / "model")
    assert json.loads((tmp_path / "model/assets.extra/a3c_trainer.json").read_text()) == record
    assert tf.saved_model.load(str(tmp_path / "model")).signatures


class Twins(gym.Env):
    observation_space = gym.spaces.Box(0, 1, (1,))
    action_space = gym.spaces.Tuple(
        [gym.spaces.Discrete(3)] * 2 + [gym.spaces.Box(-1, 1, (1,))] * 2
    )

    def reset(self, *, seed=None, options=None):
        return np.zeros(1, np.float32), {}

    def step(self, action):
        return np.zeros(1, np.float32), 0.0, True, False, {}


def test_the_parts_of_a_sampled_onnx_action_are_independent_and_so_are_sessions(tmp_path):
    fit(Twins, tmp_path, max_steps=1)
    a3c_trainer.load(tmp_path).export(tmp_path / "policy.onnx")

    def draws():
        _, play = onnx_player(tmp_path / "policy.onnx")
        names = [f"sampled_action_{n}" for n in range(4)]
        return np.array([np.hstack(play(np.zeros(1, np.float32), *names)) for _ in range(3000)])

    one, other = draws(), draws()
    joint = np.histogram2d(one[:, 0], one[:, 1], bins=3)[0]
    assert scipy.stats.chi2_contingency(joint).pvalue > 1e-9 and joint.min() > 200
    correlations = np.corrcoef(np.hstack([one, other]).T) - np.eye(8)
    assert np.abs(correlations).max() < 0.12


HANABI = "pettingzoo:classic/hanabi-v5"


def test_hanabi_is_played_to_its_end():
    """Hints and discards make the longest game, and every discard brings a deal."""
    table = envs.make(Environment(HANABI))
    (seen, info), is_over = table.reset(seed=0), False
    while not is_over:
        allowed = np.flatnonzero(seen["action_mask"])
        action = None if turn_in(info).has_ended else allowed[-1 if allowed[-1] > 9 else 0]
        seen, _, is_over, _, info = table.step(action)
        assert not turn_in(info).truncated
    assert table.unwrapped.turns.total() > 80


@pytest.mark.parametrize(
    ("env_id", "kwargs"),
    [
        (HANABI, {}),
        *[("scored:Dice", {"how": how}) for how in ("forgetful", "generator", "global")],
    ],
)
def test_a_seed_gives_the_same_episodes_and_another_gives_others(tmp_path, env_id, kwargs):
    fit(env_id, tmp_path, env_kwargs=kwargs, total_envs=1, max_steps=1)
    policy = a3c_trainer.load(tmp_path)
    results = [a3c_trainer.evaluate(policy, 8, seed=seed) for seed in (1, 1, 2)]
    assert results[0] == results[1] != results[2]
