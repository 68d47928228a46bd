"""Acting in games of several agents, with one policy in every seat.

Each seat's steps form a stream of their own, like those of an agent that is alone. Seats move at
different rates, so a trajectory is made of whichever streams have filled a rollout first.
"""

import collections
from typing import Any, NamedTuple

import numpy as np

from a3c_trainer.algorithms.runner import Runner
from a3c_trainer.environments.multi_agent import MultiAgentAdapter, Turn, turn_in
from a3c_trainer.nn.distributions import FORBIDDEN
from a3c_trainer.ps.client import Client
from a3c_trainer.rl.trajectory import Arrays, Episode, Floats, Params, Rollout, Trajectory

OPPONENT_ROLLOUTS = 8  # Then a worker draws another from the pool.
OUTCOMES = ("rewards", "terminated", "truncated", "valid")


class Match(NamedTuple):
    opponent: str  # self, earlier or random
    seat: int | None  # The only one that learns, unless all do.


class SelfPlay(Runner):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._tables: list[MultiAgentAdapter] = self._envs.unwrapped
        self._matches = [Match("self", None)] * len(self._tables)
        self._rewards = np.zeros(len(self._tables), np.float32)  # Of whoever is to move.
        self._memories: dict[tuple[int, int], Floats] = {}  # By game and seat, as are the streams.
        self._streams = collections.defaultdict[tuple[int, int], list[dict[str, Any]]](list)
        self._ready = collections.deque[list[dict[str, Any]]]()
        self._episodes: list[Episode] = []
        self._opponent: Params | None = None
        self._opponents_steps = self._rollouts = 0
        self._envs.scored = np.ones(len(self._tables), bool)

    def between_rollouts(self, server: Client) -> None:
        self._rollouts += 1
        if self._envs.settings.competitive and self._rollouts % OPPONENT_ROLLOUTS == 0:
            self._opponent = server.peek(opponent=int(self._algorithm.context.rng.integers(2**30)))

    def roll_out(self) -> Rollout:
        self._algorithm.before_rollout(self._optimiser.params)
        while len(self._ready) < len(self._tables):
            self._take_turns()
        pieces = [self._ready.popleft() for _ in self._tables]
        arrays: Arrays = {
            name: np.array([[row[name] for row in rows] for rows in zip(*pieces, strict=True)])
            for name in pieces[0][0]
        }
        # The last row is only to bootstrap from.
        arrays |= {name: arrays[name][:-1] for name in ("actions", "log_probs")}
        arrays |= {name: arrays[name][:-1].astype(np.float32) for name in OUTCOMES}
        # The next piece in a column is of another stream, so no return may run on into it.
        arrays |= {"state": arrays["state"][0], "after_gap": np.ones(len(pieces), np.float32)}
        measure = getattr(self._algorithm.distribution, "saturation", lambda _: None)
        policies = arrays["policy"][:-1][arrays["valid"] > 0]
        saturation = measure(policies) if len(policies) else None
        episodes, self._episodes = self._episodes, []
        unlearned, self._opponents_steps = self._opponents_steps, 0
        version = int(arrays["version"].min())
        census, statistics = self._envs.take_census(self._so_far), self._envs.statistics()
        trajectory = Trajectory.from_arrays(arrays)
        return Rollout(trajectory, version, episodes, unlearned, saturation, census, statistics)

    def _so_far(self, game: int) -> tuple[float, int] | None:
        """The score and the length of a game, if it counts."""
        table, match = self._tables[game], self._matches[game]
        # Against itself, a competitive game would always score 0.
        shows_progress = match.opponent == "random" or not self._envs.settings.competitive
        counts = shows_progress and self._algorithm.scored[game]
        return (table.score(match.seat), table.length) if counts else None

    def _take_turns(self) -> None:
        """One in every game."""
        now, params = self._envs.observe(), self._optimiser.params
        for game in np.flatnonzero(now["is_first"]).tolist():
            self._start_game(game)
        turns: list[Any] = list(map(turn_in, self._envs.infos))
        keys = [(game, turn.seat) for game, turn in enumerate(turns)]
        for key, turn in zip(keys, turns, strict=True):
            if turn.is_first:
                self._memories[key] = self._state[0]  # Zeros.
        now["state"] = np.array([self._memories[key] for key in keys])
        movers = [
            "self" if match.seat in (None, turn.seat) else match.opponent
            for match, turn in zip(self._matches, turns, strict=True)
        ]
        now["policy"], now["values"], state = self._decide(params, now, np.array(movers)[:, None])
        actions, now["log_probs"] = self._algorithm.distribution.sample(now["policy"], self._rng)
        now["actions"] = actions
        self._memories.update(zip(keys, state, strict=True))
        for game, (key, turn) in enumerate(zip(keys, turns, strict=True)):
            if movers[game] == "self":
                row = {name: array[game] for name, array in now.items()}
                self._record(key, turn, row | {"version": params.version}, self._rewards[game])
            else:
                self._opponents_steps += not turn.has_ended

        outcome = self._envs.step(actions)
        self._rewards = outcome.rewards
        ended = np.flatnonzero(outcome.terminated + outcome.truncated)
        for game, episode in zip(ended.tolist(), self._envs.take_episodes(), strict=True):
            if final := self._so_far(game):
                self._episodes.append(episode._replace(score=final[0], length=final[1]))

    def _decide(self, params: Params, now: Arrays, movers: Any) -> tuple[Floats, Floats, Floats]:
        inputs = now["observations"], now["state"]
        policy, values, state = self._forward(params, *inputs)
        if self._opponent and (is_earlier := movers == "earlier").any():
            theirs, _, their_state = self._forward(self._opponent, *inputs)
            policy = np.where(is_earlier, theirs, policy)
            state = np.where(is_earlier, their_state, state)
        if (is_random := movers == "random").any():
            lots = self._rng.random(policy.shape, np.float32) * 1e-6
            policy = np.where(is_random & (policy > FORBIDDEN), lots, policy)
        return policy, values, state

    def _start_game(self, game: int) -> None:
        settings, lot = self._envs.settings, self._rng.random()
        seat = int(self._rng.integers(self._tables[game].seats))
        self._matches[game] = Match("self", None)
        if settings.competitive and lot < settings.random_share:
            self._matches[game] = Match("random", seat)
        elif self._opponent and lot < settings.random_share + settings.earlier_share:
            self._matches[game] = Match("earlier", seat)

    def _record(self, key: tuple[int, int], turn: Turn, row: dict[str, Any], reward: float) -> None:
        """A turn tells what came of the seat's last one. Until then, that is no valid step."""
        if turn.is_first and turn.has_ended:
            return  # It never acted.
        stream = self._streams[key]
        if not turn.is_first:
            outcome = reward, turn.terminated, turn.truncated, True
            stream[-1].update(zip(OUTCOMES, outcome, strict=True))
        stream.append(row | dict.fromkeys(OUTCOMES, 0) | {"is_first": np.float32(turn.is_first)})
        if len(stream) > self._algorithm.settings.rollout_length:
            self._ready.append(stream)
            self._streams[key] = stream[-1:]
