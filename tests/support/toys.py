"""Small environments whose right answers are known, with every kind of space."""

import os
import threading
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple


def _lit(shape, where, low=0, high=255, dtype=np.uint8):
    image = np.full(shape, low, dtype)
    image[where] = high
    return image


# A space, and how a cue of 0 or 1 looks in it.
OBSERVATIONS = {
    "vector": (Box(-np.inf, np.inf, (2,)), lambda c: np.float32([c, 7])),
    "tiny": (Box(-1, 1, (2, 1)), lambda c: np.float32([[c * 1e-9], [0]])),
    "far": (Box(0, 1e9, ()), lambda c: 3e6 + 100.0 * c),
    "discrete": (Discrete(3, start=-1), lambda c: c - 1),
    "multi_discrete": (MultiDiscrete([2, 4], start=[5, 0]), lambda c: np.array([5 + c, 3])),
    "multi_binary": (MultiBinary([2, 2]), lambda c: np.int8([[1, 0], [c, 0]])),
    "tuple": (Tuple([Discrete(2), Box(0, 1, (1,))]), lambda c: (c, np.ones(1, np.float32))),
    "grey": (Box(0, 255, (20, 30), np.uint8), lambda c: _lit((20, 30), slice(10 * c, 10 * c + 9))),
    "oblong": (Box(0, 255, (20, 160), np.uint8), lambda c: _lit((20, 160), (..., 7 + 80 * c))),
    "dim": (Box(0, 1, (9, 9, 1), np.uint8), lambda c: _lit((9, 9, 1), 4 * c, high=1)),
    # Red or green, which are the same grey.
    "colour": (Box(0, 255, (96, 90, 3), np.uint8), lambda c: _lit((96, 90, 3), (..., c))),
    "first": (Box(-1, 1, (3, 16, 24)), lambda c: _lit((3, 16, 24), (c, 5), -1, 1, np.float32)),
    "grid": (Box(0, 10, (3, 3, 2), np.uint8), lambda c: _lit((3, 3, 2), (1, 1, 0), 2, 5 + c)),
    "planes": (Box(0, 1, (7, 6, 6), bool), lambda c: _lit((7, 6, 6), (3 * c, 2, 4), 0, 1, bool)),
    "two_cameras": (
        Tuple([Box(0, 255, (12, 12), np.uint8)] * 2),
        lambda c: (_lit((12, 12), 1), _lit((12, 12), 6 * c)),
    ),
    "dict": (
        Dict(
            camera=Box(0, 255, (12, 12, 3), np.uint8), more=Dict(a=Discrete(2), b=Box(0, 1, (2,)))
        ),
        lambda c: {"camera": _lit((12, 12, 3), c), "more": {"a": 1, "b": np.zeros(2, np.float32)}},
    ),
}
# A space, and whether an action is right for a cue.
ACTIONS = {
    "discrete": (Discrete(3, start=-1), lambda a, c: a == c - 1),
    "multi_discrete": (
        MultiDiscrete([[2], [3]], start=[[4], [-1]]),
        lambda a, c: a.tolist() == [[4 + c], [1]],
    ),
    "multi_binary": (MultiBinary(2), lambda a, c: a.tolist() == [c, 1 - c]),
    "bounded": (Box(100, 900, (1, 1)), lambda a, c: abs(a.item() - 300 - 400 * c) < 100),
    "unbounded": (Box(-np.inf, np.inf, (1,)), lambda a, c: abs(a[0] + 1 - 2 * c) < 0.5),
    "part_bounded": (
        Box(np.float32([0, 0]), np.float32([np.inf, 1000])),
        lambda a, c: a[0] > 0.5 and (a[1] > 500) == c,
    ),
    "whole": (Box(0, 2, (1,), np.int64), lambda a, c: a[0] == 2 * c),
    "choice_and_amount": (
        Dict(move=Discrete(2, start=3), how=Tuple([Box(0, 10, (1,)), MultiBinary(1)])),
        lambda a, c: a["move"] == 3 + c and (a["how"][0][0] > 5) == c and a["how"][1][0] == 1,
    ),
}


class Cue(gym.Env):
    """One step: `offset`, and `scale` more for the action that matches what is shown."""

    def __init__(self, sees="vector", does="discrete", scale=1.0, offset=0.0):
        self.observation_space, self._show = OBSERVATIONS[sees]
        self.action_space, self._is_right = ACTIONS[does]
        self._scale, self._offset = scale, offset

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._cue = int(self.np_random.integers(2))
        return self._show(self._cue), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        reward = self._offset + self._scale * self._is_right(action, self._cue)
        return self._show(self._cue), reward, True, False, {}


class Recall(gym.Env):
    """Shows a cue at step 0, and pays 1 for repeating it at step 5. Guessing earns 0.5."""

    observation_space = Discrete(3)
    action_space = Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._cue, self._step = int(self.np_random.integers(2)), 0
        return self._cue, {}

    def step(self, action):
        is_due = self._step == 5
        self._step += 1
        return 2, float(is_due and action == self._cue), is_due, False, {}


class Stay(gym.Env):
    """Pays 1 a step until action 1 ends it. Draws itself red, with a white row that moves."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 25}
    observation_space = Discrete(1)
    action_space = Discrete(2)

    def __init__(self, render_mode=None, record=None):
        self.render_mode, self._record = render_mode, record
        print("a line that is no JSON")

    def reset(self, *, seed=None, options=None):
        self._step = 0
        return 0, {}

    def step(self, action):
        self._step += 1
        return 0, 1.0 - action, action == 1, False, {}

    def render(self):
        assert threading.current_thread() is threading.main_thread()
        if self._record:
            Path(self._record).write_text(str(os.getpid()))
        picture = _lit((63, 81, 3), (..., 0))
        picture[self._step % 20] = 255
        return picture


class Broken(Cue):
    """Breaks the contract in the way that `how` names."""

    def __init__(self, how):
        super().__init__("dict" if how == "key" else "discrete" if how == "range" else "vector")
        self._how = how
        match how:
            case "old_reset":
                self.reset = lambda: np.zeros(2)
            case "sequence":
                self.observation_space = Dict(words=gym.spaces.Sequence(Discrete(2)))
            case "actions":
                self.action_space = Dict(say=gym.spaces.Text(2))
            case "no_space":
                del self.observation_space

    def reset(self, *, seed=None, options=None):
        wrong = {"shape": np.zeros(3), "range": 2, "key": {"more": {}}, "text": ["a", "b"]}
        observation = wrong.get(self._how, super().reset(seed=seed)[0])
        return observation if self._how == "no_info" else (observation, {})

    def step(self, action):
        seen = np.zeros(2)
        wrong = {
            "old_step": (seen, 0.0, False, {}),
            "reward": (seen, [1, 2], False, False, {}),
            "flag": (seen, 0.0, [True, False], False, {}),
        }
        return wrong.get(self._how)


class NoEnv:
    pass


for env in (Cue, Recall, Stay, Broken, NoEnv):
    gym.register(f"{env.__name__}-v0", entry_point=env)
