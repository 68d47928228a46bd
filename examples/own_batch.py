"""Train on a simulator that steps all of its copies at once, in NumPy.

python examples/own_batch.py /tmp/batch
"""

import sys

import numpy as np
from gymnasium.spaces import Box, Discrete
from gymnasium.vector import AutoresetMode, VectorEnv


class Homing(VectorEnv):
    """A point on a line gets 20 steps to the left or the right, and pays for being far from 0."""

    metadata = {"autoreset_mode": AutoresetMode.NEXT_STEP}
    single_observation_space = Box(-4, 4, (1,))
    single_action_space = Discrete(2)
    max_episode_steps = 20

    def __init__(self, num_envs):
        self.num_envs = num_envs

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = self.np_random.uniform(-1, 1, self.num_envs)
        self.time = np.zeros(self.num_envs, int)
        return self.position[:, None].astype(np.float32), {}

    def step(self, actions):
        restarts = self.time == self.max_episode_steps  # For those, this step is only a reset.
        moved = self.position + 0.1 * (2 * actions - 1)
        self.position = np.where(restarts, self.np_random.uniform(-1, 1, self.num_envs), moved)
        self.time = np.where(restarts, 0, self.time + 1)
        rewards = np.where(restarts, 0, -np.abs(self.position))
        terminated, truncated = np.zeros(self.num_envs, bool), self.time == self.max_episode_steps
        return self.position[:, None].astype(np.float32), rewards, terminated, truncated, {}


if __name__ == "__main__":
    import a3c_trainer

    run = a3c_trainer.fit("own_batch:Homing", sys.argv[1], total_envs=1024, target_score=-3)
    print(f"mean return: {a3c_trainer.evaluate(run.log_dir, 100).mean}")
