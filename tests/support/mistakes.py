"""A cue task, and the mistakes that users have made with environments like it."""

import time

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Discrete

SIMULATOR = {}  # The state of a simulator that has one for each process.


class Cues(gym.Env):
    """Ten steps. Each shows one of four cues, and pays 1 for naming it: 2.5 is chance."""

    action_space = Discrete(4)

    def __init__(self, mistake="", sees="vector"):
        self._mistake, self._sees = mistake, sees
        self._state = SIMULATOR if mistake.startswith("shared") else {}
        is_seedable = not mistake.endswith("unseeded")
        self._rng = None if is_seedable else np.random.default_rng()
        self.observation_space = {
            "vector": Box(0, 1, (4,)),
            "picture": Box(0, 255, (40, 40, 3), np.uint8),
            "floats": Box(0, 1, (40, 40, 3)),
        }[sees]
        if mistake == "wide":
            self.action_space = Box(-1e6, 1e6, (1,))
        if mistake == "slow":
            time.sleep(1000)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._state["step"] = 0
        return self._observe(), {}

    def step(self, action):
        self._state["step"] += 1
        reward = float(np.all(action == self._state["cue"])) * (self._mistake != "no reward")
        reward = -1.0 if self._mistake == "same reward" else reward
        is_over = self._state["step"] >= 10 and self._mistake != "endless"
        return self._observe(), reward, False, is_over, {}

    def _observe(self):
        draw = np.random.randint if self._mistake == "global" else None
        self._state["cue"] = cue = int((draw or (self._rng or self.np_random).integers)(4))
        if self._sees == "vector":
            return np.full(4, 0.1, np.float32) if self._mistake == "blind" else np.eye(4)[cue]
        picture = np.full((40, 40, 3), 30, np.uint8)
        picture[20 * (cue // 2) :][:20, 20 * (cue % 2) :][:, :20, cue % 3] = 200
        return picture / 255 if self._mistake == "dim" else picture


class Skewed(Cues):
    """One cue is commoner than the others, so even a blind agent improves."""

    def _observe(self):
        self._state["cue"] = cue = int(self.np_random.choice(4, p=[0.55, 0.15, 0.15, 0.15]))
        return np.eye(4)[cue]


def stacked(as_channels=False):
    env = gym.wrappers.FrameStackObservation(Cues(sees="picture"), 4)
    if not as_channels:
        return env
    space = Box(0, 255, (40, 40, 12), np.uint8)
    return gym.wrappers.TransformObservation(env, np.dstack, space)


class Alone(Cues):
    """Like a simulator that takes a fixed port."""

    is_open = False

    def __init__(self):
        if Alone.is_open:
            raise OSError("the port is taken")
        super().__init__()
        Alone.is_open = True

    def close(self):
        Alone.is_open = False


gym.register("Cues-v0", entry_point=Cues)
gym.register("Stacked-v0", entry_point=stacked)
gym.register("Alone-v0", entry_point=Alone)
