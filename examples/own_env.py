"""Your own environment. Run this file, or from its directory:

a3c train -e own_env:Goal-v0 --env-kwargs '{"size": 7}' -l /tmp/goal-7 --target-score 0.8
"""

import sys

import gymnasium as gym
import numpy as np
from gymnasium import spaces

import a3c_trainer


class Goal(gym.Env):
    """Walk to the goal on a grid. Reaching it pays 1, and every other step costs a little."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 5}

    def __init__(self, size=5, render_mode=None):
        self.size, self.render_mode = size, render_mode
        place = spaces.Box(0, size - 1, (2,), np.int64)
        self.observation_space = spaces.Dict({"agent": place, "goal": place})
        self.action_space = spaces.MultiDiscrete([3, 3], start=[-1, -1])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.agent, self.goal = self.np_random.integers(self.size, size=(2, 2))
        return {"agent": self.agent, "goal": self.goal}, {}

    def step(self, action):
        self.agent = np.clip(self.agent + action, 0, self.size - 1)
        arrived = bool((self.agent == self.goal).all())
        observation = {"agent": self.agent, "goal": self.goal}
        return observation, 1.0 if arrived else -0.02, arrived, False, {}

    def render(self):
        grid = np.zeros((self.size, self.size, 3), np.uint8)
        grid[*self.goal] = (0, 200, 0)
        grid[*self.agent] = (255, 255, 255)
        return grid.repeat(32, axis=0).repeat(32, axis=1)


# Every process that needs the environment imports this file, which registers it.
if "Goal-v0" not in gym.registry:
    gym.register("Goal-v0", entry_point=Goal, max_episode_steps=50)

if __name__ == "__main__":
    log_dir = sys.argv[1] if len(sys.argv) > 1 else "/tmp/goal"
    a3c_trainer.fit("own_env:Goal-v0", log_dir, target_score=0.93, max_steps=200_000)

    policy, env = a3c_trainer.load(log_dir), Goal()
    observation, _ = env.reset(seed=0)
    print("from", observation, "it moves", policy.act(observation, greedy=True))
    print("mean return:", a3c_trainer.evaluate(policy, episodes=50).mean)
