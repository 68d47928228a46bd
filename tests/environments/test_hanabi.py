"""Our batch of Hanabi, against OpenSpiel's game."""

import collections
import itertools

import numpy as np
import pyspiel
from hypothesis import given, settings
from hypothesis import strategies as st

from a3c_trainer.environments.copies import WAS_RESET
from a3c_trainer.environments.hanabi_batch import Hanabi, Rules
from a3c_trainer.environments.multi_agent import TURN

COUNT = 4


@st.composite
def rules(draw):
    colours, ranks = draw(st.integers(2, 5)), draw(st.integers(2, 5))
    players = draw(st.integers(2, colours))
    hand = draw(st.integers(2, min(5, (2 * colours * ranks - 1) // players)))
    return Rules(colours, ranks, players, hand, draw(st.integers(1, 8)), draw(st.integers(1, 3)))


def moves(games, allowed, rng, skill):
    """A skilled player peeks, and so reaches the end of the deck and full fireworks."""
    hands, size = games.hands[np.arange(games.num_envs), games.mover], games.rules.hand_size
    colours, ranks = np.divmod(hands % (games.rules.colors * games.rules.ranks), games.rules.ranks)
    fits = np.take_along_axis(games.fireworks, colours, 1) == ranks
    liking = rng.random(allowed.shape)
    liking[:, size : 2 * size] += skill * np.where(fits, 1, -1)
    return np.where(allowed, liking, -9).argmax(axis=1)


@settings(max_examples=25, deadline=None)
@given(rules() | st.just(Rules(5, 5, 2, 5, 8, 3)), st.sampled_from([0, 0.7, 1]), st.integers(0, 99))
def test_it_has_openspiels_observations_moves_and_rewards(rules, skill, seed):
    spiel, rng = pyspiel.load_game("hanabi", rules._asdict()), np.random.default_rng(seed)
    games, states = Hanabi(rules, COUNT, cast=None), [None] * COUNT
    ([seen], info), rewards, is_over = games.reset(seed=seed), np.zeros(COUNT), np.zeros(COUNT)
    earned, turns = np.zeros((2, COUNT, rules.players))
    for _ in range(120):
        turn, actions = info[TURN], moves(games, seen["action_mask"], rng, skill)
        for row, seat in enumerate(turn.seat):
            if info[WAS_RESET][row]:
                states[row], earned[row], turns[row] = spiel.new_initial_state(), 0, 0
                for card in games.hands[row].ravel():
                    states[row].apply_action(card)
            state = states[row]
            if state.is_chance_node():
                state.apply_action(games.hands[row, seat - 1, -1])
            earned[row, seat] += rewards[row]
            assert earned[row, seat] == state.returns()[seat]
            assert turn.terminated[row] == state.is_terminal()
            assert turn.is_first[row] == (turns[row, seat] == 0)
            turns[row, seat] += 1
            assert not is_over[row] or earned[row].tolist() == state.returns()
            if not state.is_terminal():
                assert seat == state.current_player()
                assert seen["observation"][row].tolist() == state.observation_tensor(seat)
                assert seen["action_mask"][row].tolist() == state.legal_actions_mask()
                state.apply_action(actions[row])
        [seen], rewards, is_over, _, info = games.step([actions])


def test_a_resampled_hand_is_any_that_the_hints_and_the_count_of_cards_allow():
    rules, rng, draws = Rules(2, 3, 2, 3, 8, 3), np.random.default_rng(0), 20_000
    games = Hanabi(rules, draws, cast=None)
    games.reset(seed=1)
    games.hands[:] = [[0, 1, 3], [0, 4, 5]]
    games.deck[:] = [1, 1, 1, 2, 1, 0]
    [seen], *_ = games.step([np.full(draws, 6)])  # The second is told which cards are of colour 0.
    [seen], *_ = games.step([np.full(draws, 8)])  # The first, which are of rank 0.
    before, other = games.hands.copy(), games.resampled(rng)
    assert (games.hands == before).all() and (other.hands[:, 1] == before[:, 1]).all()
    [again], *_ = other._next_turn(np.zeros(draws, bool))
    assert (again["observation"] == seen["observation"]).all()

    unseen = [0, 0, 1, 1, 2, 3, 3, 3, 4]
    fitting = (x for x in itertools.permutations(unseen, 3) if [c % 3 == 0 for c in x] == [1, 0, 1])
    expected = collections.Counter(fitting)
    found = collections.Counter(map(tuple, other.hands[:, 0].tolist()))
    assert found.keys() == expected.keys()
    for hand, count in expected.items():
        assert abs(found[hand] / draws - count / expected.total()) < 0.008
    left = other.deck + np.eye(6)[other.hands[:, 0]].sum(axis=1)
    assert (left == np.bincount(unseen, minlength=6)).all()
