"""What acting produces and learning consumes."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
MAX_MAGNITUDE = 1e15  # Of what an environment gives. Squared, it still fits in single precision.


class Sequences(NamedTuple):
    """T steps of B environments, time-major.

    `observations[t + 1]` is always what action t led to, even if that ended the episode. So a
    time limit has its own last observation to bootstrap from. The step after an ending only
    resets the environment: it has `acted` 0, and is neither counted nor trained on.
    """

    observations: NDArray[Any]  # [T + 1, B, ...]
    values: Floats  # [T + 1, B], as the weights that acted saw them
    actions: NDArray[Any]  # [T, B, ...]
    log_probs: Floats  # [T, B], under the policy that acted
    rewards: Floats  # [T, B]
    terminated: Floats  # [T, B], 1 where the return ends
    truncated: Floats  # [T, B], 1 where the episode was cut short but the return goes on
    acted: Floats  # [T, B]
    state: Floats  # [1, B, size], the recurrent state before the first step


class Episode(NamedTuple):
    score: float  # The sum of the unclipped rewards.
    length: int
    seconds: float


@dataclasses.dataclass(frozen=True)
class Rollout:
    sequences: Sequences
    version: int  # Of the oldest weights that acted in it.
    episodes: list[Episode]  # Those that ended in it.
    dropped_steps: int = 0  # Taken just before it, but never learned from.

    @property
    def steps(self) -> int:
        return int(self.sequences.acted.sum())

    def in_place_of(self, dropped: "Rollout") -> "Rollout":
        """The steps and the episodes of the other still count."""
        steps = dropped.dropped_steps + dropped.steps
        return Rollout(self.sequences, self.version, dropped.episodes + self.episodes, steps)


class Weights(NamedTuple):
    """A copy of the global parameters. Inside a graph, these are tensors."""

    flat: Floats
    observation_mean: Floats
    observation_variance: Floats
    value_offset: Floats  # A value is this plus `value_scale` times the network's output.
    value_scale: Floats
    version: int  # The number of updates behind it.
