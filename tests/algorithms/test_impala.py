"""V-trace against the paper's sum and published numbers, and IMPALA's batches and gradient."""

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from a3c_trainer.algorithms import impala
from tests.test_a3c import Agent

GAMMA = 0.9


@st.composite
def trajectories(draw):
    """With terminations and time limits, each followed by a step that only resets."""
    rng, length = np.random.default_rng(draw(st.integers(0, 2**32))), draw(st.integers(1, 9))
    acted, terminated = np.ones(length), np.zeros(length)
    for t in range(length):
        if acted[t] and (ending := draw(st.sampled_from(["", "", "terminated", "truncated"]))):
            terminated[t], acted[t + 1 : t + 2] = ending == "terminated", 0
    ratios, rewards = np.exp(rng.normal(size=length)), rng.normal(size=length) * acted
    return ratios, rewards, GAMMA * (1 - terminated), rng.normal(size=length + 1), acted


def vtrace(*fields, lambda_=1.0):
    results = impala.vtrace(*(tf.constant(np.float32(f)[:, None]) for f in fields), lambda_)
    return [result.numpy()[:, 0] for result in results]


def end_of_episode(acted, start):
    return next((t for t in range(start, len(acted)) if not acted[t]), len(acted))


@settings(max_examples=60)
@given(trajectories(), st.sampled_from([0.0, 0.7, 1.0]))
def test_vtrace_is_the_papers_sum_within_each_episode(trajectory, lambda_):
    ratios, rewards, discounts, values, acted = trajectory
    rhos = np.minimum(1, ratios)

    def target(s):
        return values[s] + sum(
            np.prod(discounts[s:t] * lambda_ * rhos[s:t])
            * rhos[t]
            * (rewards[t] + discounts[t] * values[t + 1] - values[t])
            for t in range(s, end_of_episode(acted, s))
        )

    targets, advantages = vtrace(*trajectory, lambda_=lambda_)
    for s in range(len(acted)):
        advantage = acted[s] * rhos[s] * (rewards[s] + discounts[s] * target(s + 1) - values[s])
        assert (targets[s], advantages[s]) == pytest.approx((target(s), advantage), abs=1e-4)


@settings(max_examples=60)
@given(trajectories())
def test_on_policy_it_is_the_n_step_return(trajectory):
    _, rewards, discounts, values, acted = trajectory
    targets, _ = vtrace(np.ones_like(acted), *trajectory[1:])
    for s in np.flatnonzero(acted):
        end = end_of_episode(acted, s)
        plain = sum(GAMMA ** (t - s) * rewards[t] for t in range(s, end))
        if discounts[end - 1]:  # A time limit, or the rollout's end.
            plain += GAMMA ** (end - s) * values[end]
        assert targets[s] == pytest.approx(plain, abs=1e-4)


def test_vtrace_gives_the_numbers_that_rlax_publishes():
    ratios, values = [0.47515128, 22.31222368, 0.0387608, 3.2206988], [2.1, 1.1, -3.1, 0, 8.4]
    found = vtrace(ratios, [-1.3, -1.3, 2.3, 42], [0, 0.89, 0.85, 0.99], values, [1] * 4)
    expected = [-1.6155143, -3.4973226, 1.8670533, 50.316002]
    assert found[0] - values[:-1] == pytest.approx(expected, abs=1e-4)
    assert found[1] == pytest.approx(expected, abs=1e-4)


def test_a_recurrent_learner_sees_what_the_actor_saw_and_takes_new_rollouts_first():
    options = {"lstm": True, "rollout_length": 30, "batch_size": 90, "hidden_size": 8}
    options["env_kwargs"] = {"max_episode_steps": 12}
    agent = Agent("CartPole-v1", algo="impala", **options)
    learner = impala.Learner(agent.network, agent.settings, np.random.default_rng(0))
    for _ in range(2):
        steps = agent.runner.roll_out().sequences
        assert learner.add(steps._asdict()) == 2 / 3
        batch = learner.next_batch()
        assert batch.rewards.shape == (30, 3)
        assert (batch.observations[:, :2] == steps.observations).all()
    assert batch.state.any() and not batch.acted.all()
    _, values, _ = learner.unrolled(agent.weights(), tf.nest.map_structure(tf.constant, batch))
    assert values.numpy() == pytest.approx(batch.values, abs=1e-4)
