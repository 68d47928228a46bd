"""Whether an environment keeps Gymnasium's contract, and in plain words where it does not."""

import contextlib
import inspect
import math
import threading
from collections.abc import Callable, Iterator
from typing import Any

import gymnasium as gym
import msgspec
import numpy as np
from gymnasium.wrappers import OrderEnforcing, TimeLimit

from a3c_trainer.environments import ids, spaces
from a3c_trainer.environments.frames import Warn
from a3c_trainer.environments.kind import Kind
from a3c_trainer.environments.masks import find as find_masks
from a3c_trainer.environments.multi_agent import turn_in
from a3c_trainer.environments.rewards import as_number
from a3c_trainer.environments.spaces import Env
from a3c_trainer.envs import encoder_of
from a3c_trainer.errors import BadNumber, EnvError, UsageError
from a3c_trainer.rl.layout import Layout
from a3c_trainer.settings.groups import Environment

CLOSE_SECONDS = 3.0


def kind_of(env: Env, settings: Environment) -> Kind:
    with _blaming(settings):
        for name in ("observation_space", "action_space"):
            if not isinstance(getattr(env, name, None), gym.Space):
                raise EnvError(f"its {name} is missing, or is not one of gymnasium.spaces")
        return Kind.of(env, settings)


def check(
    env: Env,
    settings: Environment,
    warn: Warn,
    on_stage: Callable[[str], None],
    is_new: bool,
    has_donor: bool = False,
) -> Environment:
    """One reset and one step. Workers check every later one too. Adds where the masks are."""
    with _blaming(settings):
        trial = _Trial(env, settings, warn, looks_for_masks=is_new and settings.action_masks)
        if not trial.encoder.layout.parts:
            raise EnvError("its observations are empty")
        with contextlib.suppress(BadNumber):  # Training survives these, unless they persist.
            if not settings.is_remote:  # One that is down must not keep the others from starting.
                trial.play(on_stage, may_guess=not has_donor)  # A donor saw a guess as input.
    return trial.settings


@contextlib.contextmanager
def _blaming(settings: Environment) -> Iterator[None]:
    try:
        yield
    except (EnvError, UsageError) as error:
        raise UsageError(f"cannot train on {settings.env_id}: {error}") from None


class _Trial:
    def __init__(self, env: Env, settings: Environment, warn: Warn, looks_for_masks: bool) -> None:
        self._env, self.encoder, self.settings = env, encoder_of(env, settings, warn), settings
        self._warn, self._looks_for_masks = warn, looks_for_masks

    def play(self, on_stage: Callable[[str], None], may_guess: bool) -> None:
        env = self._env
        while isinstance(env, TimeLimit | OrderEnforcing):  # They would trip over a fault first.
            env = env.env
        try:
            inspect.signature(env.reset).bind(seed=0, options=None)
        except TypeError:
            raise _old_api("its reset does not take seed and options") from None
        on_stage("its reset()")
        result: Any = env.reset(seed=0, options=None)
        if not _has_length(result, 2) or not isinstance(result[1], dict | None):
            raise _old_api("its reset does not return (observation, info)")
        mask, decode = self._look(result[0], result[1], may_guess=may_guess), self.encoder.decode
        on_stage("its step()")
        action = np.zeros((1, sum(decode.sizes)), int)
        if masks := self.encoder.masks:
            action = decode.random(1, masks.flat(mask)[None], np.random.default_rng(0))
        result = env.step(*spaces.rows_of(decode.space, decode(action)))
        if _has_length(result, 4):
            raise _old_api("its step returns four values")
        if not _has_length(result, 5):
            raise EnvError(
                "its step does not return (observation, reward, terminated, truncated, info)"
            )
        observation, reward, terminated, truncated, info = result
        for name, flag in (("terminated", terminated), ("truncated", truncated)):
            if np.size(flag) != 1 or isinstance(flag, str | dict):
                raise EnvError(f"{name} is {flag!r:.80}, not True or False")
        as_number(reward)
        self._look(observation, info, has_ended=terminated or truncated)

    def _look(
        self, observation: Any, info: Any, has_ended: bool = False, may_guess: bool = False
    ) -> Any:
        env, turn = self._env, turn_in(info)
        if self._looks_for_masks and not self.settings.mask_source:
            source, name = find_masks(env, observation, info, may_guess)
            self.settings = msgspec.structs.replace(
                self.settings, mask_source=source, mask_name=name
            )
            self.encoder = encoder_of(env, self.settings, self._warn)
        masks = None if has_ended or (turn and turn.has_ended) else self.encoder.masks
        mask = masks.read(env, observation, info) if masks else None
        self.encoder.one(observation, mask)
        return mask


def _has_length(result: Any, length: int) -> bool:
    return isinstance(result, tuple | list) and len(result) == length


def _old_api(symptom: str) -> EnvError:
    return EnvError(f"{symptom}, as in the old gym API. {ids.OLD_API_ADVICE}")


def close(env: Any) -> None:
    """A hang or an error in it is no reason to fail."""

    def attempt() -> None:
        with contextlib.suppress(Exception):  # A worker will tell of it.
            env.close()

    closing = threading.Thread(target=attempt, daemon=True)
    closing.start()
    closing.join(CLOSE_SECONDS)


def describe_spaces(layout: Layout, actions: spaces.Space) -> str:
    """Runs store this text, to tell whether an environment still fits them: keep its wording."""
    images, size = layout.images, layout.vector + sum(map(math.prod, layout.grids))
    seen = {
        (False, True): f"observations of shape ({size},)",
        (True, False): "images" if len(images) == 1 else f"observations of {len(images)} images",
        (True, True): f"observations of {len(images)} image(s) and {size} numbers",
    }[bool(images), bool(size)]
    if isinstance(actions, gym.spaces.MultiDiscrete):
        return f"{seen} and MultiDiscrete actions {actions.nvec.tolist()}"
    return f"{seen} and {type(actions).__name__} actions of size {gym.spaces.flatdim(actions)}"
