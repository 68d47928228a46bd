"""What the replay draws, and the returns that it gives."""

import numpy as np
import pytest
import scipy.signal
from hypothesis import given
from hypothesis import strategies as st

from a3c_trainer import replay as replay_module
from a3c_trainer.rl.recent import Replay
from a3c_trainer.rl.trajectory import Episode, Rollout, Sequences
from a3c_trainer.settings.groups import Settings

LENGTH, ENVS = 4, 2


def new_replay(seed=0, **options):
    options = {"reuse": 2, "replay_steps": 3 * LENGTH * ENVS, "priority": 0, **options}
    settings = Settings(rollout_length=LENGTH, envs_per_worker=ENVS, **options)
    return Replay(settings, np.random.default_rng(seed))


def rollout(number, state_size=0, **fields):
    """A step's observation, action and log-probability are all its id: time * ENVS + env."""
    ids = np.arange((LENGTH + 1) * ENVS).reshape(-1, ENVS) + number * LENGTH * ENVS
    zeros = np.zeros((LENGTH, ENVS), np.float32)
    state = np.repeat(ids[:1, :, None], state_size, axis=2)
    values = np.zeros(ids.shape, np.float32)
    plain = Sequences(ids, values, ids[:-1], ids[:-1], zeros, zeros, zeros, zeros + 1, state)
    return plain._replace(**{name: np.float32(field) for name, field in fields.items()})


def minibatches(replay, fresh):
    return [replay.minibatch(draw) for draw in replay.add(fresh)]


@pytest.mark.parametrize("state_size", [0, 3])
def test_without_reuse_each_fresh_step_is_taken_exactly_once(state_size):
    replay, rewards = new_replay(reuse=1, batch_size=4, priority=1), 9 * np.eye(LENGTH, ENVS)
    for number in range(5):
        batches = minibatches(replay, rollout(number, state_size, rewards=rewards))
        drawn = np.concatenate([batch.observations.ravel() for batch in batches])
        assert len(batches) == 2 and sorted(drawn) == list(range(8 * number, 8 * number + 8))
        assert all((batch.weights == 1).all() for batch in batches)


def test_it_keeps_steps_whole_and_forgets_the_old_ones():
    replay = new_replay(reuse=3)
    for number in range(10):
        (batch,) = minibatches(replay, rollout(number))
        assert set(batch.observations[0]) == set(range(8 * max(0, number - 2), 8 * number + 8))
        assert (batch.observations == batch.actions).all()
        assert (batch.observations == batch.log_probs).all()


@pytest.mark.parametrize(("boldness", "uses"), [(1, 4), (0.5, 2), (0.01, 1)])
def test_reuse_falls_with_boldness_but_never_below_one(boldness, uses):
    draws = new_replay(reuse=4, batch_size=4).add(rollout(0), boldness)
    assert sum(draw.rows.size for draw in draws) == uses * LENGTH * ENVS


def test_even_draws_come_from_every_environment():
    replay = new_replay(replay_steps=4 * LENGTH * ENVS)  # Every second step is drawn.
    for number in range(10):
        (batch,) = minibatches(replay, rollout(number))
        assert np.bincount(batch.observations[0] % ENVS).tolist() == [8, 8]


def test_a_memory_gets_whole_rollouts_with_the_state_before_them():
    replay, acted = new_replay(), [[1, 1], [0, 0], [1, 1], [1, 1]]
    for number in range(10):
        (batch,) = minibatches(replay, rollout(number, state_size=3, acted=acted))
        assert (np.diff(batch.observations, axis=0) == ENVS).all()
        assert (batch.observations[0] == batch.state.T).all()
        assert (batch.remembers.T == [1, 1, 0, 1]).all() and (batch.weights.T == [1, 0, 1, 1]).all()


@given(st.integers(0, 2**32), st.integers(1, 8), st.floats(0, 1))
def test_returns_reach_across_rollouts_to_the_newest_value(seed, count, gamma):
    rng, replay = np.random.default_rng(seed), new_replay(seed, gamma=gamma, gae_lambda=1)
    rewards = rng.normal(size=(count, LENGTH, ENVS))
    values = rng.normal(size=(count, LENGTH + 1, ENVS))
    for number in range(count):
        (batch,) = minibatches(
            replay, rollout(number, rewards=rewards[number], values=values[number])
        )
    stream = np.concatenate([*rewards, values[-1, -1:]])
    expected = scipy.signal.lfilter([1], [1, -gamma], stream[::-1], axis=0)[::-1].ravel()
    np.testing.assert_allclose(batch.returns, expected[batch.observations], atol=1e-4)


@pytest.mark.parametrize(("value", "expected"), [(6.0, 3.0), (np.nan, 0.0)])
def test_a_new_value_reaches_the_return_of_the_step_before(value, expected):
    replay = new_replay(gamma=0.5, gae_lambda=0)
    (draw,) = replay.add(rollout(0))
    replay.revalue(draw, np.where(replay.minibatch(draw).observations == 5, value, 0))
    (batch,) = minibatches(replay, rollout(1))
    np.testing.assert_array_equal(batch.returns, expected * (batch.observations == 3))


def test_steps_are_drawn_by_their_advantage_and_weighted_against_it():
    rewards = np.array([[0, 1], [-4, 0], [0, 0], [3, 0]])
    replay = new_replay(gamma=0, priority=1, reuse=64, batch_size=10**6)
    (batch,) = minibatches(replay, rollout(0, rewards=rewards))
    chances = np.abs(rewards).ravel() + replay_module.PRIORITY_FLOOR
    drawn = batch.observations[0]
    np.testing.assert_allclose(np.bincount(drawn), 512 * chances / chances.sum(), atol=1)
    weights = chances[drawn] ** -0.5
    np.testing.assert_allclose(batch.weights[0], weights / weights.mean(), rtol=1e-5)


def test_no_return_runs_across_a_gap():
    replay = new_replay(reuse=3, gamma=1.0, gae_lambda=1.0)
    replay.add(rollout(0))
    replay.mark_gap()
    replay.add(rollout(1, rewards=np.ones((LENGTH, ENVS))))
    [batch] = minibatches(replay, rollout(2))
    is_before = batch.observations < LENGTH * ENVS
    assert is_before.any() and not batch.returns[is_before].any() and batch.returns.max() == LENGTH


def test_dropped_rollouts_keep_their_steps_and_episodes():
    first, second, third = (Rollout(rollout(n), n, [Episode(n, 1, 1.0)]) for n in range(3))
    kept = third.in_place_of(second.in_place_of(first))
    assert (kept.sequences, kept.version, kept.dropped_steps) == (third.sequences, 2, 16)
    assert [episode.score for episode in kept.episodes] == [0, 1, 2]
