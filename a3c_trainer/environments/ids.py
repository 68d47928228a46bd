"""What an environment's id means: Gymnasium's, a user's own, or one of OpenAI gym's for Atari."""

import contextlib
import dataclasses
import functools
import importlib
import inspect
import math
import re
import sys
import traceback
from collections.abc import Callable, Iterator
from typing import Any

import ale_py
import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec, get_env_id, load_env_creator
from gymnasium.wrappers import TimeLimit

from a3c_trainer.environments.multi_agent import MultiAgentAdapter, is_game
from a3c_trainer.environments.native import EnvPool, Single, Vector
from a3c_trainer.environments.wrapping import layers_of
from a3c_trainer.errors import UsageError, suggest
from a3c_trainer.settings.groups import Environment
from a3c_trainer.system import imports, inline

OLD_API_ADVICE = (
    "Wrap it in a gymnasium.Env with Gymnasium's spaces, whose reset(seed=None, options=None) "
    "returns (old.reset(), {}) and whose step returns (observation, reward, done, False, info), "
    "and give that class to gymnasium.register"
)
GAME_ADVICE = "Name a PettingZoo game as module:function, or register it with pettingzoo.register"
_OLD_ATARI_ID = re.compile(
    r"(?P<game>[A-Za-z0-9]+?)(?P<ram>-ram|)(?P<kind>Deterministic|NoFrameskip|)-v(?P<v>[034])"
)

# Suites that register their ids when their modules are imported.
SUITES = {
    "MiniGrid-": ["minigrid"],
    "BabyAI-": ["minigrid"],
    "dm_control/": ["dm_control", "shimmy"],
    "popgym-": ["popgym"],
    "MinAtar/": ["minatar"],
    **{start: ["gymnasium_robotics"] for start in ("Fetch", "PointMaze_", "AntMaze_")},
}

ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)


def find_spec(settings: Environment) -> EnvSpec:
    module, _, env_id = settings.env_id.rpartition(":")
    if module and not all(part.isidentifier() for part in module.split(".")):
        raise UsageError(f"{module!r} is not a module's name: write module:Id, as in myenv:Maze-v0")
    if module in ("pettingzoo", "mpe2", "envpool"):
        imports.require_extra(module, settings.env_id)
    if module == "envpool":
        return _envpool_spec(env_id)
    if module:
        imported = imports.users_module(module, settings.import_paths)
    elif spec := _old_atari_spec(env_id):
        return spec
    if env_id not in gym.registry:
        _import_suite(env_id)
    versions = [spec for spec in gym.registry.values() if env_id in (spec.id, _unversioned(spec))]
    factory = getattr(imported, env_id, None) if module else None
    if callable(factory):  # The user's own CartPole is not Gymnasium's.
        own = _package_of(module), _package_of(factory)
        versions = [
            x for x in versions if _package_of(x.entry_point or x.vector_entry_point) in own
        ]
    if versions:
        return max(versions, key=lambda spec: spec.version or 0)
    if spec := _old_atari_spec(env_id):
        return spec
    if game := _game_specs().get(re.sub(r"_v(\d+)$", r"-v\1", env_id)):
        return EnvSpec(game.id, _entry_point(game.make))
    if callable(factory):
        is_plain = inspect.isclass(factory) and issubclass(factory, gym.Env)
        if not is_plain and "num_envs" in _parameters_of(factory) - settings.env_kwargs.keys():
            return EnvSpec(env_id, vector_entry_point=factory)
        return EnvSpec(env_id, _entry_point(factory))
    if module == "__main__" and env_id.isidentifier():
        raise inline.missing(env_id)
    if module and "gym" in sys.modules:
        raise UsageError(
            f"Gymnasium has no environment {env_id!r}, and {module} uses the old gym package. "
            f"{OLD_API_ADVICE}"
        )
    known = [*_game_specs()]
    if module != "pettingzoo":
        known += [*gym.registry, *_old_atari_ids()]
    if module:
        known += [name for name, value in vars(imported).items() if inspect.isfunction(value)]
    hint = ". If a package registers it, name that too, as in package:Id" * (not module)
    raise UsageError(f"there is no environment {env_id!r}{suggest(env_id, known) or hint}")


