"""The runner: a worker's thread that acts, and feeds rollouts to the main thread's queue."""

import contextlib
import queue
import threading
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from a3c_trainer.algorithms.actor import Actor, Decision, View
from a3c_trainer.algorithms.optimiser import Optimiser
from a3c_trainer.environments.monitor import SHORT_STEPS, Step
from a3c_trainer.envs import Environments
from a3c_trainer.ps.client import Client
from a3c_trainer.rl.streams import Streams
from a3c_trainer.rl.trajectory import Arrays, Census, Episode, Rollout, Trajectory, prefixed
from a3c_trainer.settings.groups import Environment


class Player:
    """One policy at play: a worker has one for each role."""

    streams: Streams

    def __init__(self, optimiser: Optimiser) -> None:
        self.optimiser, self.algorithm = optimiser, optimiser.algorithm
        self.actor = Actor(self.algorithm)
        self.length: int = self.algorithm.settings.rollout_length

    def look(self, now: Step) -> tuple[View, Decision]:
        view = self.actor.look(now.frames, now.is_first, now.streams)
        return view, self.actor.decide(self.optimiser.params, view)

    def act(self, now: Step, view: View, decision: Decision, rng: np.random.Generator) -> Arrays:
        """The step's row, with its actions."""
        row = self.row(now, view, decision)
        row["actions"], row["log_probs"] = self.actor.sample(decision, rng)
        self.actor.remember(view, decision)
        return row

    def row(self, now: Step, view: View, decision: Decision) -> Arrays:
        return {
            "observations": view.observations,
            "state": view.state,
            "is_first": now.is_first,
            "rewards": now.rewards,
            "terminated": now.terminated,
            "truncated": now.truncated,
            "policy": decision.policy,
            "values": decision.values,
            "version": np.array(self.optimiser.params.version),
            **prefixed("extras/", now.extras),
        }

    def keep(self, owners: NDArray[np.intp], row: Arrays) -> None:
        """Each part of the row goes to the stream that learns from it, unless that is -1."""
        is_kept, row["version"] = owners >= 0, np.full(len(owners), row["version"])
        if not is_kept.all():
            owners, row = owners[is_kept], {name: x[is_kept] for name, x in row.items()}
        self.streams.add(owners, row)


class Runner(threading.Thread):
    """Acts with the parameters that were pulled last, and takes up new ones between steps."""

    def __init__(
        self, envs: Environments, optimisers: Sequence[Optimiser], rng: np.random.Generator
    ) -> None:
        """There is an optimiser for each role."""
        super().__init__(name="runner", daemon=True)
        self.rollouts = queue.Queue[Rollout](maxsize=1)  # Longer would only make them staler.
        self._asked: threading.Semaphore | None = None
        self._envs, self._players, self._rng = envs, [*map(Player, optimisers)], rng
        self._algorithm = optimisers[0].algorithm
        self.task = 0
        self.wanted: tuple[int, Environment] | None = None  # The run's task, by the main thread.
        self._take_envs()
        for role, now, _ in self._monitor.shown():  # So that the graph is traced on this thread.
            self._players[role].look(now)

    def _take_envs(self) -> None:
        self._monitor = self._envs.monitor
        self._monitor.scored = self._algorithm.scored
        self._monitor.pass_on(self._algorithm.extras)
        self._has_streams = self._monitor.now.streams is not None
        for player in self._players:
            player.streams = Streams(player.length)

    def between_rollouts(self, server: Client) -> None:
        """On the worker's main thread, which alone may use `server`."""

    def take_turns(self) -> None:
        """From now on, start a rollout only when the main thread asks for one."""
        self._asked = threading.Semaphore(0)

    def next_rollout(self) -> Rollout:
        """For the main thread."""
        if self._asked:
            self._asked.release()
        return self.rollouts.get()

    def run(self) -> None:
        while True:
            if self._asked:
                self._asked.acquire()
            rollout = self.roll_out()
            if self._envs.settings.is_real_time:  # It will not wait for the learner, so nor do we.
                with contextlib.suppress(queue.Empty):
                    rollout = rollout.in_place_of(self.rollouts.get_nowait())
            self.rollouts.put(rollout)

    def roll_out(self) -> Rollout:
        is_new = False
        if (wanted := self.wanted) and (is_new := wanted[0] != self.task):
            self.task = wanted[0]
            self._envs.change(wanted[1])
            self._take_envs()
        for player in self._players:
            player.algorithm.before_rollout(player.optimiser.params)
        self._monitor.keep_short(
            self._algorithm.wants_openings, spared=not self._algorithm.context.worker
        )
        role, rows = self._in_streams() if self._has_streams else (0, self._in_step())
        player = self._players[role]
        # The next piece in a column may be of another stream, so no return may run on into it.
        trajectory = Trajectory.from_rows(rows, after_gap=is_new or self._has_streams)
        steps = int(trajectory.valid.sum())
        if self._monitor.is_cutting:  # One copy plays on, but only for the score.
            trajectory.valid[:, self._monitor.lengths > SHORT_STEPS + player.length] = 0
        measure = getattr(player.algorithm.distribution, "saturation", None)
        policies = rows["policy"][: player.length][trajectory.valid > 0]
        episodes, census = self._take_episodes()
        return Rollout(
            trajectory,
            int(rows["version"].min()),
            episodes,
            dropped_steps=steps - int(trajectory.valid.sum()),
            saturation=measure(policies) if measure and len(policies) else None,
            census=census,
            statistics=self._envs.statistics(),
            task=self.task,
            role=role,
            targets=rows["targets"][: player.length] if "targets" in rows else None,
        )

    def _in_step(self) -> Arrays:
        """Each copy fills a column."""
        [player], monitor = self._players, self._monitor
        rows = [self._act() for _ in range(player.length)]
        rows.append(player.row(monitor.now, *player.look(monitor.now)))  # Only to bootstrap from.
        return {name: np.array([row[name] for row in rows if name in row]) for name in rows[0]}

    def _in_streams(self) -> tuple[int, Arrays]:
        """The streams that fill a column first make the trajectory. All are of one role."""
        while True:
            ready = [player.streams.ready for player in self._players]
            if max(ready) >= (count := self._monitor.count):
                return (role := ready.index(max(ready))), self._players[role].streams.take(count)
            self._act_for_streams()

    def _act_for_streams(self) -> None:
        owners = self._monitor.now.streams
        assert owners is not None
        self._players[0].keep(owners, self._act())

    def _act(self) -> Arrays:
        """One step of every copy."""
        [player], monitor = self._players, self._monitor
        row = player.act(monitor.now, *player.look(monitor.now), self._rng)
        monitor.step(monitor.encoder.decode(row["actions"]))
        self._envs.on_step()
        return row

    def _take_episodes(self) -> tuple[list[Episode], Census]:
        ended = [episode for _, episode in self._monitor.take_episodes()]
        return ended, self._monitor.take_census()[1]
