"""The score of simulated workers, whose episodes have known returns."""

import itertools

import numpy as np
import pytest

from a3c_trainer.ps import scoreboard
from a3c_trainer.ps.scoreboard import Scoreboard
from a3c_trainer.rl.score import CHEAP_STEPS
from a3c_trainer.rl.trajectory import Census, Episode

ROLLOUT = 32


def lottery(rng):
    """A length, and the reward at its end."""
    return (5, 1.0) if rng.random() < 0.7 else (1000, 0.0)


class Worker:
    def __init__(self, name, copies, draw, seed=0):
        self.name, self._draw, self._rng = name, draw, np.random.default_rng([seed, int(name[2:])])
        self._numbers, self._now, self._first = itertools.count(), 0, 0
        self._playing = [self._begin(0) for _ in range(copies)]

    def push_to(self, board):
        self._now, ended = self._now + ROLLOUT, []
        while (soonest := min(began + n for _, began, n, _ in self._playing)) <= self._now:
            for copy, (number, began, length, pay) in enumerate(self._playing):
                if began + length == soonest:
                    ended.append(Episode(pay, length, 0, {}, number))
                    self._playing[copy] = self._begin(soonest)
        running = [(number, 0.0, self._now - began) for number, began, *_ in self._playing]
        first, self._first = self._first, next(self._numbers)
        board.take(self.name, ended, Census(first, running), CHEAP_STEPS)

    def _begin(self, now):
        return next(self._numbers), now, *self._draw(self._rng)


def play(board, workers, rounds):
    """Every score that is shown, and the highest target that would be met."""
    shown, met = [], -np.inf
    for worker in workers * rounds:
        worker.push_to(board)
        shown += [board.score] * (board.score is not None)
        met = max(met, -np.inf if board.at_least is None else board.at_least)
    return np.array(shown), met


@pytest.mark.parametrize(
    ("workers", "copies", "rounds"), [(1, 1, 10_000), (2, 8, 1000), (256, 1, 80), (4, 1024, 70)]
)
def test_short_episodes_are_not_favoured_however_many_copies_play(workers, copies, rounds):
    shown, met = play(
        Scoreboard({}, False), [Worker(f"w-{n}", copies, lottery) for n in range(workers)], rounds
    )
    assert len(shown) and np.abs(shown - 0.7).max() < 0.15 and 0.55 < met < 0.8


@pytest.mark.parametrize("who", ["worker", "server"])
def test_nor_across_a_restart(who):
    board, workers = Scoreboard({}, False), [Worker(f"w-{n}", 256, lottery) for n in range(2)]
    for life in range(1, 4):
        shown, _ = play(board, workers, 75)
        assert np.abs(shown - 0.7).max() < 0.15
        if who == "server":
            board = Scoreboard(board.state(), False)
        else:
            board.forget("w-0")
            workers[0] = Worker("w-0", 256, lottery, seed=life)


def test_a_worker_that_is_gone_does_not_freeze_the_score(monkeypatch):
    monkeypatch.setattr(scoreboard, "SILENT_SECONDS", 0)
    board = Scoreboard({}, False)
    Worker("w-0", 4, lottery).push_to(board)
    _, met = play(board, [Worker("w-1", 4, lambda _: (10, 3.0))], 100)
    assert board.score == met == 3


def test_nor_does_an_episode_that_never_ends():
    lengths = itertools.chain([10**9], itertools.repeat(10))
    board, worker = Scoreboard({}, False), Worker("w-0", 8, lambda _: (next(lengths), 3.0))
    _, met = play(board, [worker], 40)
    assert (
        board.score == pytest.approx(3, abs=0.01) and met == -np.inf
    )  # It might yet end, and badly.
    assert play(board, [worker], 200)[1] == 3


def test_episodes_that_never_end_count_with_what_they_have_earned():
    board = Scoreboard({}, False)
    draw = lambda rng: (5, 1.0) if rng.random() < 0.7 else (10**9, 0.0)  # noqa: E731
    shown, met = play(board, [Worker("w-0", 256, draw)], 200)
    assert len(shown) and np.abs(shown - 0.7).max() < 0.15 and met == -np.inf


@pytest.mark.parametrize(("draw", "expected"), [(lottery, None), (lambda _: (20, 2.0), 2)])
def test_a_short_run_has_a_score_only_if_its_first_episodes_have_ended(draw, expected):
    board = Scoreboard({}, False)
    assert not len(play(board, [Worker("w-0", 16, draw)], 1)[0])
    board.finish()
    assert board.score == expected


@pytest.mark.parametrize("copies", [1, 16, 64])
@pytest.mark.parametrize(
    ("chance", "length", "pays", "target"),
    [(0.3, 8000, (0, -1), -0.05), (0.02, 1000, (1, -100), 0.5)],
)
def test_long_episodes_that_end_badly_keep_a_target_unmet(copies, chance, length, pays, target):
    draw = lambda rng: (length, pays[1]) if rng.random() < chance else (5, pays[0])  # noqa: E731
    for seed in range(3):
        assert play(Scoreboard({}, False), [Worker("w-0", copies, draw, seed)], 600)[1] < target


def test_launches_too_short_for_a_long_episode_do_not_add_up_to_a_score():
    state = {}
    for launch in range(60):
        play(board := Scoreboard(state, False), [Worker("w-0", 16, lottery, launch)], 19)
        board.finish()
        state = board.state()
    assert state["score"] is None
