"""A PettingZoo game as one Gymnasium environment, in which each step is one agent's turn."""

import sys
from collections.abc import Hashable
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from a3c_trainer.environments.parallel import InTurns
from a3c_trainer.errors import EnvError, UsageError

TURN = "a3c_trainer.turn"  # Its key in `info`.


class Turn(NamedTuple):
    """Whose the observation and the reward are. An agent that has ended gets one last turn, in
    which it sees its last reward and its action is ignored.
    """

    seat: int
    is_first: bool  # Of this agent's episode.
    terminated: bool
    truncated: bool

    @property
    def has_ended(self) -> bool:
        return self.terminated or self.truncated


def turn_in(info: Any) -> Turn | None:
    return info.get(TURN) if isinstance(info, dict) else None


def is_game(env: Any) -> bool:
    zoo = sys.modules.get("pettingzoo")
    return bool(zoo and isinstance(env, (zoo.AECEnv, zoo.ParallelEnv)))


class Table(gym.Env[Any, Any]):
    """A step's reward is all that the next agent has earned since its own last turn.

    That is the sum of the game's `rewards` after each move. Many games get their
    `_cumulative_rewards` wrong.
    """

    _turn: Turn

    def __init__(self, game: Any) -> None:
        self.game = game  # As the user knows it.

    def lay(self, game: Any) -> None:
        """With the game as it is after any wrappers, which may have made its spaces alike."""
        from pettingzoo import ParallelEnv

        self.game = game
        self.metadata = dict(getattr(game, "metadata", {}))
        self.render_mode = getattr(game, "render_mode", None)
        self.rules = InTurns(game) if isinstance(game, ParallelEnv) else game
        if not hasattr(game, "possible_agents"):
            game.reset()
        self._agents = list(getattr(game, "possible_agents", None) or game.agents)
        self.seats = len(self._agents)
        for name in ("observation_space", "action_space"):
            first, *others = map(getattr(game, name), self._agents)
            setattr(self, name, first)
            for agent, space in zip(self._agents[1:], others, strict=True):
                if space != first:
                    raise UsageError(
                        f"one policy plays every agent, but the {name.replace('_', ' ')} of "
                        f"{self._agents[0]} is {first!r:.150}, and that of {agent} is "
                        f"{space!r:.150}. A --wrapper can pad them to be alike"
                    )

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        self.rules.reset(seed=seed)
        self._seats: dict[Hashable, int] = {agent: n for n, agent in enumerate(self._agents)}
        self._playing: dict[Hashable, Any] = {}  # Each agent that has had a turn, and what it saw.
        self._owed: dict[Hashable, float] = {}
        self._observation: Any = None
        self.returns: dict[int, float] = {}  # Of each seat that has taken part.
        self.length = 0  # Actions.
        observation, *_, info = self._next_turn()
        return observation, info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        if not self._turn.has_ended:
            self.length += 1
            self.rules.step(action)
            self._add_rewards()
        elif not self._has_vanished:
            self.rules.step(None)
        if self.rules.agents or self._playing:
            return self._next_turn()
        self._turn = Turn(self._turn.seat, True, True, False)  # None is left for a last turn.
        return self._observation, 0.0, True, False, {TURN: self._turn}

    def score(self, seat: int | None = None) -> float:
        """One seat's return so far, or the mean of all."""
        return self.returns.get(seat, 0.0) if seat is not None else self._mean(None)

    def lead_of(self, seat: int) -> float:
        return self.score(seat) - self._mean(without=seat)

    def render(self) -> Any:
        return self.game.render()

    def close(self) -> None:
        self.game.close()

    def _mean(self, without: int | None) -> float:
        return float(np.mean([x for seat, x in self.returns.items() if seat != without] or 0))

    def _add_rewards(self) -> None:
        for agent, reward in self.rules.rewards.items():
            if agent in self._seats or agent in self.rules.agents:
                try:
                    number = float(np.asarray(reward).item())
                except (TypeError, ValueError):
                    raise EnvError(f"the reward is {reward!r:.80}, not a number") from None
                self._owed[agent] = self._owed.get(agent, 0.0) + number
                if number:  # It counts even if the agent has left, or never gets a turn.
                    seat = self._seats.setdefault(agent, len(self._seats))
                    self.returns[seat] = self.returns.get(seat, 0.0) + number

    def _next_turn(self) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        rules, playing = self.rules, self._playing
        # One that has been taken out of the game still gets its last turn.
        present = set(rules.agents)
        vanished = [agent for agent in playing if agent not in present]
        self._has_vanished = bool(vanished)
        agent = vanished[0] if vanished else rules.agent_selection
        truncated = bool(rules.truncations.get(agent))
        terminated = bool(rules.terminations.get(agent)) or (self._has_vanished and not truncated)
        seat = self._seats.setdefault(agent, len(self._seats))
        self._turn = turn = Turn(seat, agent not in playing, terminated, truncated)
        self.returns.setdefault(seat, 0.0)

        can_observe = not vanished or isinstance(rules, InTurns)
        observation = rules.observe(agent) if can_observe else None
        if observation is None and turn.has_ended:
            observation = playing.get(agent, self._observation)
        playing[agent] = self._observation = observation
        if turn.has_ended:
            del playing[agent]
        is_over = turn.has_ended and not playing and present <= {agent}
        info = {**(rules.infos.get(agent) or {}), TURN: turn}
        return observation, self._owed.pop(agent, 0.0), is_over, False, info
