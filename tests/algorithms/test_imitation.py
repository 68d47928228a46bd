"""Baselines, recording them, and learning from what was recorded."""

import json

import aimed
import gymnasium as gym
import minari
import numpy as np
import pytest
import toys
from hypothesis import given
from hypothesis import strategies as st

import a3c_trainer
from a3c_trainer import UsageError
from a3c_trainer.algorithms import imitation
from a3c_trainer.environments.actions import Actions
from a3c_trainer.environments.demonstrations import Demonstrations
from a3c_trainer.settings.groups import Environment
from tests.support.agent import Agent


def fit(env_id, log_dir, **settings):
    return a3c_trainer.fit(env_id, log_dir, **{"mode": "serial", "max_steps": 1, **settings})


@pytest.fixture(scope="module")
def car(tmp_path_factory):
    """An untrained run, and twenty episodes of a scripted policy."""
    folder = tmp_path_factory.mktemp("car")
    fit("MountainCar-v0", folder / "run")
    found = a3c_trainer.evaluate(folder / "run", 20, baseline=aimed.pump, record=folder / "pump-v0")
    return folder, found


def test_minari_reads_a_recording_whose_episodes_replay_from_their_seeds(car, monkeypatch):
    folder, found = car
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(folder))
    dataset = minari.load_dataset("pump-v0")
    env, notes = dataset.recover_environment(), dataset.storage.get_episode_metadata(range(20))
    for episode, note, score in zip(dataset, notes, found.baseline.returns, strict=True):
        seen = [env.reset(seed=note["seed"])[0], *(env.step(a)[0] for a in episode.actions)]
        np.testing.assert_equal(episode.observations, seen)
        assert episode.actions.tolist() == [*map(aimed.pump, seen[:-1])]
        assert episode.rewards.sum() == score and episode.terminations[-1] == (score > -200)
    assert found.mean == -200 and found.difference == pytest.approx(-200 - found.baseline.mean)
    assert found.difference_interval[1] < 0
    with pytest.raises(UsageError, match="exists already"):
        a3c_trainer.evaluate(folder / "run", record=folder / "pump-v0")
    with pytest.raises(UsageError, match="returned 7, which is no action"):
        a3c_trainer.evaluate(folder / "run", baseline=lambda _: 7, record=folder / "bad")
    assert not list(folder.glob("*bad*")) + list(folder.glob(".a3c*"))


def test_a_baseline_plays_the_policys_own_episodes(tmp_path, run):
    fit("CartPole-v1", run.dir)
    policy = a3c_trainer.load(run.dir)
    twin = a3c_trainer.evaluate(policy, greedy=True, baseline=lambda x: policy.act(x, greedy=True))
    assert twin.returns == twin.baseline.returns and len(set(twin.returns)) > 1
    report = json.loads(run.a3c("evaluate", "--baseline", "random", "--json").stdout)
    assert report["baseline"]["mean"] == np.mean(report["baseline"]["returns"]) < 50


@pytest.mark.parametrize("algo", ["a3c", "impala", "apex"])
def test_a_run_plays_well_from_its_first_episodes(car, tmp_path, algo):
    result = fit(
        "MountainCar-v0", tmp_path, algo=algo, demonstrations=car[0] / "pump-v0", max_steps=6000
    )
    assert result.score > -150 and not result.warnings


@pytest.mark.parametrize(
    ("sees", "does", "settings"),
    [("vector", "bounded", {"algo": "sac"}), ("dict", "choice_and_amount", {"lstm": True})],
)
def test_other_spaces_are_recorded_and_imitated(tmp_path, sees, does, settings):
    def expert(observation):
        cue = int(observation[0] if sees == "vector" else observation["camera"][1, 0, 0] > 0)
        if does == "bounded":
            return [[300 + 400 * cue]]
        return {"move": 3 + cue, "how": ([2 + 6 * cue], [1])}

    settings |= {"env_kwargs": {"sees": sees, "does": does}, "rollout_length": 4}
    settings |= {"frame_size": 16} if sees == "dict" else {}
    fit("toys:Cue-v0", tmp_path / "a", **settings)
    found = a3c_trainer.evaluate(tmp_path / "a", baseline=expert, record=tmp_path / "data")
    fit(
        "toys:Cue-v0",
        tmp_path / "b",
        demonstrations=tmp_path / "data",
        imitation_updates=200,
        **settings,
    )
    assert found.baseline.mean == a3c_trainer.evaluate(tmp_path / "b", greedy=True).mean == 1


def test_a_dataset_that_does_not_fit_is_named(car, tmp_path):
    for env_id, place, words in (
        ("Acrobot-v1", car[0] / "pump-v0", r"observation space Box\(2,\), .* has Box\(6,\)"),
        ("CartPole-v1", car[0] / "pump-v0", r"action space Discrete\(3\), .* has Discrete\(2\)"),
        ("CartPole-v1", "no/such-v0", "no such folder"),
        ("CartPole-v1", car[0] / "run", "cannot be read"),
    ):
        with pytest.raises(UsageError, match=words):
            fit(env_id, tmp_path, demonstrations=place)


def test_all_of_a_dataset_that_is_larger_than_the_pool_passes_through_it(car, monkeypatch):
    monkeypatch.setattr(imitation, "POOL_STEPS", 200)
    agent = Agent("MountainCar-v0")
    source = Demonstrations(str(car[0] / "pump-v0"), agent.envs.encoder, agent.settings.env)
    pool = imitation.Pool(source, agent.algorithm)
    drawn = np.concatenate([pool.draw().observations[0] for _ in range(400)])
    whole = np.concatenate([x.observations for x in source.shuffled(np.random.default_rng(0))])
    assert len(pool.arrays["valid"]) < 400
    assert len(np.unique(drawn, axis=0)) > 0.95 * len(np.unique(whole, axis=0))


@given(st.sampled_from(list(toys.ACTIONS)), st.booleans(), st.integers(0, 99))
def test_an_action_survives_the_way_to_a_policys_and_back(name, is_fine, seed):
    space = gym.spaces.Box(-50, 900, (2,)) if seed % 4 == 0 else toys.ACTIONS[name][0]
    batch = gym.vector.utils.batch_space(space, 3)
    batch.seed(seed)
    actions, decode = batch.sample(), Actions(space, Environment(fine_actions=is_fine))
    flat = (gym.spaces.flatten(batch, x) for x in (actions, decode(decode.inverse(actions))))
    np.testing.assert_allclose(*flat, rtol=1e-4, atol=1e-4)


def test_an_action_past_its_bounds_is_learned_as_the_bound():
    decode = Actions(gym.spaces.Box(-2, 2, (1,)), Environment())
    assert decode.inverse([[-50], [1], [9]]).ravel().tolist() == [-1, 0.5, 1]
