"""The numbers that an episode leaves behind, beside its return."""

import contextlib
from typing import Any

import gymnasium as gym
import numpy as np

from a3c_trainer.environments.spaces import Env
from a3c_trainer.rl.trajectory import MAX_INFO_KEY, MAX_INFO_KEYS, MAX_MAGNITUDE


class GameReturn(gym.Wrapper[Any, Any, Any, Any]):
    """Below the wrappers, it sums the rewards that they may change."""

    def __init__(self, env: Env) -> None:
        super().__init__(env)
        self.game_return = self
        self.total, self.has_differed = 0.0, False

    def reset(self, **kwargs: Any) -> Any:
        self.total = 0.0
        return self.env.reset(**kwargs)

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        with contextlib.suppress(TypeError, ValueError, IndexError):  # The check will name it.
            self.total += float(np.asarray(result[1]).item())
        return result


def of_episode(env: Env, last_info: Any, score: float) -> dict[str, float]:
    """The first numbers and booleans in `last_info`, and the game's own return if it has one."""
    entries = dict(last_info) if isinstance(last_info, dict) else {}
    for key in env.unwrapped.metadata.get("diagnostics_in_info", ()):
        entries.pop(key, None)
    if env.has_wrapper_attr("game_return"):
        own = env.get_wrapper_attr("game_return")
        if isinstance(own, GameReturn):
            own.has_differed |= not np.isclose(own.total, score, atol=0)
            entries = {"game_return": own.total, **entries} if own.has_differed else entries
    found = {}
    for key, value in entries.items():
        if isinstance(value, np.ndarray | np.generic) and value.size == 1:
            value = value.item()
        is_name = isinstance(key, str) and 0 < len(key) <= MAX_INFO_KEY and key.isprintable()
        if is_name and isinstance(value, int | float) and abs(value) <= MAX_MAGNITUDE:
            found[str(key)] = value
    return dict(list(found.items())[: MAX_INFO_KEYS + 1])  # One more, so that the run can warn.
