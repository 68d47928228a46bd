"""`act`, `act_batch`, `probabilities` and `value`, and evaluation in many copies."""

import gymnasium as gym
import numpy as np
import pytest

import a3c_trainer
from a3c_trainer import UsageError


def trained(log_dir, env_id, max_steps=1500, **settings):
    a3c_trainer.fit(env_id, log_dir, mode="serial", max_steps=max_steps, **settings)
    return a3c_trainer.load(log_dir)


@pytest.fixture(scope="module")
def remembering(tmp_path_factory):
    options = {"lstm": True, "frame_stack": 3, "hidden_size": 8, "rollout_length": 8}
    return trained(tmp_path_factory.mktemp("log"), "CartPole-v1", **options)


def test_each_row_of_a_batch_is_played_as_act_plays_it_alone(remembering):
    envs, actions, seen = gym.make_vec("CartPole-v1", 4), [], []
    observations, _ = envs.reset(seed=0)
    is_first = has_ended = np.zeros(4, bool)
    remembering.reset()
    for _ in range(60):
        seen.append((observations, is_first))
        actions.append(remembering.act_batch(observations, greedy=True, is_first=is_first))
        observations, _, terminated, truncated, _ = envs.step(np.arange(4) % 2)
        is_first, has_ended = has_ended, terminated | truncated
    assert len(np.unique(actions)) == 2
    with pytest.raises(ValueError, match="remembers 4 rows"):
        remembering.act_batch(observations[:2])
    for row in range(4):
        remembering.reset()
        for (observations, is_first), taken in zip(seen, actions, strict=True):
            if is_first[row]:
                remembering.reset()
            assert remembering.act(observations[row], greedy=True) == taken[row]


def test_probabilities_and_values_are_those_of_the_next_act_and_change_nothing(
    remembering, tmp_path
):
    import tensorflow as tf

    remembering.export(tmp_path)
    exported = tf.saved_model.load(str(tmp_path))
    step = {"state": exported.initial_state()}
    remembering.reset()
    for observation in np.random.default_rng(0).normal(0, 0.1, (5, 4)).astype(np.float32):
        step, chances = (
            exported.greedy(observation, step["state"]),
            remembering.probabilities(observation),
        )
        assert remembering.value(observation) == pytest.approx(float(step["value"]), rel=1e-4)
        assert (remembering.probabilities(observation) == chances).all()
        assert remembering.act(observation, greedy=True) == chances.argmax() == step["action"]


@pytest.mark.parametrize(("algo", "choices"), [("a3c", 2), ("apex", 1)])
def test_probabilities_are_how_often_each_allowed_action_is_taken(tmp_path, algo, choices):
    policy = trained(tmp_path, "masked:Picky-v0", 300, algo=algo, env_kwargs={"choices": choices})
    mask = np.array([1, 0, 1, 1, 1][: 1 + 2 * choices])
    chances = policy.probabilities(2, mask=mask)
    policy.reset(0)
    actions = policy.act_batch(np.full(4000, 2), masks=np.tile(mask, (4000, 1))).reshape(4000, -1)
    shares = [np.bincount(actions[:, 0] - 1, minlength=3), np.bincount(actions[:, -1], minlength=2)]
    np.testing.assert_allclose(np.concatenate(shares[:choices]) / 4000, chances, atol=0.03)
    assert chances[1] == 0 and chances.sum() == pytest.approx(choices)


def test_what_sac_cannot_tell_is_refused(tmp_path):
    policy = trained(tmp_path, "Pendulum-v1", 1, algo="sac")
    assert policy.act_batch(np.zeros((5, 3))).shape == (5, 1)
    for method in (policy.probabilities, policy.value):
        with pytest.raises(UsageError, match=r"no (probabilities|critic)"):
            method(np.zeros(3))


def test_a_seed_plays_the_same_episodes_however_many_copies_play(
    remembering, tmp_path, monkeypatch
):
    together = a3c_trainer.evaluate(remembering, 20, seed=3)
    assert len(set(together.returns)) > 5
    filmed = a3c_trainer.evaluate(remembering, 3, seed=3, video=tmp_path / "play.mp4")
    assert filmed.returns == together.returns[:3]
    for copies in (1, 7):
        monkeypatch.setattr(remembering, "_copies", copies)
        assert a3c_trainer.evaluate(remembering, 20, seed=3) == together
