"""Finding an object in a user's environment, whether a wrapper holds it or the task itself."""

import collections
import itertools
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

import gymnasium as gym

MAX_HOLDERS = 1000
MAX_ENTRIES = 256  # Of each. A longer one holds data.


def search(env: Any, is_wanted: Callable[[Any], bool]) -> Iterator[tuple[Any, Any]]:
    """Each, with the name or the index that it is held by. The outermost come first."""
    waiting, seen = collections.deque[Any]([[env]]), set[int]()
    while waiting:
        holder = waiting.popleft()
        entries = holder.items() if isinstance(holder, dict) else enumerate(holder)
        for key, value in list(itertools.islice(entries, MAX_ENTRIES)):
            if id(value) in seen:
                continue
            if is_wanted(value):
                seen.add(id(value))
                yield key, value
            if len(seen) < MAX_HOLDERS and (inner := _inside(value)):
                seen.add(id(value))
                waiting.append(inner)


def _inside(value: Any) -> Any:
    if isinstance(value, dict | list):
        return value
    is_shared = isinstance(value, ModuleType | gym.Space) or callable(value)
    return None if is_shared else getattr(value, "__dict__", None)
