"""An environment with action masks, and the wrappers and factories that tests name."""

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete


class Picky(gym.Env):
    """It raises on a forbidden action. Its observation does not tell which those are.

    Each of four steps forbids one of three actions, and pays the number of the action that is
    taken. So the best return is 4 * 5 / 3 on average, and random play gets 4.
    """

    def __init__(self, source="info", choices=1, fault=None):
        self._source, self._choices, self._fault = source, choices, fault
        self.action_space = (
            Discrete(3, start=1) if choices == 1 else MultiDiscrete([3, 2], start=[1, 0])
        )
        self.observation_space = Discrete(5)
        if source == "observation":
            self.observation_space = Dict(
                step=Discrete(5), action_mask=MultiBinary(2 * choices + 1)
            )
        if source == "method":
            self.action_masks = lambda: [bool(x) for x in self._mask]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._step, self._is_perfect = 0, True
        return self._show()

    def step(self, action):
        chosen = np.ravel(action)[0] - 1
        assert self._mask[chosen] and (self._choices == 1 or self._mask[3 + action[1]]), "illegal"
        self._step += 1
        self._is_perfect &= chosen == np.flatnonzero(self._mask[:3])[-1]
        observation, info = self._show()
        info |= {"is_success": self._is_perfect, "steps": np.int64(self._step), "name": "text"}
        return observation, float(chosen), self._step == 4, False, info

    def _show(self):
        forbidden = self.np_random.integers([3, 2])
        pieces = [np.int8(np.arange(n) != x) for n, x in zip((3, 2), forbidden, strict=True)]
        self._mask = np.concatenate(pieces[: self._choices]) * np.int8(self._step < 4)
        self._mask = {"empty": 0 * self._mask, "indices": np.array([0, 2])}.get(
            self._fault, self._mask
        )
        if self._source == "observation":
            return {"step": self._step, "action_mask": self._mask}, {}
        mask = self._mask if self._choices == 1 else (self._mask[:3], self._mask[3:])
        return self._step, {"action_mask": mask} if self._source == "info" else {}


def make(length=7):
    return gym.make("CartPole-v1", max_episode_steps=length)


def doubled(env):
    return gym.wrappers.TransformReward(env, lambda reward: 2 * reward)


def plus_one(env):
    return gym.wrappers.TransformReward(env, lambda reward: reward + 1)


def forgetful(env):
    gym.Wrapper(env)


gym.register("Picky-v0", entry_point=Picky)


class Trader(gym.Env):
    """One step, which pays the number of a choice times an amount. It raises on a forbidden one."""

    action_space = Dict(amount=Box(0, 1, (1,)), move=Discrete(3))

    def __init__(self, name="mask", is_nested=False, size=3):
        self._name, self._is_nested, self._size = name, is_nested, size
        mask = Dict(move=MultiBinary(size)) if is_nested else MultiBinary(size)
        self.observation_space = Dict({"day": Discrete(1), name: mask})

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._mask = np.int8(np.arange(self._size) != self.np_random.integers(3))
        self._seen = {"day": 0, self._name: {"move": self._mask} if self._is_nested else self._mask}
        return self._seen, {}

    def step(self, action):
        assert self._size != 3 or self._mask[action["move"]], "illegal"
        return self._seen, action["move"] * action["amount"].item(), True, False, {}


class Cued(gym.Env):
    """It shows one of three places, and after a step two. Neither says what is allowed."""

    observation_space, action_space = Dict(mask=MultiBinary(3)), Discrete(3)

    def reset(self, *, seed=None, options=None):
        return {"mask": np.int8([0, 1, 0])}, {}

    def step(self, action):
        return {"mask": np.int8([1, 1, 0])}, 0.0, False, True, {}
