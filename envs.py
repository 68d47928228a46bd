"""Environments: what an id means, and what is done to observations before the network."""

import dataclasses
import importlib
import re
import sys
from typing import Any

import ale_py
import cv2
import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Discrete
from gymnasium.wrappers import FlattenObservation
from numpy.typing import NDArray

from a3c_trainer import config
from a3c_trainer.config import Settings
from a3c_trainer.errors import UsageError

Env = gym.Env[Any, Any]
Pixels = NDArray[np.uint8]

# All that the trainer knows of any one game: these rows leave out Pong's score and walls.
CROPS = {"pong": range(34, 194)}
_OLD_ATARI_ID = re.compile(r"(?P<game>[A-Za-z0-9]+?)(?P<kind>Deterministic|NoFrameskip|)-v([034])")

cv2.setNumThreads(1)  # Frames are small, and the cores belong to the other workers.
ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)


def make(settings: Settings) -> Env:
    """The environment as the agent sees it: a stack of small grey frames, or a vector."""
    env = make_raw(settings)
    if not isinstance(env.action_space, Discrete | Box):
        raise UsageError(
            f"{settings.env_id} has actions {env.action_space}; only Discrete and Box are supported"
        )
    if is_image(env.observation_space):
        return Frames(env, settings)
    is_vector = isinstance(env.observation_space, Box) and len(env.observation_space.shape) == 1
    return env if is_vector else FlattenObservation(env)


def make_raw(settings: Settings) -> Env:
    spec = find_spec(settings)
    kwargs = dict(settings.env_kwargs)
    if is_atari(spec) and settings.preset != "classic":
        kwargs.setdefault("obs_type", "grayscale")  # The emulator does that faster than we can.
    try:
        return gym.make(spec, **{"disable_env_checker": True, **kwargs})
    except gym.error.Error as error:
        raise UsageError(f"cannot make {spec.id}: {error}") from None
    except TypeError as error:
        for name in settings.env_kwargs:
            if f"unexpected keyword argument {name!r}" in str(error):
                raise UsageError(f"--env-kwargs: {spec.id} takes no {name!r}") from None
        raise


def find_spec(settings: Settings) -> gym.envs.registration.EnvSpec:
    module, _, env_id = settings.env_id.rpartition(":")
    if module:
        _import_users_module(module, settings.import_paths)
    elif spec := _old_atari_spec(env_id):
        return spec
    versions = [spec for spec in gym.registry.values() if env_id in (spec.id, _unversioned(spec))]
    if not versions:
        known = [*gym.registry, *_old_atari_ids()]
        raise UsageError(f"there is no environment {env_id!r}{config.suggest(env_id, known)}")
    return max(versions, key=lambda spec: spec.version or 0)


def _unversioned(spec: gym.envs.registration.EnvSpec) -> str:
    return gym.envs.registration.get_env_id(spec.namespace, spec.name, None)


def _import_users_module(module: str, paths: list[str]) -> None:
    if not all(part.isidentifier() for part in module.split(".")):
        raise UsageError(f"{module!r} is not a module's name: write module:Id, as in myenv:Maze-v0")
    sys.path[:] = dict.fromkeys([*paths, *sys.path])
    try:
        importlib.import_module(module)
    except ModuleNotFoundError as error:
        if not f"{module}.".startswith(f"{error.name}."):
            raise  # It is there, but something that it imports is not.
        raise UsageError(f"there is no module {module!r}, here or on Python's path") from None


def _old_atari_spec(env_id: str) -> gym.envs.registration.EnvSpec | None:
    """What the id meant in OpenAI's gym. Today's ale-py lacks most, and has changed the rest."""
    match = _OLD_ATARI_ID.fullmatch(env_id)
    modern = gym.registry.get(f"ALE/{match['game']}-v5") if match else None
    if not match or not modern:
        return None
    skip = 3 if match["game"] == "SpaceInvaders" else 4  # At 4, its lasers are invisible.
    sticky = match[3] == "0"
    frameskip, limit = {
        "": ((2, 5), 10_000 if sticky else 100_000),
        "Deterministic": (skip, 100_000),
        "NoFrameskip": (1, skip * 100_000),
    }[match["kind"]]
    kwargs = {
        **modern.kwargs,
        "frameskip": frameskip,
        "repeat_action_probability": 0.25 if sticky else 0.0,
        "max_num_frames_per_episode": None,
    }
    return dataclasses.replace(modern, id=env_id, kwargs=kwargs, max_episode_steps=limit)


