"""One task as a plain environment, and as vector environments of every autoreset mode."""

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv


class Walk(gym.Env):
    """All that it does follows from its seed and its actions. It raises on a forbidden one."""

    observation_space = Dict(time=Discrete(9), trail=Box(-99, 99, (2,)))
    action_space = Discrete(3, start=1)

    def __init__(self, nan_at=None):
        self._nan_at, self._steps = nan_at, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._time, self._sum = 0, 0
        self._length, self._is_cut = self.np_random.integers([1, 0], [7, 2])
        return self._show()

    def step(self, action):
        assert self._mask[action - 1], "illegal"
        self._time, self._sum, self._steps = self._time + 1, self._sum + action, self._steps + 1
        observation, info = self._show()
        is_over = self._time == self._length
        reward = np.nan if self._steps == self._nan_at else 10.0 * self._time + action
        info |= {"sum": int(self._sum), "cost": 0.5 * action}
        return observation, reward, is_over and not self._is_cut, is_over and self._is_cut, info

    def _show(self):
        self._mask = np.int8(np.arange(3) != self.np_random.integers(3))
        trail = np.float32([self._sum, self.np_random.normal()])
        return {"time": self._time, "trail": trail}, {"action_mask": self._mask}


def walks(num_envs, mode="NextStep", is_declared=True, **kwargs):
    vector = SyncVectorEnv([lambda: Walk(**kwargs)] * num_envs, copy=False, autoreset_mode=mode)
    if not is_declared:
        return Undeclared(vector)
    return vector


class Undeclared(gym.vector.VectorEnv):
    def __init__(self, vector):
        self.num_envs, self.reset, self.step = vector.num_envs, vector.reset, vector.step
        self.single_observation_space = vector.single_observation_space
        self.single_action_space = vector.single_action_space


def normalised_poles(num_envs):
    return gym.wrappers.vector.NormalizeObservation(gym.make_vec("CartPole-v1", num_envs))


def no_batch(num_envs=5):
    return gym.make("CartPole-v1", max_episode_steps=num_envs)


def other_poles(num_envs, max_episode_steps):
    return gym.make_vec("CartPole-v1", num_envs, sutton_barto_reward=True)


class Asked(Walk):
    """Its masks are in no info."""

    def action_masks(self):
        return self._mask

    def _show(self):
        return super()._show()[0], {}


def asked_apart(num_envs):
    return AsyncVectorEnv([Asked] * num_envs, context="spawn")


class Listed(Undeclared):
    def __init__(self, num_envs):
        super().__init__(vector := walks(num_envs))
        self.reset = lambda **kwargs: (vector.reset(**kwargs)[0], [{}] * num_envs)


class Unmasked(Undeclared):
    def __init__(self, num_envs):
        super().__init__(vector := walks(num_envs))
        self.reset = lambda **kwargs: (vector.reset(**kwargs)[0], {})


def limited_poles(num_envs):
    return gym.make_vec("CartPole-v1", num_envs, "sync", max_episode_steps=77)


class Dice(gym.vector.VectorEnv):
    """Each episode is one throw, by a generator of its own that ignores every seed."""

    single_observation_space, single_action_space = Box(0, 1, (1,)), Discrete(2)

    def __init__(self, num_envs):
        self.num_envs, self._rng = num_envs, np.random.default_rng()

    def reset(self, *, seed=None, options=None):
        self._is_over = False
        return self._rng.random((self.num_envs, 1), np.float32), {}

    def step(self, actions):
        self._is_over, seen = not self._is_over, self._rng.random((self.num_envs, 1), np.float32)
        ends = np.full(self.num_envs, self._is_over)
        return seen, seen[:, 0] * ends, ends, ends & False, {}


class Levels(gym.Env):
    """Each episode pays the number of its level, and the levels come in turn."""

    observation_space, action_space, _level = Box(0, 1e6, (1,)), Discrete(2), 0

    def reset(self, *, seed=None, options=None):
        self._level += 1
        return np.float32([self._level]), {}

    def step(self, action):
        return np.float32([0]), self._level, True, False, {}


gym.register("Unmasked-v0", Walk, vector_entry_point=Unmasked)
CARTPOLE = "gymnasium.envs.classic_control.cartpole:CartPoleEnv"
gym.register("Unlike-v0", CARTPOLE, max_episode_steps=500, vector_entry_point=other_poles)
