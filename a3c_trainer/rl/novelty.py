"""A bonus for seldom seen observations, which lasts until the task's own rewards can take over."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from a3c_trainer.rl.layout import Layout
from a3c_trainer.rl.trajectory import Floats, Params, Trajectory

BITS = 16
CLIP = 5.0  # In standard deviations.
ENOUGH_REWARDS = 1000  # Telling ones, over all workers.
MEAN_RATE = 0.1


class Novelty:
    """Counts visits to cells, whose walls are random planes (SimHash; Tang et al., 2017)."""

    def __init__(self, layout: Layout, rng: np.random.Generator) -> None:
        self._layout = layout
        self._planes = rng.standard_normal((layout.size, BITS), np.float32)
        self._offsets = rng.standard_normal(BITS, np.float32)
        self._visits = np.zeros(2**BITS)
        self._mean: float | None = None

    def added_to(self, trajectory: Trajectory, params: Params, weight: float) -> Trajectory:
        """`weight` is in the units of the values."""
        is_valid, rewards = trajectory.valid > 0, trajectory.rewards.copy()
        reached = self._layout.unpack(trajectory.observations[1:][is_valid])
        rewards[is_valid] += (
            weight * params.value_scale * self.visit(reached.reshape(len(reached), -1), params)
        )
        return trajectory._replace(rewards=rewards)

    def visit(self, observations: NDArray[Any], params: Params) -> Floats:
        """A bonus for each of [N, size]. They average 0, so ending an episode costs none."""
        mean, variance = params.observation_mean.ravel(), params.observation_variance.ravel()
        x = ((observations - mean) / np.sqrt(variance + 1e-8)).clip(-CLIP, CLIP)
        varying = int(np.count_nonzero(variance > 1e-8)) or 1
        cells = (x @ self._planes > self._offsets * varying**0.5) @ (1 << np.arange(BITS))
        np.add.at(self._visits, cells, 1)
        bonus = self._visits[cells] ** -0.5
        before = bonus.mean() if self._mean is None else self._mean
        self._mean = before + MEAN_RATE * (bonus.mean() - before)
        return np.asarray(bonus - self._mean, np.float32)


def telling_rewards(trajectory: Trajectory) -> int:
    """How many steps paid something else than usual, or ended a stream of equal payments."""
    is_valid = trajectory.valid > 0
    rewards, ends = trajectory.rewards[is_valid], trajectory.terminated[is_valid] > 0
    usual = np.median(rewards) if len(rewards) else 0
    return int(np.count_nonzero((rewards != usual) | (ends & (usual != 0))))
