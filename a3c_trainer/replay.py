"""A worker's recent sequences, kept so that each can be learned from more than once."""

import collections

import numpy as np

from a3c_trainer.rollout import Sequences


class Replay:
    def __init__(self, capacity: int, rng: np.random.Generator) -> None:
        """`capacity` counts sequences: one environment's part of one rollout."""
        self._kept = collections.deque[Sequences](maxlen=capacity)
        self._rng = rng

    def batches(self, fresh: Sequences, count: int, size: int) -> list[Sequences]:
        """Keep `fresh`, and deal it out over `count` batches, filled up to `size` at random."""
        width = fresh.rewards.shape[1]
        columns = [Sequences(*(field[:, i] for field in fresh)) for i in range(width)]
        self._kept.extend(columns)
        batches = []
        for i in range(count):
            chosen = columns[i::count]
            chosen += [
                self._kept[j] for j in self._rng.integers(len(self._kept), size=size - len(chosen))
            ]
            batches.append(
                Sequences(*(np.stack(field, axis=1) for field in zip(*chosen, strict=True)))
            )
        return batches
