"""A user's own environment and network. tests/logs/format-4/dict was trained on it."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Beacon(gym.Env):
    """One of three lamps is lit. Name it, or the next one if the switch is on."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 50}
    action_space = spaces.Discrete(3)
    observation_space = spaces.Dict(
        {
            "camera": spaces.Box(0, 255, (24, 24, 3), np.uint8),
            "panel": spaces.Box(0, 1, (2,), np.float32),
        }
    )

    def __init__(self, length=20, breaks_at=None, render_mode=None):
        self.length, self.breaks_at, self.render_mode = length, breaks_at, render_mode

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.observe(), {}

    def step(self, action):
        self.time += 1
        if self.time == self.breaks_at:
            raise OSError("the lamp has blown")
        reward = float(action == (self.lamp + self.switch) % 3)
        return self.observe(), reward, self.time == self.length, False, {}

    def observe(self):
        self.lamp, self.switch = self.np_random.integers([3, 2])
        panel = np.array([self.switch, self.time / self.length], np.float32)
        return {"camera": self.render(), "panel": panel}

    def render(self):
        picture = np.zeros((24, 24, 3), np.uint8)
        picture[4:20, 8 * self.lamp : 8 * self.lamp + 8, self.lamp] = 255
        return picture


def network(observations):
    from keras import layers

    return layers.Dense(7, activation="tanh")(observations)


if "Beacon-v0" not in gym.registry:
    gym.register("Beacon-v0", entry_point=Beacon)
