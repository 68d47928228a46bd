"""`--wrapper`, and our own wrappers, which go below all others."""

import inspect
from typing import Any

import ale_py
import gymnasium as gym
from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker, TimeLimit

from a3c_trainer.environments import atari, infos
from a3c_trainer.environments.table import Table, is_game
from a3c_trainer.errors import UsageError
from a3c_trainer.settings.groups import Environment
from a3c_trainer.system import imports

GYMNASIUMS_OWN = OrderEnforcing, PassiveEnvChecker, TimeLimit  # What `gym.make` puts around.


def wrapped(env: gym.Env[Any, Any], settings: Environment) -> gym.Env[Any, Any]:
    if isinstance(table := env.unwrapped, Table):
        table.lay(_with_users_wrappers(table.game, settings))
        return env
    layers: list[gym.Env[Any, Any]] = [_with_users_wrappers(env, settings)]
    while isinstance(layers[-1], gym.Wrapper):
        layers.append(layers[-1].env)
    wrappers: list[Any] = layers[:-1]
    inner = layers[-1]
    if isinstance(inner, ale_py.AtariEnv) and (settings.max_pool or settings.noop_max):
        inner = atari.Console(inner, settings.max_pool, settings.noop_max)
    if not all(isinstance(layer, GYMNASIUMS_OWN) for layer in wrappers):
        inner = infos.GameReturn(inner)
    if not wrappers:
        return inner
    wrappers[-1].env = inner
    return layers[0]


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
