"""Goal environments, and tasks for demonstrations and curricula."""

import os
import signal

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary

KEYS = ("observation", "achieved_goal", "desired_goal")


class Bits(gym.Env):
    """Flip bits until they match the goal. Each step short of that costs 1."""

    def __init__(self, bits=20, takes_batches=True, bonus=0.0):
        self.observation_space = Dict(dict.fromkeys(KEYS, MultiBinary(bits)))
        self.action_space = Discrete(bits)
        self._bits, self._axis, self._bonus = bits, -1 if takes_batches else None, bonus

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._state, self._goal = self.np_random.integers(2, size=(2, self._bits), dtype=np.int8)
        self._steps = 0
        return self._observe(), {}

    def step(self, action):
        self._state[action] ^= 1
        self._steps += 1
        reward = float(self.compute_reward(self._state, self._goal, {}))
        is_late, info = self._steps >= self._bits, {"is_success": reward == 0}
        return self._observe(), reward + self._bonus, reward == 0, is_late, info

    def compute_reward(self, achieved, desired, info):
        return -np.any(achieved != desired, axis=self._axis).astype(np.float32)

    def _observe(self):
        return dict(zip(KEYS, map(np.copy, (self._state, self._state, self._goal)), strict=True))


class Level(gym.Env):
    """Every episode takes five steps and returns `level`. A step may end the process."""

    action_space = Discrete(2)

    def __init__(self, level=1, size=1, fatal_step=0):
        self.observation_space = Box(-1, 1, (size,))
        self._level, self._fatal_step, self._steps = level, fatal_step, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._left = 5
        return self._observe(), {}

    def step(self, action):
        self._left, self._steps = self._left - 1, self._steps + 1
        if self._steps == self._fatal_step:
            os.kill(os.getpid(), signal.SIGKILL)
        return self._observe(), self._level * (not self._left), not self._left, False, {}

    def _observe(self):
        return self.np_random.uniform(-1, 1, self.observation_space.shape).astype(np.float32)


def pump(observation):
    """MountainCar: push the way that the car is going."""
    return 2 if observation[1] > 0 else 0
