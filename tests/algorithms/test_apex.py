"""Ape-X's returns, replay, exploration and targets, each against a naive version."""

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from a3c_trainer.algorithms import apex
from a3c_trainer.errors import RunError
from a3c_trainer.nn.distributions import EpsilonGreedy
from a3c_trainer.rl import replay as transitions
from a3c_trainer.rl.replay import PrioritisedReplay
from a3c_trainer.rl.returns import n_step_returns
from a3c_trainer.rl.trajectory import Sequences
from a3c_trainer.settings.groups import Settings
from a3c_trainer.system import machine
from tests.algorithms.test_impala import end_of_episode, trajectories
from tests.test_a3c import Agent


def n_step(rewards, discounts, values, acted, n):
    fields = (np.float32(field)[:, None] for field in (rewards, discounts, acted))
    sums, shares, ends = (result[:, 0] for result in n_step_returns(*fields, n))
    return sums + shares * np.array(values)[ends]


@given(trajectories(), st.integers(1, 12))
def test_n_step_returns_are_the_plain_sums(trajectory, n):
    _, rewards, discounts, values, acted = trajectory
    found = n_step(rewards, discounts, values, acted, n)
    for s in np.flatnonzero(acted):
        plain = values[end := min(s + n, end_of_episode(acted, s))]
        for t in reversed(range(s, end)):
            plain = rewards[t] + discounts[t] * plain
        assert found[s] == pytest.approx(plain, abs=1e-4)


def test_n_step_returns_are_those_that_rlax_publishes():
    found = n_step([1, 0, -1, 0, 1], [0.5, 0.9, 1, 0.5, 0.8], [0, 3, 1, 5, -5, 3], [1] * 5, 3)
    assert found == pytest.approx([2.8, -3.15, 0.7, 1.7, 3.4], abs=1e-5)


def rows(errors, first=0):
    """[T, B]. A step's observation is its number, and a NaN error marks a reset."""
    errors = np.float32(errors)
    (length, envs), acted = errors.shape, np.float32(~np.isnan(errors))
    numbers = first + np.arange((length + 1) * envs).reshape(envs, -1).T[..., None]
    steps = Sequences._make([np.float32(numbers), *[acted] * 8])
    ends = np.arange(1, length + 1)[:, None] + np.zeros(envs, int)
    return transitions.packed(steps, acted, acted, ends, errors, frame_stack=2)


@given(
    st.lists(st.sampled_from([np.nan, 0, 1e-3, 1, 50]), min_size=12, max_size=12), st.floats(0, 1)
)
def test_a_mark_finds_the_step_that_a_walk_along_the_priorities_does(errors, exponent):
    errors = np.reshape([*errors[:-1], 1], (4, 3))
    replay = PrioritisedReplay(20, exponent, np.random.default_rng(0))
    replay.add(rows(errors.T))
    priorities = np.where(
        np.isnan(errors), 0, (errors + transitions.LEAST_ERROR) ** exponent
    ).ravel()
    marks = np.random.default_rng(0).random(50)
    walked = [
        next(i for i in range(12) if priorities[: i + 1].sum() > m * priorities.sum())
        for m in marks
    ]
    slots, times = replay.find(np.array([*marks, 0, 1]))
    assert (3 * slots + times)[:-2].tolist() == walked and priorities[3 * slots + times].all()


def test_draws_follow_the_priorities_their_weights_undo_it_and_the_oldest_go():
    replay = PrioritisedReplay(4, 1.0, np.random.default_rng(0))
    for first, errors in ((0, [100, 100]), (10, [1, 2]), (20, [3, 9])):
        replay.add(rows(np.array(errors)[:, None], first))
    replay.reprioritise((np.array([0]), np.array([1])), np.float32([-4]))
    _, batch = replay.draw(10_000)
    seen, first, counts = np.unique(batch.observations, return_index=True, return_counts=True)
    assert (
        seen.tolist() == [10, 11, 20, 21]
        and (batch.later_observations == batch.observations + 1).all()
    )
    assert counts == pytest.approx([1000, 2000, 3000, 4000], abs=3)
    weights = batch.weights[first]
    assert weights / weights[0] == pytest.approx(np.arange(1, 5) ** -0.4, abs=1e-3)


