"""Running statistics in an environment, as in Gymnasium's NormalizeObservation and NormalizeReward.

A policy relies on them as it does on its weights, so checkpoints keep them.
"""

import collections
import re
from collections.abc import Collection
from typing import Any

import numpy as np

from a3c_trainer.environments import attributes
from a3c_trainer.rl.trajectory import Arrays

# The usual names of a mean, a spread and a count, as in `running_mean`, `_m2` and `n`.
_KINDS = [
    re.compile(rf"(?i)(\w*_)?({words})") for words in ("mean|mu", "var|variance|std|m2", "count|n")
]


def _fields_of(value: Any) -> list[list[str]]:
    """Its numbers of each kind."""
    own = {} if callable(value) else getattr(value, "__dict__", {})
    numbers = [n for n, x in own.items() if isinstance(x, int | float | np.ndarray | np.number)]
    return [list(filter(kind.fullmatch, numbers)) for kind in _KINDS]


class Statistics:
    def __init__(self, env: Any, names: Collection[str] | None = None) -> None:
        """Those with these `names`, or else all that look like running statistics."""
        self._found: dict[str, Any] = {}
        counts = collections.Counter[str]()
        for key, value in attributes.search(env, lambda value: all(_fields_of(value))):
            title = key if isinstance(key, str) and key != "env" else type(value).__name__
            name = f"{title}/{counts[title]}"
            counts[title] += 1
            if names is None or name in names:
                self._found[name] = value

    @classmethod
    def restored(cls, env: Any, saved: Arrays) -> "Statistics":
        statistics = cls(env, {name.rpartition("/")[0] for name in saved})
        statistics.restore(saved)
        return statistics

    def counts(self) -> dict[str, float]:
        return {
            name: sum(float(np.sum(getattr(running, n))) for n in _fields_of(running)[-1])
            for name, running in self._found.items()
        }

    def arrays(self) -> Arrays:
        return {
            f"{name}/{field}": np.array(getattr(running, field), np.float64)
            for name, running in self._found.items()
            for fields in _fields_of(running)
            for field in fields
        }

    def restore(self, saved: Arrays) -> None:
        """Those that still fit: the wrappers may have changed."""
        for path, ours in self.arrays().items():
            name, _, field = path.rpartition("/")
            if (theirs := saved.get(path)) is None or ours.size not in (1, theirs.size):
                continue
            held = getattr(self._found[name], field)
            is_array = ours.ndim or theirs.size > 1  # A mean may begin as a plain 0.
            value = theirs.astype(np.result_type(held, 0.0)) if is_array else theirs.item()
            setattr(self._found[name], field, value)

    def freeze(self) -> None:
        """Where they are updated by a method. Others go on, as they did in training."""
        for running in self._found.values():
            if hasattr(running, "update"):
                running.update = lambda *_, **__: None
