"""Self-play where sides compete: some games are against random moves or earlier parameters."""

import itertools
from typing import Any

import numpy as np

from a3c_trainer.algorithms.actor import Decision
from a3c_trainer.algorithms.selfplay import SelfPlay
from a3c_trainer.environments.cast import Group, mean_of, name_of
from a3c_trainer.environments.masks import Flags
from a3c_trainer.environments.monitor import Shown
from a3c_trainer.ps.client import Client
from a3c_trainer.rl.trajectory import Arrays, Episode, Params, Rollout

OPPONENT_ROLLOUTS = 8  # At least. Then a worker draws another from the pool.
SELF, EARLIER, RANDOM = range(3)


class Contest(SelfPlay):
    def __init__(self, *arguments: Any) -> None:
        self._opponent: list[Params] = []  # For each role.
        self._next_opponent: list[Params] = []  # From the main thread.
        self._opponents_steps = self._rollouts = self._rated_games = 0
        self._matches: list[tuple[int, float]] = []
        self._opponents_returns: dict[int, float] = {}  # Its latest, on each side.
        super().__init__(*arguments)

    def _take_envs(self) -> None:
        super()._take_envs()
        count = self._monitor.count
        self._opponents = np.full(count, SELF)  # Of each game.
        self._sides = np.zeros(count, int)  # The one that learns, against any other opponent.
        self._is_rated = np.zeros(count, bool)  # One earlier opponent has played all of it.
        self._names = [name_of(team, self._cast.roles) for team in self._cast.teams]
        # In turn, since the sides' returns may lie far apart, and the score is the mean of all.
        self._next_sides = {x: itertools.cycle(range(len(self._names))) for x in (RANDOM, EARLIER)}

    def between_rollouts(self, server: Client) -> None:
        self._rollouts += 1
        # The games that an opponent leaves unfinished are not rated, so they must be few.
        has_played = self._rated_games >= 2 * self._is_rated.sum()
        if self._rollouts >= OPPONENT_ROLLOUTS and has_played:
            self._rollouts = 0
            self._next_opponent = server.peek(int(self._algorithm.context.rng.integers(2**30)))

    def roll_out(self) -> Rollout:
        if (opponent := self._next_opponent) is not self._opponent:
            self._opponent, self._opponents_returns, self._rated_games = opponent, {}, 0
            self._is_rated[:] = False
        rollout = super().roll_out()
        rollout = rollout._replace(dropped_steps=self._opponents_steps, matches=self._matches)
        self._opponents_steps, self._matches = 0, []
        return rollout

    def _act_for_streams(self) -> None:
        monitor, turns = self._monitor, self._monitor.turns
        self._draw_opponents(monitor.lengths == 0)
        self._movers = np.where(turns.side == self._sides, SELF, self._opponents)
        self._opponents_steps += int(np.sum((self._movers != SELF) & ~turns.has_ended))
        super()._act_for_streams()

    def _draw_opponents(self, is_new: Flags) -> None:
        settings, lots = self._envs.settings, self._rng.random(is_new.sum())
        earlier_share = settings.earlier_share if self._opponent else 0
        limits = settings.random_share, settings.random_share + earlier_share
        self._opponents[is_new] = np.array([RANDOM, EARLIER, SELF])[np.searchsorted(limits, lots)]
        for opponent, sides in self._next_sides.items():
            games = np.flatnonzero(is_new & (self._opponents == opponent))
            self._sides[games] = list(itertools.islice(sides, len(games)))
        self._is_rated[is_new] = self._opponents[is_new] == EARLIER

    def _row_for(self, shown: Shown) -> Arrays:
        player, is_own = self._players[shown.role], self._monitor.turns.role == shown.role
        view, ours = player.look(shown.step)
        if self._opponent and (is_earlier := is_own & (self._movers == EARLIER)).any():
            theirs = player.actor.decide(self._opponent[shown.role], view)
            policy = np.where(is_earlier[:, None], theirs.policy, ours.policy)
            state = np.where(is_earlier[:, None], theirs.state, ours.state)
            ours = Decision(policy, ours.values, state)
        row = player.act(shown.step, view, ours, self._rng)
        if (is_random := is_own & (self._movers == RANDOM)).any():
            decode = self._monitor.encoders[shown.role].decode
            anything = decode.random(len(is_random), shown.allowed, self._rng)
            row["actions"][is_random] = anything[is_random]
        return row

    def _learners(self) -> Flags:
        return np.asarray(self._movers == SELF)

    def _scored(self, game: int) -> Group | None:
        """Against itself, a side may gain only what another loses."""
        return self._cast.side(self._sides.item(game)) if self._opponents[game] == RANDOM else None

    def _end(self, game: int, episode: Episode) -> None:
        side = self._sides.item(game)
        super()._end(game, episode._replace(side=self._names[side]))
        if not self._is_rated[game]:
            return
        # Sides may be unequal, so a win is to do better than the opponent last did on this side.
        returns, _ = self._monitor.games.so_far(game)
        means = {n: mean_of(returns, self._cast.side(n)) for n in range(len(self._names))}
        ours, self._rated_games = means.pop(side), self._rated_games + 1
        if (theirs := self._opponents_returns.get(side)) is not None:
            self._matches.append((self._opponent[0].version, float(np.sign(ours - theirs) + 1) / 2))
        self._opponents_returns |= means
