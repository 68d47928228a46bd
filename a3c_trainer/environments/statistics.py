"""The running statistics of wrappers such as Gymnasium's NormalizeObservation and NormalizeReward.

A policy relies on them as it does on its weights, so checkpoints keep them.
"""

import collections
from typing import Any

import numpy as np

from a3c_trainer.environments import attributes
from a3c_trainer.rl.trajectory import Arrays

FIELDS = ("mean", "var", "count")


def _is_running_mean(value: Any) -> bool:
    """Many libraries have their own RunningMeanStd, all alike."""
    has_fields = hasattr(type(value), "update") and hasattr(value, "__dict__")
    return has_fields and all(name in vars(value) for name in FIELDS)


class Statistics:
    def __init__(self, env: Any, shared: "Statistics | None" = None) -> None:
        """With `shared`, this copy of the environment uses and updates those."""
        self._found: dict[str, Any] = {}
        counts = collections.Counter[str]()
        for holder, key in attributes.search(env, _is_running_mean):
            name = f"{key}/{counts[str(key)]}"
            counts[str(key)] += 1
            if shared and name in shared._found:
                holder[key] = shared._found[name]
            self._found[name] = holder[key]

    def arrays(self) -> Arrays:
        return {
            f"{name}/{field}": np.array(getattr(running, field), np.float64)
            for name, running in self._found.items()
            for field in FIELDS
        }

    def restore(self, saved: Arrays) -> bool:
        """Whether it had any of them. The wrappers may have changed since."""
        fitting = self._fitting(saved)
        for name, running in fitting.items():
            for field in FIELDS:
                ours, theirs = getattr(running, field), saved[f"{name}/{field}"]
                is_array = isinstance(ours, np.ndarray)
                value = theirs.reshape(ours.shape).astype(ours.dtype) if is_array else theirs.item()
                setattr(running, field, value)
        return bool(fitting)

    def freeze(self, saved: Arrays | None = None) -> None:
        """At the `saved` values, if it has any, or without that at the present ones."""
        self.restore(saved or {})
        for running in (self._found if saved is None else self._fitting(saved)).values():
            running.update = lambda *_, **__: None

    def _fitting(self, saved: Arrays) -> dict[str, Any]:
        return {
            name: running
            for name, running in self._found.items()
            if np.size(saved.get(f"{name}/mean", ())) == np.size(running.mean)
        }
