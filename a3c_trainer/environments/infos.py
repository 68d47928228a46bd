"""Reading `info`: the numbers that an episode leaves behind, and the rows of a batch."""

import contextlib
from typing import Any

import gymnasium as gym
import numpy as np

from a3c_trainer.environments.copies import IS_IDLE
from a3c_trainer.environments.spaces import Env
from a3c_trainer.rl.trajectory import MAX_INFO_KEY, MAX_INFO_KEYS, MAX_MAGNITUDE


class GameReturn(gym.Wrapper[Any, Any, Any, Any]):
    """Below the wrappers, it sums the rewards that they may change."""

    def __init__(self, env: Env) -> None:
        super().__init__(env)
        self.game_return = self
        self.total, self.has_differed = 0.0, False

    def reset(self, **kwargs: Any) -> Any:
        self.total = 0.0
        return self.env.reset(**kwargs)

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        with contextlib.suppress(TypeError, ValueError, IndexError):  # The check will name it.
            self.total += float(np.asarray(result[1]).item())
        return result


def of_episode(env: Env, last_info: Any, score: float) -> dict[str, float]:
    """The first numbers and booleans in `last_info`, and the game's own return if it has one."""
    entries = dict(last_info) if isinstance(last_info, dict) else {}
    for key in env.unwrapped.metadata.get("diagnostics_in_info", ()):
        entries.pop(key, None)
    if env.has_wrapper_attr("game_return"):
        own = env.get_wrapper_attr("game_return")
        if isinstance(own, GameReturn):
            own.has_differed |= not np.isclose(own.total, score, atol=0)
            entries = {"game_return": own.total, **entries} if own.has_differed else entries
    return numbers_in(entries)


def numbers_in(entries: dict[Any, Any]) -> dict[str, float]:
    found = {}
    for key, value in entries.items():
        if isinstance(value, np.ndarray | np.generic) and value.size == 1:
            value = value.item()
        is_name = isinstance(key, str) and 0 < len(key) <= MAX_INFO_KEY and key.isprintable()
        if is_name and isinstance(value, int | float) and abs(value) <= MAX_MAGNITUDE:
            found[str(key)] = value
    return dict(list(found.items())[: MAX_INFO_KEYS + 1])  # One more, so that the run can warn.


def row_of(info: dict[Any, Any], row: int) -> dict[Any, Any]:
    """One copy's part of a vector environment's `info`, in which `_key` says who has `key`."""
    own: dict[Any, Any] = {}
    for key, value in info.items():
        is_marker = isinstance(key, str) and key.startswith("_") and key[1:] in info
        if is_marker or key == IS_IDLE or (f"_{key}" in info and not info[f"_{key}"][row]):
            continue
        if isinstance(value, dict):
            own[key] = row_of(value, row)
        elif isinstance(value, tuple):
            own[key] = tuple(row_of(dict(enumerate(value)), row).values())
        elif (isinstance(value, list) or np.ndim(value)) and row < len(value):
            own[key] = value[row]
    return own


def filled(values: Any, has_value: Any, default: Any) -> Any:
    """A batch of `values`, with the `default` in the rows that have none."""
    if has_value is None:
        return values
    return np.where(np.reshape(has_value, [-1] + [1] * (values.ndim - 1)), values, default)


def with_rows(info: dict[Any, Any], rows: Any, other: dict[Any, Any] | None) -> dict[Any, Any]:
    """A copy of a vector environment's `info`, with these rows from the `other`."""
    merged: dict[Any, Any] = {}
    other = other or {}
    for key in {**info, **other}:
        ours, theirs = info.get(key), other.get(key)
        if isinstance(ours, dict) or isinstance(theirs, dict):
            merged[key] = with_rows(ours or {}, rows, theirs)
        elif getattr(theirs if ours is None else ours, "shape", ())[:1] == rows.shape:
            merged[key] = column = np.zeros_like(theirs) if ours is None else np.array(ours)
            if theirs is not None or str(key).startswith("_"):
                column[rows] = False if theirs is None else np.asarray(theirs)[rows]
        else:
            merged[key] = ours
    return merged
