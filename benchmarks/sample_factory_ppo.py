"""Train Sample Factory on an Atari id for a time, with the settings of its own Atari example."""

import sys
import tempfile

import ale_py  # noqa: F401  (It registers the environments.)
import gymnasium as gym
import torch
from sample_factory.algo.runners.runner import AlgoObserver
from sample_factory.envs import env_wrappers as theirs
from sample_factory.envs.env_utils import register_env
from sample_factory.train import make_runner
from sf_examples.atari.train_atari import parse_atari_args

from benchmarks.referee import from_command_line


class Counted(gym.wrappers.RecordEpisodeStatistics):
    steps = 0  # Of all environments together.

    def step(self, action):
        *outcome, info = super().step(action)
        Counted.steps += 1
        if "episode" in info:
            ended = (info["episode"][key].item() for key in "rl")
            referee.episode(Counted.steps, *ended)
        return *outcome, info


class Clock(AlgoObserver):
    def on_training_step(self, runner, _):
        runner.total_train_seconds = referee.elapsed()  # Its own moves in minutes.


def make(env_id: str, config, *_, **__):
    """Its example's wrappers, less the skip and the no-ops: a v5 id decides those."""
    env = theirs.EpisodicLifeEnv(Counted(gym.make(env_id, obs_type="grayscale")))
    if "FIRE" in env.unwrapped.get_action_meanings():
        env = theirs.FireResetEnv(env)
    env = gym.wrappers.ResizeObservation(theirs.ClipRewardEnv(env), (84, 84))
    return theirs.NumpyObsWrapper(gym.wrappers.FrameStack(env, config.env_framestack))


def main(env_id: str, seed: int, threads: int, **_):
    register_env(env_id, make)
    torch.set_num_threads(threads)
    with tempfile.TemporaryDirectory() as directory:
        flags = {"env": env_id, "seed": seed, "device": "cpu", "train_dir": directory}
        # Gradients take nearly all of its time, and only in serial mode do they get every core.
        flags |= {"serial_mode": True, "num_workers": 1, "num_envs_per_worker": 8}
        flags |= {"train_for_seconds": round(referee.seconds)}
        _, runner = make_runner(parse_atari_args([f"--{n}={x}" for n, x in flags.items()]))
        runner.register_observer(Clock())
        if runner.init() or runner.run():
            sys.exit("Sample Factory failed")
    referee.end(Counted.steps)


if __name__ == "__main__":
    referee, task = from_command_line()
    main(**task)
