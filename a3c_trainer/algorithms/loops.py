"""The loops that drive any algorithm.

In a worker, the runner acts. The main thread hands each rollout to the algorithm, which takes steps
of the optimiser.

If the algorithm has a learner, workers send their trajectories there instead, through the server.
That holds them back while the learner is busy, so every step is learned from equally often.
"""

import contextlib
from collections.abc import Callable

import msgspec
import numpy as np

from a3c_trainer import envs
from a3c_trainer.algorithms import imitation, registry
from a3c_trainer.algorithms.base import Algorithm
from a3c_trainer.algorithms.optimiser import Optimiser
from a3c_trainer.algorithms.runner import Runner
from a3c_trainer.algorithms.selfplay import SelfPlay
from a3c_trainer.environments.encoder import Encoder
from a3c_trainer.environments.goals import Goals
from a3c_trainer.environments.multi_agent import MultiAgentAdapter
from a3c_trainer.envs import Environments
from a3c_trainer.logdir.archive import Archive
from a3c_trainer.logdir.rundir import RunDir
from a3c_trainer.ps.client import Client
from a3c_trainer.rl.trajectory import Rollout, Trajectory
from a3c_trainer.settings.groups import Environment, Settings
from a3c_trainer.system.seeding import seeded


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

    def prepare(self, settings: Settings) -> None:
        """Before its first rollout."""
        self.runner.task = settings.run.task
        if not self._algorithm.has_learner:
            imitation.begin(self._algorithm, self._optimiser, settings, self._envs.encoder)
        elif settings.imitation.demonstrations:
            imitation.wait_for_the_learner(self._optimiser, settings.imitation.imitation_updates)

    def take(self, next_rollout: Callable[[], Rollout]) -> None:
        algorithm, server, optimiser = self._algorithm, self._server, self._optimiser
        if optimiser.follow_changes():
            values = msgspec.to_builtins(self._envs.settings) | server.changes.values
            self.runner.wanted = server.changes.task, Environment.parse(values)
        with self._envs.awaited():
            rollout = next_rollout()
        if server.task not in (None, rollout.task):  # A push is of one task.
            server.send({})
        server.task = rollout.task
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

    def __init__(
        self,
        settings: Settings,
        encoder: Encoder,
        server: Client,
        run: RunDir,
        rng: np.random.Generator,
    ) -> None:
        self._encoder, self._server, self._rng, self._archive = encoder, server, rng, None
        self._settings, self._task, self._closing = (
            settings,
            settings.run.task,
            contextlib.ExitStack(),
        )
        algorithm = self._build()
        if steps := algorithm.saved_steps * settings.run.save_replay:
            self._archive = Archive(run.replay, steps, settings.run.checkpoint_every, server.warn)
            self._archive.task = self._task
            for trajectory in self._archive.read(algorithm.settings.rollout_length):
                algorithm.remember(trajectory)
                server.on_progress()
        self._begin(algorithm)

    def _build(self) -> Algorithm:
        settings, spaces = self._settings, self._encoder.spaces
        self._closing.close()
        if settings.env.hindsight:
            with seeded(0):  # One more environment must not move the global generators.
                env = self._closing.enter_context(envs.make(settings.env))
                spaces = spaces._replace(goals=Goals(env, self._encoder, settings.env.clip_rewards))
        return registry.build(settings, spaces, self._rng)

    def _begin(self, algorithm: Algorithm) -> None:
        self._algorithm, self._optimiser = algorithm, Optimiser(algorithm, self._server)
        imitation.begin(algorithm, self._optimiser, self._settings, self._encoder)

    def take_trajectory(self) -> None:
        if (
            self._optimiser.follow_changes()
            and (changes := self._server.changes).task != self._task
        ):
            # What is in the replay has other rewards.
            self._settings, self._task = self._settings.replace(**changes.values), changes.task
            if self._archive:
                self._archive.begin_task(self._task)
            self._begin(self._build())
        trajectory = Trajectory.from_arrays(self._server.fetch())
        if self._archive:
            self._archive.add(trajectory)
        self._algorithm.learn(trajectory, self._optimiser)

    def close(self) -> None:
        if self._archive:
            self._archive.close()
        self._closing.close()
