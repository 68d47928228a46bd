"""Reading Gymnasium's spaces: the parts of an observation, and what kind each one is."""

import math
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Text, Tuple
from numpy.typing import NDArray

from a3c_trainer.errors import EnvError, UsageError
from a3c_trainer.rl.hindsight import Goals
from a3c_trainer.rl.layout import Layout, Rule, Shape
from a3c_trainer.settings.groups import Environment

Env = gym.Env[Any, Any]
Space = gym.Space[Any]
Path = tuple[Any, ...]  # Keys and indices.
Choices = Discrete | MultiDiscrete | MultiBinary

MAX_GRID_CELLS = 1024
MAX_CHANNELS = 4
MAX_STACKED_CHANNELS = 64
PIXEL_RANGES = ((0, 1), (-1, 1), (0, 255))
BOARD_SIDES = range(5, 32)  # A convolution would cover nearly all of a smaller one.


class Spaces(NamedTuple):
    """All that an algorithm and its network need of an environment."""

    layout: Layout
    action_space: Space
    goals: Goals | None = None


class Viewed(NamedTuple):
    """An environment's spaces, as one agent of a game has them."""

    observation_space: Space
    action_space: Space


class Part(NamedTuple):
    """One space inside any nesting of Tuple and Dict."""

    space: Space
    path: Path = ()
    axes: tuple[int, ...] = ()  # Of an image or a grid of planes: height, width, and the others.
    is_planes: bool = False
    bits: int = 0  # Of each cell, if it is a small grid of codes.

    @property
    def name(self) -> str:
        return "observation" + "".join(f"[{key!r}]" for key in self.path)

    @property
    def is_image(self) -> bool:
        return bool(self.axes) and not self.is_planes

    @property
    def size(self) -> int:
        """As a vector."""
        return gym.spaces.flatdim(self.space) * (self.bits or 1)

    @property
    def picture_shape(self) -> Shape:
        height, width, *others = (int((self.space.shape or ())[axis]) for axis in self.axes)
        return height, width, math.prod(others)

    def of(self, observation: Any) -> Any:
        """This part of one observation, or of a batch."""
        try:
            for key in self.path:
                observation = observation[key]
        except (KeyError, IndexError, TypeError):
            raise EnvError(f"{self.name} is in the observation space, but is missing") from None
        return observation

    def copy_of(self, observation: Any) -> Any:
        """An environment may write over what it has returned."""
        return self.of(observation) if self.space.shape is None else np.array(self.of(observation))

    def batch_of(self, values: Sequence[Any]) -> Any:
        if self.space.shape is None:
            return tuple(values)
        try:
            return np.array(values)
        except ValueError:  # Their shapes differ.
            return np.concatenate([self.shaped(value[None]) for value in values])

    def shaped(self, batch: Any) -> NDArray[Any]:
        array, shape = np.asarray(batch), self.space.shape or ()
        if array.shape[1:] != shape:
            if self.is_image or math.prod(array.shape[1:]) != math.prod(shape):
                raise EnvError(f"{self.name} has shape {array.shape[1:]}, not {shape}")
            array = array.reshape(-1, *shape)
        if array.dtype.kind not in "biuf":
            raise EnvError(f"{self.name} is {array[:1].tolist()[0]!r:.80}, not numbers")
        return array

    def channels_last(self, batch: NDArray[Any]) -> NDArray[Any]:
        return batch.transpose(0, *(x + 1 for x in self.axes)).reshape(-1, *self.picture_shape)

    def flat(self, observations: Any) -> NDArray[Any]:
        """[B, size], in which a choice among n is n numbers: a one and zeros."""
        space, batch = self.space, self.of(observations)
        if space.shape is None:  # Gymnasium has no arrays for these.
            return np.array([gym.spaces.flatten(space, self._checked(value)) for value in batch])
        array = self.shaped(batch)
        rows = (self.channels_last(array) if self.is_planes else array).reshape(len(array), -1)
        if self.bits:
            cells = rows.astype(np.uint8)[..., None]
            return np.unpackbits(cells, 2, self.bits, bitorder="little").reshape(len(rows), -1)
        if not isinstance(space, Discrete | MultiDiscrete):
            return rows
        counts, chosen = choices_of(space), rows.astype(int) - np.ravel(space.start)
        if (is_outside := (chosen < 0) | (chosen >= counts)).any():
            value = array[is_outside.any(axis=1)][0].tolist()
            raise EnvError(f"{self.name} is {value!r:.80}, which is outside {space}")
        ones = np.zeros((len(rows), counts.sum()), np.float32)
        ones[np.arange(len(rows))[:, None], counts.cumsum() - counts + chosen] = 1
        return ones

    def _checked(self, text: Any) -> Any:
        if not isinstance(space := self.space, Text):
            return text
        if not isinstance(text, str):
            raise EnvError(f"{self.name} is {text!r:.80}, not text")
        if len(text) > space.max_length:
            fault, remedy = f"{len(text)} characters", f"a max_length above {space.max_length}"
        elif strangers := [letter for letter in text if letter not in space.character_set]:
            fault, remedy = f"the character {strangers[0]!r}", "a charset that has it"
        else:
            return text
        raise EnvError(
            f"{self.name} has {fault}, which its Text space does not allow. Give the space "
            f"{remedy}{', or leave the entry out with --observation-keys' * bool(self.path)}"
        )


