"""What the replay draws, and the returns that it gives."""

import numpy as np
import pytest
import scipy.signal
from hypothesis import given
from hypothesis import strategies as st

from a3c_trainer.a3c import A3C
from a3c_trainer.algorithms.minibatches import PRIORITY_FLOOR, MinibatchSampler
from a3c_trainer.rl.trajectory import Episode, Rollout
from tests.support.made import context_of, trajectory_of

LENGTH, ENVS = 4, 2


def new_replay(seed=0, is_recurrent=False, **options):
    options = {"reuse": 2, "replay_steps": 3 * LENGTH * ENVS, "priority": 0, **options}
    context = context_of(num_envs=ENVS, is_recurrent=is_recurrent, rng=np.random.default_rng(seed))
    return MinibatchSampler(A3C.Settings(rollout_length=LENGTH, **options), context)


def rollout(number, state_size=0, **fields):
    """A step's observation, action, log-probability and extra are its id: time * ENVS + env."""
    ids = np.arange((LENGTH + 1) * ENVS).reshape(-1, ENVS) + number * LENGTH * ENVS
    state = np.repeat(ids[0, :, None], state_size, axis=1)
    plain = trajectory_of(
        ids, actions=ids[:-1], log_probs=ids[:-1], extras={"id": ids}, state=state
    )
    return plain._replace(**{name: np.float32(field) for name, field in fields.items()})


def minibatches(replay, fresh):
    return [replay.minibatch(draw) for draw in replay.add(fresh)]


@pytest.mark.parametrize("state_size", [0, 3])
def test_without_reuse_each_fresh_step_is_taken_exactly_once(state_size):
    replay, rewards = (
        new_replay(0, state_size, reuse=1, batch_size=4, priority=1),
        9 * np.eye(LENGTH, ENVS),
    )
    for number in range(5):
        batches = minibatches(replay, rollout(number, state_size, rewards=rewards))
        drawn = np.concatenate([batch.observations.ravel() for batch in batches])
        assert len(batches) == 2 and sorted(drawn) == list(range(8 * number, 8 * number + 8))
        assert all((batch.sample_weights == 1).all() for batch in batches)


def test_it_keeps_steps_whole_and_forgets_the_old_ones():
    replay = new_replay(reuse=3)
    for number in range(10):
        (batch,) = minibatches(replay, rollout(number))
        assert set(batch.observations[0]) == set(range(8 * max(0, number - 2), 8 * number + 8))
        assert (batch.observations == batch.actions).all()
        assert (batch.observations == batch.log_probs).all()
        assert (batch.observations == batch.extras["id"]).all()
        assert (batch.observations + ENVS == batch.next_extras["id"]).all()


@pytest.mark.parametrize(("decay", "uses"), [(1, 4), (0.5, 2), (0.01, 1)])
def test_reuse_decays_but_never_below_one(decay, uses):
    draws = new_replay(reuse=4, batch_size=4).add(rollout(0), decay)
    assert sum(draw.times.size for draw in draws) == uses * LENGTH * ENVS


def test_even_draws_come_from_every_environment():
    replay = new_replay(replay_steps=4 * LENGTH * ENVS)  # Every second step is drawn.
    for number in range(10):
        (batch,) = minibatches(replay, rollout(number))
        assert np.bincount(batch.observations[0] % ENVS).tolist() == [8, 8]


def test_a_memory_gets_whole_rollouts_with_the_state_before_them():
    replay, valid = new_replay(is_recurrent=True), [[1, 1], [0, 0], [1, 1], [1, 1]]
    is_first = [[0, 0], [0, 0], [1, 1], [0, 0], [0, 0]]
    for number in range(10):
        (batch,) = minibatches(
            replay, rollout(number, state_size=3, valid=valid, is_first=is_first)
        )
        assert (np.diff(batch.observations, axis=0) == ENVS).all()
        assert (batch.observations[0] == batch.state.T).all()
        assert (batch.is_first.T == [0, 0, 1, 0]).all() and (
            batch.sample_weights.T == [1, 0, 1, 1]
        ).all()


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
    chances = np.abs(rewards).ravel() + PRIORITY_FLOOR
    drawn = batch.observations[0]
    np.testing.assert_allclose(np.bincount(drawn), 512 * chances / chances.sum(), atol=1)
    weights = chances[drawn] ** -0.5
    np.testing.assert_allclose(batch.sample_weights[0], weights / weights.mean(), rtol=1e-5)


def test_no_return_runs_across_a_gap():
    replay = new_replay(reuse=3, gamma=1.0, gae_lambda=1.0)
    replay.add(rollout(0))
    replay.add(rollout(1, rewards=np.ones((LENGTH, ENVS)), after_gap=[1, 1]))
    [batch] = minibatches(replay, rollout(2))
    is_before = batch.observations < LENGTH * ENVS
    assert is_before.any() and not batch.returns[is_before].any() and batch.returns.max() == LENGTH


def test_the_step_before_a_gap_is_learned_from_like_any_other():
    replay, values = new_replay(reuse=3, gamma=0.5, gae_lambda=1.0), np.zeros((LENGTH + 1, ENVS))
    values[-1] = 16
    for number in range(3):
        [batch] = minibatches(replay, rollout(number, values=values, after_gap=[1, 1]))
    assert (batch.sample_weights == 1).all()
    np.testing.assert_allclose(batch.returns, 2.0 ** (batch.observations // ENVS % LENGTH))


def test_dropped_rollouts_keep_their_steps_and_episodes():
    first, second, third = (Rollout(rollout(n), n, [Episode(n, 1, 1.0)]) for n in range(3))
    kept = third.in_place_of(second.in_place_of(first))
    assert kept.trajectory.observations is third.trajectory.observations
    assert (kept.version, kept.dropped_steps) == (2, 16) and kept.trajectory.after_gap.all()
    assert [episode.score for episode in kept.episodes] == [0, 1, 2]


@given(st.integers(1, 64), st.floats(1, 64), st.integers(1, 10**4), st.sampled_from([1, 32]))
def test_every_plan_gives_the_reuse_that_was_asked_for(envs, reuse, batch_size, span):
    settings = A3C.Settings(reuse=reuse, batch_size=batch_size, rollout_length=32)
    replay = MinibatchSampler(settings, context_of(num_envs=envs, is_recurrent=span > 1))
    assert reuse - 1e-9 <= replay.gradients * replay.pieces * span / (32 * envs) < 2 * reuse + 1
