"""`arcade:gym-core.Dots-v0`: a game whose pictures and rewards tell exactly what it did."""

import os
import time
from pathlib import Path

import gymnasium as gym
import numpy as np

LENGTH = 20


class Dots(gym.Env):
    """Red is the step, green the last action, blue the seed. Step n pays n.

    It hangs in `step` or `reset` for as long as `control` has a file such as `reset.hang`.
    """

    observation_space = gym.spaces.Box(0, 255, (24, 32, 3), np.uint8)
    action_space = gym.spaces.Discrete(3)
    metadata = {"render_modes": [], "render_fps": 100}

    def __init__(self, control=os.devnull):
        self._control, self._seed = Path(control), 0

    def reset(self, *, seed=None, options=None):
        self._hang_if_told("reset")
        self._steps, self._seed = 0, self._seed if seed is None else seed % 256
        return self._picture(0), {}

    def step(self, action):
        self._hang_if_told("step")
        self._steps += 1
        return self._picture(action), self._steps, self._steps == LENGTH, False, {}

    def _picture(self, action):
        return np.full((24, 32, 3), (self._steps, action, self._seed), np.uint8)

    def _hang_if_told(self, place):
        while (self._control / f"{place}.hang").exists():
            time.sleep(0.01)


gym.register("Dots-v0", Dots)
gym.register("ShortDots-v0", Dots, max_episode_steps=5)
