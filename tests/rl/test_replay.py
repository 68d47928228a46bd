"""The prioritised replay, against naive versions."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from a3c_trainer.rl.layout import Layout
from a3c_trainer.rl.replay import LEAST_ERROR, TransitionSampler
from tests.support.made import trajectory_of


def rows(errors, first=0):
    """[T, B]. A step's observation is its number, and a NaN error marks a reset."""
    errors = np.float32(errors)
    (length, envs), valid = errors.shape, np.float32(~np.isnan(errors))
    numbers = np.float32(first + np.arange((length + 1) * envs).reshape(envs, -1).T[..., None])
    ends = np.arange(1, length + 1)[:, None] + np.zeros(envs, int)
    trajectory = trajectory_of(numbers, valid=valid, extras={"twice": 2 * numbers})
    return trajectory, valid, valid, ends, errors


@given(
    st.lists(st.sampled_from([np.nan, 0, 1e-3, 1, 50]), min_size=12, max_size=12), st.floats(0, 1)
)
def test_a_mark_finds_the_step_that_a_walk_along_the_priorities_does(errors, exponent):
    errors = np.reshape([*errors[:-1], 1], (4, 3))
    replay = TransitionSampler(20, 3, exponent, Layout(vector=1), np.random.default_rng(0))
    replay.add(*rows(errors.T))
    priorities = np.where(np.isnan(errors), 0, (errors + LEAST_ERROR) ** exponent).ravel()
    marks = np.random.default_rng(0).random(50)
    walked = [
        next(i for i in range(12) if priorities[: i + 1].sum() > m * priorities.sum())
        for m in marks
    ]
    times, slots = replay.find(np.array([*marks, 0, 1]))
    assert (3 * slots + times)[:-2].tolist() == walked and priorities[3 * slots + times].all()


def test_draws_follow_the_priorities_their_weights_undo_it_and_the_oldest_go():
    replay = TransitionSampler(4, 2, 1.0, Layout(vector=1), np.random.default_rng(0))
    for first, errors in ((0, [100, 100]), (10, [1, 2]), (20, [3, 9])):
        replay.add(*rows(np.array(errors)[:, None], first))
    replay.reprioritise((np.array([1]), np.array([0])), np.float32([-4]))
    _, batch = replay.draw(10_000)
    seen, first, counts = np.unique(batch.observations, return_index=True, return_counts=True)
    assert (
        seen.tolist() == [10, 11, 20, 21]
        and (batch.next_observations == batch.observations + 1).all()
    )
    assert (batch.extras["twice"] == 2 * batch.observations).all()
    assert (batch.next_extras["twice"] == 2 * batch.next_observations).all()
    assert counts == pytest.approx([1000, 2000, 3000, 4000], abs=3)
    weights = batch.sample_weights[first]
    assert weights / weights[0] == pytest.approx(np.arange(1, 5) ** -0.4, abs=1e-3)


@given(st.integers(1, 12), st.floats(1.1, 5))
def test_recency_favours_the_newest_wherever_the_ring_stands(added, recency):
    replay = TransitionSampler(10, 2, 0, Layout(vector=1), np.random.default_rng(0))
    for number in range(added):
        replay.add(*rows(np.ones((2, 1)), 2 * number))
    drawn, kept = replay.draw(1000, recency)[1].observations, np.arange(2 * added)[-10:]
    shares = [np.mean(drawn <= step) for step in kept]
    assert shares == pytest.approx((np.arange(1, len(kept) + 1) / len(kept)) ** recency, abs=2e-3)


def test_a_late_priority_never_goes_to_a_step_that_only_reset():
    replay = TransitionSampler(2, 2, 1.0, Layout(vector=1), np.random.default_rng(0))
    replay.add(*rows([[1], [1]]))
    places, _ = replay.draw(2)
    replay.add(*rows([[np.nan], [1]], 10))
    replay.reprioritise(places, np.float32([5, 5]))
    assert (replay.draw(100)[1].observations == 11).all()
