"""The loops that drive any algorithm.

In a worker, the runner acts. The main thread hands each rollout to the algorithm, which takes steps
of the optimiser.

If the algorithm has a learner, workers send their trajectories there instead, through the server.
That holds them back while the learner is busy, so every step is learned from equally often.

In a game, each role has an algorithm, an optimiser and a line to the server of its own.
"""

import contextlib
from collections.abc import Callable, Sequence

import msgspec
import numpy as np

from a3c_trainer import envs
from a3c_trainer.algorithms import imitation, registry
from a3c_trainer.algorithms.base import Algorithm
from a3c_trainer.algorithms.contest import Contest
from a3c_trainer.algorithms.off_belief import OffBelief
from a3c_trainer.algorithms.optimiser import Optimiser
from a3c_trainer.algorithms.runner import Runner
from a3c_trainer.algorithms.selfplay import SelfPlay
from a3c_trainer.environments.encoder import Encoder
from a3c_trainer.environments.games import GameMonitor
from a3c_trainer.environments.goals import Goals
from a3c_trainer.envs import Environments
from a3c_trainer.logdir.archive import Archive
from a3c_trainer.logdir.rundir import RunDir
from a3c_trainer.ps.client import Client
from a3c_trainer.rl.trajectory import Rollout, Trajectory
from a3c_trainer.settings.groups import Environment, Settings
from a3c_trainer.system.seeding import seeded


def runner_for(envs: Environments) -> type[Runner]:
    if not isinstance(envs.monitor, GameMonitor):
        return Runner
    if envs.settings.off_belief:
        return OffBelief
    return Contest if envs.settings.competitive else SelfPlay


def algorithms_for(
    settings: Settings, envs: Environments, rng: np.random.Generator, worker: int
) -> list[Algorithm]:
    each = zip(settings.by_role(), envs.monitor.encoders, strict=True)
    return [registry.build(own, encoder.spaces, rng.spawn(1)[0], worker) for own, encoder in each]


class Worker:
    """A worker's main thread."""

    def __init__(
        self,
        algorithms: Sequence[Algorithm],
        envs: Environments,
        server: Client,
        rng: np.random.Generator,
    ) -> None:
        self._envs = envs
        # It needs the global parameters to act.
        self._optimisers = [Optimiser(x, server.for_role(n)) for n, x in enumerate(algorithms)]
        self._last_server = server
        envs.restore_statistics(server.statistics)
        self.runner = runner_for(envs)(envs, self._optimisers, rng)

    def prepare(self, settings: Settings) -> None:
        """Before its first rollout."""
        self.runner.task, optimiser = settings.run.task, self._optimisers[0]
        if not optimiser.algorithm.has_learner:
            imitation.begin(optimiser.algorithm, optimiser, settings, self._envs.encoder)
        elif settings.imitation.demonstrations:
            imitation.wait_for_the_learner(optimiser, settings.imitation.imitation_updates)

    def take(self, next_rollout: Callable[[], Rollout]) -> None:
        for changes in [x.server.changes for x in self._optimisers if x.follow_changes()]:
            values = msgspec.to_builtins(self._envs.settings) | changes.values
            self.runner.wanted = changes.task, Environment.parse(values)
        with self._envs.awaited():
            rollout = next_rollout()
        optimiser = self._optimisers[rollout.role]
        algorithm, server = optimiser.algorithm, optimiser.server
        if server is not self._last_server and self._last_server.is_summing:
            self._last_server.send({})  # The score needs a worker's episodes in order.
        if server.task not in (None, rollout.task):  # A push is of one task.
            server.send({})
        self._last_server, server.task = server, rollout.task
        server.count(rollout)
        self.runner.between_rollouts(server)
        if algorithm.has_learner:
            server.send(algorithm.annotate(rollout.to_learn_from(), optimiser.pull()).arrays())
        else:
            algorithm.learn(rollout.to_learn_from(), optimiser)
            if server.has_unsent_counts:  # It took no step, but the run must hear of the rollout.
                optimiser.params = server.pull()
                server.send({})


class Learner:
    """The one process that computes gradients, if the algorithm has a learner."""

    def __init__(
        self,
        settings: Settings,
        encoders: Sequence[Encoder],
        server: Client,
        run: RunDir,
        rng: np.random.Generator,
    ) -> None:
        self._server = server
        self._roles = [
            RoleLearner(own, encoder, server.for_role(own.env.role), run, rng)
            for own, encoder in zip(settings.by_role(), encoders, strict=True)
        ]

    def take_trajectory(self) -> Client:
        """Returns the line that it has pushed on."""
        arrays = self._server.fetch()
        role = arrays["role"].item()
        self._roles[role].take(Trajectory.from_arrays(arrays))
        return self._server.for_role(role)

    def close(self) -> None:
        for role in self._roles:
            role.close()


class RoleLearner:
    def __init__(
        self,
        settings: Settings,
        encoder: Encoder,
        server: Client,
        run: RunDir,
        rng: np.random.Generator,
    ) -> None:
        self._encoder, self._server, self._rng, self._archive = encoder, server, rng, None
        self._settings, self._task = settings, settings.run.task
        self._closing = contextlib.ExitStack()
        algorithm = self._build()
        if steps := algorithm.saved_steps * settings.run.save_replay:
            place = run.replay / f"role-{settings.env.role}" if settings.env.role else run.replay
            self._archive = Archive(place, steps, settings.run.checkpoint_every, server.warn)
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

    def take(self, trajectory: Trajectory) -> None:
        changes = self._server.changes
        if self._optimiser.follow_changes() and changes.task != self._task:
            # What is in the replay has other rewards.
            self._settings, self._task = self._settings.replace(**changes.values), changes.task
            if self._archive:
                self._archive.begin_task(self._task)
            self._begin(self._build())
        if self._archive:
            self._archive.add(trajectory)
        self._algorithm.learn(trajectory, self._optimiser)

    def close(self) -> None:
        if self._archive:
            self._archive.close()
        self._closing.close()
