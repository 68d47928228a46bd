"""What acting produces and learning consumes."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Arrays = dict[str, NDArray[Any]]
MAX_MAGNITUDE = 1e15  # Of what an environment gives. Squared, it still fits in single precision.
MAX_INFO_KEYS, MAX_INFO_KEY = 32, 64  # That a run logs, and the characters of each.


class Trajectory(NamedTuple):
    """T steps of B environments, time-major. Build it by keyword.

    `observations[t + 1]` is always what action t led to, even if that ended the episode. So a
    time limit has its own last observation to bootstrap from. The step after an ending only
    resets the environment: it has `valid` 0, and is neither counted nor trained on.
    """

    observations: NDArray[Any]  # [T + 1, B, ...]
    is_first: Floats  # [T + 1, B], 1 where the observation starts an episode
    values: Floats  # [T + 1, B], as the parameters that acted saw them
    extras: Arrays  # Each [T + 1, B, ...], or [T, B, ...] if an algorithm adds it.
    actions: NDArray[Any]  # [T, B, ...]
    log_probs: Floats  # [T, B], under the policy that acted
    rewards: Floats  # [T, B]
    terminated: Floats  # [T, B], 1 where the return ends
    truncated: Floats  # [T, B], 1 where the episode was cut short but the return goes on
    valid: Floats  # [T, B]
    state: Floats  # [B, size], the recurrent state before the first step
    after_gap: Floats  # [B], 1 if the steps before these were dropped

    def arrays(self) -> Arrays:
        fields = self._asdict()
        return prefixed("extras/", fields.pop("extras")) | fields

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> "Trajectory":
        fields = {name: arrays[name] for name in cls._fields if name != "extras"}
        return cls(extras=unprefixed("extras/", arrays), **fields)

    @classmethod
    def from_rows(cls, rows: Arrays, after_gap: bool) -> "Trajectory":
        """From T + 1 rows, in which a reward and an ending come with the next observation."""
        is_first = rows["is_first"].astype(np.float32)
        valid = 1 - is_first[1:]
        arrays = {name: rows[name][1:] * valid for name in ("rewards", "terminated", "truncated")}
        arrays |= {name: rows[name][: len(valid)] for name in ("actions", "log_probs")}
        arrays |= {"is_first": is_first, "valid": valid, "state": rows["state"][0]}
        arrays["after_gap"] = np.full(valid.shape[1], after_gap, np.float32)
        return cls.from_arrays(rows | arrays)

    def columns(self) -> Arrays:
        """Its arrays, each with the environments on the second axis."""
        return {name: x if _batch_axis(name) else x[None] for name, x in self.arrays().items()}

    @classmethod
    def from_columns(cls, columns: Arrays) -> "Trajectory":
        return cls.from_arrays({n: x if _batch_axis(n) else x[0] for n, x in columns.items()})

    @classmethod
    def concatenate(cls, parts: Sequence["Trajectory"]) -> "Trajectory":
        """Side by side, as more environments."""
        each = [part.arrays() for part in parts]
        joined = {n: np.concatenate([one[n] for one in each], _batch_axis(n)) for n in each[0]}
        return cls.from_arrays(joined)


def _batch_axis(name: str) -> int:
    return 0 if name in ("state", "after_gap") else 1


def prefixed(prefix: str, arrays: Arrays) -> Arrays:
    return {prefix + name: array for name, array in arrays.items()}


def unprefixed(prefix: str, arrays: Arrays) -> Arrays:
    """Only those that have the prefix."""
    return {n.removeprefix(prefix): array for n, array in arrays.items() if n.startswith(prefix)}


class Episode(NamedTuple):
    score: float  # The sum of the unclipped rewards.
    length: int
    seconds: float
    info: dict[str, float] = {}  # The numbers and booleans in its last one.
    number: int = 0  # A process numbers its episodes as they begin.
    returns: dict[str, float] = {}  # Of each agent of a game.
    roles: dict[str, float] = {}  # The mean return of each role that the policy played.
    side: str = ""  # That it played, in a contest.


class Census(NamedTuple):
    """What the score must know of a worker's episodes, beside those that have ended."""

    first: int = 0  # The number of the first that began since the last census.
    running: list[tuple[int, float, int]] = []  # The number, score and length of each, so far.

    def after(self, earlier: "Census") -> "Census":
        return self._replace(first=earlier.first)


class Rollout(NamedTuple):
    """A trajectory, and what the run counts of it."""

    trajectory: Trajectory
    version: int  # Of the oldest parameters that acted in it.
    episodes: list[Episode]  # Those that ended in it.
    dropped_steps: int = 0  # Taken just before it, but never learned from.
    saturation: float | None = None  # The share of its decisions that left nothing to chance.
    census: Census = Census()
    statistics: Arrays = {}  # The running ones of the environment's wrappers.
    task: int = 0  # Its number among the run's.
    role: int = 0  # Whose steps these are.
    matches: list[tuple[int, float]] = []  # An earlier opponent's version, and the outcome.
    targets: Floats | None = None  # [T, B], to learn in place of the returns.

    def to_learn_from(self) -> Trajectory:
        """A target is the reward of a step that ends its return."""
        if self.targets is None:
            return self.trajectory
        valid = self.trajectory.valid
        return self.trajectory._replace(
            rewards=self.targets * valid, terminated=valid, truncated=0 * valid
        )

    @property
    def steps(self) -> int:
        return int(self.trajectory.valid.sum())

    def in_place_of(self, dropped: "Rollout") -> "Rollout":
        """The steps and the episodes of the other still count."""
        trajectory = self.trajectory._replace(after_gap=np.ones_like(self.trajectory.after_gap))
        steps = dropped.dropped_steps + dropped.steps
        episodes, census = dropped.episodes + self.episodes, self.census.after(dropped.census)
        return self._replace(
            trajectory=trajectory, episodes=episodes, census=census, dropped_steps=steps
        )


class Params(NamedTuple):
    """A copy of the global parameters. Inside a graph, these are tensors."""

    flat: Floats
    observation_mean: Floats
    observation_variance: Floats
    value_offset: Floats  # A value is this plus `value_scale` times the network's output.
    value_scale: Floats  # 0 until the server has seen some rewards.
    version: int  # The number of updates behind it.
    age: float = 0.0  # What schedules follow: the same, but an update of many gradients adds more.
