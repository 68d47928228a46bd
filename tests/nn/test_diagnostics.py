import numpy as np
import pytest
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st

from a3c_trainer.nn import diagnostics


def test_approx_kl_is_the_divergence_when_steps_are_weighted_by_their_chances():
    old, new = np.float32([0.5, 0.3, 0.2]), np.float32([0.2, 0.33, 0.47])
    found = diagnostics.of_policy(np.log(new / old), old, np.float32(0.2))
    assert float(found["diagnostics/approx_kl"]) == pytest.approx(scipy.stats.entropy(old, new))
    assert float(found["diagnostics/clip_fraction"]) == pytest.approx(0.7)
    assert not diagnostics.of_policy(np.log(new / old), old, np.float32(0))[
        "diagnostics/clip_fraction"
    ]


@given(st.integers(0, 2**32))
def test_explained_variance_of_a_least_squares_fit_is_its_r_squared(seed):
    x, noise = np.random.default_rng(seed).normal(size=(2, 30)).astype(np.float32)
    fit = scipy.stats.linregress(x, targets := x + noise)
    targets, values = np.append(targets, np.float32(99)), np.append(fit.slope * x + 5, 0)
    [found] = diagnostics.of_critic(
        targets, np.float32(values), np.float32([1] * 30 + [0])
    ).values()
    assert float(found) == pytest.approx(fit.rvalue**2, abs=1e-4)


def test_explained_variance_stops_at_minus_one_and_equal_targets_have_none():
    values, weights = np.float32([0, 9]), np.ones(2, np.float32)
    [far], [none] = (
        diagnostics.of_critic(np.float32(targets), values, weights).values()
        for targets in ([0, 0.01], [1, 1])
    )
    assert float(far) == -1 and np.isnan(none)
