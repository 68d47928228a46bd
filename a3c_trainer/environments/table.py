"""A PettingZoo game as one Gymnasium environment, in which each step is one agent's turn."""

import sys
from collections.abc import Hashable
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from a3c_trainer.errors import UsageError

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
    """A step's reward is all that the next agent has earned since its own last turn."""

    _turn: Turn
    _observation: Any

    def __init__(self, game: Any) -> None:
        self.game = game  # As the user knows it.

    def lay(self, game: Any) -> None:
        """With the game as it is after any wrappers, which may have made its spaces alike."""
        from pettingzoo import ParallelEnv
        from pettingzoo.utils.conversions import parallel_to_aec

        self.game = game
        self.metadata = dict(getattr(game, "metadata", {}))
        self.render_mode = getattr(game, "render_mode", None)
        if isinstance(game, ParallelEnv):
            game.metadata, game.render_mode = self.metadata, self.render_mode  # It may lack them.
            game = parallel_to_aec(game)
        self.rules = game  # Turn by turn.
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
        self._playing: set[int] = set()
        self.returns: dict[int, float] = {}  # Of each seat that has had a turn.
        self.length = 0  # Actions.
        observation, *_, info = self._next_turn()
        return observation, info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        self.length += not self._turn.has_ended
        self.rules.step(None if self._turn.has_ended else action)
        if self.rules.agents:
            return self._next_turn()
        self._turn = Turn(self._turn.seat, True, True, False)  # All have left with no last turn.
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

    def _next_turn(self) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.rules.last()
        seat = self._seats.setdefault(self.rules.agent_selection, len(self._seats))
        self._turn = turn = Turn(seat, seat not in self._playing, bool(terminated), bool(truncated))
        (self._playing.discard if turn.has_ended else self._playing.add)(seat)
        if np.size(reward) == 1 and reward is not None:  # Else the check of rewards will name it.
            self.returns[seat] = self.returns.get(seat, 0.0) + float(np.asarray(reward).item())
        if observation is not None or not turn.has_ended:
            self._observation = observation
        is_over = turn.has_ended and len(self.rules.agents) <= 1
        return self._observation, reward, is_over, False, {**(info or {}), TURN: turn}
