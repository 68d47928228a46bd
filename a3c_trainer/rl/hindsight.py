"""Hindsight experience replay (Andrychowicz et al., 2017).

A step that missed its goal is also learned from as if the goal had been one that its episode went
on to reach. Those goals are drawn anew each time, by the paper's strategy `future`.
"""

from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
from numpy.typing import NDArray

from a3c_trainer.rl.trajectory import Floats, Trajectory

if TYPE_CHECKING:
    from a3c_trainer.rl.replay import Places, Replay, Transitions

RELABELLED = 0.8  # Of the steps that are drawn.
CANDIDATES, MET_ALREADY = 6, 0.03  # For each of those; the weight of one whose goal is no news.
HORIZON = 256  # Steps ahead, at most about.


class Goals(Protocol):
    def achieved(self, observations: NDArray[Any]) -> Floats: ...
    def desired(self, observations: NDArray[Any]) -> Floats: ...
    def aim(self, observations: NDArray[Any], rows: Any, goals: Floats) -> None: ...
    def rewards(self, achieved: Floats, desired: Floats) -> Floats: ...


class Hindsight:
    """An episode runs through many slots of the replay, so each slot knows those that follow it."""

    def __init__(self, replay: "Replay", length: int, goals: Goals, gamma: float) -> None:
        self._replay, self._length, self._goals, self._gamma = replay, length, goals, gamma
        self._later = np.zeros((replay.slots, 2 + HORIZON // length), np.intp)  # Itself first.
        self._left = np.zeros(
            (replay.slots, length), np.int32
        )  # Known steps, to the episode's end.
        # The latest columns of each copy, by the observation that the next one must begin with.
        self._chains: dict[bytes, list[int]] = {}
        self._successes = self._final_successes = 0

    def add(self, trajectory: Trajectory) -> None:
        """Just after the replay has. Columns are numbered as it counts them."""
        replay, length, observations = self._replay, self._length, trajectory.observations
        count = trajectory.valid.shape[1]
        times = np.arange(length)[:, None]
        gaps = np.where(trajectory.valid > 0, length, times)
        left = np.minimum.accumulate(gaps[::-1])[::-1] - times
        for copy, column in enumerate(range(replay.added - count, replay.added)):
            earlier = self._chains.pop(observations[0, copy].tobytes(), [])
            kept = (
                n for n in earlier[1 - self._later.shape[1] :] if n >= replay.added - replay.slots
            )
            chain = [*kept, column]
            slots, distances = np.array(chain) % replay.slots, np.arange(len(chain))[::-1]
            self._later[slots, distances] = slots[-1]
            self._left[slots[-1]] = left[:, copy]
            goes_on = self._left[slots[:-1]] + times.T == length * distances[:-1, None]
            self._left[slots[:-1]] += goes_on * left[0, copy]
            self._chains[observations[-1, copy].tobytes()] = chain
        if trajectory.valid.any():
            reached = observations[1:][trajectory.valid > 0]
            is_success = self._is_success(
                self._goals.achieved(reached), self._goals.desired(reached)
            )
            self._successes += int(is_success.sum())
            self._final_successes += int(
                trajectory.terminated[trajectory.valid > 0][is_success].sum()
            )

    def choose(self, candidates: "Places", rng: np.random.Generator) -> tuple["Places", Floats]:
        """One in CANDIDATES, and new goals for the first of them.

        While nothing moves, a later goal is met already, and shows no way to it. So those that take
        some doing are preferred.
        """
        (times, slots), replay = candidates, self._replay
        count, order = len(times) // CANDIDATES, rng.permutation(len(times))
        as_played, others = np.split(order, [rng.binomial(count, 1 - RELABELLED)])
        times, slots = times[others], slots[others]
        ahead = times + rng.integers(np.maximum(self._left[slots, times], 1))
        hops, ahead = np.divmod(ahead, self._length)
        new = self._goals.achieved(replay.observations(ahead + 1, self._later[slots, hops]))
        is_met = self._is_success(self._goals.achieved(replay.observations(times, slots)), new)
        lots = rng.exponential(size=len(new)) / np.where(is_met, MET_ALREADY, 1)
        best = np.argsort(lots)[: count - len(as_played)]
        chosen = np.concatenate([others[best], as_played])
        return (candidates[0][chosen], candidates[1][chosen]), new[best]

    def relabel(self, drawn: "Transitions", new: Floats) -> None:
        """The first of them, in place. They must be of one step each."""
        goals, rows = self._goals, slice(len(new))
        if not len(new):
            return
        reached = drawn.next_observations[rows]
        achieved = goals.achieved(reached)
        ends = drawn.discounts[rows] == 0
        if 2 * self._final_successes > self._successes:  # In this task, success ends an episode.
            ends &= ~self._is_success(achieved, goals.desired(reached))
            ends |= self._is_success(achieved, new)
        drawn.rewards[rows] = goals.rewards(achieved, new)
        drawn.discounts[rows] = self._gamma * ~ends
        for observations in (drawn.observations, drawn.next_observations):
            goals.aim(observations, rows, new)

    def _is_success(self, achieved: Floats, desired: Floats) -> NDArray[np.bool_]:
        return self._goals.rewards(achieved, desired) >= self._goals.rewards(desired, desired)