def leaves_of(space: Space, path: Path = ()) -> list[tuple[Path, Space]]:
    """The spaces inside any nesting of Tuple and Dict."""
    if not isinstance(space, Dict | Tuple):
        return [(path, space)]
    members = space.spaces.items() if isinstance(space, Dict) else enumerate(space.spaces)
    return [leaf for key, member in members for leaf in leaves_of(member, (*path, key))]


def nested(space: Space, leaves: dict[Path, Any], path: Path = ()) -> Any:
    """An element of `space`, or a batch. A Dict lacks what is missing, and a Tuple has None."""
    if path in leaves:
        return leaves[path]
    if not any(one[: len(path)] == path for one in leaves):
        return None
    if isinstance(space, Tuple):
        return tuple(nested(member, leaves, (*path, n)) for n, member in enumerate(space.spaces))
    assert isinstance(space, Dict)
    members = {key: nested(member, leaves, (*path, key)) for key, member in space.spaces.items()}
    return {key: member for key, member in members.items() if member is not None}


def rows_of(space: Space, batch: Any) -> list[Any]:
    """The elements of a batch, in the types that a plain environment has."""
    if isinstance(space, Dict):
        columns = {key: rows_of(space[key], column) for key, column in batch.items()}
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    if isinstance(space, Tuple):
        return list(zip(*map(rows_of, space.spaces, batch), strict=True))
    if space.shape is None:
        return list(batch)
    array = np.asarray(batch)
    return array.tolist() if isinstance(space, Discrete) else [x[...] for x in array]


def with_rows(space: Space, batch: Any, rows: NDArray[np.bool_], other: Any) -> Any:
    """A copy of `batch` that has these rows of `other`: a batch too, or an array of elements."""
    are_elements, leaves = isinstance(other, list) or getattr(other, "dtype", None) == "O", {}
    for path, leaf in leaves_of(space):
        part, dtype = Part(leaf, path), object if leaf.shape is None else None
        leaves[path] = column = np.array(part.of(batch), dtype)
        if are_elements and rows.any():
            column[rows] = [part.of(other[row]) for row in np.flatnonzero(rows)]
        elif rows.any():
            column[rows] = np.asarray(part.of(other), dtype)[rows]
    return nested(space, leaves)


def is_usable(space: Space) -> bool:
    try:
        return space.is_np_flattenable
    except (NotImplementedError, AttributeError):
        return False


def outline_of(space: Space) -> str:
    """What a policy relies on. The bounds of a Box may differ."""
    return ", ".join(
        "".join(f"{key}: " for key in path) + (f"Box{x.shape}" if isinstance(x, Box) else str(x))
        for path, x in leaves_of(space)
        if is_usable(x)
    )


def require_fit(trained_on: Env, env: Any, env_id: str) -> None:
    """For one policy to play both. The second may be a vector environment."""
    for name in ("observation_space", "action_space"):
        ours = outline_of(getattr(trained_on, name))
        theirs = outline_of(
            getattr(env, f"single_{name}" if hasattr(env, f"single_{name}") else name)
        )
        if ours != theirs:
            raise UsageError(
                f"{env_id} has the {name.replace('_', ' ')} {theirs:.200}, and the policy is "
                f"for {ours:.200}"
            )


