"""Reading Gymnasium's spaces: the parts of an observation, and the meaning of an action."""

import math
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Text, Tuple
from numpy.typing import NDArray

from a3c_trainer.errors import EnvError, UsageError
from a3c_trainer.settings.groups import Environment, Scaling

Env = gym.Env[Any, Any]
Space = gym.Space[Any]
Path = tuple[Any, ...]  # Keys and indices.
MAX_GRID_CELLS = 1024
MAX_CHANNELS = 4
MAX_STACKED_CHANNELS = 64
PIXEL_RANGES = ((0, 1), (-1, 1), (0, 255))


class Layout(NamedTuple):
    """What the network sees: stacks of frames, then a vector. A lone stack keeps its shape."""

    images: list[tuple[int, int, int]]
    vector: int
    frame_stack: int
    mask: int = 0  # Last come so many numbers, which are no input: 1 for each allowed action.

    @property
    def parts(self) -> list[tuple[int, ...]]:
        return [*self.images, (self.vector,)] if self.vector else [*self.images]

    @property
    def shape(self) -> tuple[int, ...]:
        if len(self.parts) == 1 and not self.mask:
            return self.parts[0]
        return (sum(map(math.prod, self.parts)) + self.mask,)


class Spaces(NamedTuple):
    """All that an algorithm and its network need of an environment."""

    layout: Layout
    action_space: Space


class Part(NamedTuple):
    """One space inside any nesting of Tuple and Dict."""

    space: Space
    path: Path = ()
    picture_axes: tuple[int, ...] = ()  # If it is an image: its height, its width, and the others.
    bits: int = 0  # Of each cell, if it is a small grid of codes.

    @property
    def name(self) -> str:
        return "observation" + "".join(f"[{key!r}]" for key in self.path)

    @property
    def is_image(self) -> bool:
        return bool(self.picture_axes)

    @property
    def size(self) -> int:
        """As a vector."""
        return gym.spaces.flatdim(self.space) * (self.bits or 1)

    @property
    def picture_shape(self) -> tuple[int, int, int]:
        """Height, width and channels."""
        height, width, *others = (int((self.space.shape or ())[a]) for a in self.picture_axes)
        return height, width, math.prod(others)

    def of(self, observation: Any) -> Any:
        try:
            for key in self.path:
                observation = observation[key]
        except (KeyError, IndexError, TypeError):
            raise EnvError(f"{self.name} is in the observation space, but is missing") from None
        return observation

    def flat(self, observation: Any) -> NDArray[Any]:
        """As a vector, in which a choice among n is n numbers: a one and zeros."""
        space, value = self.space, self.of(observation)
        if isinstance(space, Text):
            self._check_text(space, value)
        if space.shape is None:
            return np.asarray(gym.spaces.flatten(space, value))
        array = np.asarray(value)
        if array.size != math.prod(space.shape):
            raise EnvError(f"{self.name} has shape {array.shape}, not {space.shape}")
        if array.dtype.kind not in "biuf":
            raise EnvError(f"{self.name} is {value!r:.80}, not numbers")
        if self.bits:
            cells = array.astype(np.uint8).reshape(-1, 1)
            return np.unpackbits(cells, axis=1, count=self.bits, bitorder="little").ravel()
        if not isinstance(space, Discrete | MultiDiscrete):
            return array.ravel()
        counts, chosen = choices_of(space), array.ravel().astype(int) - np.ravel(space.start)
        if not ((chosen >= 0) & (chosen < counts)).all():
            raise EnvError(f"{self.name} is {value!r:.80}, which is outside {space}")
        ones = np.zeros(counts.sum(), np.float32)
        ones[counts.cumsum() - counts + chosen] = 1
        return ones

    def _check_text(self, space: Text, text: Any) -> None:
        if not isinstance(text, str):
            raise EnvError(f"{self.name} is {text!r:.80}, not text")
        if len(text) > space.max_length:
            fault, remedy = f"{len(text)} characters", f"a max_length above {space.max_length}"
        elif strangers := [letter for letter in text if letter not in space.character_set]:
            fault, remedy = f"the character {strangers[0]!r}", "a charset that has it"
        else:
            return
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


