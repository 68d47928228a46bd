"""Cropping and shrinking the frames of one image of an observation."""

from collections.abc import Callable
from typing import Any

import cv2
import numpy as np
from gymnasium.spaces import Box
from numpy.typing import NDArray

from a3c_trainer.environments import atari
from a3c_trainer.environments.spaces import MAX_CHANNELS, Part
from a3c_trainer.errors import UsageError
from a3c_trainer.rl.trajectory import MAX_MAGNITUDE
from a3c_trainer.settings.groups import Environment

Pixels = NDArray[np.uint8]
Warn = Callable[[str], None]

# All that the trainer knows of any one game: these rows leave out Pong's score and walls.
CROPS = {"pong": range(34, 194)}
ATARI_HEIGHT = 210

cv2.setNumThreads(1)  # Frames are small, and the cores belong to the other workers.


class Frames:
    def __init__(self, part: Part, settings: Environment, game: str, warn: Warn | None) -> None:
        space, size, rules = part.space, settings.frame_size, settings.layout.rules
        assert isinstance(space, Box)
        self.part, self._is_atari, self._warn = part, bool(game), warn
        height, width, channels = part.picture_shape
        self.colours = channels if settings.colour else 1
        self.shape = (size, size, self.colours)
        is_coloured = game and space.shape == (height, width, 3) and space.dtype == "uint8"
        wants_grey = "emulator" in rules and settings.grey_emulator and self.colours == 1
        self.is_greyed = bool(is_coloured and wants_grey)

        rows = CROPS.get(game) if settings.crop == "auto" and height == ATARI_HEIGHT else None
        if ":" in settings.crop:
            rows = range(*map(int, settings.crop.split(":")))
        if rows and rows.stop > height:
            raise UsageError(f"--crop {settings.crop} does not fit frames that have {height} rows")
        self.rows = slice(rows.start, rows.stop) if rows else slice(None)
        height = len(rows) if rows else height
        self.sizes = [(size, size)]
        if min(height, width) >= 2 * size:  # Halving first is much faster than one odd ratio.
            self.sizes.insert(0, (height // 2, width // 2))
        elif min(height, width) < size < max(height, width) and "bounds" in rules:
            self.sizes.insert(0, (size, width))  # OpenCV averages areas only if no side grows.

        self.black, self.white = float(space.low.min()), float(space.high.max())
        if self.black >= self.white or "bounds" not in rules:
            self.black, self.white = 0.0, 255.0
        self.gain = 255 / (self.white - self.black)

    def __call__(self, observations: Any) -> tuple[Pixels, NDArray[np.bool_] | None]:
        """[B, size, size, colours], and the rows that hold a bad number, if there may be any."""
        small, is_bad = self.as_bytes(self.part.of(observations))
        small = small[:, self.rows]
        if self.is_greyed:
            small = _in_grey(small)[..., None]
        for height, width in self.sizes:
            small = _resized(small, height, width)
        if small.shape[3] > self.colours:
            small = small.mean(axis=3, keepdims=True).round().astype(np.uint8)
        return small, is_bad

    def as_bytes(self, batch: Any) -> tuple[Pixels, NDArray[np.bool_] | None]:
        """From 0 to 255, with the channels last."""
        if self._is_atari and np.shape(batch)[1:-1] == self.part.space.shape:
            batch = _in_grey(np.asarray(batch))  # From a user's own emulator, in colour.
        frames, is_bad = self.part.shaped(batch), None
        if frames.dtype != np.uint8 or (self.black, self.gain) != (0, 1):
            levels = frames.astype(float)
            is_bad = ~(np.abs(levels).reshape(len(levels), -1).max(axis=1) <= MAX_MAGNITUDE)
            levels[is_bad] = 0
            if self._warn and not is_bad.any():
                self._warn_of_range(frames, self._warn)
            frames = ((levels - self.black) * self.gain).round().clip(0, 255).astype(np.uint8)
        return self.part.channels_last(frames), is_bad

    def _warn_of_range(self, frames: NDArray[Any], warn: Warn) -> None:
        black, white, least, most = self.black, self.white, float(frames.min()), float(frames.max())
        slack = (white - black) / 4
        is_outside = least < black - slack or most > white + slack
        if is_outside or (frames.dtype.kind == "f" and 0 < most <= 1 and white >= 255):
            self._warn = None  # Once is enough.
            warn(
                f"{self.part.name} is declared as {black:g} to {white:g}, but its pixels run from "
                f"{least:.3g} to {most:.3g}, so most of the picture is lost. Correct the Box, or "
                "scale the picture"
            )


def _in_grey(frames: NDArray[Any]) -> Any:
    return atari.in_grey(frames.reshape(-1, *frames.shape[2:])).reshape(frames.shape[:3])


def _resized(frames: Pixels, height: int, width: int) -> Pixels:
    """Averaging over areas keeps a small ball that sampling would step over."""
    count, old_height, old_width, channels = frames.shape
    if channels > MAX_CHANNELS:  # OpenCV takes no more at once.
        fours = np.split(frames, range(MAX_CHANNELS, channels, MAX_CHANNELS), axis=3)
        return np.concatenate([_resized(four, height, width) for four in fours], axis=3)
    if count > 1 and (height > old_height or width > old_width):  # It would blend neighbours.
        return np.concatenate([_resized(frame[None], height, width) for frame in frames])
    tall = frames.reshape(-1, old_width, channels)  # No area spans two of them.
    small: Any = cv2.resize(tall, (width, count * height), interpolation=cv2.INTER_AREA)
    return np.reshape(small, (count, height, width, channels))


def as_rgb(pixels: Pixels) -> Pixels:
    pixels = np.atleast_3d(pixels)
    return pixels[..., :3] if pixels.shape[2] >= 3 else pixels[..., [-1] * 3]
