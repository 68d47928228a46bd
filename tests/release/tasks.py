"""A user's tasks and algorithm, written from the docs of 04dbd42. Keep them as they are."""

import math
from typing import Annotated

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete

from a3c_trainer import Algorithm, setting

PICTURE = Box(0, 255, (16, 16, 3), np.uint8)
SPACES = {
    "planes": Box(0, 1, (6, 6, 5), bool),
    "codes": Box(0, 6, (4, 4, 2), np.uint8),
    "stack": Box(0, 255, (2, 16, 16, 3), np.uint8),
    "mixed": Dict(camera=PICTURE, panel=Box(0, 1, (3,))),
}


class Noise(gym.Env):
    """It shows noise, and pays for an action that follows the first number in it."""

    def __init__(self, sees, is_continuous=False):
        self.observation_space = SPACES[sees]
        self.action_space = Box(-9, 9, (1,)) if is_continuous else Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.observe(), {}

    def step(self, action):
        self.time += 1
        reward = -abs(float(np.ravel(action)[0]) - 2 * self.cue)
        return self.observe(), reward, False, self.time == 12, {"cost": 1.0}

    def observe(self):
        def drawn(box):
            values = self.np_random.integers(box.high.astype(int) + 1)
            self.cue = values.flat[0] > box.high.flat[0] / 2
            return values.astype(box.dtype)

        space = self.observation_space
        return (
            {key: drawn(space[key]) for key in space} if isinstance(space, Dict) else drawn(space)
        )


class Replaying(Algorithm):
    """It has a learner, a saved replay of its own, extras, and a head on the flat observation."""

    class Settings(Algorithm.Settings):
        cost_weight: Annotated[float, setting("of the cost", low=0)] = 0.1

    has_learner = True
    extras = {"cost": 0.0}
    defaults = {"any": {"rollout_length": 4, "total_envs": 2}}

    def __init__(self, settings, context):
        super().__init__(settings, context)
        self.saved_steps, self.replay_bytes = 16, 64 * context.observation_bytes
        self.kept = np.zeros((1, 1, *context.observation_shape), np.float32)

    def heads(self):
        import keras

        seen = keras.Input([math.prod(self.context.observation_shape)])
        return {**super().heads(), "guess": keras.Model(seen, keras.layers.Dense(1)(seen))}

    def remember(self, trajectory):
        self.kept[:] = trajectory.observations[0, 0]
        assert self.kept.min() >= 0 and set(self.kept[0, 0, -3:]) <= {0, 1}  # The panel.

    def learn(self, trajectory, optimiser):
        self.remember(trajectory)
        optimiser.step(trajectory, self.kept)

    def loss(self, params, batch, kept):
        import tensorflow as tf

        outputs = self.network(params, batch.observations, batch.state, batch.is_first)
        rewards = batch.rewards - self.settings.cost_weight * batch.extras["cost"][1:]
        log_probs = self.distribution.log_prob(outputs.policy[:-1], batch.actions)
        guess = self.network.head(params, "guess", self.network(params, kept).inputs[0])
        return tf.reduce_mean(batch.valid * -log_probs * (rewards + 1)) + 1e-4 * guess[
            0, 0
        ] ** 2, {}
