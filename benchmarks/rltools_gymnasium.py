"""Train rltools on a Gymnasium task, until the referee stops it. It has no discrete actions.

It compiles itself into the temporary directory, which is new for every run.
"""

import itertools

import gymnasium as gym
import numpy as np
import rltools

from benchmarks.referee import Referee, from_command_line

# Otherwise the defaults of rltools.SAC and rltools.PPO in 2.2.1, whose limits on steps would end a
# run before its time. Pendulum's PPO is from examples/learning_curves/train.py in
# github.com/rl-tools/python-interface, at 3367e2e, where its SAC has those defaults.
SETTINGS = {
    ("HalfCheetah-v5", "SAC"): {"STEP_LIMIT": 1_000_000},
    ("HalfCheetah-v5", "PPO"): {"TOTAL_STEP_LIMIT": 10_000_000},
    ("Pendulum-v1", "SAC"): {"STEP_LIMIT": 1_000_000, "REPLAY_BUFFER_CAP": 10_000},
    ("Pendulum-v1", "PPO"): {
        "TOTAL_STEP_LIMIT": 10_000_000,
        "EPISODE_STEP_LIMIT": 200,
        "N_ENVIRONMENTS": 4,
        "ON_POLICY_RUNNER_STEPS_PER_ENV": 1024,
        "BATCH_SIZE": 256,
        "N_EPOCHS": 2,
        "GAMMA": 0.9,
        "ACTION_ENTROPY_COEFFICIENT": 0.0,
        "INITIAL_ACTION_STD": 2.0,
    },
}


class Reported(gym.Wrapper):
    """It also takes actions from -1 to 1, as rltools demands, and costs less than two wrappers."""

    steps = 0  # Of all copies together.

    def __init__(self, env: gym.Env, referee: Referee) -> None:
        super().__init__(env)
        self._referee, self._scale = referee, env.action_space.high
        self.action_space = gym.spaces.Box(-1, 1, env.action_space.shape, np.float32)

    def reset(self, **options):
        self._total, self._length = 0.0, 0
        return self.env.reset(**options)

    def step(self, action):
        _, reward, has_ended, is_cut, _ = outcome = self.env.step(action.clip(-1, 1) * self._scale)
        Reported.steps += 1
        self._total += reward
        self._length += 1
        if has_ended or is_cut:
            self._referee.episode(Reported.steps, self._total, self._length)
        return outcome


def main(referee: Referee, algorithm: str, env_id: str, seed: int, **_):
    seeds = itertools.count(1000 * seed)

    def make() -> gym.Env:
        env = Reported(gym.make(env_id), referee)
        env.reset(seed=next(seeds))
        return env

    settings = SETTINGS[env_id, algorithm]
    module = getattr(rltools, algorithm)(make, enable_evaluation=False, force_blas=True, **settings)
    state = module.State(seed)
    while referee.goes_on() and not state.step():
        pass
    referee.end(Reported.steps)


if __name__ == "__main__":
    referee, task = from_command_line()
    main(referee, **task)
