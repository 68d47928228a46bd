"""A PettingZoo game as one Gymnasium environment, in which each step is one agent's turn."""

import collections
import copy
import functools
import inspect
import itertools
import sys
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from a3c_trainer.environments.cast import Cast
from a3c_trainer.environments.parallel import InTurns
from a3c_trainer.environments.rewards import as_number
from a3c_trainer.errors import EnvError
from a3c_trainer.settings.groups import Environment

TURN, STATE = "a3c_trainer.turn", "a3c_trainer.state"  # Keys of `info`.


class Turn(NamedTuple):
    """Whose the observation and the reward are. An agent that has ended gets one last turn, in
    which its action is ignored. That comes when the game is over or the agent joins again, so that
    it has any reward that came late.
    """

    agent: Any  # Its number in this episode.
    role: Any
    seat: Any  # In its role.
    side: Any
    is_first: Any  # Of this agent's episode.
    terminated: Any
    truncated: Any

    @property
    def has_ended(self) -> Any:
        return self.terminated | self.truncated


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

    turn: Turn
    state_size = 0  # If it has one, the `info` of each turn has the state.

    def __init__(self, game: Any) -> None:
        self.game = game  # As the user knows it.

    def lay(self, game: Any, settings: Environment) -> None:
        """With the game as it is after any wrappers. Its spaces are those of `settings.role`."""
        self.metadata = dict(getattr(game, "metadata", {}))
        self.render_mode = getattr(game, "render_mode", None)
        self._take(game)
        if not hasattr(game, "possible_agents"):
            game.reset()
        self._agents = list(getattr(game, "possible_agents", None) or game.agents)
        spaces = {x: (game.observation_space(x), game.action_space(x)) for x in self._agents}
        self.cast = Cast(spaces, settings)
        self.observation_space, self.action_space = self.cast.spaces[settings.role]
        self._moves_in_rounds = self.rules is not game or self.metadata.get("is_parallelizable")

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        self.rules.reset(seed=seed)
        if not self.rules.agents:
            raise EnvError("`agents` is empty after reset(), so nobody can play")
        self._numbers: dict[Hashable, int] = {agent: n for n, agent in enumerate(self._agents)}
        self._playing: dict[Hashable, Any] = {}  # Each agent that has had a turn, and what it saw.
        self._left: dict[Hashable, tuple[Any, bool, bool, Any]] = {}  # What its last turn shows.
        self.is_over = False  # Apart from last turns.
        self._owed: dict[Hashable, float] = {}
        self.returns: dict[str, float] = {}  # Of each agent that has taken part.
        self._state: Any = None
        self.turns = collections.Counter[str]()  # In which each agent has acted.
        observation, *_, info = self._next_turn()
        return observation, info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        if not self.turn.has_ended:
            self.turns[str(self.mover)] += 1
            self.rules.step(action)
            self._add_rewards()
        return self._next_turn()

    def state(self) -> Any:
        """The game's, flat. It is None if it has none."""
        try:
            return np.ravel(np.array(self.game.state(), np.float32))
        except Exception:  # Few games expect the call, least of all once an agent has left.
            return None

    def resampled(self, rng: np.random.Generator) -> "MultiAgentAdapter":
        """A copy, in which all that the mover cannot see is drawn again."""
        other, game = copy.copy(self), self.game.resample(self.mover, rng)
        if not is_game(game) or game.unwrapped is self.game.unwrapped:
            raise EnvError(f"resample() returned {game!r:.80}, and not a new copy of the game")
        other._take(game)
        if isinstance(other.rules, InTurns):
            other.rules.take_over(first=self.mover)
        for name in ("_numbers", "_playing", "_left", "_owed", "returns", "turns"):
            setattr(other, name, copy.copy(getattr(self, name)))
        return other

    def render(self) -> Any:
        return self.game.render()

    def close(self) -> None:
        self.game.close()

    def _take(self, game: Any) -> None:
        from pettingzoo import ParallelEnv

        self.game, self.rules = game, InTurns(game) if isinstance(game, ParallelEnv) else game
        holders, names = (game, game.unwrapped), ("action_masks", "action_mask")
        for holder, name in itertools.product(holders, names):
            if callable(method := getattr(holder, name, None)):
                self.action_masks = functools.partial(self._mask_from, method)
                break

    def _mask_from(self, method: Callable[..., Any]) -> Any:
        """It may take the agent, or give the mask of whoever is to move, or one for each agent."""
        if inspect.signature(method).parameters:
            return method(self.mover)
        mask = method()
        return mask.get(self.mover, mask) if isinstance(mask, dict) else mask

    def _add_rewards(self) -> None:
        for agent, reward in self.rules.rewards.items():
            if agent in self._numbers or agent in self.rules.agents:
                number = as_number(reward)
                self._owed[agent] = self._owed.get(agent, 0.0) + number
                if number:  # It counts even if the agent has left, or never gets a turn.
                    self._numbers.setdefault(agent, len(self._numbers))
                    self.returns[str(agent)] = self.returns.get(str(agent), 0.0) + number

    def _next_turn(self) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        rules = self.rules
        if not self.is_over:
            self._retire()
        self.mover = agent = next(iter(self._left)) if self.is_over else rules.agent_selection
        number = self._numbers.setdefault(agent, len(self._numbers))
        place, is_first = self.cast.place_of(str(agent)), agent not in self._playing
        self.returns.setdefault(str(agent), 0.0)
        if agent in self._left:
            observation, terminated, truncated, info = self._left.pop(agent)
            self._playing.pop(agent, None)
        else:
            self._playing[agent] = observation = rules.observe(agent)
            terminated, truncated, info = False, False, rules.infos.get(agent)
        info = {**(info or {}), TURN: Turn(number, *place, is_first, terminated, truncated)}
        if self.state_size:
            goes_on = self._state is not None and self._moves_in_rounds and number > self.turn.agent
            info[STATE] = self._state = self._state if goes_on else self._checked_state()
        self.turn = info[TURN]
        reward, is_last = self._owed.pop(agent, 0.0), self.is_over and not self._left
        return observation, reward, is_last, False, info

    def _checked_state(self) -> Any:
        """If it has none of that size now, as when an agent has left, the last one stands."""
        if (state := self.state()) is not None and state.size == self.state_size:
            return state
        if self._state is None:
            raise EnvError(
                f"state() gave no array of {self.state_size} numbers after reset(): train with "
                "--no-central-critic"
            )
        return self._state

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
        observation = self._playing.get(agent) if observation is None else observation
        if observation is None:  # It never had a turn, so nothing is learned from this.
            role = self.cast.place_of(str(agent)).role
            observation = self.cast.spaces[role].observation_space.sample()
        truncated = bool(self.rules.truncations.get(agent))
        terminated = bool(self.rules.terminations.get(agent)) or not truncated
        return observation, terminated, truncated, self.rules.infos.get(agent)
