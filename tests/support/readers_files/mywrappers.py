"""What the docs call `mywrappers`."""

import gymnasium as gym


def shaped(env):
    return gym.wrappers.TransformReward(env, lambda reward: reward + 0.01)


class Delayed(gym.wrappers.DelayObservation):
    def __init__(self, env):
        super().__init__(env, delay=1)
