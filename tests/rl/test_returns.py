import numpy as np
import pytest
import scipy.signal
from hypothesis import given
from hypothesis import strategies as st

from a3c_trainer.rl.returns import generalised_advantages


def gae(rewards, discounts, values, lambda_, acted=None):
    acted = np.ones(len(rewards)) if acted is None else acted
    columns = (np.array(x, np.float64)[:, None] for x in (rewards, discounts, values, acted))
    return generalised_advantages(*columns, lambda_)[:, 0]


@pytest.mark.parametrize(
    ("lambda_", "expected"),
    [
        (1.0, [-1.45118, -4.4557, 2.5396, 0.5249, -0.49]),
        (0.7, [-0.676979, -5.248167, 2.4846, 0.6704, -0.49]),
        (0.4, [0.56731, -6.042, 2.3431, 0.815, -0.49]),
    ],
)
def test_the_numbers_that_deepminds_rlax_publishes(lambda_, expected):
    advantages = gae([0, 0, 1, 0, -0.5], [0.99] * 5, [1, 4, -3, -2, -1, -1], lambda_)
    np.testing.assert_allclose(advantages, expected, atol=1e-3)


@given(st.lists(st.floats(-10, 10), min_size=1, max_size=30), st.floats(0, 1))
def test_with_no_values_it_is_the_discounted_return(rewards, gamma):
    expected = scipy.signal.lfilter([1], [1, -gamma], rewards[::-1])[::-1]
    advantages = gae(rewards, [gamma] * len(rewards), np.zeros(len(rewards) + 1), 1.0)
    np.testing.assert_allclose(advantages, expected, atol=1e-9)


@given(st.integers(0, 2**32), st.integers(1, 25), st.floats(0, 1), st.floats(0, 1))
def test_the_papers_sum_across_endings_and_time_limits(seed, steps, gamma, lambda_):
    rng = np.random.default_rng(seed)
    rewards, values = rng.normal(size=steps), rng.normal(size=steps + 1)
    endings = []
    for _ in range(steps):
        is_over = endings and endings[-1] in ("terminated", "truncated")
        endings.append("reset" if is_over else rng.choice(["", "", "terminated", "truncated"]))

    expected = np.zeros(steps)
    for t in range(steps):
        for k in range(t, steps) if endings[t] != "reset" else []:
            future = 0 if endings[k] == "terminated" else gamma * values[k + 1]
            expected[t] += (gamma * lambda_) ** (k - t) * (rewards[k] + future - values[k])
            if endings[k]:
                break

    discounts = [0 if ending == "terminated" else gamma for ending in endings]
    acted = [ending != "reset" for ending in endings]
    np.testing.assert_allclose(gae(rewards, discounts, values, lambda_, acted), expected, atol=1e-9)
