"""What a worker has yet to push: the counts of rollouts, and the sum of gradients."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from a3c_trainer.ps import messages
from a3c_trainer.rl.layout import Layout
from a3c_trainer.rl.normaliser import Normaliser, moments_of
from a3c_trainer.rl.trajectory import Arrays, Census, Episode, Floats, Rollout, prefixed


class GradientAccumulator:
    def __init__(self) -> None:
        self.gradients = 0
        self.steps = self.dropped_steps = self.demonstrated = 0
        self.oldest_version: int | None = None  # That acted in a rollout, if it has any.
        self.observation: NDArray[Any] | None = None  # The latest.
        self._sum: Any = None
        self.scalars: dict[str, float] = {}
        self.episodes: list[Episode] = []
        self.matches: list[tuple[int, float]] = []
        self.census: Census | None = None
        self._statistics: Arrays = {}
        self._moments: dict[str, Normaliser] = {}

    def add_gradient(self, gradient: Floats, scalars: dict[str, float]) -> None:
        self._sum = self._sum + gradient if self.gradients else gradient
        self.gradients += 1
        self.scalars |= scalars

    def add_counts(self, fresh: Rollout, layout: Layout) -> None:
        if self.oldest_version is None:
            self.oldest_version = fresh.version
        self.steps += fresh.steps
        self.dropped_steps += fresh.dropped_steps
        self.episodes += fresh.episodes
        self.matches += fresh.matches
        self.census = fresh.census.after(self.census or fresh.census)
        self._statistics = fresh.statistics
        if fresh.saturation is not None:
            self.scalars[messages.SATURATION] = fresh.saturation
        steps = fresh.trajectory
        observations = steps.observations[1:]
        self.observation = observations[-1, 0]
        if fresh.steps:
            outcomes = np.stack([steps.rewards, steps.terminated], axis=-1)[steps.valid > 0]
            self.add_moments(layout.unpack(observations.reshape(-1, *layout.shape)), outcomes)

    def add_moments(self, samples: NDArray[Any], outcomes: Floats) -> None:
        for name, values in (("moments", samples), ("reward_moments", outcomes)):
            merged = self._moments.setdefault(name, Normaliser(values.shape[1:]))
            merged.add(moments_of(values), len(outcomes))

    def arrays(self) -> Arrays:
        arrays: Arrays = {n: np.stack([m.mean, m.variance]) for n, m in self._moments.items()}
        arrays |= prefixed(messages.STATISTICS, self._statistics)
        if self.gradients:
            arrays["gradient"] = self._sum / self.gradients if self.gradients > 1 else self._sum
        return arrays