def is_usable(space: Space) -> bool:
    try:
        return space.is_np_flattenable
    except (NotImplementedError, AttributeError):
        return False


def parts_of(space: Space, scaling: Scaling) -> list[Part]:
    """Those that a network can take."""
    leaves = [(path, leaf) for path, leaf in leaves_of(space) if is_usable(leaf)]
    parts = [Part(leaf, path, picture_axes(leaf, scaling.stacks)) for path, leaf in leaves]
    return [part._replace(bits=_bits_of(part)) for part in parts] if scaling.bits else parts


def _bits_of(part: Part) -> int:
    """A network can hardly tell code 5 from code 6 if it takes them as amounts."""
    space = part.space
    if part.is_image or not isinstance(space, Box) or space.dtype != np.uint8:
        return 0
    is_grid = (
        len(space.shape) == 3 and 0 < space.low.size <= MAX_GRID_CELLS and space.high.max() > 1
    )
    return int(space.high.max()).bit_length() if is_grid else 0


def parts_seen(space: Space, settings: Environment) -> list[Part]:
    """Those that the run's network does take."""
    parts, leaves = parts_of(space, settings.scaling), leaves_of(space)
    if settings.observation_keys:
        keys = [key.strip() for key in settings.observation_keys.split(",")]
        known = list(map(str, space.spaces)) if isinstance(space, Dict) else []
        for key in set(keys).difference(known):
            has = f"its keys are {', '.join(known)}" if known else "it is no Dict"
            raise UsageError(f"--observation-keys: the observation has no {key!r}; {has}")
        parts = [part for part in parts if str(part.path[0]) in keys]
        leaves = [(path, leaf) for path, leaf in leaves if str(path[0]) in keys]
    elif settings.mask_source == "observation":
        parts = [part for part in parts if part.path[0] != "action_mask"] or parts
    for path, leaf in leaves if settings.observation_keys or not parts else []:
        if not is_usable(leaf):
            raise UsageError(
                f"the space of {Part(leaf, path).name} is {leaf!r:.80}; only Box, Discrete, "
                "MultiDiscrete, MultiBinary, Tuple and Dict are supported"
            )
    return parts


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


def pixel_misfit(part: Part, frame: NDArray[Any]) -> str | None:
    """A warning, if the frame is far from the range that its space declares."""
    assert isinstance(part.space, Box)
    (black, white), least, most = pixel_range(part.space), float(frame.min()), float(frame.max())
    slack = (white - black) / 4
    is_outside = least < black - slack or most > white + slack
    if not (is_outside or (frame.dtype.kind == "f" and 0 < most <= 1 and white >= 255)):
        return None
    return (
        f"{part.name} is declared as {black:g} to {white:g}, but its pixels run from {least:.3g} "
        f"to {most:.3g}, so most of the picture is lost. Correct the Box, or scale the picture"
    )


def pixel_range(space: Box) -> tuple[float, float]:
    """Black and white."""
    black, white = float(space.low.min()), float(space.high.max())
    return (black, white) if black < white else (0.0, 255.0)


def as_rgb(pixels: NDArray[np.uint8]) -> NDArray[np.uint8]:
    pixels = np.atleast_3d(pixels)
    return pixels[..., :3] if pixels.shape[2] >= 3 else pixels[..., [-1] * 3]


def choices_of(space: Discrete[Any] | MultiDiscrete | MultiBinary) -> NDArray[np.int64]:
    """How many values each element can take."""
    if isinstance(space, MultiBinary):
        return np.full(math.prod(space.shape), 2)
    return np.ravel(space.n if isinstance(space, Discrete) else space.nvec).astype(np.int64)
