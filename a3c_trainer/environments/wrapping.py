"""`--wrapper`, and our own wrappers, which go below all others."""

import inspect
from typing import Any

import ale_py
import gymnasium as gym
from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker, TimeLimit

from a3c_trainer.environments import atari, hanabi, infos, seeds
from a3c_trainer.environments.multi_agent import MultiAgentAdapter, is_game
from a3c_trainer.errors import UsageError
from a3c_trainer.settings.groups import Environment
from a3c_trainer.system import imports

GYMNASIUMS_OWN = OrderEnforcing, PassiveEnvChecker, TimeLimit  # What `gym.make` puts around.


def wrapped(env: gym.Env[Any, Any], settings: Environment) -> gym.Env[Any, Any]:
    env = _wrapped(env, settings)
    if settings.seeding in ("forgotten", "ignored", "fixed"):
        return seeds.Reseeded(env, seeds_generators=settings.seeding != "forgotten")
    return env


def layers_of(env: Any) -> list[Any]:
    """From the outermost wrapper to the environment itself."""
    is_wrapper = isinstance(env, gym.Wrapper | gym.vector.VectorWrapper)
    return [env, *layers_of(env.env)] if is_wrapper else [env]


def _wrapped(env: gym.Env[Any, Any], settings: Environment) -> gym.Env[Any, Any]:
    if isinstance(adapter := env.unwrapped, MultiAgentAdapter):
        hanabi.mend(adapter.game)
        adapter.lay(_with_users_wrappers(adapter.game, settings), settings)
        return env
    *wrappers, inner = layers_of(_with_users_wrappers(env, settings))
    if isinstance(inner, ale_py.AtariEnv) and (settings.max_pool or settings.noop_max):
        inner = atari.Console(inner, settings.max_pool, settings.noop_max)
    if not all(isinstance(layer, GYMNASIUMS_OWN) for layer in wrappers):
        inner = infos.GameReturn(inner)
    if wrappers:
        wrappers[-1].env = inner
    outermost: gym.Env[Any, Any] = wrappers[0] if wrappers else inner
    return outermost


def _with_users_wrappers(env: Any, settings: Environment) -> Any:
    for name in settings.wrapper:
        wrapper, was_game = imports.named("--wrapper", name, settings.import_paths), is_game(env)
        try:
            inspect.signature(wrapper).bind(env)
        except TypeError as error:
            raise UsageError(
                f"--wrapper {name} must take the environment alone ({error}): write a function "
                "that passes the rest"
            ) from None
        env = wrapper(env)
        if not (is_game(env) if was_game else isinstance(env, gym.Env)):
            raise UsageError(f"--wrapper {name} returned {env!r:.80}, and not an environment")
    return env
