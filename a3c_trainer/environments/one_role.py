"""A game of several roles as a plain environment of one, for a launch's trials and an export's."""

from typing import Any

import gymnasium as gym
import msgspec
import numpy as np

from a3c_trainer.environments import masks
from a3c_trainer.environments.actions import Actions
from a3c_trainer.environments.multi_agent import TURN
from a3c_trainer.environments.spaces import Env, rows_of
from a3c_trainer.errors import EnvError
from a3c_trainer.settings.groups import Environment

MAX_WAIT = 100_000  # Turns of the other roles.


class OneRole(gym.Wrapper[Any, Any, Any, Any]):
    """The other roles play at random."""

    def __init__(self, env: Env, settings: Environment) -> None:
        super().__init__(env)
        self._settings, self._cast = settings, env.get_wrapper_attr("cast")
        self._rng = np.random.default_rng()
        self._others: dict[int, tuple[Actions, masks.Masks | None]] = {}

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        self._rng = self._rng if seed is None else np.random.default_rng([seed, 5])
        self._last: Any = None  # Its observation and info.
        self._is_over = False
        observation, _, _, _, info = self._own_turn(*self.env.reset(seed=seed))
        return observation, info

    def step(self, action: Any) -> Any:
        if self._is_over:  # It was so before the role's first move.
            return self._last[0], 0.0, True, False, self._last[1]
        observation, reward, self._is_over, _, info = self.env.step(action)
        return self._own_turn(observation, info, reward)

    def _own_turn(self, observation: Any, info: Any, reward: Any = 0.0) -> Any:
        for _ in range(MAX_WAIT):
            if info[TURN].role == self._settings.role:
                self._last = observation, info
                return observation, reward, self._is_over, False, info
            if self._is_over and self._last:
                return self._last[0], 0.0, True, False, self._last[1]
            if self._is_over:
                (observation, info), self._is_over = self.env.reset(), False
            else:
                action = None if info[TURN].has_ended else self._random(observation, info)
                observation, reward, self._is_over, _, info = self.env.step(action)
        name = self._cast.roles[self._settings.role].name
        raise EnvError(f"the role {name} had no turn in {MAX_WAIT:,} random moves")

    def _random(self, observation: Any, info: Any) -> Any:
        if (role := info[TURN].role) not in self._others:
            view: Env = gym.Wrapper(self.env)
            view.observation_space, view.action_space = self._cast.spaces[role]
            source, name = masks.find(view, observation, info, may_guess=True)
            own = msgspec.structs.replace(Environment(), mask_source=source, mask_name=name)
            found = masks.Masks(view.action_space, own) if source else None
            self._others[role] = Actions(view.action_space, own), found
        actions, mask = self._others[role]
        allowed = mask.row_of(self.env, observation, info) if mask else None
        return rows_of(actions.space, actions(actions.random(1, allowed, self._rng)))[0]
