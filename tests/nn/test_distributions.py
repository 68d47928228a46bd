import numpy as np
import scipy.stats
import tensorflow as tf

from a3c_trainer.nn.distributions import Categorical, Gaussian, MultiCategorical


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
