"""From a policy's actions to an environment's."""

import math
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Discrete
from numpy.typing import NDArray

from a3c_trainer.environments.spaces import Choices, Part, Space, choices_of, leaves_of, nested
from a3c_trainer.errors import UsageError
from a3c_trainer.settings.groups import Environment

# From the middle of an element's bounds to either end.
WIDE_ACTIONS, HUGE_ACTIONS = 3.2, 1000  # Angles of up to pi are not wide.
NO_BOUND = 1e30  # The largest float often stands in for infinity.
MAX_LOG = 80.0  # Its sinh is past any bound, and still finite.


class Scaled:
    """A centre plus a reach times the policy's action.

    A policy counts choices from 0, and its -1 to 1 spans each bounded element of a Box.

    Wide bounds around 0 may tell little of how large good actions are. With `--fine-actions`, the
    action is the sinh of that sum, so each order of magnitude gets a like share of the range.
    """

    def __init__(self, space: Space, settings: Environment) -> None:
        if not isinstance(space, Choices | Box):
            raise UsageError(
                f"the action space has {space!r:.80}; only Discrete, MultiDiscrete, MultiBinary, "
                "Box, Tuple and Dict are supported"
            )
        self.space, self.size = space, math.prod(space.shape or ())
        self.centre: Any = getattr(space, "start", 0)
        self.reach: Any = 1
        self.is_wide: Any = False
        self.width = 0.0
        if isinstance(space, Box):
            reads_bounds = "bounds" in settings.layout.rules
            largest = np.abs([space.low.astype(float), space.high.astype(float)]).max(axis=0)
            bounded = largest < (NO_BOUND if reads_bounds else np.inf)
            low, high = np.where(bounded, space.low, -1.0), np.where(bounded, space.high, 1.0)
            self.width = float(np.max(high / 2 - low / 2, initial=0))
            if settings.fine_actions:
                self.is_wide = (low < 0) & (high > 0) & (high / 2 - low / 2 > WIDE_ACTIONS)
                low = np.where(self.is_wide, np.arcsinh(low, dtype=float), low)
                high = np.where(self.is_wide, np.arcsinh(high, dtype=float), high)
            self.centre, self.reach = high / 2 + low / 2, high / 2 - low / 2
            if reads_bounds:  # With one bound, 0 may lie far outside.
                self.centre = np.clip(self.centre, space.low, space.high)
        self._has_wide = bool(np.any(self.is_wide))

    def __call__(self, actions: NDArray[Any]) -> NDArray[Any]:
        space = self.space
        actions = actions.reshape(len(actions), *space.shape or ())
        if not isinstance(space, Box):
            return np.asarray(actions + self.centre, space.dtype)
        actions = self.centre + self.reach * actions
        if self._has_wide:
            actions = np.where(self.is_wide, np.sinh(actions.clip(-MAX_LOG, MAX_LOG)), actions)
        actions = np.fmin(np.fmax(actions, space.low), space.high)  # These also replace NaN.
        return np.asarray(actions if space.dtype.kind == "f" else actions.round(), space.dtype)

    def inverse(self, actions: Any) -> NDArray[Any]:
        """[N, size], from a batch of the environment's."""
        actions = np.asarray(actions, float).reshape(-1, *self.space.shape or ())
        if isinstance(self.space, Box):  # A rule may leave that to its environment.
            actions = actions.clip(self.space.low, self.space.high)
        actions = np.where(self.is_wide, np.arcsinh(actions), actions) - self.centre
        return np.asarray(actions / np.where(self.reach, self.reach, 1)).reshape(-1, self.size)


class Actions:
    """For a Tuple or a Dict, the policy's action is one vector: each part's, in order."""

    def __init__(self, space: Space, settings: Environment) -> None:
        self.space = space
        self.parts = {path: Scaled(leaf, settings) for path, leaf in leaves_of(space)}
        self.sizes = [part.size for part in self.parts.values()]
        if not self.parts:
            raise UsageError("the action space is empty")

    @property
    def log_stretch(self) -> float:
        """What the sinh adds to the entropy of actions near 0. It is 0 if there is none."""
        parts = self.parts.values()
        return sum(float(np.log(np.where(x.is_wide, x.reach, 1)).sum()) for x in parts)

    def note(self) -> str | None:
        if (reach := max(part.width for part in self.parts.values())) < HUGE_ACTIONS:
            return None
        return (
            f"the action bounds lie {reach:g} either side of their middle, and the policy starts "
            "by exploring all of that range. If good actions are much smaller, declare the real "
            "bounds, or infinite ones"
        )

    def __call__(self, actions: NDArray[Any]) -> Any:
        """A batch, as a vector environment takes it."""
        if () in self.parts:
            return self.parts[()](actions)
        pieces = zip(self.parts.items(), np.split(actions, np.cumsum(self.sizes), 1), strict=False)
        return nested(self.space, {path: part(piece) for (path, part), piece in pieces})

    @cached_property
    def is_continuous(self) -> NDArray[np.bool_]:
        """Of each element of a policy's action."""
        return np.repeat([isinstance(x.space, Box) for x in self.parts.values()], self.sizes)

    def inverse(self, actions: Any) -> NDArray[Any]:
        """As a policy would give them, from a batch of the environment's."""
        flat = np.hstack(
            [x.inverse(Part(x.space, path).of(actions)) for path, x in self.parts.items()]
        )
        flat = flat.astype(np.int32 if isinstance(self.space, Choices) else np.float32)
        return flat[:, 0] if isinstance(self.space, Discrete) else flat

    def random(self, count: int, masks: Any, rng: np.random.Generator) -> NDArray[Any]:
        """As a policy gives them. Every one that the `masks` allow is as likely as any other."""
        columns, start = [], 0
        for part in self.parts.values():
            if isinstance(part.space, Box):
                columns.append(rng.uniform(-1, 1, (count, part.size)))
                continue
            for choices in choices_of(part.space):
                allowed = 1 if masks is None else masks[:, start : start + choices]
                columns.append((allowed + rng.random((count, choices))).argmax(axis=1))
                start += choices
        actions = np.column_stack(columns)
        return actions[:, 0] if isinstance(self.space, Discrete) else actions
