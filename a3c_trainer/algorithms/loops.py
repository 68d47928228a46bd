"""The loops that drive any algorithm.

In a worker, the runner acts. The main thread hands each rollout to the algorithm, which takes steps
of the optimiser.

If the algorithm has a learner, workers send their trajectories there instead, through the server.
That holds them back while the learner is busy, so every step is learned from equally often.
"""

from collections.abc import Callable

import numpy as np

from a3c_trainer.algorithms.base import Algorithm
from a3c_trainer.algorithms.optimiser import Optimiser
from a3c_trainer.algorithms.runner import Runner
from a3c_trainer.algorithms.selfplay import SelfPlay
from a3c_trainer.environments.multi_agent import MultiAgentAdapter
from a3c_trainer.envs import Environments
from a3c_trainer.logdir.archive import Archive
from a3c_trainer.logdir.rundir import RunDir
from a3c_trainer.ps.client import Client
from a3c_trainer.rl.trajectory import Rollout, Trajectory
from a3c_trainer.settings.groups import Run


def runner_for(envs: Environments) -> type[Runner]:
    return SelfPlay if isinstance(envs.members[0].unwrapped, MultiAgentAdapter) else Runner


class Worker:
    """A worker's main thread."""

    def __init__(
        self, algorithm: Algorithm, envs: Environments, server: Client, rng: np.random.Generator
    ) -> None:
        self._algorithm, self._envs, self._server = algorithm, envs, server
        self._optimiser = Optimiser(algorithm, server)  # It needs the global parameters to act.
        envs.restore_statistics(server.statistics)
        self.runner = runner_for(envs)(envs, algorithm, self._optimiser, rng)

    def take(self, next_rollout: Callable[[], Rollout]) -> None:
        algorithm, server, optimiser = self._algorithm, self._server, self._optimiser
        with self._envs.awaited():
            rollout = next_rollout()
        server.count(rollout)
        self.runner.between_rollouts(server)
        if algorithm.has_learner:
            server.send(algorithm.annotate(rollout.trajectory, optimiser.pull()).arrays())
        else:
            algorithm.learn(rollout.trajectory, optimiser)
            if server.has_unsent_counts:  # It took no step, but the run must hear of the rollout.
                optimiser.params = server.pull()
                server.send({})


class Learner:
    """The one process that computes gradients, if the algorithm has a learner."""

    def __init__(self, algorithm: Algorithm, server: Client, run: RunDir, settings: Run) -> None:
        self._algorithm, self._server, self._archive = algorithm, server, None
        if steps := algorithm.saved_steps * settings.save_replay:
            self._archive = Archive(run.replay, steps, settings.checkpoint_every, server.warn)
            for trajectory in self._archive.read(algorithm.settings.rollout_length):
                algorithm.remember(trajectory)
                server.on_progress()
        self._optimiser = Optimiser(algorithm, server)

    def take_trajectory(self) -> None:
        trajectory = Trajectory.from_arrays(self._server.fetch())
        if self._archive:
            self._archive.add(trajectory)
        self._algorithm.learn(trajectory, self._optimiser)

    def close(self) -> None:
        if self._archive:
            self._archive.close()
