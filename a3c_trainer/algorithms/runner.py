"""The runner: a worker's thread that acts, and feeds rollouts to the main thread's queue."""

import contextlib
import queue
import threading

import numpy as np
from numpy.typing import NDArray

from a3c_trainer.algorithms.actor import Actor, Decision, View
from a3c_trainer.algorithms.base import Algorithm
from a3c_trainer.algorithms.optimiser import Optimiser
from a3c_trainer.environments.monitor import SHORT_STEPS, Step
from a3c_trainer.envs import Environments
from a3c_trainer.ps.client import Client
from a3c_trainer.rl.streams import Streams
from a3c_trainer.rl.trajectory import Arrays, Census, Episode, Rollout, Trajectory, prefixed
from a3c_trainer.settings.groups import Environment


class Runner(threading.Thread):
    """Acts with the parameters that were pulled last, and takes up new ones between steps."""

    def __init__(
        self,
        envs: Environments,
        algorithm: Algorithm,
        optimiser: Optimiser,
        rng: np.random.Generator,
    ) -> None:
        super().__init__(name="runner", daemon=True)
        self.rollouts = queue.Queue[Rollout](maxsize=1)  # Longer would only make them staler.
        self._asked: threading.Semaphore | None = None
        self._envs, self._algorithm, self._optimiser, self._rng = envs, algorithm, optimiser, rng
        self._actor = Actor(algorithm)
        self._length: int = algorithm.settings.rollout_length
        self.task = 0
        self.wanted: tuple[int, Environment] | None = None  # The run's task, by the main thread.
        self._take_envs()
        self._look()  # So that the graph is traced on this thread.

    def _take_envs(self) -> None:
        self._monitor = self._envs.monitor
        self._monitor.scored = self._algorithm.scored
        self._monitor.pass_on(self._algorithm.extras)
        self._streams = None if self._monitor.now.streams is None else Streams(self._length)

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
        self._algorithm.before_rollout(self._optimiser.params)
        self._monitor.keep_short(
            self._algorithm.wants_openings, spared=not self._algorithm.context.worker
        )
        rows = self._in_streams(self._streams) if self._streams else self._in_step()
        # The next piece in a column may be of another stream, so no return may run on into it.
        trajectory = Trajectory.from_rows(rows, after_gap=is_new or bool(self._streams))
        steps = int(trajectory.valid.sum())
        if self._monitor.is_cutting:  # One copy plays on, but only for the score.
            trajectory.valid[:, self._monitor.lengths > SHORT_STEPS + self._length] = 0
        measure = getattr(self._algorithm.distribution, "saturation", None)
        policies = rows["policy"][: self._length][trajectory.valid > 0]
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
        )

    def _in_step(self) -> Arrays:
        """Each copy fills a column."""
        rows = [self._act()[1] for _ in range(self._length)]
        rows.append(self._row(self._monitor.now, *self._look()))  # Only to bootstrap from.
        return {name: np.array([row[name] for row in rows if name in row]) for name in rows[0]}

    def _in_streams(self, streams: Streams) -> Arrays:
        """The streams that fill a column first make the trajectory."""
        while streams.ready < self._monitor.count:
            owners, row = self._act()
            assert owners is not None
            is_kept, row["version"] = owners >= 0, np.full(len(owners), row["version"])
            streams.add(owners[is_kept], {name: x[is_kept] for name, x in row.items()})
        return streams.take(self._monitor.count)

    def _look(self) -> tuple[View, Decision]:
        now = self._monitor.now
        view = self._actor.look(now.frames, now.is_first, now.streams)
        return view, self._actor.decide(self._optimiser.params, view)

    def _act(self) -> tuple[NDArray[np.intp] | None, Arrays]:
        """One step of every copy. Returns the stream that learns from each row, and the rows."""
        now, (view, decision) = self._monitor.now, self._look()
        row = self._row(now, view, decision)
        row["actions"], row["log_probs"] = self._actor.sample(decision, self._rng)
        self._actor.remember(view, decision)
        self._step(row["actions"])
        return now.streams, row

    def _step(self, actions: NDArray[np.generic]) -> None:
        self._monitor.step(self._monitor.encoder.decode(actions))
        self._envs.on_step()

    def _row(self, now: Step, view: View, decision: Decision) -> Arrays:
        return {
            "observations": view.observations,
            "state": view.state,
            "is_first": now.is_first,
            "rewards": now.rewards,
            "terminated": now.terminated,
            "truncated": now.truncated,
            "policy": decision.policy,
            "values": decision.values,
            "version": np.array(self._optimiser.params.version),
            **prefixed("extras/", now.extras),
        }

    def _take_episodes(self) -> tuple[list[Episode], Census]:
        ended = [episode for _, episode in self._monitor.take_episodes()]
        return ended, self._monitor.take_census()[1]
