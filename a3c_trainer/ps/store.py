"""The global parameters, and all else that a resume needs to go on learning exactly as before."""

import math
from typing import Any

import numpy as np

from a3c_trainer.logdir.checkpoint import Checkpoint
from a3c_trainer.ps.messages import STATISTICS
from a3c_trainer.ps.optimisers import Adam, Muon
from a3c_trainer.ps.shared import arrays_of
from a3c_trainer.rl.normaliser import Normaliser
from a3c_trainer.rl.returns import value_units
from a3c_trainer.rl.trajectory import Arrays, Floats, Params, prefixed, unprefixed
from a3c_trainer.settings.groups import Learning, Optimiser

Shapes = dict[str, Any]  # "weights": a list of shapes; "observation": one shape.
LATENESS_RATE = 0.02
MISFIT = (
    "the model does not fit the run's weights: if model.py, the --model, the algorithm's heads or "
    "the environment has changed, change it back"
)


class Store:
    """Averages as many gradients into one update as it takes to keep them fresh.

    With 32 workers a gradient can miss 31 others, and nothing is learned if each one is an
    update. So we measure how late they come, and size the updates to hold the staleness that the
    settings allow. Any worker's pushes count, so a dead or slow one is never waited for.
    """

    def __init__(
        self, shapes: Shapes, weights: Floats, settings: Optimiser, learning: Learning
    ) -> None:
        self.shapes = shapes
        self.weights = weights
        self.version, self.age = 0, 0.0
        self.cooling = 1.0  # By the budget, which only the server knows.
        self.normaliser = Normaliser(tuple(shapes["observation"]))
        self.rewards = Normaliser((2,))  # Of a step's reward, and of whether its return ends there.
        self.state: Arrays = {}  # The algorithm's own.
        self.statistics: Arrays = {}  # Of the environment's wrappers.
        self.opponents: dict[int, Params] = {}  # Earlier parameters, by version.
        self.settings, self._learning = settings, learning
        self._adam = (
            Muon(shapes["weights"], settings) if settings.muon else Adam(weights.size, settings)
        )
        self._sum = np.zeros_like(weights)
        self._summed = 0
        self._lateness = 0.0
        self._publish()

    @property
    def gradients_per_update(self) -> int:
        target = self.settings.staleness
        return max(1, math.ceil(self._lateness / target)) if target else 1

    @property
    def learning_rate(self) -> float:
        """Of the last update."""
        schedule, rate = self.settings.schedule, self.settings.learning_rate * self.cooling
        return rate * schedule.warmup(self.age) * schedule.decay(self.age)

    def add_gradient(self, gradient: Floats, missed: int, count: int = 1) -> float | None:
        """The mean of `count` gradients, which has `missed` so many others.

        If this completes an update, returns the norm of its gradient before clipping.
        """
        self._lateness += (1 - (1 - LATENESS_RATE) ** count) * (missed - self._lateness)
        total = gradient if count == 1 else count * gradient
        if self._summed:
            total = np.add(self._sum, total, out=self._sum)
        self._summed += count
        if self._summed < self.gradients_per_update:
            if total is not self._sum:
                self._sum[:] = total
            return None
        with np.errstate(over="ignore"):  # An infinite norm clips the gradient to nothing.
            norm = float(np.linalg.norm(total)) / self._summed
        limit = self.settings.max_grad_norm
        scale = limit / max(norm, limit) / self._summed
        self.version += 1
        # The mean of k gradients has 1 / sqrt(k) of the noise, so it teaches as much more.
        self.age += math.sqrt(self._summed)
        weights, rate = self.weights, self.learning_rate
        if decay := self.settings.weight_decay:  # A frozen weight has had no gradient.
            weights = weights - rate * decay * weights * (self._adam.second_moment > 0)
        self.weights = self._adam.step(weights, total, scale, self.version, rate)
        self._summed = 0
        self._publish()
        return norm

    def mark_outputs(self, outputs: list[int]) -> None:
        """The indices of the heads' last matrices."""
        if isinstance(self._adam, Muon):
            self._adam.leave_to_adam(outputs)

    def checkpoint(self, counts: dict[str, Any]) -> Checkpoint:
        arrays: Arrays = {
            "weights": self.weights,
            "adam/first_moment": self._adam.first_moment.copy(),
            "adam/second_moment": self._adam.second_moment.copy(),
            "observations/mean": self.normaliser.mean,
            "observations/variance": self.normaliser.variance,
            "rewards/mean": self.rewards.mean,
            "rewards/variance": self.rewards.variance,
            **prefixed("algorithm/", self.state),
            **prefixed(STATISTICS, self.statistics),
        }
        for version, params in self.opponents.items():
            arrays |= prefixed(f"opponents/{version}/", arrays_of(params))
        state = {"updates": self.version, "observed": self.normaliser.count, "shapes": self.shapes}
        state |= {"rewarded": self.rewards.count, "age": self.age}
        return Checkpoint(arrays, {**counts, **state})

    @classmethod
    def restore(cls, saved: Checkpoint, settings: Optimiser, learning: Learning) -> "Store":
        store = cls(saved.state["shapes"], saved.arrays["weights"], settings, learning)
        store.state = unprefixed("algorithm/", saved.arrays)
        store.statistics = unprefixed(STATISTICS, saved.arrays)
        for version in {int(name.split("/")[0]) for name in unprefixed("opponents/", saved.arrays)}:
            arrays: Any = unprefixed(f"opponents/{version}/", saved.arrays)
            store.opponents[version] = Params(**arrays, version=version)
        store.version = saved.state["updates"]
        store.age = float(saved.state.get("age", store.version))
        store._adam.first_moment[:] = saved.arrays["adam/first_moment"]
        store._adam.second_moment[:] = saved.arrays["adam/second_moment"]
        store.normaliser.count = saved.state["observed"]
        store.normaliser.mean = saved.arrays["observations/mean"]
        store.normaliser.variance = saved.arrays["observations/variance"]
        if saved.state.get("rewarded"):
            store.rewards.count = saved.state["rewarded"]
            store.rewards.mean = saved.arrays["rewards/mean"]
            store.rewards.variance = saved.arrays["rewards/variance"]
        store._publish()
        return store

    def _publish(self) -> None:
        offset, scale = self._value_units()
        self.published = Params(
            flat=self.weights,
            observation_mean=self.normaliser.mean.astype(np.float32),
            observation_variance=self.normaliser.variance.astype(np.float32),
            value_offset=np.array([offset], np.float32),
            value_scale=np.array([scale], np.float32),
            version=self.version,
            age=self.age,
        )

    def _value_units(self) -> tuple[float, float]:
        if not self._learning.normalise_rewards:
            return 0.0, 1.0
        if not self.rewards.count:
            return 0.0, 0.0
        (reward, endings), (variance, _) = self.rewards.mean, self.rewards.variance
        endings, learning = min(max(endings, 0), 1), self._learning
        return value_units(reward, variance, endings, learning.gamma, learning.optimism)
