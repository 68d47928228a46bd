"""A replay of single steps, drawn by priority (Schaul et al., 2016), that keeps a frame once."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from a3c_trainer.rl.trajectory import Arrays, Floats, Trajectory, prefixed, unprefixed

CORRECTION = 0.4  # The paper's beta: 1 would undo all of the bias.
LEAST_ERROR = 1e-3  # So that every step has a chance.
Places = tuple[NDArray[np.intp], NDArray[np.intp]]  # Slots, and steps within them.


class Transitions(NamedTuple):
    observations: NDArray[Any]
    extras: Arrays
    actions: NDArray[np.int32]
    rewards: Floats  # Summed and discounted up to the next observation, n steps on.
    discounts: Floats  # Of that observation's value.
    next_observations: NDArray[Any]
    next_extras: Arrays
    sample_weights: Floats  # About 1, and lower for the steps that are drawn more often.


class PrioritisedReplay:
    """A ring of slots. Each has one environment's part of a trajectory."""

    def __init__(
        self, steps: int, exponent: float, frame_stack: int, rng: np.random.Generator
    ) -> None:
        self.added = 0  # Steps, ever.
        self._steps, self._exponent, self._rng = steps, exponent, rng
        self._frame_stack = frame_stack
        self._ring: Arrays = {}
        self._priorities, self._totals = np.zeros((0, 0)), np.zeros(0)  # Of steps, and of slots.

    def size_for(self, shape: tuple[int, ...], length: int) -> int:
        """The bytes that it takes, with observations of that shape in trajectories so long."""
        depth, item = (self._frame_stack, 1) if len(shape) == 3 else (1, 4)
        return max(1, self._steps // length) * (length + depth) * math.prod(shape) * item // depth

    def add(
        self,
        trajectory: Trajectory,
        rewards: Floats,
        discounts: Floats,
        ends: NDArray[np.int32],
        errors: Floats,
    ) -> None:
        """The arrays are those of `n_step_returns`, and the TD errors. All are [T, B]."""
        by_time = {"actions": trajectory.actions, **prefixed("extras/", trajectory.extras)}
        by_time |= {"rewards": rewards, "discounts": discounts, "ends": ends}
        rows = self._frames_of(trajectory) | {n: a.swapaxes(0, 1) for n, a in by_time.items()}
        length, count = errors.shape
        if not self._ring:
            size = max(1, self._steps // length)
            self._ring = {n: np.zeros((size, *row.shape[1:]), row.dtype) for n, row in rows.items()}
            self._priorities, self._totals = np.zeros((size, length)), np.zeros(size)
        slots = (self.added // length + np.arange(count)) % len(self._totals)
        self.added += count * length
        for name, kept in self._ring.items():
            kept[slots] = rows[name]
        self._priorities[slots] = (self._priority_of(errors) * trajectory.valid).T
        self._totals[slots] = self._priorities[slots].sum(axis=1)

    def draw(self, count: int, recency: float = 1) -> tuple[Places, Transitions]:
        """The oldest share x of the summed priorities gets the share x ** `recency` of draws."""
        marks = (np.arange(count) + self._rng.random(count)) / count  # Spread over all of it.
        if recency != 1:
            oldest = self.added // self._priorities.shape[1] % len(self._totals)
            marks = (self._totals[:oldest].sum() / self._totals.sum() + marks ** (1 / recency)) % 1
        slots, times = places = self.find(marks)
        ring, weights = self._ring, np.maximum(self._priorities[places], 1e-30) ** -CORRECTION
        ends, extras = ring["ends"][places], unprefixed("extras/", ring)
        return places, Transitions(
            observations=self.observations(slots, times),
            extras={name: kept[places] for name, kept in extras.items()},
            actions=ring["actions"][places],
            rewards=ring["rewards"][places],
            discounts=ring["discounts"][places],
            next_observations=self.observations(slots, ends),
            next_extras={name: kept[slots, ends] for name, kept in extras.items()},
            sample_weights=(weights / weights.mean()).astype(np.float32),
        )

    def find(self, marks: NDArray[np.float64]) -> Places:
        """The steps at these shares of the summed priorities: first the slot, then within it."""
        sums = np.cumsum(self._totals)
        wanted = marks * sums[-1] * (1 - 1e-9)
        slots = np.searchsorted(sums, wanted, side="right").clip(max=len(sums) - 1)
        within = np.cumsum(self._priorities[slots], axis=1)
        left = np.clip(wanted - (sums[slots] - within[:, -1]), 0, within[:, -1] * (1 - 1e-9))
        return slots, (within > left[:, None]).argmax(axis=1)

    def reprioritise(self, places: Places, errors: Floats) -> None:
        self._priorities[places] = self._priority_of(errors)
        self._totals[places[0]] = self._priorities[places[0]].sum(axis=1)

    def _priority_of(self, errors: Floats) -> NDArray[np.float64]:
        sizes = np.nan_to_num(np.abs(errors), posinf=0).astype(float)
        return np.asarray((sizes + LEAST_ERROR) ** self._exponent)

    def _frames_of(self, trajectory: Trajectory) -> Arrays:
        """For each environment: its frames, and for each observation the numbers of its own."""
        observations = trajectory.observations.swapaxes(0, 1)
        depth = self._frame_stack if observations.dtype == np.uint8 else 1  # A lone image is bytes.
        stacks = observations.reshape(*observations.shape[:-1], -1, depth)
        frames = np.concatenate([np.moveaxis(stacks[:, 0], -1, 1), stacks[:, 1:, ..., -1]], axis=1)
        times = np.arange(len(trajectory.observations))
        # After a reset, the first frame fills the whole stack.
        oldest = np.maximum.accumulate(np.where(trajectory.is_first.T, times + depth - 1, 0), 1)
        numbers = np.maximum(times[:, None] + np.arange(depth), oldest[..., None]).astype(np.int32)
        return {"frames": frames, "numbers": numbers}

    def observations(self, slots: NDArray[np.intp], times: NDArray[Any]) -> NDArray[Any]:
        frames, numbers = self._ring["frames"], self._ring["numbers"][slots, times]
        stacks = np.stack([frames[slots, number] for number in numbers.T], axis=-1)
        return stacks.reshape(*stacks.shape[:-2], -1)
