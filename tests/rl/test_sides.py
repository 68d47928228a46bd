"""Finding a game's sides from its returns, and rating a run against its past."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from a3c_trainer.rl.rating import Rating
from a3c_trainer.rl.sides import sides_of

GAMES = 400


@given(
    st.lists(st.integers(0, 3), min_size=2, max_size=8).filter(lambda x: len(set(x)) > 1),
    st.sampled_from([0, -1]),
    st.floats(0, 10),
    st.integers(0, 1000),
)
def test_teams_are_found_whatever_the_payout_and_the_cost_of_a_step(teams, loss, cost, seed):
    rng = np.random.default_rng(seed)
    lengths, winners = rng.integers(5, 50, (GAMES, 1)), rng.choice(list(set(teams)), GAMES)
    returns = np.where(winners[:, None] == teams, 1, loss) - cost * lengths
    expected = {tuple(n for n, own in enumerate(teams) if own == team) for team in teams}
    assert {*map(tuple, sides_of(returns, lengths.astype(float), [0] * len(teams)))} == expected


@given(st.integers(2, 6), st.floats(0, 3), st.floats(-1, 1), st.integers(0, 1000))
def test_those_who_gain_together_or_apart_are_one_side(agents, shared, wage, seed):
    rng = np.random.default_rng(seed)
    lengths = rng.integers(5, 50, (GAMES, 1)).astype(float)
    returns = rng.normal(size=(GAMES, agents)) + shared * rng.normal(size=(GAMES, 1))
    found = sides_of(returns + wage * lengths, lengths, range(agents))
    assert found == [list(range(agents))]


@pytest.mark.parametrize("agents", [2, 5])
def test_those_who_each_pay_for_their_own_turns_are_no_rivals(agents):
    turns = np.random.default_rng(0).integers(5, 50, (GAMES, agents)).astype(float)
    assert sides_of(10 - turns, turns, [0] * agents) == [list(range(agents))]


@given(st.integers(3, 12), st.sampled_from([100, GAMES]), st.integers(0, 1000))
def test_in_a_free_for_all_each_is_a_side(agents, games, seed):
    returns = np.eye(agents)[np.random.default_rng(seed).integers(agents, size=games)]
    assert len(sides_of(returns, np.ones_like(returns), [0] * agents)) == agents


def test_hunters_who_are_paid_alone_are_one_side_against_their_prey():
    catches = np.random.default_rng(0).poisson(1, (GAMES, 3)).astype(float)
    returns = np.column_stack([catches, -catches.sum(axis=1)])
    assert sides_of(returns, np.full_like(returns, 25), [0, 0, 0, 1]) == [[0, 1, 2], [3]]


def test_a_side_that_plays_for_time_is_found():
    lengths = np.random.default_rng(0).integers(5, 50, (GAMES, 1)).astype(float)
    assert sides_of(np.column_stack([lengths, -3 * lengths]), lengths, [0, 1]) == [[0], [1]]


def test_one_long_game_of_a_constant_sum_is_enough():
    assert sides_of(np.array([[1.0, -1, 1, -1]]), np.ones((1, 4)), [0] * 4) == [[0, 2], [1, 3]]
    assert sides_of(np.zeros((3, 2)), np.ones((3, 2)), [0, 0]) == [[0, 1]]


def test_a_rating_is_elos_and_builds_on_those_of_its_opponents():
    rating, rng = Rating({}), np.random.default_rng(0)
    assert rating.now is None
    for pool, expected in (([50], 191), ([50, 100], 382)):  # Odds of 3 to 1 are 191 points.
        rating.follow(pool)
        for has_won in rng.random(20_000) < 0.75:
            rating.take(pool[-1], float(has_won))
        rating = Rating(rating.state())
        assert rating.now == pytest.approx(expected, abs=45)
