"""Which actions an environment allows: where it says so, and what that means for a policy."""

import contextlib
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium.spaces import Dict, flatdim
from numpy.typing import NDArray

from a3c_trainer.environments.multi_agent import turn_in
from a3c_trainer.environments.spaces import Choices, Env, Path, Space, choices_of, leaves_of
from a3c_trainer.errors import EnvError, UsageError
from a3c_trainer.settings.groups import Environment

Flags = NDArray[np.bool_]
MASK, METHOD = "action_mask", "action_masks"


def find(env: Env, observation: Any, info: Any, may_guess: bool) -> tuple[str, str]:
    """Where the environment gives its masks, and by which name. Both are empty if it has none.

    A name such as "mask" may also mean a mask of something else, so it is only a guess.
    """
    if not any(isinstance(leaf, Choices) for _, leaf in leaves_of(env.action_space)):
        return "", ""
    has_entries = isinstance(env.observation_space, Dict)
    holders = {"observation": observation if has_entries else None, "info": info}
    for source, holder in holders.items():
        if isinstance(holder, dict) and holder.get(MASK) is not None:
            return source, MASK
    if env.has_wrapper_attr(METHOD) and callable(env.get_wrapper_attr(METHOD)):
        return "method", MASK
    masks = Masks(env.action_space, Environment())
    for (source, holder), name in itertools.product(holders.items(), (METHOD, "mask") * may_guess):
        if isinstance(holder, dict) and holder.get(name) is not None:
            with contextlib.suppress(EnvError):
                allowed = masks.allowed(masks.flat(holder[name])[None])
                is_tianshous = "obs" in holder
                if name == METHOD or is_tianshous or allowed.sum() > masks.choices:
                    return source, name
    return "", ""


class Masks:
    """A flat mask has an entry for each value of each choice, in the order of the action space."""

    def __init__(self, space: Space, settings: Environment) -> None:
        self.source, self.name, self._space = settings.mask_source, settings.mask_name, space
        self._spans: dict[Path, slice] = {}  # Of each discrete part, in a flat mask.
        slots: list[int] = []
        counts: list[int] = []
        self.size = 0  # Of the policy's outputs.
        for path, leaf in leaves_of(space):
            if not isinstance(leaf, Choices):
                self.size += 2 * flatdim(leaf)
                continue
            own = choices_of(leaf)
            self._spans[path] = slice(len(slots), len(slots) + own.sum())
            for count in own:  # Each has as many outputs as the widest.
                slots += range(self.size, self.size + count)
                self.size += int(own.max())
            counts += list(own)
        if not slots:
            raise UsageError(f"the run has action masks, which {space!r:.80} cannot take")
        self.slots, self.length = np.array(slots), len(slots)  # The output of each entry.
        self.choices, self._starts = len(counts), np.cumsum(counts) - counts

    def read(self, env: Any, observation: Any, info: Any) -> Any:
        """As a plain or a vector environment gives it."""
        if self.source == "method":
            return env.get_wrapper_attr(METHOD)()
        holder = observation if self.source == "observation" else info
        return holder.get(self.name) if isinstance(holder, dict) else None

    def row_of(self, env: Env, observation: Any, info: Any) -> NDArray[Any] | None:
        """A plain environment's, flat, as a batch of one. A player that is out has none."""
        if (turn := turn_in(info)) and turn.has_ended:
            return None
        return self.flat(self.read(env, observation, info))[None]

    def flat(self, mask: Any, rows: tuple[int, ...] = ()) -> NDArray[Any]:
        """Of one mask, or of a batch of so many `rows`. What it does not cover is allowed."""
        if isinstance(mask, np.ndarray) and mask.shape == (*rows, self.length):
            return mask
        if rows and (isinstance(mask, list) or getattr(mask, "dtype", None) == "O"):
            return np.array([self.flat(one) for one in mask])  # As a loop over copies made it.
        flat = np.ones((*rows, self.length))
        try:
            for span, piece in self._pieces(mask, rows):
                flat[..., span] = piece
        except (ValueError, TypeError, OverflowError):
            raise self._misfit(mask) from None
        return flat

    def allowed(self, masks: NDArray[Any], may_be_empty: Flags | bool = False) -> Flags:
        """From flat masks. Where an episode has ended there need be none, and all is allowed."""
        flags = masks.astype(bool) if masks.dtype.kind in "biuf" else np.zeros(masks.shape, bool)
        is_odd, has_any = flags != masks, np.logical_or.reduceat(flags, self._starts, axis=1)
        if not is_odd.any() and has_any.all():
            return flags
        is_unsound = is_odd.any(axis=1) | ~has_any.all(axis=1)
        for row in np.flatnonzero(is_unsound & ~np.asarray(may_be_empty)):
            if is_odd[row].any():
                raise self._misfit(masks[row])
            which = f" for choice {has_any[row].argmin()}" * (self.choices > 1)
            raise EnvError(f"the action mask allows no action{which}, but the episode goes on")
        flags[is_unsound] = True
        return flags

    def of_outputs(self, allowed: Flags) -> Flags:
        if self.size == self.length:
            return allowed
        outputs = np.ones((len(allowed), self.size), bool)
        outputs[:, self.slots] = allowed
        return outputs

    def _pieces(self, mask: Any, rows: tuple[int, ...], path: Path = ()) -> Iterator[Any]:
        """A mask may be nested as the action is, cover all of its choices, or cover only one."""
        spans = {own: span for own, span in self._spans.items() if own[: len(path)] == path}
        if mask is None or not spans:
            return
        keys = dict.fromkeys(own[len(path)] for own in spans if own != path)
        if isinstance(mask, dict) and keys.keys() & mask.keys():
            for key in keys:
                yield from self._pieces(mask.get(key), rows, (*path, key))
            return
        if isinstance(mask, tuple | list) and any(piece is None for piece in mask) and keys:
            for key, piece in enumerate(mask):
                yield from self._pieces(piece, rows, (*path, key))
            return
        each = list(spans.values())
        entries, whole = _joined(mask, rows), slice(each[0].start, each[-1].stop)
        [span] = {
            (x.start, x.stop) for x in (whole, *each) if x.stop - x.start == entries.shape[-1]
        }
        yield slice(*span), entries

    def _misfit(self, mask: Any) -> EnvError:
        return EnvError(
            f"the action mask is {mask!r:.80}, but {self._space} needs {self.length} entries, "
            "each 0 or 1. To ignore it, train with --no-action-masks"
        )


def _joined(mask: Any, rows: tuple[int, ...]) -> NDArray[Any]:
    """It may have an array for each choice."""
    if isinstance(mask, tuple | list) and np.ndim(mask[:1]) > 1:
        return np.concatenate([_joined(piece, rows) for piece in mask], -1)
    if (array := np.asarray(mask)).dtype.kind not in "biuf":
        raise TypeError
    return array.reshape(*rows, -1)
