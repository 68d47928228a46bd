"""The loops of the algorithms whose workers only act, and whose one learner computes gradients.

Rollouts and weights both go through the parameter server, which holds a worker back while the
learner has enough to do. So every step is learned from equally often, whichever side is faster.
"""

import importlib
from collections.abc import Callable
from typing import NoReturn, Protocol

import numpy as np

from a3c_trainer import envs
from a3c_trainer.a3c import Runner
from a3c_trainer.environments import spaces
from a3c_trainer.environments.vector import Batch
from a3c_trainer.model import Network
from a3c_trainer.ps.client import Client
from a3c_trainer.ps.wire import Arrays
from a3c_trainer.rl.trajectory import Floats, Sequences, Weights
from a3c_trainer.settings.groups import Settings


class Actor(Protocol):
    def pack(self, steps: Sequences, weights: Weights) -> Arrays:
        """What the learner needs of a rollout."""


class Learner(Protocol):
    def add(self, packed: Arrays) -> float:
        """Returns how many batches the new steps would fill: 0 while it has too few in all."""

    def gradient(self, weights: Weights) -> tuple[Floats, dict[str, float]]:
        """Of one batch, and the losses."""


class Algorithm(Protocol):
    """The module that `--algo` names."""

    Actor: Callable[[Batch, Network, Settings, int], Actor]  # The last is the worker's number.
    Learner: Callable[[Network, Settings, np.random.Generator], Learner]


def algorithm_of(settings: Settings) -> Algorithm:
    return importlib.import_module(f"a3c_trainer.algorithms.{settings.algo}")


def act(
    batch: Batch,
    server: Client,
    settings: Settings,
    rng: np.random.Generator,
    task: int,
    in_turn: Callable[[], None] | None = None,
) -> NoReturn:
    """With `in_turn`, it acts on this thread, and calls that after each rollout."""
    network = Network(batch.layout, batch.action_space, settings)
    actor = algorithm_of(settings).Actor(batch, network, settings, task)
    runner = Runner(batch, network, server.join(network.initial, batch.layout.shape), settings, rng)
    if not in_turn:
        runner.start()
    while True:
        rollout = runner.roll_out() if in_turn else runner.rollouts.get()
        runner.weights = server.pull()
        server.send(rollout, actor.pack(rollout.sequences, runner.weights))
        if in_turn:
            in_turn()


class Learning:
    def __init__(self, server: Client, settings: Settings, rng: np.random.Generator) -> None:
        with envs.make_raw(settings) as env:  # Only for its spaces.
            layout = envs.Encoder(env, settings).layout
            actions = spaces.Actions(env.action_space, settings).space
        network = Network(layout, actions, settings)
        self._server, self._settings = server, settings
        self._learner = algorithm_of(settings).Learner(network, settings, rng)
        self._owed = 0.0  # Gradients.
        server.join(network.initial, layout.shape)

    def take_rollout(self) -> None:
        server = self._server
        self._owed += self._settings.reuse * self._learner.add(server.fetch())
        while self._owed >= 1:
            self._owed -= 1
            server.push(*self._learner.gradient(server.pull()), fresh=None)
        if self._settings.mode == "serial":  # The push must land before the worker's next pull.
            server.pull()