def _old_atari_ids() -> list[str]:
    games = [spec.name for spec in gym.registry.values() if spec.namespace == "ALE"]
    kinds = ("", "Deterministic", "NoFrameskip")
    return [f"{game}{kind}-v{n}" for game in games for kind in kinds for n in (0, 3, 4)]


def is_atari(spec: gym.envs.registration.EnvSpec | None) -> bool:
    return spec is not None and spec.entry_point == "ale_py.env:AtariEnv"


def is_image(space: gym.Space[Any]) -> bool:
    """Bytes as height x width, grey or with one or three channels last."""
    if not isinstance(space, Box) or space.dtype != np.uint8 or len(space.shape) < 2:
        return False
    return space.shape[2:] in ((), (1,), (3,)) and min(space.shape[:2]) >= 8


def describe(env: Env) -> str:
    """What the id means, since the same game goes by many."""
    spec = env.spec
    assert spec
    limit = f"{spec.max_episode_steps:,} steps" if spec.max_episode_steps else "none"
    if not is_atari(spec):
        return f"{spec.id}: time limit {limit}."
    skip, frames = spec.kwargs["frameskip"], spec.kwargs.get("max_num_frames_per_episode")
    return (
        f"{spec.id}: Atari {spec.kwargs['game']}, "
        f"frame skip {skip if isinstance(skip, int) else f'{skip[0]} to {skip[1] - 1} at random'}, "
        f"sticky actions {spec.kwargs['repeat_action_probability']:g}, "
        f"time limit {f'{frames:,} frames' if frames else limit}."
    )


class Frames(gym.Wrapper[Pixels, Any, Pixels, Any]):
    """Crops, shrinks and greys each frame, and stacks the last few as channels, oldest first."""

    def __init__(self, env: Env, settings: Settings) -> None:
        super().__init__(env)
        assert env.observation_space.shape
        self._shape = env.observation_space.shape
        self._size = settings.frame_size
        self._rows = self._rows_to_keep(settings.crop, height=self._shape[0])
        self._stack = np.zeros((self._size, self._size, settings.frame_stack), np.uint8)
        self.observation_space = Box(0, 255, self._stack.shape, np.uint8)

    def reset(self, **kwargs: Any) -> tuple[Pixels, dict[str, Any]]:
        frame, info = self.env.reset(**kwargs)
        self._stack[:] = self.shrink(frame)[..., None]
        return self._stack.copy(), info

    def step(self, action: Any) -> tuple[Pixels, Any, bool, bool, dict[str, Any]]:
        frame, reward, terminated, truncated, info = self.env.step(action)
        self._stack[..., :-1] = self._stack[..., 1:]
        self._stack[..., -1] = self.shrink(frame)
        return self._stack.copy(), reward, terminated, truncated, info

    def shrink(self, frame: Pixels) -> Pixels:
        if np.shape(frame) != self._shape:
            raise ValueError(f"a frame has shape {np.shape(frame)}, not {self._shape}")
        # Averaging over areas keeps a small ball that sampling would step over. Halving first is
        # much faster than one odd ratio.
        small: Any = np.asarray(frame, np.uint8)[self._rows.start : self._rows.stop]
        height, width = small.shape[:2]
        if min(height, width) >= 2 * self._size:
            small = cv2.resize(small, (width // 2, height // 2), interpolation=cv2.INTER_AREA)
        small = cv2.resize(small, (self._size, self._size), interpolation=cv2.INTER_AREA)
        grey: Pixels = small if small.ndim == 2 else small.mean(axis=2).round().astype(np.uint8)
        return grey

    def _rows_to_keep(self, crop: str, height: int) -> range:
        game = self.env.spec.kwargs["game"] if self.env.spec and is_atari(self.env.spec) else ""
        rows = CROPS.get(game) if crop == "auto" else config.crop_rows(crop)
        if rows and rows.stop > height:
            raise UsageError(f"--crop {crop} does not fit frames that have {height} rows")
        return rows or range(height)
