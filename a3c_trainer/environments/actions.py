"""From a policy's action to an environment's, and which actions an environment allows."""

import math
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from numpy.typing import NDArray

from a3c_trainer.environments.multi_agent import turn_in
from a3c_trainer.environments.spaces import Env, Space, choices_of, leaves_of
from a3c_trainer.errors import EnvError, UsageError
from a3c_trainer.settings.groups import Scaling

MASK = "action_mask"
# From the middle of an element's bounds to either end.
WIDE_ACTIONS, HUGE_ACTIONS = 3.2, 1000  # Angles of up to pi are not wide.
MAX_LOG = 80.0  # Its sinh is past any bound, and still finite.
Choices = Discrete | MultiDiscrete | MultiBinary


class Scaled:
    """A centre plus a reach times the policy's action.

    A policy counts choices from 0, and its -1 to 1 spans each bounded element of a Box.
    Wide bounds around 0 may tell little of how large good actions are. With `is_fine`, the action
    is the sinh of that sum, so each order of magnitude gets a like share of the policy's range.
    """

    def __init__(self, space: Space, scaling: Scaling, is_fine: bool) -> None:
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
            largest = np.abs([space.low.astype(float), space.high.astype(float)]).max(axis=0)
            bounded = largest < (scaling.infinity or np.inf)
            low, high = np.where(bounded, space.low, -1.0), np.where(bounded, space.high, 1.0)
            self.width = float(np.max(high / 2 - low / 2, initial=0))
            if is_fine:
                self.is_wide = (low < 0) & (high > 0) & (high / 2 - low / 2 > WIDE_ACTIONS)
                low, high = (
                    np.where(self.is_wide, np.arcsinh(x, dtype=float), x) for x in (low, high)
                )
            self.centre, self.reach = high / 2 + low / 2, high / 2 - low / 2
            if scaling.centre_in_bounds:
                self.centre = np.clip(self.centre, space.low, space.high)
        self._has_wide = bool(np.any(self.is_wide))

    def __call__(self, action: Any) -> Any:
        space = self.space
        if isinstance(space, Discrete):
            return int(np.asarray(action).item()) + int(self.centre)
        action = self.centre + self.reach * np.reshape(action, space.shape)
        if isinstance(space, Box):
            if self._has_wide:
                action = np.where(self.is_wide, np.sinh(action.clip(-MAX_LOG, MAX_LOG)), action)
            action = np.fmin(np.fmax(action, space.low), space.high)  # These also replace NaN.
            action = action if np.issubdtype(space.dtype, np.floating) else np.round(action)
        return np.asarray(action, space.dtype)


class Actions:
    """For a Tuple or a Dict, the policy's action is one vector: each part's, in order."""

    def __init__(self, space: Space, scaling: Scaling, is_fine: bool = False) -> None:
        self.space = space
        self.parts = [Scaled(leaf, scaling, is_fine) for _, leaf in leaves_of(space)]
        self.sizes = [part.size for part in self.parts]
        if not self.parts:
            raise UsageError("the action space is empty")

    @property
    def log_stretch(self) -> float:
        """What the sinh adds to the entropy of actions near 0. It is 0 if there is none."""
        return sum(float(np.log(np.where(x.is_wide, x.reach, 1)).sum()) for x in self.parts)

    def note(self) -> str | None:
        if (reach := max(part.width for part in self.parts)) < HUGE_ACTIONS:
            return None
        return (
            f"the action bounds lie {reach:g} either side of their middle, and the policy starts "
            "by exploring all of that range. If good actions are much smaller, declare the real "
            "bounds, or infinite ones"
        )

    def __call__(self, action: Any) -> Any:
        if self.parts[0].space is self.space:
            return self.parts[0](action)
        pieces = np.split(action, np.cumsum(self.sizes)[:-1])
        return nested(self.space, [part(x) for part, x in zip(self.parts, pieces, strict=True)])


def nested(space: Space, leaves: list[Any]) -> Any:
    """An element of `space`. It takes what it uses out of `leaves`."""
    if isinstance(space, Dict):
        return {key: nested(member, leaves) for key, member in space.spaces.items()}
    if isinstance(space, Tuple):
        return tuple(nested(member, leaves) for member in space.spaces)
    return leaves.pop(0)


def mask_source(env: Env, info: Any) -> str:
    """Where the environment gives its masks, if it does."""
    if not isinstance(env.action_space, Choices):
        return ""
    if isinstance(env.observation_space, Dict) and MASK in env.observation_space.spaces:
        return "observation"
    if isinstance(info, dict) and info.get(MASK) is not None:
        return "info"
    has_method = env.has_wrapper_attr("action_masks")
    return "method" if has_method and callable(env.get_wrapper_attr("action_masks")) else ""


class Masks:
    """From an environment's mask to one with a place for each of the policy's logits."""

    def __init__(self, space: Space, source: str) -> None:
        if not isinstance(space, Choices):
            raise UsageError(f"the run has action masks, which {space!r:.80} cannot take")
        self.source, self._space, counts = source, space, choices_of(space)
        self.places = np.arange(counts.max()) < counts[:, None]  # A row for each choice.
        self.length = int(counts.sum())  # Of the environment's.

    def read(self, env: Env, observation: Any, info: Any) -> Any:
        """None for an agent that has ended."""
        has_ended = (turn := turn_in(info)) and turn.has_ended
        return None if has_ended else self.given(env, observation, info)

    def given(self, env: Env, observation: Any, info: Any) -> Any:
        if self.source == "method":
            return env.get_wrapper_attr("action_masks")()
        holder = observation if self.source == "observation" else info
        return holder.get(MASK) if isinstance(holder, dict) else None

    def __call__(self, mask: Any) -> NDArray[np.bool_]:
        """None allows everything."""
        if mask is None:
            return self.places
        try:  # It may have an array for each choice.
            is_in_pieces = isinstance(mask, tuple | list) and len(mask) == len(self.places)
            flat = np.concatenate([*map(np.ravel, mask)]) if is_in_pieces else np.ravel(mask)
        except (ValueError, TypeError):
            flat = np.zeros(0)
        is_sound = len(flat) == self.length and flat.dtype.kind in "biuf"
        if not is_sound or np.count_nonzero(flat != flat.astype(bool)):
            raise EnvError(
                f"the action mask is {mask!r:.80}, but {self._space} needs {self.length} entries, "
                "each 0 or 1. To ignore it, train with --no-action-masks"
            )
        allowed = np.zeros(self.places.shape, bool)
        allowed[self.places] = flat
        if not all(has_any := [*map(any, allowed.tolist())]):  # NumPy is slow on so few.
            which = f" for choice {has_any.index(False)}" * (len(allowed) > 1)
            raise EnvError(f"the action mask allows no action{which}, but the episode goes on")
        return allowed

    def pick(self, mask: Any, rng: np.random.Generator) -> NDArray[np.intp]:
        """Any allowed action, as a policy would give it."""
        return np.asarray((self(mask) + rng.random(self.places.shape)).argmax(axis=1))
