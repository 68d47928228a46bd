"""V-trace against the paper's sum and published numbers, and IMPALA's batches and loss."""

import math

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from a3c_trainer.algorithms import impala
from a3c_trainer.algorithms.impala import Impala
from a3c_trainer.model import Outputs
from a3c_trainer.rl.trajectory import Params
from tests.support.agent import Agent
from tests.support.made import GAMMA, context_of, end_of_episode, episodes, trajectory_of


def vtrace(*fields, lambda_=1.0):
    results = impala.vtrace(*(tf.constant(np.float32(f)[:, None]) for f in fields), lambda_)
    return [result.numpy()[:, 0] for result in results]


@settings(max_examples=60)
@given(episodes(), st.sampled_from([0.0, 0.7, 1.0]))
def test_vtrace_is_the_papers_sum_within_each_episode(trajectory, lambda_):
    ratios, rewards, discounts, values, valid = trajectory
    rhos = np.minimum(1, ratios)

    def target(s):
        return values[s] + sum(
            np.prod(discounts[s:t] * lambda_ * rhos[s:t])
            * rhos[t]
            * (rewards[t] + discounts[t] * values[t + 1] - values[t])
            for t in range(s, end_of_episode(valid, s))
        )

    targets, advantages = vtrace(*trajectory, lambda_=lambda_)
    for s in range(len(valid)):
        advantage = valid[s] * rhos[s] * (rewards[s] + discounts[s] * target(s + 1) - values[s])
        assert (targets[s], advantages[s]) == pytest.approx((target(s), advantage), abs=1e-4)


@settings(max_examples=60)
@given(episodes())
def test_on_policy_it_is_the_n_step_return(trajectory):
    _, rewards, discounts, values, valid = trajectory
    targets, _ = vtrace(np.ones_like(valid), *trajectory[1:])
    for s in np.flatnonzero(valid):
        end = end_of_episode(valid, s)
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


def gradients(name, valid=(1, 1), **options):
    """Two steps, with actions 0 and 1, taken with probability 0.5 and now 0.75 and 0.25.

    So the clipped ratios are 1 and 0.5. With values 1, 2 and 4, rewards 3 and 2, and gamma 0.5,
    the TD errors are 3 and 2. The targets are 1 + 3 + 0.5 * 1 = 4.5 and 2 + 0.5 * 2 = 3, and the
    advantages 3 + 0.5 * 3 - 1 = 3.5 and 0.5 * 2 = 1.
    """
    plain = {"gamma": 0.5, "gae_lambda": 1, "value_weight": 0.25, "normalise_advantages": False}
    algorithm = Impala(Impala.Settings.parse(plain | options), context_of())
    logits, values = tf.Variable(tf.math.log([[[0.75, 0.25]]] * 3)), tf.Variable([[1.0], [2], [4]])
    algorithm.network = lambda *_: Outputs(logits, values, None, None, None)
    column = lambda *x: np.float32(x)[:, None]  # noqa: E731
    batch = trajectory_of(
        np.zeros((3, 1)),
        actions=np.int32([[0], [1]]),
        log_probs=np.log(column(0.5, 0.5)),
        rewards=column(3, 2),
        valid=column(*valid),
    )
    with tf.GradientTape() as tape:
        total, outputs = algorithm.loss(Params(*[None] * 4, tf.ones(1), 0), batch, 0.1)
        loss = {"total": total, **outputs}[name]
    by_logits, by_values = tape.gradient(loss, [logits, values], unconnected_gradients="zero")
    return float(loss), by_logits.numpy()[:, 0], by_values.numpy()[:, 0]


def test_the_policy_loss_moves_only_the_policy_and_not_through_the_ratios():
    loss, by_logits, by_values = gradients("policy_loss")
    assert loss == pytest.approx(-(3.5 * math.log(0.75) + math.log(0.25)) / 2)
    # Half of: the advantage times (probabilities - one-hot action).
    expected = [[-0.4375, 0.4375], [0.375, -0.375], [0, 0]]
    np.testing.assert_allclose(by_logits, expected, atol=1e-6)
    assert not by_values.any()


def test_the_value_loss_moves_only_the_values_and_not_through_the_targets():
    loss, by_logits, by_values = gradients("value_loss")
    assert loss == pytest.approx((3.5**2 + 1) / 2)
    np.testing.assert_allclose(by_values, [-3.5, -1, 0], atol=1e-6)
    assert not by_logits.any()


def test_the_total_rewards_entropy_and_standardising_passes_no_gradient():
    entropy = -0.75 * math.log(0.75) - 0.25 * math.log(0.25)
    expected = gradients("policy_loss")[0] + 0.25 * 6.625 - 0.1 * entropy
    assert gradients("total")[0] == pytest.approx(expected)
    # The advantages become 1 and -1, and their deviation of 1.25 divides the value loss.
    loss, _, by_values = gradients("total", normalise_advantages=True)
    assert loss == pytest.approx(-math.log(3) / 2 + 0.25 * 6.625 / 1.25 - 0.1 * entropy, abs=1e-5)
    np.testing.assert_allclose(by_values, [-0.7, -0.2, 0], atol=1e-5)


def test_nothing_is_learned_from_a_reset_step():
    _, by_logits, by_values = gradients("total", valid=(1, 0))
    assert by_logits[0].any() and not by_logits[1:].any()
    np.testing.assert_allclose(by_values, [-0.25 * 3, 0, 0])


def test_a_recurrent_learner_sees_what_the_actor_saw_and_takes_new_rollouts_first():
    options = {"lstm": True, "rollout_length": 30, "batch_size": 90, "hidden_size": 8, "reuse": 1.5}
    agent = Agent("CartPole-v1", algo="impala", env_kwargs={"max_episode_steps": 12}, **options)
    batches = []
    agent.optimiser.step = lambda batch, _: batches.append(batch)
    for count in (1, 2):
        agent.algorithm.learn(fresh := agent.trajectory(), agent.optimiser)
        batch = batches[-1]
        assert len(batches) == count and batch.rewards.shape == (30, 3)
        assert (batch.observations[:, :2] == fresh.observations).all()
    assert batch.state.any() and not batch.valid.all()
    outputs = agent.network(agent.params(), batch.observations, batch.state, batch.is_first)
    assert outputs.values.numpy() == pytest.approx(batch.values, abs=1e-4)
