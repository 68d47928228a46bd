import math

import numpy as np
import pytest
import scipy.signal
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st

from a3c_trainer.rl import returns
from a3c_trainer.rl.returns import generalised_advantages, n_step_returns
from tests.support.made import end_of_episode, episodes


def gae(rewards, discounts, values, lambda_, valid=None):
    valid = np.ones(len(rewards)) if valid is None else valid
    columns = (np.array(x, np.float64)[:, None] for x in (rewards, discounts, values, valid))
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
    valid = [ending != "reset" for ending in endings]
    np.testing.assert_allclose(gae(rewards, discounts, values, lambda_, valid), expected, atol=1e-9)


def n_step(rewards, discounts, values, valid, n):
    fields = (np.float32(field)[:, None] for field in (rewards, discounts, valid))
    sums, shares, ends = (result[:, 0] for result in n_step_returns(*fields, n))
    return sums + shares * np.array(values)[ends]


@given(episodes(), st.integers(1, 12))
def test_n_step_returns_are_the_plain_sums(trajectory, n):
    _, rewards, discounts, values, valid = trajectory
    found = n_step(rewards, discounts, values, valid, n)
    for s in np.flatnonzero(valid):
        plain = values[end := min(s + n, end_of_episode(valid, s))]
        for t in reversed(range(s, end)):
            plain = rewards[t] + discounts[t] * plain
        assert found[s] == pytest.approx(plain, abs=1e-4)


def test_n_step_returns_are_those_that_rlax_publishes():
    found = n_step([1, 0, -1, 0, 1], [0.5, 0.9, 1, 0.5, 0.8], [0, 3, 1, 5, -5, 3], [1] * 5, 3)
    assert found == pytest.approx([2.8, -3.15, 0.7, 1.7, 3.4], abs=1e-5)


@given(st.floats(-100, 100), st.floats(0.1, 10), st.floats(0.5, 0.9))
def test_the_typical_value_is_that_of_simulated_returns(mean, deviation, gamma):
    rewards = np.random.default_rng(0).normal(mean, deviation, 100_000)
    simulated = scipy.signal.lfilter([1], [1, -gamma], rewards)[200:]
    value, spread = returns.typical_value(mean, deviation**2, 0, gamma)
    assert value == pytest.approx(simulated.mean(), abs=0.1 * spread)
    assert spread == pytest.approx(simulated.std(), rel=0.05)


def test_with_no_discount_the_typical_value_is_a_geometric_length():
    length = scipy.stats.geom(0.1)
    assert returns.typical_value(1, 0, 0.1, 1) == pytest.approx((length.mean(), length.std()))
    assert all(map(math.isfinite, returns.typical_value(1, 1, 0, 1)))


@given(st.floats(-100, 100), st.floats(0.1, 10), st.floats(1e-6, 1e6), st.floats(-1e3, 1e3))
def test_the_critics_units_move_with_the_rewards(mean, deviation, scale, shift):
    offset, unit = returns.value_units(mean, deviation**2, 0, 0.9)
    moved = returns.value_units(scale * (mean + shift), (scale * deviation) ** 2, 0, 0.9)
    assert moved == pytest.approx((scale * (offset + 10 * shift), scale * unit), abs=1e-6 * scale)


@pytest.mark.parametrize("reward", [-1, 0, 1])
def test_the_critic_is_optimistic_even_while_every_reward_is_the_same(reward):
    offset, unit = returns.value_units(reward, 0, 0, 0.9)
    assert unit > 0 and offset > 10 * reward + unit


def test_optimism_can_be_lowered_only_once_rewards_differ():
    assert returns.value_units(0, 1, 0, 0, optimism=1) == (1, 1)
    assert returns.value_units(0, 0, 0, 0, optimism=1) == (5, 1)