def _package_of(code: Any) -> str:
    """`code` is a module's name, `module:name`, a function or a class."""
    code = getattr(code, "func", code)  # Of a partial.
    return re.split("[.:]", code if isinstance(code, str) else str(code.__module__))[0]


def _import_suite(env_id: str) -> None:
    for start, modules in SUITES.items():
        for module in modules if env_id.startswith(start) else []:
            imports.require_extra(module, env_id)
            importlib.import_module(module)
    if env_id.startswith("MinAtar/") and "MinAtar/Breakout-v1" not in gym.registry:
        importlib.import_module("minatar.gym").register_envs()  # Its import alone does not.


def _game_specs() -> dict[str, Any]:
    """PettingZoo's, by id, and the newest of each without its version too."""
    if not (zoo := sys.modules.get("pettingzoo")):
        return {}
    specs = getattr(zoo, "parallel_registry", {}) | getattr(zoo, "aec_registry", {})
    by_age = sorted(specs.values(), key=lambda spec: spec.version or 0)
    return {_unversioned(spec): spec for spec in by_age} | dict(specs)


def _envpool_spec(task: str) -> EnvSpec:
    if task not in (known := importlib.import_module("envpool").list_all_envs()):
        raise UsageError(f"EnvPool has no task {task!r}{suggest(task, known)}")
    return EnvSpec(task, vector_entry_point=functools.partial(EnvPool, task))


def _parameters_of(factory: Callable[..., Any]) -> set[str]:
    """Their names, with ** for one that takes any."""
    parameters = inspect.signature(factory).parameters.values()
    return {"**" if p.kind == p.VAR_KEYWORD else p.name for p in parameters}


def _called(factory: Callable[..., Any], kwargs: dict[str, Any]) -> Any:
    """Few factories take a render mode, and most environments can be given one later."""
    takes_mode = {"render_mode", "**"}.intersection(_parameters_of(factory))
    mode = None if takes_mode else kwargs.pop("render_mode", None)
    env = factory(**kwargs)
    if mode and hasattr(env, "unwrapped"):
        is_loop = isinstance(env.unwrapped, gym.vector.SyncVectorEnv)
        for one in (env, *(env.unwrapped.envs if is_loop else [])):
            one.unwrapped.render_mode = mode
    return env


def _entry_point(factory: Callable[..., Any]) -> Callable[..., Any]:
    def create(**kwargs: Any) -> Any:
        if isinstance(env := _called(factory, kwargs), gym.vector.VectorEnv):
            raise UsageError(
                "the function returned a vector environment, so it must have a parameter num_envs. "
                "Set that with --envs-per-worker, and not with --env-kwargs"
            )
        if not (isinstance(env, gym.Env) or is_game(env)):
            raise UsageError(
                f"the function returned {env!r:.80}, which is no gymnasium.Env"
                + f". {OLD_API_ADVICE}" * hasattr(env, "step")
            )
        return MultiAgentAdapter(env) if is_game(env) else env

    return create


def make(spec: EnvSpec, users_kwargs: dict[str, Any], **more: Any) -> gym.Env[Any, Any]:
    """Where there is only a vector environment, this is one of one copy."""
    kwargs = users_kwargs | more
    with _explaining(spec, kwargs, more):
        if not spec.entry_point:
            if isinstance(made := _make_vector(spec, 1, kwargs), gym.vector.VectorEnv):
                env = Single(made)
                env.spec = spec
                return env
            if hasattr(made, "close"):  # Its parameter num_envs means something else.
                made.close()
            spec = EnvSpec(spec.id, _entry_point(_vector_factory(spec)))
        return gym.make(spec, **{"disable_env_checker": True, **kwargs})


