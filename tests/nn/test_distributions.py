import numpy as np
import pytest
import scipy.stats
import tensorflow as tf
from gymnasium.spaces import Box, MultiDiscrete
from hypothesis import given, settings
from hypothesis import strategies as st

from a3c_trainer.nn.distributions import FORBIDDEN, Categorical, Gaussian, Joint, MultiCategorical


def test_distributions_agree_with_scipy():
    rng = np.random.default_rng(0)
    probabilities = np.array([0.6, 0.3, 0.1])
    logits = np.tile(np.log(probabilities) + 7, (20_000, 1)).astype(np.float32)
    actions, log_probs = Categorical(3).sample(logits, rng)
    np.testing.assert_allclose(np.bincount(actions) / len(actions), probabilities, atol=0.01)
    np.testing.assert_allclose(log_probs, np.log(probabilities)[actions], atol=1e-5)

    outputs, normal = np.tile(np.float32([3, np.log(2)]), (20_000, 1)), scipy.stats.norm(3, 2)
    actions, log_probs = Gaussian(1).sample(outputs, rng)
    assert scipy.stats.kstest(actions[:, 0], normal.cdf).statistic < 0.02
    for ours in (log_probs, Gaussian(1).log_prob(outputs, actions)):
        np.testing.assert_allclose(ours, normal.logpdf(actions[:, 0]), atol=1e-4)
    np.testing.assert_allclose(Gaussian(1).entropy(outputs), normal.entropy(), atol=1e-5)


def test_independent_choices_agree_with_scipy():
    chances = [0.2, 0.8], [0.5, 0.3, 0.2]
    logits = np.tile(np.log(np.float32([*chances[0], 99, *chances[1]])), (20_000, 1))
    distribution = MultiCategorical(np.array([2, 3]))
    actions, log_probs = distribution.sample(logits, np.random.default_rng(0))
    joint = np.outer(*chances)
    for drawn in (actions, distribution.draw(tf.constant(logits), is_greedy=False).numpy()):
        shares = np.bincount(drawn @ [3, 1]) / len(drawn)
        np.testing.assert_allclose(shares, joint.ravel(), atol=0.025)
    for ours in (log_probs, distribution.log_prob(logits, actions)):
        np.testing.assert_allclose(ours, np.log(joint[*actions.T]), atol=1e-5)
    entropy = scipy.stats.entropy(joint.ravel())
    np.testing.assert_allclose(distribution.entropy(logits), entropy, atol=1e-5)


def test_the_barrier_counts_each_allowed_action_alike_however_rare():
    logits = tf.Variable([[30.0, 0.0, FORBIDDEN]])
    with tf.GradientTape() as tape:
        barrier = Categorical(3).barrier(logits)
    np.testing.assert_allclose(barrier, [15])
    np.testing.assert_allclose(tape.gradient(barrier, logits), [[0.5, -0.5, 0]], atol=1e-6)

    parts = Joint([MultiDiscrete([2, 3]), Box(-1, 1)])
    outputs = np.log(np.float32([[0.2, 0.8, 99, 0.5, 0.3, 0.2, 7, 7]]))
    expected = -np.log([0.2, 0.8]).mean() - np.log([0.5, 0.3, 0.2]).mean()
    np.testing.assert_allclose(parts.barrier(outputs), [expected], rtol=1e-5)


@given(st.floats(0, 0.9))
@settings(max_examples=5)
def test_correlated_noise_is_still_of_the_policys_own_distribution(correlation):
    distribution, rng = Gaussian(1), np.random.default_rng(0)
    distribution.correlation = correlation
    outputs, normal = np.tile(np.float32([3, np.log(2)]), (20_000, 1)), scipy.stats.norm(3, 2)
    (before, _), (actions, log_probs) = [distribution.sample(outputs, rng) for _ in range(5)][-2:]
    assert scipy.stats.kstest(actions[:, 0], normal.cdf).statistic < 0.02
    assert np.corrcoef(before[:, 0], actions[:, 0])[0, 1] == pytest.approx(correlation, abs=0.02)
    np.testing.assert_allclose(log_probs, normal.logpdf(actions[:, 0]), atol=1e-4)
