"""What the docs call `myenv`."""

import gymnasium as gym


class Maze(gym.Env):
    """One passage. Its spaces are the same at every size."""

    observation_space = gym.spaces.Box(0, 1, (1,))
    action_space = gym.spaces.Discrete(2)

    def __init__(self, size=5):
        self.size = size

    def reset(self, *, seed=None, options=None):
        self.place = 0
        return self.observation(), {}

    def step(self, action):
        self.place += int(action)
        return self.observation(), -1.0, self.place == self.size, False, {}

    def observation(self):
        return self.observation_space.high * self.place / self.size


def make(size):
    return gym.wrappers.TimeLimit(Maze(size), 50)


gym.register("Maze-v0", entry_point=Maze, max_episode_steps=50)