def make_vector(spec: EnvSpec, count: int, kwargs: dict[str, Any], **more: Any) -> Vector:
    with _explaining(spec, kwargs | more, more):
        vector: Vector = _make_vector(spec, count, kwargs | more)
    if vector.num_envs != count:
        raise UsageError(f"{spec.id} was asked for {count} copies, and has {vector.num_envs}")
    return vector


def _make_vector(spec: EnvSpec, count: int, kwargs: dict[str, Any]) -> Any:
    limit = {"max_episode_steps": spec.max_episode_steps} if spec.max_episode_steps else {}
    return _called(_vector_factory(spec), limit | spec.kwargs | kwargs | {"num_envs": count})


def _vector_factory(spec: EnvSpec) -> Callable[..., Any]:
    entry_point: Any = spec.vector_entry_point
    return entry_point if callable(entry_point) else load_env_creator(entry_point)


@contextlib.contextmanager
def _explaining(spec: EnvSpec, kwargs: dict[str, Any], more: dict[str, Any]) -> Iterator[None]:
    """`more` has those of the `kwargs` that the user did not give."""
    try:
        yield
    except gym.error.Error as error:
        raise UsageError(f"cannot make {spec.id}: {error}") from None
    except ImportError as error:
        if spec.id in _game_specs():
            extra = f"pettingzoo[{spec.namespace}]"
            raise UsageError(
                f"cannot make {spec.id}: {error}. `pip install '{extra}'` has it"
            ) from None
        if not is_built_in(spec):  # In the user's own code, the traceback is of use.
            raise
        newest = find_spec(Environment(_unversioned(spec)))
        hint = f" Or use {newest.id}." * (newest.id != spec.id)
        raise UsageError(f"cannot make {spec.id}: {str(error).rstrip('.')}.{hint}") from None
    except TypeError as error:
        for name in kwargs:
            if f"unexpected keyword argument {name!r}" in str(error):
                source = "" if name in more else "--env-kwargs: "
                raise UsageError(f"{source}{spec.id} takes no {name!r}") from None
        if re.search(r"missing \d+ required", str(error)) and f"{spec.name}()" in str(error):
            raise UsageError(f"cannot make {spec.id}: {error}; see --env-kwargs") from None
        if "gymnasium.Env" in str(error):
            advice = GAME_ADVICE if "pettingzoo" in str(error) else OLD_API_ADVICE
            raise UsageError(f"{spec.id} is no gymnasium.Env. {advice}") from None
        raise


def render(env: gym.Env[Any, Any]) -> Any:
    try:
        return env.render()
    except gym.error.DependencyNotInstalled as error:
        raise UsageError(str(error)) from None
    except Exception as error:  # MuJoCo, dm_control and PyOpenGL each have classes of their own.
        is_opengls = re.search("OpenGL|GLFW|EGL|gladLoadGL", f"{type(error)} {error}")
        if not (is_opengls and "mujoco" in sys.modules):
            raise
        # A half-made renderer complains when it is freed. That must not come after our advice.
        traceback.clear_frames(error.__traceback__)
        raise UsageError(
            f"MuJoCo cannot draw: {str(error).rstrip('.')}. With no display, set the environment "
            "variable MUJOCO_GL=egl (it needs libEGL) or MUJOCO_GL=osmesa (it needs libOSMesa)"
        ) from None


def is_built_in(spec: EnvSpec) -> bool:
    module = getattr(spec.entry_point, "__module__", spec.entry_point)
    is_envpools = getattr(spec.vector_entry_point, "func", None) is EnvPool
    return is_envpools or str(module).startswith(("gymnasium.envs", "ale_py"))


def _unversioned(spec: EnvSpec) -> str:
    return get_env_id(spec.namespace, spec.name, None)


