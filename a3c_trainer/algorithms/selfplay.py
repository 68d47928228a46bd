"""Acting in games of several agents, with one policy in every seat, or an opponent in some.

Each seat's steps form a stream of their own, like those of an agent that is alone.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from a3c_trainer.algorithms.actor import Decision, View
from a3c_trainer.algorithms.runner import Runner
from a3c_trainer.environments.multi_agent import MultiAgentAdapter
from a3c_trainer.ps.client import Client
from a3c_trainer.rl.trajectory import Arrays, Census, Episode, Params, Rollout

OPPONENT_ROLLOUTS = 8  # Then a worker draws another from the pool.
SELF, EARLIER, RANDOM = range(3)


class SelfPlay(Runner):
    def __init__(self, *arguments: Any) -> None:
        self._opponent: Params | None = None
        self._opponents_steps = self._rollouts = 0
        super().__init__(*arguments)

    def _take_envs(self) -> None:
        super()._take_envs()
        self._games: list[MultiAgentAdapter] = [env.unwrapped for env in self._envs.members]
        self._opponents = np.full(len(self._games), SELF)  # Of each game.
        self._seats = np.zeros(len(self._games), int)  # The one that learns, against any other.
        self._movers = self._opponents.copy()
        self._episodes: list[Episode] = []

    def between_rollouts(self, server: Client) -> None:
        self._rollouts += 1
        if self._envs.settings.competitive and self._rollouts % OPPONENT_ROLLOUTS == 0:
            self._opponent = server.peek(opponent=int(self._algorithm.context.rng.integers(2**30)))

    def roll_out(self) -> Rollout:
        rollout = super().roll_out()
        unlearned, self._opponents_steps = self._opponents_steps, 0
        return rollout._replace(dropped_steps=unlearned)

    def _act(self) -> tuple[NDArray[np.intp], Arrays]:
        now = self._monitor.now
        assert now.streams is not None
        if self._envs.settings.competitive:
            self._draw_opponents(np.flatnonzero(self._monitor.lengths == 0))
        is_ours = now.streams // len(self._games) == self._seats
        self._movers = np.where(is_ours, SELF, self._opponents)
        _, row = super()._act()
        for game, episode in self._monitor.take_episodes():
            if final := self._so_far(game):
                self._episodes.append(episode._replace(score=final[0], length=final[1]))
        has_ended, is_opponents = now.terminated | now.truncated, self._movers != SELF
        self._opponents_steps += int(np.sum(is_opponents & ~has_ended))
        never_acted = now.is_first & has_ended
        return np.where(is_opponents | never_acted, -1, now.streams), row

    def _look(self) -> tuple[View, Decision]:
        view, ours = super()._look()
        if not (self._opponent and (is_earlier := self._movers == EARLIER).any()):
            return view, ours
        theirs = self._actor.decide(self._opponent, view)
        policy = np.where(is_earlier[:, None], theirs.policy, ours.policy)
        state = np.where(is_earlier[:, None], theirs.state, ours.state)
        return view, Decision(policy, ours.values, state)

    def _step(self, actions: NDArray[Any]) -> None:
        if (is_random := self._movers == RANDOM).any():
            decode, allowed = self._monitor.encoder.decode, self._monitor.allowed
            actions[is_random] = decode.random(len(actions), allowed, self._rng)[is_random]
        super()._step(actions)

    def _draw_opponents(self, games: NDArray[np.intp]) -> None:
        settings, lots = self._envs.settings, self._rng.random(len(games))
        earlier_share = settings.earlier_share if self._opponent else 0
        limits = settings.random_share, settings.random_share + earlier_share
        self._opponents[games] = np.array([RANDOM, EARLIER, SELF])[np.searchsorted(limits, lots)]
        self._seats[games] = self._rng.integers(self._games[0].seats, size=len(games))

    def _take_episodes(self) -> tuple[list[Episode], Census]:
        ended, self._episodes = self._episodes, []
        games, census = self._monitor.take_census()
        each = zip(census.running, map(self._so_far, games), strict=True)
        return ended, census._replace(running=[(x[0], *so_far) for x, so_far in each if so_far])

    def _so_far(self, number: int) -> tuple[float, int] | None:
        """The score and the length of a game, if it counts."""
        game = self._games[number]
        if not self._envs.settings.competitive:
            return game.score(), game.length
        # Against itself, a competitive game would always score 0.
        is_scored = self._opponents[number] == RANDOM
        return (game.score(int(self._seats[number])), game.length) if is_scored else None
