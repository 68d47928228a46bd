"""A replay of single steps, drawn by priority (Schaul et al., 2016), that keeps a frame once."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from a3c_trainer.errors import RunError
from a3c_trainer.ps.wire import Arrays
from a3c_trainer.rl.trajectory import Floats, Sequences
from a3c_trainer.system import machine

CORRECTION = 0.4  # The paper's beta: 1 would undo all of the bias.
LEAST_ERROR = 1e-3  # So that every step has a chance.
Places = tuple[NDArray[np.intp], NDArray[np.intp]]  # Slots, and steps within them.


class Transitions(NamedTuple):
    observations: NDArray[Any]
    actions: NDArray[np.int32]
    rewards: Floats  # Summed and discounted up to the later observation.
    discounts: Floats  # Of the later observation's value.
    later_observations: NDArray[Any]
    weights: Floats  # About 1, and lower for the steps that are drawn more often.


def packed(
    steps: Sequences,
    rewards: Floats,
    discounts: Floats,
    ends: NDArray[np.int32],
    errors: Floats,
    frame_stack: int,
) -> Arrays:
    """A row for each environment. An observation becomes the numbers of its frames."""
    observations = steps.observations.swapaxes(0, 1)
    depth = frame_stack if observations.dtype == np.uint8 else 1  # Only a lone image is in bytes.
    stacks = observations.reshape(*observations.shape[:-1], -1, depth)
    frames = np.concatenate([np.moveaxis(stacks[:, 0], -1, 1), stacks[:, 1:, ..., -1]], axis=1)

    times = np.arange(len(steps.observations))
    newest = times + depth - 1
    # After a reset, the first frame fills the whole stack.
    oldest = np.maximum.accumulate(np.where(np.insert(steps.acted.T, 0, 1, axis=1), 0, newest), 1)
    numbers = np.maximum(times[:, None] + np.arange(depth), oldest[..., None]).astype(np.int32)
    by_step = {"actions": steps.actions, "rewards": rewards, "discounts": discounts, "ends": ends}
    by_step |= {"errors": errors, "acted": steps.acted}
    return {"frames": frames, "numbers": numbers} | {n: a.T for n, a in by_step.items()}


class PrioritisedReplay:
    """A ring of slots. Each has one environment's part of a rollout."""

    def __init__(self, steps: int, exponent: float, rng: np.random.Generator) -> None:
        self.added = 0  # Steps, ever.
        self._steps, self._exponent, self._rng = steps, exponent, rng
        self._ring: Arrays = {}
        self._priorities, self._totals = np.zeros((0, 0)), np.zeros(0)  # Of steps, and of slots.

    def add(self, rows: Arrays) -> None:
        count, length = rows["actions"].shape
        if not self._ring:
            self._allocate(rows, max(1, self._steps // length))
        slots = (self.added // length + np.arange(count)) % len(self._totals)
        self.added += count * length
        for name, kept in self._ring.items():
            kept[slots] = rows[name]
        self._priorities[slots] = self._priority_of(rows["errors"]) * rows["acted"]
        self._totals[slots] = self._priorities[slots].sum(axis=1)

    def draw(self, count: int) -> tuple[Places, Transitions]:
        marks = (np.arange(count) + self._rng.random(count)) / count  # Spread over all of it.
        slots, times = places = self.find(marks)
        ring, weights = self._ring, np.maximum(self._priorities[places], 1e-30) ** -CORRECTION
        return places, Transitions(
            observations=self._observations(slots, times),
            actions=ring["actions"][places],
            rewards=ring["rewards"][places],
            discounts=ring["discounts"][places],
            later_observations=self._observations(slots, ring["ends"][places]),
            weights=(weights / weights.mean()).astype(np.float32),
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

    def _observations(self, slots: NDArray[np.intp], times: NDArray[Any]) -> NDArray[Any]:
        frames, numbers = self._ring["frames"], self._ring["numbers"][slots, times]
        stacks = np.stack([frames[slots, number] for number in numbers.T], axis=-1)
        return stacks.reshape(*stacks.shape[:-2], -1)

    def _allocate(self, rows: Arrays, slots: int) -> None:
        kept = {name: row[0] for name, row in rows.items() if name not in ("errors", "acted")}
        needed, free = slots * sum(row.nbytes for row in kept.values()), machine.free_memory()
        if needed > free:
            raise RunError(
                f"a replay of {self._steps:,} steps takes {needed / 1e9:.1f} GB, and "
                f"{free / 1e9:.1f} GB is free: lower --replay-steps"
            )
        print(f"the replay takes up to {needed / 1e6:,.0f} MB")
        self._ring = {name: np.zeros((slots, *row.shape), row.dtype) for name, row in kept.items()}
        self._priorities, self._totals = np.zeros((slots, len(kept["actions"]))), np.zeros(slots)
