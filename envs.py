"""Environments, and what is done to their observations before the network sees them."""

import contextlib
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any

import cv2
import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box
from numpy.typing import NDArray

from a3c_trainer.environments import actions, atari, hanabi, ids, seeds, spaces, wrapping
from a3c_trainer.environments.kind import Kind
from a3c_trainer.environments.multi_agent import MultiAgentAdapter, turn_in
from a3c_trainer.environments.spaces import Env, Space
from a3c_trainer.environments.vector import VectorEnv
from a3c_trainer.errors import BadNumber, EnvError, UsageError
from a3c_trainer.rl.trajectory import MAX_MAGNITUDE
from a3c_trainer.settings.groups import Environment
from a3c_trainer.system.seeding import seeded

Pixels = NDArray[np.uint8]
Warn = Callable[[str], None]

# All that the trainer knows of any one game: these rows leave out Pong's score and walls.
CROPS = {"pong": range(34, 194)}
ATARI_HEIGHT = 210
SKIPPING_SECONDS = 5.0

cv2.setNumThreads(1)  # Frames are small, and the cores belong to the other workers.


def make(settings: Environment, **more: Any) -> Env:
    """The user's environment, with their wrappers."""
    if settings.is_remote:
        from a3c_trainer.environments.vnc import env  # Here, since few runs need its imports.

        return wrapping.wrapped(env.for_run(settings, more), settings)
    spec, kwargs = ids.find_spec(settings), dict(settings.env_kwargs)
    sees_screen = ids.game_of(spec) and not (settings.unwrap and ids.sees_ram(spec))
    if sees_screen and settings.grey_emulator and not (settings.colour or settings.wrapper):
        kwargs.setdefault("obs_type", "grayscale")  # The emulator does that faster than we can.
    return wrapping.wrapped(ids.make(spec, kwargs, **more), settings)


def fill(
    vector: VectorEnv, count: int, rng: np.random.Generator, make: Callable[..., Env] = make
) -> VectorEnv:
    """A worker's environments: make, preprocess, vectorise."""
    for _ in range(count):
        seed = int(rng.integers(2**31))
        with seeded(seed):  # A constructor that seeds the global generators must not keep them so.
            env = Preprocessed(make(vector.settings), vector.settings, vector.warn)
        if vector.settings.seeding == "out of reach":
            seeds.skip_episodes(env.env, seed, SKIPPING_SECONDS / count, vector.on_step)
        if isinstance(env.unwrapped, MultiAgentAdapter):
            hanabi.take_shortcut(env.unwrapped, vector.settings)
        vector.add(env, seed)
    return vector


