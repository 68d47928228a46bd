"""Settings, trajectories and contexts, made with few words."""

import numpy as np
from gymnasium.spaces import Discrete
from hypothesis import strategies as st

from a3c_trainer import envs
from a3c_trainer.algorithms.base import Context
from a3c_trainer.rl.layout import Layout
from a3c_trainer.rl.trajectory import Trajectory
from a3c_trainer.settings.groups import Environment, Settings

GAMMA = 0.9


def settings_of(**values):
    return Settings.parse(values)


def context_of(**fields):
    plain = {
        "action_space": Discrete(2),
        "layout": Layout(vector=1),
        "is_recurrent": False,
        "num_workers": 1,
        "num_envs": 1,
        "worker": None,
        "decay": lambda updates: 1.0,
        "rng": np.random.default_rng(0),
    }
    return Context(**plain | fields)


def trajectory_of(observations, **fields):
    """[T + 1, B, ...]. Every step is valid, and all else is 0 unless it is given."""
    rows, envs = np.shape(observations)[:2]
    by_step = ("actions", "log_probs", "rewards", "terminated", "truncated")
    plain = {name: np.zeros((rows - 1, envs), np.float32) for name in by_step}
    plain |= {name: np.zeros((rows, envs), np.float32) for name in ("is_first", "values")}
    plain |= {"state": np.zeros((envs, 0), np.float32), "after_gap": np.zeros(envs, np.float32)}
    plain |= {"valid": np.ones((rows - 1, envs), np.float32), "extras": {}}
    return Trajectory(observations=np.asarray(observations), **plain | fields)


def columns_of(trajectory):
    """A trajectory for each of its environments."""
    arrays, each = trajectory.columns(), range(len(trajectory.state))
    return [Trajectory.from_columns({n: x[:, [env]] for n, x in arrays.items()}) for env in each]


def monitor_of(env_id, count=1, warn=print, **options):
    settings = Environment(env_id, **options)
    return envs.Environments(settings, warn=warn).fill(count, np.random.default_rng(0)).monitor


def encoder_for(settings):
    return envs.encoder_of(envs.make(settings), settings)


@st.composite
def episodes(draw):
    """Ratios, rewards, discounts, values and `valid`, with terminations and time limits."""
    rng, length = np.random.default_rng(draw(st.integers(0, 2**32))), draw(st.integers(1, 9))
    valid, terminated = np.ones(length), np.zeros(length)
    for t in range(length):
        if valid[t] and (ending := draw(st.sampled_from(["", "", "terminated", "truncated"]))):
            terminated[t], valid[t + 1 : t + 2] = ending == "terminated", 0
    ratios, rewards = np.exp(rng.normal(size=length)), rng.normal(size=length) * valid
    return ratios, rewards, GAMMA * (1 - terminated), rng.normal(size=length + 1), valid


def end_of_episode(valid, start):
    return next((t for t in range(start, len(valid)) if not valid[t]), len(valid))