def _old_atari_spec(env_id: str) -> EnvSpec | None:
    """What the id meant in OpenAI's gym. Today's ale-py lacks most, and has changed the rest."""
    if env_id.endswith("-ram-v5") and (plain := gym.registry.get(env_id.replace("-ram", ""))):
        if env_id in gym.registry or not game_of(plain):
            return None
        return dataclasses.replace(plain, id=env_id, kwargs={**plain.kwargs, "obs_type": "ram"})
    match = _OLD_ATARI_ID.fullmatch(env_id)
    modern = gym.registry.get(f"ALE/{match['game']}-v5") if match else None
    if not match or not modern:
        return None
    skip = 3 if match["game"] == "SpaceInvaders" else 4  # At 4, its lasers are invisible.
    sticky = match["v"] == "0"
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
        **({"obs_type": "ram"} if match["ram"] else {}),
    }
    return dataclasses.replace(modern, id=env_id, kwargs=kwargs, max_episode_steps=limit)


def _old_atari_ids() -> list[str]:
    games = [spec.name for spec in gym.registry.values() if spec.namespace == "ALE"]
    kinds = ("", "Deterministic", "NoFrameskip")
    return [f"{game}{kind}-v{n}" for game in games for kind in kinds for n in (0, 3, 4)]


def game_of(spec: EnvSpec | None) -> str:
    """Empty unless it is Atari."""
    return spec.kwargs.get("game", "") if spec and spec.entry_point == "ale_py.env:AtariEnv" else ""


def sees_ram(spec: EnvSpec) -> bool:
    return spec.kwargs.get("obs_type") == "ram"


def atari_options(spec: EnvSpec) -> dict[str, Any]:
    """A spec that a user registers may leave any of them to the emulator's defaults."""
    defaults = inspect.signature(ale_py.AtariEnv).parameters
    return {name: parameter.default for name, parameter in defaults.items()} | spec.kwargs


def time_limit(env: Any) -> int | None:
    """In steps, if it can be seen from outside: an environment may also count for itself."""
    layers = layers_of(env)
    limits: list[Any] = [x._max_episode_steps for x in layers if isinstance(x, TimeLimit)]
    if isinstance(inner := layers[-1], ale_py.AtariEnv):
        frames = inner.ale.getInt("max_num_frames_per_episode")
        limits.append(math.ceil(frames / np.min(inner._frameskip)))
    elif isinstance(inner, MultiAgentAdapter):
        cycles = getattr(inner.game.unwrapped, "max_cycles", None)
        limits.append(isinstance(cycles, int) and cycles * len(inner.cast.agents))
    elif not limits:  # These are the names in MiniGrid and other suites.
        inner = inner.vector.unwrapped if isinstance(inner, Single) else inner
        if isinstance(inner, gym.vector.SyncVectorEnv):
            return time_limit(inner.envs[0])
        limits += [getattr(inner, name, None) for name in ("max_steps", "max_episode_steps")]
    return min((n for n in limits if isinstance(n, int) and 0 < n < 2**31 - 1), default=None)


def describe(spec: EnvSpec, env: gym.Env[Any, Any]) -> str:
    """What the id means, since the same game goes by many."""
    steps = spec.max_episode_steps or time_limit(env)
    limit = f"{steps:,} steps" if steps else "none declared"
    if spec.namespace == "dm_control":  # Its tasks end their own episodes.
        return f"{spec.id}: DeepMind Control, with no action repeat."
    if not game_of(spec):
        return f"{spec.id}: time limit {limit}."
    options = atari_options(spec)
    skip, frames = options["frameskip"], options["max_num_frames_per_episode"]
    return (
        f"{spec.id}: Atari {spec.kwargs['game']}, "
        f"frame skip {skip if isinstance(skip, int) else f'{skip[0]} to {skip[1] - 1} at random'}, "
        f"sticky actions {options['repeat_action_probability']:g}, "
        f"time limit {f'{frames:,} frames' if frames else limit}."
    )
