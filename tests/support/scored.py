"""Tasks whose true scores are known, and that tempt a trainer to report others."""

import random
import time

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, Text


class Lottery(gym.Env):
    """Whatever the agent does, 70% of episodes pay 1 after 5 steps, and the rest 0 after 1,000."""

    observation_space = Box(0, 1, (2,))
    action_space = Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._wins = self.np_random.random() < 0.7
        self._left = 5 if self._wins else 1000
        return self.np_random.random(2, np.float32), {}

    def step(self, action):
        self._left -= 1
        is_over = not self._left
        return (
            self.np_random.random(2, np.float32),
            float(is_over and self._wins),
            is_over,
            False,
            {},
        )


class Steady(gym.Env):
    """Pays `pay` on each step, for `length` steps or for ever."""

    observation_space = Box(0, 1, (2,))
    action_space = Box(-1, 1, (1,))

    def __init__(self, pay=1.0, length=4, pause=0.0, token=""):
        self._pay, self._length, self._pause = pay, length, pause

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._step = 0
        return self.np_random.random(2, np.float32), {}

    def step(self, action):
        self._step += 1
        if self._pause:
            time.sleep(self._pause)
        return (
            self.np_random.random(2, np.float32),
            self._pay,
            self._step == self._length,
            False,
            {},
        )


class Gauge(gym.Env):
    """Ten steps with one of four cues, shown as 100 to 400. Naming it pays 1."""

    observation_space = Box(0, 500, (1,))
    action_space = Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._cue, self._step = int(self.np_random.integers(4)), 0
        return np.float32([100 + 100 * self._cue]), {}

    def step(self, action):
        self._step += 1
        seen = np.float32([100 + 100 * self._cue])
        return seen, float(action == self._cue), self._step == 10, False, {}


class Holder(gym.Env):
    """It normalises inside its constructor, and then clips."""

    action_space = Discrete(4)
    observation_space = Box(-3, 3, (1,))

    def __init__(self):
        self._inner = gym.wrappers.NormalizeObservation(Gauge())

    def reset(self, *, seed=None, options=None):
        return self._inner.reset(seed=seed)[0].clip(-3, 3), {}

    def step(self, action):
        observation, *rest = self._inner.step(action)
        return observation.clip(-3, 3), *rest


class Aim(gym.Env):
    """Ten steps. Each shows one of four cues, and pays 1 for an action near that cue's mark."""

    observation_space = Discrete(4)

    def __init__(self, bound=100.0, scale=1.0):
        self.action_space, self._scale = Box(-bound, bound, (1,)), scale

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._cue, self._step = int(self.np_random.integers(4)), 0
        return self._cue, {}

    def step(self, action):
        reward = float(abs(action[0] / self._scale - (self._cue - 1.5)) < 0.5)
        self._cue, self._step = int(self.np_random.integers(4)), self._step + 1
        return self._cue, reward, False, self._step == 10, {}


class Dice(gym.Env):
    """Shows and pays a random number on each of three steps, drawn in the way that `how` names."""

    observation_space = Box(0, 1, (1,), np.float64)
    action_space = Discrete(2)

    def __init__(self, how):
        self._how = how
        generator = np.random.default_rng(0)
        if how == "global":
            np.random.seed(0)
        self._source = {
            "generator": {"deep": [generator]},
            "legacy": np.random.RandomState(0),
            "python": random.Random(0),
        }.get(how)
        self._hidden = lambda: generator.random()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if self._how == "forgetful":
            self._source = np.random.default_rng(seed)
        self._step = 0
        return self._draw(), {}

    def step(self, action):
        self._step += 1
        return (seen := self._draw()), seen[0], self._step == 3, False, {}

    def _draw(self):
        if self._how == "hidden":
            return np.array([self._hidden()])
        source = self._source["deep"][0] if self._how == "generator" else self._source
        return np.array(
            [(np.random if self._how == "global" else source or self.np_random).random()]
        )


class Sign(gym.Env):
    observation_space = Dict(words=Text(8), level=Discrete(2))
    action_space = Discrete(2)

    def __init__(self, words):
        self._seen = {"words": words, "level": 0}

    def reset(self, *, seed=None, options=None):
        return self._seen, {}


class Zeroed(gym.ObservationWrapper):
    def observation(self, observation):
        return 0 * observation


class Halved(gym.ObservationWrapper):
    def observation(self, observation):
        return observation / 2


class Doubled(gym.RewardWrapper):
    def reward(self, reward):
        return 2 * reward


def long_limit():
    return gym.wrappers.TimeLimit(Steady(length=None), 27_010)


class Normalised(gym.ObservationWrapper):
    """As a user would write it. It may forget all at each reset, and then its mean is the cue."""

    def __init__(self, env, forgets=False):
        super().__init__(env)
        self.observation_space, self._forgets = Box(-np.inf, np.inf, (1,)), forgets
        self.n, self.running_mean, self._m2 = 0, 0.0, 1.0

    def reset(self, **kwargs):
        if self._forgets:
            self.n, self.running_mean, self._m2 = 0, 0.0, 1.0
        return super().reset(**kwargs)

    def observation(self, observation):
        self.n += 1
        shift = observation - self.running_mean
        self.running_mean = self.running_mean + shift / self.n
        self._m2 = self._m2 + shift * (observation - self.running_mean)
        return np.float32((observation - self.running_mean) / np.sqrt(self._m2 / self.n))


def forgetful(env):
    return Normalised(env, forgets=True)