def parts_of(space: Space, rules: Collection[Rule] = Layout().rules) -> list[Part]:
    """Those that a network can take."""
    parts = []
    for path, leaf in leaves_of(space):
        if "planes" in rules and (axes := planes_axes(leaf)):
            parts.append(Part(leaf, path, axes, is_planes=True))
        elif axes := picture_axes(leaf, "stacks" in rules):
            parts.append(Part(leaf, path, axes))
        elif is_usable(leaf):
            parts.append(Part(leaf, path, bits=_bits_of(leaf) * ("codes" in rules)))
    return parts


def parts_seen(space: Space, settings: Environment) -> list[Part]:
    """Those that the run's network does take."""
    parts, leaves = parts_of(space, settings.layout.rules), leaves_of(space)
    if settings.flatten:
        parts = [Part(part.space, part.path, bits=part.bits) for part in parts]
    if settings.observation_keys:
        keys = [key.strip() for key in settings.observation_keys.split(",")]
        known = list(map(str, space.spaces)) if isinstance(space, Dict) else []
        for key in set(keys).difference(known):
            has = f"its keys are {', '.join(known)}" if known else "it is no Dict"
            raise UsageError(f"--observation-keys: the observation has no {key!r}; {has}")
        parts = [part for part in parts if str(part.path[0]) in keys]
        leaves = [(path, leaf) for path, leaf in leaves if str(path[0]) in keys]
    elif settings.mask_source == "observation":
        parts = [part for part in parts if part.path[0] != settings.mask_name] or parts
    for path, leaf in leaves if settings.observation_keys or not parts else []:
        if not is_usable(leaf):
            raise UsageError(
                f"the space of {Part(leaf, path).name} is {leaf!r:.80}; only Box, Discrete, "
                "MultiDiscrete, MultiBinary, Tuple and Dict are supported"
            )
    return parts


def _bits_of(space: Space) -> int:
    """A network can hardly tell code 5 from code 6 if it takes them as amounts."""
    if not isinstance(space, Box) or space.dtype != np.uint8 or len(space.shape) != 3:
        return 0
    is_grid = 0 < space.low.size <= MAX_GRID_CELLS and space.high.max() > 1
    return int(space.high.max()).bit_length() if is_grid else 0


def planes_axes(space: Space) -> tuple[int, ...]:
    """The axes of a board's height, its width and its planes. Empty for no such grid."""
    is_binary = isinstance(space, Box) and (space.low == 0).all() and (space.high == 1).all()
    if not (is_binary or isinstance(space, MultiBinary)) or len(shape := space.shape or ()) != 3:
        return ()
    first, middle, last = shape
    has_planes_first = first != middle and (middle == last or first < last)
    sides, planes = (shape[1:], first) if has_planes_first else (shape[:2], last)
    is_picture = planes <= MAX_CHANNELS and min(sides) >= 16 and isinstance(space, Box)
    if is_picture or not all(side in BOARD_SIDES for side in sides):
        return ()
    return (1, 2, 0) if has_planes_first else (0, 1, 2)


def picture_axes(space: Space, stacks: bool) -> tuple[int, ...]:
    """The axes of an image's height, its width, and its channels and frames. Empty for no image."""
    if not isinstance(space, Box) or not 2 <= len(space.shape) <= 3 + stacks:
        return ()
    # A small grid of other numbers, or one with other bounds, is more likely a table. Resizing
    # would blur that, and rounding to bytes might erase it.
    is_bytes, shape = space.dtype == np.uint8, space.shape
    if is_bytes or any((space.low == a).all() and (space.high == b).all() for a, b in PIXEL_RANGES):
        for height in [0, 1, 2][len(shape) == 4 : len(shape) - 1]:
            others = [axis for axis in range(len(shape)) if axis not in (height, height + 1)]
            side, channels = min(shape[height:][:2]), math.prod(shape[axis] for axis in others)
            colours = shape[others[-1]] if others else 1
            is_frame = colours <= MAX_CHANNELS and side >= (8 if is_bytes else 16)
            # Many planes of a small grid are more likely a board game than a stack of frames.
            is_stack = stacks and len(shape) == 3 and side >= 32 and channels < side
            if (is_frame or is_stack) and channels <= MAX_STACKED_CHANNELS:
                return (height, height + 1, *others)
    return ()


def choices_of(space: Discrete[Any] | MultiDiscrete | MultiBinary) -> NDArray[np.int64]:
    """How many values each element can take."""
    if isinstance(space, MultiBinary):
        return np.full(math.prod(space.shape), 2)
    return np.ravel(space.n if isinstance(space, Discrete) else space.nvec).astype(np.int64)
