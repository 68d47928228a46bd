"""Acting, for training, self-play, evaluation, the viewer and `load` alike."""

import copy
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from a3c_trainer.algorithms.base import Algorithm
from a3c_trainer.nn.compiled import Compiled
from a3c_trainer.rl.trajectory import Floats, Params
from a3c_trainer.system.tensorflow_setup import Tensor, tf

Owners = NDArray[np.intp] | None


class View(NamedTuple):
    """What the network takes, for B rows."""

    observations: NDArray[Any]
    state: Floats
    frames: list[NDArray[Any]]  # Those that are stacked in the observations, oldest first.
    streams: Owners


class Decision(NamedTuple):
    policy: Floats
    values: Floats
    state: Floats  # After this step.


class Actor:
    """It holds the frame stack and the memory of each stream: one agent in one environment.

    Streams are numbered from 0. A row whose stream is -1 belongs to nobody.
    """

    def __init__(
        self, algorithm: Algorithm, constant: Params | None = None, has_values: bool = True
    ) -> None:
        """`constant` parameters are built into its graphs, which halves the cost of a small one.

        Unless it `has_values`, the critic is not run, and a decision's values are empty.
        """
        self._constant, self._has_values = constant, has_values
        self._network, self._algorithm = algorithm.network, algorithm
        self._layout = algorithm.network.layout
        self.remembers = bool(self._network.state_size) or self._layout.depth > 1
        self._graphs: dict[tuple[int, bool], Compiled] = {}  # For each number of rows.
        self._likeliest: dict[int, Compiled] = {}
        self._memory: list[NDArray[Any]] = []  # The state, then the frames before the newest.

    def look(self, frames: NDArray[Any], is_first: NDArray[np.bool_], streams: Owners) -> View:
        """With no `streams`, row n is of stream n. The memory stays as it is."""
        state = np.zeros((len(frames), self._network.state_size), np.float32)
        if not self.remembers:
            return View(frames.reshape(-1, *self._layout.shape), state, [], streams)
        memory = fresh = [state, *[frames] * (self._layout.depth - 1)]
        if self._memory:
            memory = self._memory if streams is None else self._recalled(streams)
            if is_first.any():
                memory = [np.where(is_first[:, None], *x) for x in zip(fresh, memory, strict=True)]
        stacked = [*memory[1:], frames]
        return View(self._layout.stack(stacked), memory[0], stacked, streams)

    def decide(self, params: Params, view: View) -> Decision:
        is_constant = params is self._constant
        if not (graph := self._graphs.get(key := (len(view.state), is_constant))):
            forward = functools.partial(self._forward, params) if is_constant else self._forward
            graph = self._graphs[key] = Compiled(forward)
        return Decision(*graph(*[params] * (not is_constant), view.observations, view.state))

    def remember(self, view: View, decision: Decision) -> None:
        if not self.remembers:
            return
        news = [decision.state, *view.frames[1:]]
        if view.streams is None:
            self._memory = news
            return
        self._memory = self._memory or [np.zeros_like(x) for x in news]
        self._make_room(view.streams)
        for kept, rows in zip(self._memory, news, strict=True):
            kept[view.streams] = rows

    def sample(self, decision: Decision, rng: np.random.Generator) -> tuple[NDArray[Any], Floats]:
        """Actions and their log-probabilities."""
        actions, log_probs = self._algorithm.distribution.sample(decision.policy, rng)
        return actions, log_probs

    def sample_apart(self, decision: Decision, rngs: Sequence[Any]) -> NDArray[Any]:
        """Each row with a generator of its own, so that no row's luck depends on another's."""
        rows = zip(decision.policy[:, None], rngs, strict=True)
        return np.concatenate([self._algorithm.distribution.sample(*row)[0] for row in rows])

    def likeliest(self, decision: Decision) -> NDArray[Any]:
        if not (graph := self._likeliest.get(len(decision.policy))):
            draw = functools.partial(self._algorithm.distribution.draw, is_greedy=True)
            graph = self._likeliest[len(decision.policy)] = Compiled(lambda x: [draw(x)])
        return np.asarray(graph(decision.policy)[0])

    def another(self) -> "Actor":
        """With the same graphs, and no memory yet."""
        other = copy.copy(self)
        other._memory = []
        return other

    def _recalled(self, streams: NDArray[np.intp]) -> list[NDArray[Any]]:
        self._make_room(streams)
        return [kept[streams] for kept in self._memory]

    def _make_room(self, streams: NDArray[np.intp]) -> None:
        """One more row takes what is written to -1."""
        if (lack := streams.max() + 2 - len(self._memory[0])) > 0:
            self._memory = [np.pad(kept, [(0, lack), (0, 0)]) for kept in self._memory]

    def _forward(self, params: Params, observations: Tensor, state: Tensor) -> list[Tensor]:
        outputs = self._network(params, tf.expand_dims(observations, 0), state)
        # Squeezing is several times cheaper than an index, which TensorFlow runs as a slice.
        values = tf.squeeze(outputs.values, 0) if self._has_values else tf.zeros([0])
        return [tf.squeeze(outputs.policy, 0), values, outputs.state]
