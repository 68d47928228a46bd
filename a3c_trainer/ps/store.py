"""The global weights, and all else that a resume needs to go on learning exactly as before."""

import math
from typing import Any

import numpy as np

from a3c_trainer.logdir.checkpoint import Checkpoint
from a3c_trainer.ps.adam import Adam
from a3c_trainer.ps.wire import Arrays
from a3c_trainer.rl.normaliser import Normaliser
from a3c_trainer.rl.returns import critic_units
from a3c_trainer.rl.trajectory import Floats, Weights
from a3c_trainer.settings.groups import Settings

Shapes = dict[str, Any]  # "weights": a list of shapes; "observation": one shape.
LATENESS_RATE = 0.02
MISFIT = (
    "the model does not fit the run's weights: if model.py, the --model or the environment has "
    "changed, change it back"
)


class Store:
    """Averages as many pushes into one update as it takes to keep gradients fresh.

    With 32 workers a gradient can be 31 pushes late, and nothing is learned if each push is an
    update. So we measure how late they come, and size the updates to hold the staleness that the
    settings allow. Any worker's pushes count, so a dead or slow one is never waited for.
    """

    def __init__(self, shapes: Shapes, weights: Floats, settings: Settings) -> None:
        self.shapes = shapes
        self.weights = weights
        self.version = 0
        self.normaliser = Normaliser(tuple(shapes["observation"]))
        self.rewards = Normaliser((2,))  # Of a step's reward, and of whether its return ends there.
        self._settings = settings
        self._adam = Adam(weights.size, settings)
        self._sum = np.zeros_like(weights)
        self._summed = 0
        self._lateness = 0.0
        self._publish()

    @property
    def pushes_per_update(self) -> int:
        target = self._settings.staleness
        return max(1, math.ceil(self._lateness / target)) if target else 1

    def add_gradient(self, gradient: Floats, pushes_missed: int) -> float | None:
        """If this completes an update, returns the norm of its gradient before clipping."""
        self._lateness += LATENESS_RATE * (pushes_missed - self._lateness)
        self._sum += gradient
        self._summed += 1
        if self._summed < self.pushes_per_update:
            return None
        with np.errstate(over="ignore"):  # An infinite norm clips the gradient to nothing.
            norm = float(np.linalg.norm(self._sum)) / self._summed
        limit = self._settings.max_grad_norm
        self._sum *= limit / max(norm, limit) / self._summed
        self.version += 1
        step = self._adam.step(self._sum, self.version)
        self.weights = self.weights - step  # A new array: replies in flight point into the old.
        self._sum.fill(0)
        self._summed = 0
        self._publish()
        return norm

    def checkpoint(self, counts: dict[str, Any]) -> Checkpoint:
        arrays: Arrays = {
            "weights": self.weights,
            "adam/first_moment": self._adam.first_moment.copy(),
            "adam/second_moment": self._adam.second_moment.copy(),
            "observations/mean": self.normaliser.mean,
            "observations/variance": self.normaliser.variance,
            "rewards/mean": self.rewards.mean,
            "rewards/variance": self.rewards.variance,
        }
        state = {"updates": self.version, "observed": self.normaliser.count, "shapes": self.shapes}
        return Checkpoint(arrays, {**counts, **state, "rewarded": self.rewards.count})

    @classmethod
    def restore(cls, saved: Checkpoint, settings: Settings) -> "Store":
        store = cls(saved.state["shapes"], saved.arrays["weights"], settings)
        store.version = saved.state["updates"]
        store._adam.first_moment[:] = saved.arrays["adam/first_moment"]
        store._adam.second_moment[:] = saved.arrays["adam/second_moment"]
        store.normaliser.count = saved.state["observed"]
        store.normaliser.mean = saved.arrays["observations/mean"]
        store.normaliser.variance = saved.arrays["observations/variance"]
        if saved.state.get("rewarded"):  # From format 3 on.
            store.rewards.count = saved.state["rewarded"]
            store.rewards.mean = saved.arrays["rewards/mean"]
            store.rewards.variance = saved.arrays["rewards/variance"]
        store._publish()
        return store

    def _publish(self) -> None:
        offset, scale = self._value_units()
        self.published = Weights(
            flat=self.weights,
            observation_mean=self.normaliser.mean.astype(np.float32),
            observation_variance=self.normaliser.variance.astype(np.float32),
            value_offset=np.array([offset], np.float32),
            value_scale=np.array([scale], np.float32),
            version=self.version,
        )

    def _value_units(self) -> tuple[float, float]:
        if not self._settings.normalise_rewards:
            return 0.0, 1.0
        if not self.rewards.count:
            return 0.0, 0.0
        (reward, endings), (variance, _) = self.rewards.mean, self.rewards.variance
        return critic_units(reward, variance, min(max(endings, 0), 1), self._settings.gamma)
