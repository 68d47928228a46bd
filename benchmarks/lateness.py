"""A quick model of many workers, in one process, for tuning.

    python -m benchmarks.lateness --late 7 -w 32 --seed 1 --max-steps 300000 --target-score 18

It takes train.py's flags. Each worker has its own replay, as in a run, and the server's own
optimiser gets each gradient `--late` pushes after its weights were pulled. All environments act in
one batch, which is what makes it quick. It knows nothing of time, and is for A3C alone.
"""

# ruff: noqa: E402
from a3c_trainer.system import machine

machine.limit_blas_threads()  # Before NumPy loads. Beside other runs, Muon would take far longer.

import argparse
import collections
import json
import sys
import time
from collections.abc import Iterator
from typing import Any

import numpy as np

from a3c_trainer import envs
from a3c_trainer.algorithms import loops, registry
from a3c_trainer.launch import flags, probe
from a3c_trainer.launch.resolve import resolve
from a3c_trainer.ps.accumulator import GradientAccumulator
from a3c_trainer.ps.scoreboard import Scoreboard
from a3c_trainer.ps.store import Store
from a3c_trainer.rl.layout import Layout
from a3c_trainer.rl.score import CHEAP_STEPS
from a3c_trainer.rl.trajectory import Arrays, Floats, Params, Rollout, Trajectory
from a3c_trainer.settings.groups import Settings
from a3c_trainer.system import tensorflow_setup

REPORT_STEPS = 20_000


class LateServer:
    """Stands in for every worker's client, and for the server."""

    def __init__(self, settings: Settings, late: int) -> None:
        self._settings, self._late = settings, late
        self._in_flight = collections.deque[Floats]()
        self.state: Arrays = {}
        self.epoch = ""
        self.steps, self.cooling, self._began = 0, 1.0, time.process_time()

    def join(self, initial: list[Floats], layout: Layout, outputs: list[int]) -> Params:
        self._layout = layout
        flat, settings = np.concatenate([w.ravel() for w in initial]), self._settings
        shapes = {"observation": layout.unpacked_shape, "weights": [w.shape for w in initial]}
        self.store = Store(shapes, flat, settings.optimiser, settings.learning)
        self.store.mark_outputs(outputs)
        return self.pull()

    def pull(self) -> Params:
        return self.store.published

    def count(self, rollout: Rollout) -> None:
        (counts := GradientAccumulator()).add_counts(rollout, self._layout)
        self.store.normaliser.add(counts.arrays()["moments"], rollout.steps)
        self.store.rewards.add(counts.arrays()["reward_moments"], rollout.steps)
        self.steps += rollout.steps
        spent = self._settings.limits.spent(self.steps, time.process_time() - self._began)
        self.cooling = self.store.cooling = self._settings.optimiser.schedule.cooling(spent)

    def keep(self, state: Arrays) -> None:
        """A3C counts its rewards for all workers, but here they share the count."""
        before = self.state.get("rewarded", 0)
        self.state["rewarded"] = (
            before + (state["rewarded"] - before) / self._settings.run.num_workers
        )

    def push(self, gradient: Floats, scalars: dict[str, float]) -> None:
        self._in_flight.append(gradient)
        if len(self._in_flight) > self._late:
            self.store.add_gradient(self._in_flight.popleft(), self._late)


def rollouts(settings: Settings, late: int) -> Iterator[Rollout]:
    """Of all workers' environments together, each after it has been learned from."""
    tensorflow_setup.load(quietly=True)
    run, rng = settings.run, np.random.default_rng(settings.run.seed)
    vector = envs.Environments(settings.env).fill(run.num_workers * run.num_envs, rng)
    workers = [
        registry.create(settings, vector.spaces, rng, number) for number in range(run.num_workers)
    ]
    server: Any = LateServer(settings, late)
    shared = registry.build(settings, vector.spaces, rng)
    learning, acting = loops.Optimiser(shared, server), loops.Optimiser(shared, server)
    shared.scored = np.ones(vector.monitor.count, bool)
    runner = loops.Runner(vector, [acting], rng)
    while True:
        server.count(rollout := runner.roll_out())
        each = rollout.trajectory.columns()
        for number, worker in enumerate(workers):
            if number == len(workers) // 2:  # So that, on average, a rollout is one round old.
                acting.pull()
            own = {name: x[:, number :: len(workers)] for name, x in each.items()}
            worker.learn(Trajectory.from_columns(own), learning)
        yield rollout


def settings_from(arguments: list[str]) -> Settings:
    command = flags.parse(arguments)
    given = {"import_paths": machine.import_paths_here(), **command.given}
    return Settings.parse(resolve(probe.Request(given, True, command.own_flags)).values)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--late", type=int, default=1, help="pushes that a gradient misses")
    given, rest = parser.parse_known_args()
    settings, steps = settings_from(rest), 0
    board = Scoreboard({}, settings.env.has_time_limit)
    for rollout in rollouts(settings, given.late):
        steps += rollout.steps
        board.take("all", rollout.episodes, rollout.census, CHEAP_STEPS)
        if is_done := settings.limits.met(steps, board.at_least):
            board.finish()
        if board.score is not None and (is_done or steps % REPORT_STEPS < rollout.steps):
            print(json.dumps({"steps": steps, "score": round(board.score, 2)}), flush=True)
        if is_done:
            sys.exit()


if __name__ == "__main__":
    main()