class Preprocessed(gym.Wrapper[NDArray[Any], Any, Any, Any]):
    """The environment as the agent sees it: one array out, and the policy's own actions in."""

    def __init__(self, env: Env, settings: Environment, warn: Warn = lambda _: None) -> None:
        super().__init__(env)
        self.kind = Kind.of(env, settings)
        self.decode = actions.Actions(env.action_space, settings.scaling, settings.fine_actions)
        encoder = partial(
            Encoder, env.observation_space, env.action_space, self.kind, settings, warn
        )
        self.encode = encoder()
        # Each of several agents stacks only its own frames.
        self.encoders = defaultdict[Any, Encoder](encoder, {None: self.encode})
        self.layout = self.encode.layout
        self.spaces = spaces.Spaces(self.layout, env.action_space)

    def reset(self, **kwargs: Any) -> tuple[NDArray[Any], dict[str, Any]]:
        observation, info = self.env.reset(**kwargs)
        return self._seen(observation, info, True, self.mask_of(observation, info)), info

    def step(self, action: Any) -> tuple[NDArray[Any], Any, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(self.decode(action))
        turn, mask = turn_in(info), None
        if not (terminated or truncated or (turn and turn.has_ended)):
            mask = self.mask_of(observation, info)
        elif self.encode.masks and not (turn.terminated if turn else terminated):
            # A return goes on from here, by an allowed action. But there need be no mask any more.
            with contextlib.suppress(Exception):
                last = self.encode.masks.given(self.env, observation, info)
                self.encode.masks(last)
                mask = last
        return self._seen(observation, info, False, mask), reward, terminated, truncated, info

    def mask_of(self, observation: Any, info: Any) -> Any:
        return self.encode.masks.read(self.env, observation, info) if self.encode.masks else None

    def _seen(self, observation: Any, info: Any, is_first: bool, mask: Any) -> NDArray[Any]:
        if turn := turn_in(info):
            return self.encoders[turn.seat](observation, turn.is_first, mask)
        return self.encode(observation, is_first, mask)


class Encoder:
    """Each image in an observation becomes a stack of small frames, and all the rest a vector."""

    def __init__(
        self,
        observation_space: Space,
        action_space: Space,
        kind: Kind,
        settings: Environment,
        warn: Warn = lambda _: None,
    ) -> None:
        source = settings.mask_source
        self.masks = actions.Masks(action_space, source) if source else None
        self.images: list[Frames] = []
        self.others: list[spaces.Part] = []
        for part in spaces.parts_seen(observation_space, settings):
            if kind.has_images and part.is_image:
                self.images.append(Frames(part, settings, kind.game, warn))
            else:
                self.others.append(part)
        size = sum(part.size for part in self.others)
        shapes = [frames.shape for frames in self.images]
        mask = self.masks.places.size if self.masks else 0
        self.layout = spaces.Layout(shapes, size, settings.frame_stack, mask)

    def __call__(self, observation: Any, is_first: bool, mask: Any = None) -> NDArray[Any]:
        stacks = [frames.add(observation, is_first) for frames in self.images]
        if len(stacks) == 1 and not (self.others or self.masks):
            return stacks[0]
        vectors: list[NDArray[Any]] = [stack.ravel() for stack in stacks]
        vectors += [part.flat(observation) for part in self.others]
        if self.masks:  # With the observation, it reaches every loss and replay.
            vectors.append(self.masks(mask).ravel())
        return _sound(np.concatenate(vectors, dtype=float)).astype(np.float32)


class Frames:
    """Crops and shrinks each frame, and stacks the last few of each colour, oldest first."""

    def __init__(self, part: spaces.Part, settings: Environment, game: str, warn: Warn) -> None:
        space = part.space
        assert isinstance(space, Box)
        self.part, self._is_atari, size = part, bool(game), settings.frame_size
        self._warn: Warn | None = warn
        height, width, channels = part.picture_shape
        self.colours = channels if settings.colour else 1
        is_coloured = (
            game and part.space.shape == (height, width, 3) and part.space.dtype == "uint8"
        )
        wants_grey = settings.scaling.ataris_grey and settings.grey_emulator and self.colours == 1
        self.is_greyed = bool(is_coloured and wants_grey)
        self.shape = (size, size, self.colours * settings.frame_stack)
        self._stack = np.zeros((size, size, self.colours, settings.frame_stack), np.uint8)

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
        elif min(height, width) < size < max(height, width) and settings.scaling.sides_apart:
            self.sizes.insert(0, (size, width))  # OpenCV averages areas only if no side grows.

        self.black, white = settings.scaling.pixel_range or spaces.pixel_range(space)
        self.gain = 255 / (white - self.black)

    def add(self, observation: Any, is_first: bool) -> Pixels:
        small = self.shrink(self.part.of(observation))[..., None]
        flat = self._stack.ravel()
        flat[:-1] = flat[1:]  # Much faster than a shift along so short an axis.
        self._stack[..., 0 if is_first else -1 :] = small
        return self._stack.reshape(self.shape).copy()

    def shrink(self, frame: Any) -> Pixels:
        """[size, size, colours]"""
        small: Any = self.as_bytes(frame)[self.rows]
        if self.is_greyed:
            small = atari.in_grey(small)
        for height, width in self.sizes:
            small = _resized(small, height, width)
        if small.ndim == 3 and self.colours == 1:
            small = small.mean(axis=2).round().astype(np.uint8)
        return np.atleast_3d(small)

    def as_bytes(self, frame: Any) -> Pixels:
        """From 0 to 255, with any channels last."""
        frame, shape = np.asarray(frame), self.part.space.shape
        if self._is_atari and frame.shape[:-1] == shape:  # From a user's own emulator, in colour.
            frame = atari.in_grey(frame)
        if frame.shape != shape:
            raise EnvError(f"{self.part.name} has shape {frame.shape}, not {shape}")
        if frame.dtype != np.uint8 or (self.black, self.gain) != (0, 1):
            levels = (_sound(frame.astype(float)) - self.black) * self.gain
            if self._warn and (misfit := spaces.pixel_misfit(self.part, frame)):
                self._warn(misfit)
                self._warn = None  # Once is enough.
            frame = levels.round().clip(0, 255).astype(np.uint8)
        if self.part.picture_axes[0] == 0:
            return np.asarray(frame)
        return np.asarray(frame.transpose(self.part.picture_axes).reshape(self.part.picture_shape))


def _resized(picture: Pixels, height: int, width: int) -> Any:
    """Averaging over areas keeps a small ball that sampling would step over."""
    if picture.ndim == 2 or picture.shape[2] <= spaces.MAX_CHANNELS:
        return cv2.resize(picture, (width, height), interpolation=cv2.INTER_AREA)
    fours = range(0, picture.shape[2], spaces.MAX_CHANNELS)  # OpenCV takes no more at once.
    return np.dstack([_resized(picture[..., i:][..., :4], height, width) for i in fours])


def _sound(numbers: NDArray[Any]) -> NDArray[Any]:
    if not np.abs(numbers).max() <= MAX_MAGNITUDE:
        raise BadNumber("an observation that holds NaN, infinity or a huge number")
    return numbers
