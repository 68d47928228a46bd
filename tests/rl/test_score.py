"""The estimate of the score, against distributions whose means are known."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from a3c_trainer.rl import score

RETURNS = st.lists(st.floats(-1e6, 1e6), min_size=1, max_size=300)


def along(returns, length):
    """The estimate after every tenth episode."""
    ends = range(1, len(returns), 10)
    return [score.estimate(returns[:n], [length] * min(n, score.MOST), n) for n in ends]


@given(RETURNS, st.integers(1, 5000), st.integers(0, 10**6))
def test_it_is_the_mean_of_the_latest_episodes_and_its_bound_is_no_higher(returns, length, more):
    found = score.estimate(returns, [length] * len(returns), len(returns) + more)
    assert found.mean == pytest.approx(np.mean(returns[-found.episodes :]), abs=1e-6)
    assert found.at_least is None or (found.at_least <= found.mean and found.episodes >= 20)


@given(st.floats(-1e6, 1e6))
def test_equal_returns_meet_exactly_their_own_value(value):
    assert score.estimate([value] * 100, [30] * 100, 100).at_least == value


@pytest.mark.parametrize(
    ("length", "total", "episodes"),
    [(2000, 500, 20), (500, 500, 60), (10, 500, 100), (10, 5000, 500)],
)
def test_cheap_episodes_are_taken_in_larger_numbers(length, total, episodes):
    assert score.estimate([1.0] * 1000, [length] * 1000, total).episodes == episodes


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("chance", "length", "target"), [(0.7, 300, 0.8), (0.9, 500, 0.97), (0.1, 3000, 0.2)]
)
def test_no_lucky_window_meets_a_target_above_the_truth(seed, chance, length, target):
    returns = (np.random.default_rng(seed).random(5000) < chance).astype(float).tolist()
    estimates = along(returns, length)
    assert max(one.at_least or 0 for one in estimates) < target
    assert max(abs(one.mean - chance) for one in estimates if one.is_telling) < 0.15
    assert any((one.at_least or 0) > chance - 0.05 for one in estimates)


def test_a_trend_is_not_noise():
    assert score.noise(np.arange(100.0)) < 1
    assert score.noise(np.random.default_rng(0).normal(0, 3, 10_000)) == pytest.approx(3, rel=0.05)


def test_equal_distributions_are_seldom_told_apart():
    pairs = np.random.default_rng(0).normal(size=(1000, 2, 100))
    assert sum(score.is_higher(one, other) for one, other in pairs) < 20
    assert score.is_higher([5, 10**6] + [5] * 18, [0, 1] * 10)
    assert sum(score.is_higher(one + 1, other) for one, other in pairs) > 990


def test_a_policy_that_has_just_collapsed_sets_no_record_though_its_mean_still_rises():
    rising = np.linspace(250, 950, 32).tolist()
    before, after = (
        score.estimate(x, [1000] * len(x), len(x)) for x in (rising, rising + [500] * 4)
    )
    assert after.mean > before.mean and after.merit < before.merit
