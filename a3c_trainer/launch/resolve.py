"""The one place where settings are resolved: the user's, over the defaults for the environment.

It imports the user's code, so it runs in the probe's process.
"""

import contextlib
from typing import Any

import msgspec
import numpy as np

from a3c_trainer import envs
from a3c_trainer.algorithms import registry
from a3c_trainer.algorithms.base import Algorithm
from a3c_trainer.environments import checker, ids
from a3c_trainer.environments.kind import Kind
from a3c_trainer.errors import UsageError, suggest
from a3c_trainer.launch import flags
from a3c_trainer.launch.probe import Request, Resolution
from a3c_trainer.settings import defaults
from a3c_trainer.settings.fields import fields_of
from a3c_trainer.settings.groups import FIELDS, Settings
from a3c_trainer.system import imports, tensorflow_setup


def resolve(request: Request) -> Resolution:
    settings = Settings.parse({"unwrap": request.is_new} | request.values)
    algo, paths = settings.run.algo, settings.env.import_paths
    own_flags = flags.parse_own(request.own_flags, algo, paths)
    algorithm = registry.load(algo, paths)
    chosen = request.values | own_flags | {"has_learner": algorithm.has_learner}

    with contextlib.ExitStack() as closing:
        env = envs.make(tried := settings.env)
        closing.callback(lambda: checker.close(env))
        kind = checker.kind_of(env, tried)
        if request.is_new:
            chosen = _defaults(algorithm, algo, kind.rows(settings.model.preset)) | chosen
        settings = Settings.parse(chosen)
        if ids.game_of(env.spec) and settings.env != tried:  # They decide what the emulator gives.
            checker.close(env)
            env = envs.make(settings.env)
        seen = checker.check(env, settings.env)

    _require_fit(settings, seen.kind)
    own = registry.create(settings, seen, np.random.default_rng(0)).settings
    if settings.model.model:
        tensorflow_setup.load(quietly=True)  # Before the user's module imports it.
        imports.named("--model", settings.model.model, paths)

    found = {"spaces": checker.describe_spaces(seen.layout, seen.action_space)}
    if seen.kind.is_remote:
        description = env.get_wrapper_attr("game").describe()
    else:
        assert env.spec
        module, colon, _ = settings.env.env_id.rpartition(":")
        found["env_id"] = f"{module}{colon}{env.spec.id}"  # With its version.
        description = ids.describe(env.spec) + (
            "" if seen.kind.game else f" It has {found['spaces']}."
        )
    fields = FIELDS | fields_of(algorithm.Settings)
    return Resolution(
        values=settings.flat() | msgspec.to_builtins(own) | found,
        description=description,
        own_flags=list(own_flags),
        fixed=[name for name, field in fields.items() if field.about.get("fixed")],
        unused=dict.fromkeys(settings.algorithm.keys() - fields, f"--algo {algo} does not use it")
        | _unused(settings, seen),
    )


def _defaults(algorithm: type[Algorithm], algo: str, rows: list[str]) -> dict[str, Any]:
    for row in algorithm.defaults.keys() - defaults.ROWS:
        raise UsageError(f"--algo {algo}: `defaults` has {row!r}{suggest(row, defaults.ROWS)}")
    # With our algorithms, config.json has the settings of all three.
    fields = registry.built_in_fields(first=algo) if algo in registry.BUILT_IN else {}
    plain = {name: f.default for name, f in (fields | fields_of(algorithm.Settings)).items()}
    return (
        plain | defaults.chosen(defaults.DEFAULTS, rows) | defaults.chosen(algorithm.defaults, rows)
    )


def _require_fit(settings: Settings, kind: Kind) -> None:
    model, side = settings.model, settings.env.frame_size
    if settings.run.has_learner and model.preset == "classic":
        raise UsageError(
            f"--preset classic is plain A3C, so it cannot be --algo {settings.run.algo}"
        )
    has_convolutions = kind.has_images and model.preset == "fast" and not model.model
    for _, kernel, stride in model.convolution_layers if has_convolutions else []:
        if kernel > side:
            raise UsageError(
                f"--convolutions {model.convolutions} does not fit --frame-size "
                f"{settings.env.frame_size}: a kernel of {kernel} meets an input of {side}"
            )
        side = (side - kernel) // stride + 1


def _unused(settings: Settings, env: envs.Preprocessed) -> dict[str, str]:
    """The settings that have no effect on this run, and why."""
    run, model, own = settings.run, settings.model, settings.algorithm
    is_classic, is_serial = model.preset == "classic", run.mode == "serial"
    no_images = not env.kind.has_images
    has_width = (model.lstm and not is_classic) or (
        not model.model and (env.layout.vector or not is_classic)
    )
    rules = [
        (no_images, "frame_size frame_stack crop", "it has no images"),
        (no_images, "frame_differences convolutions", "it has no images"),
        (no_images and not env.kind.game, "colour", "it has no images"),
        (no_images and not settings.env.flatten, "flatten", "it has no images"),
        (settings.env.frame_stack == 1, "frame_differences", "--frame-stack is 1"),
        (not hasattr(env.unwrapped, "ale"), "life_ends_return", "it has no emulator's lives"),
        (is_classic, "convolutions lstm", "--preset classic has its own network"),
        (model.model, "convolutions", "--model makes the network"),
        (not has_width, "hidden_size", "no layer of its network takes that size"),
        (run.envs_per_worker, "total_envs", "--envs-per-worker is set"),
        (is_serial and run.num_workers > 1, "num_workers", "--mode serial has one worker"),
        (is_serial or not run.tensorboard, "tensorboard_port", "it starts no TensorBoard"),
        (not (run.listen or run.ray_address), "max_push_rate", "no other machine can join"),
        (not settings.optimiser.halving_updates, "final_rate", "--halving-updates is none"),
        (run.algo == "a3c" and own.get("reuse") == 1, "replay_steps priority", "--reuse is 1"),
    ]
    return {name: why for holds, names, why in reversed(rules) if holds for name in names.split()}
