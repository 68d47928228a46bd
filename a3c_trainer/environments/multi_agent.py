"""A PettingZoo game as one Gymnasium environment, in which each step is one agent's turn."""

import functools
import inspect
import itertools
import sys
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from a3c_trainer.environments.parallel import InTurns
from a3c_trainer.environments.rewards import as_number
from a3c_trainer.errors import EnvError, UsageError

TURN = "a3c_trainer.turn"  # Its key in `info`.


class Turn(NamedTuple):
    """Whose the observation and the reward are. An agent that has ended gets one last turn, in
    which its action is ignored. That comes when the game is over or the agent joins again, so that
    it has any reward that came late.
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


class MultiAgentAdapter(gym.Env[Any, Any]):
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
        for holder, name in itertools.product(
            (game, game.unwrapped), ("action_masks", "action_mask")
        ):
            if callable(method := getattr(holder, name, None)):
                self.action_masks = functools.partial(self._mask_from, method)
                break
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
        if not self.rules.agents:
            raise EnvError("`agents` is empty after reset(), so nobody can play")
        self._seats: dict[Hashable, int] = {agent: n for n, agent in enumerate(self._agents)}
        self._playing: dict[Hashable, Any] = {}  # Each agent that has had a turn, and what it saw.
        self._left: dict[Hashable, tuple[Any, bool, bool, Any]] = {}  # What its last turn shows.
        self.is_over = False  # Apart from last turns.
        self._owed: dict[Hashable, float] = {}
        self.returns: dict[int, float] = {}  # Of each seat that has taken part.
        self.length = 0  # Actions.
        observation, *_, info = self._next_turn()
        return observation, info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        if not self._turn.has_ended:
            self.length += 1
            self.rules.step(action)
            self._add_rewards()
        return self._next_turn()

    def score(self, seat: int | None = None) -> float:
        """One seat's return so far, or the mean of all."""
        return self.returns.get(seat, 0.0) if seat is not None else self._mean(None)

    def lead_of(self, seat: int) -> float:
        return self.score(seat) - self._mean(without=seat)

    def render(self) -> Any:
        return self.game.render()

    def close(self) -> None:
        self.game.close()

    def _mask_from(self, method: Callable[..., Any]) -> Any:
        """It may take the agent, or give the mask of whoever is to move, or one for each agent."""
        if inspect.signature(method).parameters:
            return method(self._mover)
        mask = method()
        return mask.get(self._mover, mask) if isinstance(mask, dict) else mask

    def _mean(self, without: int | None) -> float:
        return float(np.mean([x for seat, x in self.returns.items() if seat != without] or 0))

    def _add_rewards(self) -> None:
        for agent, reward in self.rules.rewards.items():
            if agent in self._seats or agent in self.rules.agents:
                number = as_number(reward)
                self._owed[agent] = self._owed.get(agent, 0.0) + number
                if number:  # It counts even if the agent has left, or never gets a turn.
                    seat = self._seats.setdefault(agent, len(self._seats))
                    self.returns[seat] = self.returns.get(seat, 0.0) + number

    def _next_turn(self) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        rules = self.rules
        if not self.is_over:
            self._retire()
        self._mover = agent = next(iter(self._left)) if self.is_over else rules.agent_selection
        seat, is_first = self._seats.setdefault(agent, len(self._seats)), agent not in self._playing
        self.returns.setdefault(seat, 0.0)
        if agent in self._left:
            observation, terminated, truncated, info = self._left.pop(agent)
            self._playing.pop(agent, None)
        else:
            self._playing[agent] = observation = rules.observe(agent)
            terminated, truncated, info = False, False, rules.infos.get(agent)
        self._turn = Turn(seat, is_first, terminated, truncated)
        reward, is_last = self._owed.pop(agent, 0.0), self.is_over and not self._left
        return observation, reward, is_last, False, {**(info or {}), TURN: self._turn}

    def _retire(self) -> None:
        """Note the agents that have ended, or that the game has simply taken out."""
        rules = self.rules

        def has_ended(agent: Hashable) -> bool:
            return bool(rules.terminations.get(agent) or rules.truncations.get(agent))

        while True:
            present = set(rules.agents)
            self.is_over = all(map(has_ended, present))
            for agent in dict.fromkeys([*self._playing, *rules.agents]):
                if agent not in self._left and (agent not in present or has_ended(agent)):
                    can_observe = agent in present or isinstance(rules, InTurns)
                    self._left[agent] = self._last_turn_of(agent, can_observe)
            if self.is_over or not has_ended(rules.agent_selection):
                return
            rules.step(None)
            if present <= set(rules.agents):
                raise EnvError("step(None) must take an agent that has ended out of `agents`")

    def _last_turn_of(self, agent: Hashable, can_observe: bool) -> tuple[Any, bool, bool, Any]:
        observation = self.rules.observe(agent) if can_observe else None
        if observation is None:  # One that never had a turn may borrow any.
            observation = self._playing.get(agent, next(iter(self._playing.values()), None))
        truncated = bool(self.rules.truncations.get(agent))
        terminated = bool(self.rules.terminations.get(agent)) or not truncated
        return observation, terminated, truncated, self.rules.infos.get(agent)
