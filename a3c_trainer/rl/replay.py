"""The replay that every algorithm keeps its steps in, and drawing from it by priority."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from a3c_trainer.rl.hindsight import CANDIDATES, Goals, Hindsight
from a3c_trainer.rl.layout import Layout
from a3c_trainer.rl.trajectory import Arrays, Floats, Trajectory, prefixed, unprefixed

CORRECTION = 0.4  # Beta in Schaul et al. (2016): 1 would undo all of the bias.
LEAST_ERROR = 1e-3  # So that every step has a chance.

Places = tuple[NDArray[np.intp], NDArray[np.intp]]  # Times, and slots.


class Replay(dict[str, NDArray[Any]]):
    """A ring of slots, each of which has one column of a trajectory. Arrays are [time, slot, ...].

    With a `layout` it keeps each frame once, in place of every stack that has it.
    """

    def __init__(self, slots: int, layout: Layout | None = None) -> None:
        self.slots, self.added = slots, 0  # Columns, ever.
        self._layout = layout if layout and layout.depth > 1 else None

    def add(self, arrays: Arrays) -> NDArray[np.intp]:
        """Returns their slots."""
        if self._layout:
            arrays = arrays | self._frames_of(
                self._layout, arrays["observations"], arrays["is_first"]
            )
            del arrays["observations"]
        for name, array in arrays.items():
            slots = (self.added + np.arange(array.shape[1])) % self.slots
            if name not in self:
                self[name] = np.zeros((len(array), self.slots, *array.shape[2:]), array.dtype)
            self[name][:, slots] = array
        self.added += len(slots)
        return slots

    def observations(self, times: NDArray[Any], slots: NDArray[np.intp]) -> NDArray[Any]:
        if not self._layout:
            return np.asarray(self["observations"][times, slots])
        return self._layout.stack(
            [self["frames"][n, slots] for n in self["stacks"][times, slots].T]
        )

    def extras(
        self, times: NDArray[Any], slots: NDArray[np.intp], prefix: str = "extras/"
    ) -> Arrays:
        return {name: kept[times, slots] for name, kept in unprefixed(prefix, self).items()}

    @staticmethod
    def _frames_of(layout: Layout, observations: NDArray[Any], is_first: Floats) -> Arrays:
        """The frames, and for each observation the times of its own."""
        ages, times = np.arange(layout.depth), np.arange(len(observations))[:, None]
        earlier = [layout.frame_of(observations[:1], age) for age in ages[:-1]]
        # After a reset, the first frame fills the whole stack.
        oldest = np.maximum.accumulate(np.where(is_first, times + ages[-1], 0))
        return {
            "frames": np.concatenate([*earlier, layout.frame_of(observations)]),
            "stacks": np.maximum(times[..., None] + ages, oldest[..., None]).astype(np.int32),
        }


class Transitions(NamedTuple):
    observations: NDArray[Any]
    extras: Arrays
    actions: NDArray[np.int32]
    rewards: Floats  # Summed and discounted up to the next observation, n steps on.
    discounts: Floats  # Of that observation's value.
    next_observations: NDArray[Any]
    next_extras: Arrays
    sample_weights: Floats  # About 1, and lower for the steps that are drawn more often.


class TransitionSampler:
    """Draws single steps from a replay, by priority (Schaul et al., 2016)."""

    def __init__(
        self, steps: int, length: int, exponent: float, layout: Layout, rng: np.random.Generator
    ) -> None:
        """It keeps about so many `steps`, from trajectories of that `length`."""
        slots = max(1, steps // length)
        self.steps, self._exponent, self._rng = Replay(slots, layout), exponent, rng
        self.nbytes = slots * (length + layout.depth) * layout.frame_bytes
        self._priorities, self._totals = np.zeros((slots, length)), np.zeros(slots)
        self._hindsight: Hindsight | None = None

    def relabel_with(self, goals: Goals, gamma: float) -> None:
        """From now on. Its steps must have 1-step returns."""
        self._hindsight = Hindsight(self.steps, self._priorities.shape[1], goals, gamma)

    @property
    def added(self) -> int:
        """Steps, ever."""
        return self.steps.added * self._priorities.shape[1]

    def add(
        self,
        trajectory: Trajectory,
        rewards: Floats,
        discounts: Floats,
        ends: NDArray[np.int32],
        errors: Floats,
    ) -> None:
        """The arrays are those of `n_step_returns`, and the TD errors. All are [T, B]."""
        arrays = {n: getattr(trajectory, n) for n in ("observations", "is_first", "actions")}
        arrays |= {"rewards": rewards, "discounts": discounts, "ends": ends}
        slots = self.steps.add(arrays | prefixed("extras/", trajectory.extras))
        self._priorities[slots] = (self._priority_of(errors) * trajectory.valid).T
        self._totals[slots] = self._priorities[slots].sum(axis=1)
        if self._hindsight:
            self._hindsight.add(trajectory)

    def draw(self, count: int, recency: float = 1) -> tuple[Places, Transitions]:
        """The oldest share x of the summed priorities gets the share x ** `recency` of draws."""
        replay, count = self.steps, count * (CANDIDATES if self._hindsight else 1)
        marks = (np.arange(count) + self._rng.random(count)) / count  # Spread over all of it.
        if recency != 1:
            oldest = replay.added % replay.slots
            marks = (self._totals[:oldest].sum() / self._totals.sum() + marks ** (1 / recency)) % 1
        places = self.find(marks)
        if self._hindsight:
            places, goals = self._hindsight.choose(places, self._rng)
        times, slots = places
        weights = np.maximum(self._priorities[slots, times], 1e-30) ** -CORRECTION
        ends = replay["ends"][places]
        drawn = Transitions(
            observations=replay.observations(times, slots),
            extras=replay.extras(times, slots),
            actions=replay["actions"][places],
            rewards=replay["rewards"][places],
            discounts=replay["discounts"][places],
            next_observations=replay.observations(ends, slots),
            next_extras=replay.extras(ends, slots),
            sample_weights=(weights / weights.mean()).astype(np.float32),
        )
        if self._hindsight:
            self._hindsight.relabel(drawn, goals)
        return places, drawn

    def find(self, marks: NDArray[np.float64]) -> Places:
        """The steps at these shares of the summed priorities: first the slot, then within it."""
        sums = np.cumsum(self._totals[: self.steps.added])
        wanted = marks * sums[-1] * (1 - 1e-9)
        slots = np.searchsorted(sums, wanted, side="right").clip(max=len(sums) - 1)
        within = np.cumsum(self._priorities[slots], axis=1)
        left = np.clip(wanted - (sums[slots] - within[:, -1]), 0, within[:, -1] * (1 - 1e-9))
        return (within > left[:, None]).argmax(axis=1), slots

    def reprioritise(self, places: Places, errors: Floats) -> None:
        times, slots = places
        # A place may have been filled again since it was drawn, with a step that only reset.
        is_valid = self._priorities[slots, times] > 0
        self._priorities[slots, times] = self._priority_of(errors) * is_valid
        self._totals[slots] = self._priorities[slots].sum(axis=1)

    def _priority_of(self, errors: Floats) -> NDArray[np.float64]:
        sizes = np.nan_to_num(np.abs(errors), posinf=0).astype(float)
        return np.asarray((sizes + LEAST_ERROR) ** self._exponent)
