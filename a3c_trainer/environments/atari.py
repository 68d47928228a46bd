"""What is done at the emulator itself, below any wrapper: no-op starts, and pooling frames."""

from typing import Any

import cv2
import gymnasium as gym
import numpy as np
from ale_py import Action
from ale_py.env import AtariEnv

GREY = np.array([[0.2989, 0.587, 0.114]], np.float32)  # How the emulator mixes red, green and blue.


class Console(gym.Wrapper[Any, Any, Any, Any]):
    """The game itself goes on exactly as it would without pooling."""

    env: AtariEnv

    def __init__(self, env: AtariEnv, max_pool: bool, noop_max: int) -> None:
        super().__init__(env)
        self.pools, self._noop_max = max_pool and skips_frames(env), noop_max

    def reset(self, **kwargs: Any) -> tuple[Any, Any]:
        env = self.env
        observation, info = env.reset(**kwargs)
        if not self._noop_max:
            return observation, info
        for _ in range(env.np_random.integers(self._noop_max + 1)):
            env.ale.act(Action.NOOP)
            if env.ale.game_over():
                env.ale.reset_game()
        return env._get_obs(), info | env._get_info()

    def step(self, action: Any) -> Any:
        """Games draw some objects only in every other frame, so take the brighter of two."""
        env, usual = self.env, self.env._frameskip
        if not self.pools:
            return env.step(action)
        skip = usual if isinstance(usual, int) else int(env.np_random.integers(*usual))
        try:
            env._frameskip = skip - 1
            earlier, earned, *_ = env.step(action)
            env._frameskip = 1
            later, reward, *rest = env.step(action)
        finally:
            env._frameskip = usual
        if later.ndim == 2:
            return np.maximum(earlier, later), earned + reward, *rest
        was_brighter = cv2.compare(in_grey(earlier), in_grey(later), cv2.CMP_GT)
        return cv2.copyTo(earlier, was_brighter, later), earned + reward, *rest


def skips_frames(env: AtariEnv) -> bool:
    """And shows the screen."""
    return bool(np.min(env._frameskip) > 1) and len(env.observation_space.shape or ()) > 1


def in_grey(frame: Any) -> Any:
    return cv2.transform(frame, GREY)