def test_a_replay_that_cannot_fit_is_refused(monkeypatch):
    monkeypatch.setattr(machine, "free_memory", lambda: 10**6)
    with pytest.raises(RunError, match="lower --replay-steps"):
        PrioritisedReplay(10**6, 1.0, np.random.default_rng(0)).add(rows([[1.0]]))


def agent_and_parts(env_id, **options):
    agent = Agent(env_id, algo="apex", **options)
    actor = apex.Actor(agent.envs, agent.network, agent.settings, 0)
    return agent, actor, apex.Learner(agent.network, agent.settings, np.random.default_rng(0))


@pytest.mark.parametrize("colour", [False, True])
def test_stacks_come_back_exactly_from_frames_kept_once(colour):
    kwargs = {"max_num_frames_per_episode": 90}
    options = {"frame_stack": 3, "colour": colour, "env_kwargs": kwargs, "rollout_length": 20}
    agent, actor, _ = agent_and_parts("ALE/Pong-v5", **options)
    agent.runner.roll_out()
    steps = agent.runner.roll_out().sequences
    packed = actor.pack(steps, agent.weights())
    assert not steps.acted.all() and packed["frames"].shape == (2, 23, 42, 42, 3 if colour else 1)
    replay = PrioritisedReplay(100, 0.0, np.random.default_rng(0))
    replay.add(packed)
    (envs, times), batch = replay.draw(200)
    assert (
        steps.acted[times, envs].all()
        and len(set(zip(envs, times, strict=True))) == steps.acted.sum()
    )
    assert (batch.observations == steps.observations[times, envs]).all()
    assert (batch.later_observations == steps.observations[packed["ends"][envs, times], envs]).all()


def test_the_errors_are_double_q_learnings_and_the_target_network_lags():
    agent, actor, learner = agent_and_parts("Acrobot-v1", target_updates=5, batch_size=64)
    rng, first = np.random.default_rng(1), agent.weights()
    old, new = (
        first._replace(
            flat=rng.normal(0, 0.1, first.flat.shape).astype(np.float32), version=version
        )
        for version in (1, 5)
    )
    packed = actor.pack(agent.runner.roll_out().sequences, old)
    learner.add(packed)
    seen = []
    draw = learner._replay.draw
    learner._replay.draw = lambda count: seen.append(draw(count)) or seen[-1]
    learner._replay.reprioritise = lambda _, errors: seen.append(errors)

    def errors_by_hand(batch, weights, target):
        def q(weights, observations):
            return apex.q_values(agent.network, weights, tf.constant(observations)).numpy()

        each, best = np.arange(64), q(weights, batch.later_observations).argmax(axis=1)
        later = q(target, batch.later_observations)[each, best]
        return (
            batch.rewards
            + batch.discounts * later
            - q(weights, batch.observations)[each, batch.actions]
        )

    for weights, target in ((old, old), (new, old), (new._replace(version=6), new)):
        learner.gradient(weights)
        (places, batch), errors = seen[-2:]
        assert errors == pytest.approx(errors_by_hand(batch, weights, target), abs=1e-4)
        if weights is old:  # So the actor's first priorities are those that the learner would give.
            assert errors == pytest.approx(packed["errors"][places], abs=1e-4)


def test_environments_explore_at_the_papers_rates_and_only_the_greedy_half_is_scored():
    places = [apex.ladder(Settings(num_workers=2), task) for task in (0, 1)]
    assert (8 * np.ravel(places)).tolist() == [8, 0, 4, 2, 6, 1, 5, 3]
    agent, _, _ = agent_and_parts("CartPole-v1", rollout_length=200)
    assert agent.network.distribution.rates == pytest.approx([0.4**8, 0.4])
    rollout = agent.runner.roll_out()
    assert len(rollout.episodes) == rollout.sequences.terminated[:, 0].sum() > 0

    policy = EpsilonGreedy(4)
    policy.rates = 0.4
    actions, _ = policy.sample(np.float32([[0, 1, 0, 0]] * 20_000), np.random.default_rng(0))
    assert np.bincount(actions) / 20_000 == pytest.approx([0.1, 0.7, 0.1, 0.1], abs=0.01)
