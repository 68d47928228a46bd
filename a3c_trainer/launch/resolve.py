"""The one place where settings are resolved: the user's, over the defaults for the environment.

It imports the user's code, so it runs in the probe's process.
"""

import contextlib
import math
from collections.abc import Callable, Iterator
from typing import Any

import msgspec
import numpy as np
from ale_py.env import AtariEnv

from a3c_trainer import envs
from a3c_trainer.algorithms import registry
from a3c_trainer.algorithms.base import Algorithm
from a3c_trainer.environments import atari, checker, ids, spaces
from a3c_trainer.environments.actions import Actions
from a3c_trainer.environments.kind import Kind
from a3c_trainer.environments.spaces import Env
from a3c_trainer.environments.statistics import Statistics
from a3c_trainer.environments.trials import Trials
from a3c_trainer.errors import UsageError, suggest
from a3c_trainer.launch import flags
from a3c_trainer.launch.probe import Request, Resolution
from a3c_trainer.ps.messages import MAX_FRAME_BYTES, MAX_WEIGHTS
from a3c_trainer.settings import defaults
from a3c_trainer.settings.fields import fields_of
from a3c_trainer.settings.groups import FIELDS, SMALLER_NETWORK, Model, Settings
from a3c_trainer.system import tensorflow_setup
from a3c_trainer.system.tensorflow_setup import tf

MASK_SOURCES = {
    "observation": "observation['action_mask']",
    "info": "info['action_mask']",
    "method": "action_masks()",
}
SCORES = {
    True: "Its agents compete, so the score is the return against random moves.",
    False: "The score is the mean of its agents' returns; if they are rivals, add --competitive.",
}


def resolve(request: Request, on_stage: Callable[[str], None] = lambda _: None) -> Resolution:
    """`on_stage` is told what comes next, so that a hang can be named."""
    settings = Settings.parse((defaults.NEW_RUN if request.is_new else {}) | request.values)
    algo, paths = settings.run.algo, settings.env.import_paths
    own_flags = flags.parse_own(request.own_flags, algo, paths)
    algorithm = registry.load(algo, paths)
    chosen = given = request.values | own_flags | {"has_learner": algorithm.has_learner}
    fields = FIELDS | fields_of(algorithm.Settings)
    fixed = [name for name, field in fields.items() if field.about.get("fixed")]
    if donor := request.donor:  # Only here is it known which of an algorithm's shape its network.
        chosen = given = {n: donor[n] for n in fixed if n in donor and n not in FIELDS} | given
    remarks: list[str] = []

    def warn(text: str) -> None:
        if f"warning: {text}" not in remarks:
            remarks.append(f"warning: {text}")

    with contextlib.ExitStack() as closing:

        def make(settings: Settings) -> Env:
            on_stage("its constructor")
            closing.callback(checker.close, env := envs.make(settings.replace(seeding="").env))
            return env

        spec = None if settings.env.is_remote else ids.find_spec(settings.env)  # It imports.
        env = make(tried := settings)
        kind = checker.kind_of(env, tried.env)
        usual = _defaults(algorithm, algo, kind.rows(settings.model.preset))
        if request.is_new:
            if kind.prepared_size and settings.model.preset != "classic":
                usual |= {"frame_size": kind.prepared_size}
            if _is_fast_a3c_on_atari(settings, kind) and settings.run.mode != "serial":
                least = defaults.least_atari_replay(settings.run.num_workers)
                usual["replay_steps"] = max(usual["replay_steps"], least)
            chosen = usual | chosen
        settings = Settings.parse(chosen)
        if kind.game and spec and settings.env != tried.env:
            closing.close()  # The settings decide what the emulator gives.
            env = make(settings)
        seen, source = checker.check(env, settings.env, warn, on_stage, request.is_new)
        settings = settings.replace(mask_source=source)
        trials = Trials(seen, lambda: on_stage("its step()"))
        if kind.has_several_agents and request.is_new and "competitive" not in request.values:
            settings = settings.replace(competitive=trials.is_competitive())
        elif not kind.has_several_agents:
            settings = settings.replace(competitive=False)
        if request.is_new and kind.has_several_agents and settings.model.preset != "classic":
            row = "competitive" if settings.env.competitive else "cooperative"
            usual = _defaults(algorithm, algo, [*kind.rows(settings.model.preset), row])
            names = algorithm.defaults_for([row]).keys() - given
            settings = settings.replace(**{name: usual[name] for name in names})
        if request.is_new and "fine_actions" not in chosen and trials.prefers_small_actions():
            settings = settings.replace(fine_actions=True)
        if (request.donor or request.wants_baseline) and not settings.env.is_remote:
            returns = trials.random_returns(settings.env.competitive)
            settings = settings.replace(random_returns=returns)
        if settings.env.is_remote:  # It cannot be tried.
            settings = settings.replace(statistics=list(Statistics(env).counts()))
        elif _is_known_to_be_sound(settings, seen):
            settings = settings.replace(statistics=[], seeding="", can_be_seen=True)
        else:
            settings = settings.replace(statistics=trials.lasting_statistics())
            Statistics(env, settings.env.statistics).freeze()  # Or no episode would repeat.
            settings = settings.replace(
                seeding=trials.trouble_with_seeds(lambda: make(settings)),
                can_be_seen=trials.can_be_seen(),
            )
        if trouble := _trouble_with_copies(settings, seen, make, trials):
            if request.is_new and not request.values.get("envs_per_worker"):
                settings = settings.replace(envs_per_worker=1)
                remarks.append(f"Note: {trouble}, so this run has --envs-per-worker 1.")
            else:
                remarks.append(f"warning: {trouble}: use --envs-per-worker 1")
    remarks += [f"Note: {note}." for note in _notes(settings, seen) if note]

    _require_fit(settings, seen)
    on_stage("the building of the network")
    real = settings.replace(num_workers=1) if settings.run.mode == "serial" else settings
    own = registry.create(real, seen, np.random.default_rng(0))
    if source and not getattr(own.distribution, "obeys_masks", False):
        remarks.append(f"Note: the action masks are ignored, since --algo {algo} picks actions.")
        settings, real = (one.replace(mask_source="") for one in (settings, real))
        seen = envs.Preprocessed(env, settings.env)
    shapes = _shapes_of_network(real, seen, request, remarks)
    found: dict[str, Any] = {
        "spaces": checker.describe_spaces(seen.layout, seen.action_space),
        "has_time_limit": bool(kind.game or not env.spec or ids.time_limit(env)),
        "mask_size": seen.layout.mask,
        "num_weights": sum(map(math.prod, shapes or [])),
        "replay_bytes": int(own.replay_bytes),
    }
    if not spec:
        description = env.get_wrapper_attr("game").describe()
    else:
        module, colon, _ = settings.env.env_id.rpartition(":")
        found["env_id"] = f"{module}{colon}{spec.id}"  # With its version.
        description = ids.describe(env.spec if env.spec and env.spec.id == spec.id else spec, env)
        description = " ".join([description, *_facts(real, seen, found["spaces"], request.is_new)])
    values = settings.flat() | msgspec.to_builtins(own.settings) | found
    plain = {name: field.default for name, field in FIELDS.items()}
    return Resolution(
        values=values,
        description=description,
        own_flags=list(own_flags),
        fixed=fixed,
        usual=[name for name, default in (plain | usual).items() if values.get(name) == default],
        unused=dict.fromkeys(settings.algorithm.keys() - fields, f"--algo {algo} does not use it")
        | _unused(settings, seen),
        remarks=remarks,
        shapes=shapes,
    )


def _is_fast_a3c_on_atari(settings: Settings, kind: Kind) -> bool:
    is_atari = bool(kind.game) and kind.has_images
    return settings.run.algo == "a3c" and settings.model.preset == "fast" and is_atari


def _facts(settings: Settings, seen: envs.Preprocessed, spaces: str, is_new: bool) -> Iterator[str]:
    kind, count = seen.kind, settings.run.num_envs
    if not kind.game:
        yield f"It has {spaces}."
    if seen.layout.mask:
        yield f"Its action masks come from {MASK_SOURCES[settings.env.mask_source]}."
    if names := [name.partition("/")[0] for name in settings.env.statistics]:
        yield f"Checkpoints keep its running statistics: {', '.join(names)}."
    if kind.has_several_agents:
        yield SCORES[settings.env.competitive]
    if is_new and settings.run.algo == "a3c" and kind.is_continuous and not kind.has_images:
        yield "With continuous actions, --algo sac needs fewer steps."
    if is_new and _is_fast_a3c_on_atari(settings, kind):
        yield "For a run of an hour, try --preset long."
    yield f"Each worker's process plays {'one copy' if count == 1 else f'{count} copies'}."


def _notes(settings: Settings, seen: envs.Preprocessed) -> Iterator[str | None]:
    yield seen.decode.note()
    if Actions(seen.action_space, settings.env.scaling, settings.env.fine_actions).log_stretch:
        yield (
            "the action bounds are wide, so the policy acts more finely near 0. If good actions "
            "use all of the range, a new run may do better with --no-fine-actions"
        )
    if settings.env.seeding in ("fixed", "out of reach"):
        yield (
            f"{settings.env.env_id} ignores the seed that reset() is given, so all copies could "
            "play the same episodes. They are put out of step. To mend it, call "
            "super().reset(seed=seed) and draw from self.np_random"
        )
    for path, space in spaces.leaves_of(seen.observation_space):
        if not spaces.is_usable(space) and not settings.env.observation_keys:
            yield (
                f"{spaces.Part(space, path).name} is left out, since a network cannot take a "
                f"{type(space).__name__}. --observation-keys chooses the entries"
            )


def _is_known_to_be_sound(settings: Settings, seen: envs.Preprocessed) -> bool:
    spec = seen.env.spec
    return not spec or (ids.is_built_in(spec) and not settings.env.wrapper)


def _trouble_with_copies(
    settings: Settings, seen: envs.Preprocessed, make: Callable[[Settings], Env], trials: Trials
) -> str | None:
    run, env_id = settings.run, settings.env.env_id
    count = (run.envs_per_worker or run.total_envs) if run.mode == "serial" else run.num_envs
    if count == 1 or _is_known_to_be_sound(settings, seen):
        return None
    try:
        other = envs.Preprocessed(make(settings), settings.env)
    except Exception as error:
        return f"a second copy of {env_id} cannot be made in one process ({error!r:.200})"
    if trials.is_disturbed_by(other):
        return f"two copies of {env_id} in one process interfere, as if they shared their state"
    return None


def _shapes_of_network(
    settings: Settings, env: envs.Preprocessed, request: Request, remarks: list[str]
) -> list[list[int]] | None:
    """Building takes seconds, so it is done only for a user's code, or if it may be very large."""
    model, size = settings.model, math.prod(env.layout.shape)
    has_users_code = model.model or settings.run.algo not in registry.BUILT_IN
    is_small = (size + 4 * model.hidden_size) * model.hidden_size < 4e6
    is_usual = is_small and model.convolutions == Model().convolutions
    if is_usual and not (has_users_code or request.donor):
        return None
    tensorflow_setup.load(quietly=True)  # Before the user's module imports it.
    from a3c_trainer.nn import custom

    # In a graph, weights have only their shapes. A user's code may need their values.
    with contextlib.nullcontext() if has_users_code else tf.Graph().as_default():
        weights = registry.build(settings, env, np.random.default_rng(0)).network.weights
    if (count := sum(map(math.prod, weights.shapes))) > MAX_WEIGHTS:
        raise UsageError(
            f"the network has {count:,} weights, and the limit is {MAX_WEIGHTS:,}: "
            f"{SMALLER_NETWORK}"
        )
    refused, noted = custom.audit(weights.parts) if has_users_code else ([], [])
    if refused and request.is_new:  # A run that has begun must stay able to go on.
        raise UsageError(refused[0])
    remarks += [*(f"warning: {text}" for text in refused), *(f"Note: {text}." for text in noted)]
    return weights.shapes


def _defaults(algorithm: type[Algorithm], algo: str, rows: list[str]) -> dict[str, Any]:
    for row in algorithm.defaults.keys() - defaults.ROWS:
        raise UsageError(f"--algo {algo}: `defaults` has {row!r}{suggest(row, defaults.ROWS)}")
    # With our algorithms, config.json has the settings of all.
    fields = registry.built_in_fields(first=algo) if algo in registry.BUILT_IN else {}
    plain = {name: f.default for name, f in (fields | fields_of(algorithm.Settings)).items()}
    return plain | defaults.chosen(defaults.DEFAULTS, rows) | algorithm.defaults_for(rows)


def _require_fit(settings: Settings, env: envs.Preprocessed) -> None:
    model, side, kind = settings.model, settings.env.frame_size, env.kind
    steps = (settings.learning.rollout_length + 1) * settings.run.num_envs
    size = steps * math.prod(env.layout.shape) * (1 if len(env.layout.shape) == 3 else 4)
    if settings.run.has_learner and size > MAX_FRAME_BYTES:
        raise UsageError(
            f"a worker's trajectory takes {size >> 20:,} MiB, and the limit is "
            f"{MAX_FRAME_BYTES >> 20}: lower --rollout-length or --envs-per-worker"
        )
    if settings.run.has_learner and model.preset == "classic":
        raise UsageError(
            f"--preset classic is plain A3C, so it cannot be --algo {settings.run.algo}"
        )
    has_convolutions = kind.has_images and model.preset != "classic" and not model.model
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
    no_images, emulator = not env.kind.has_images, env.unwrapped
    has_width = (model.lstm and not is_classic) or (
        not model.model and (env.layout.vector or not is_classic)
    )
    rules = [
        (no_images, "frame_size frame_stack crop", "it has no images"),
        (no_images, "frame_differences convolutions", "it has no images"),
        (no_images and model.preset == "long", "preset", "it has no images"),
        (no_images and not env.kind.game, "colour", "it has no images"),
        (no_images and not settings.env.flatten, "flatten", "it has no images"),
        (settings.env.frame_stack == 1, "frame_differences", "--frame-stack is 1"),
        (not hasattr(env.unwrapped, "ale"), "life_ends_return", "it has no emulator's lives"),
        (not isinstance(emulator, AtariEnv), "noop_max max_pool", "it has no emulator here"),
        (
            isinstance(emulator, AtariEnv) and not atari.skips_frames(emulator),
            "max_pool",
            "it skips no frames",
        ),
        (settings.env.action_masks and not env.layout.mask, "action_masks", "it has no masks"),
        (not env.kind.has_several_agents, "competitive", "it has one agent"),
        (not settings.env.competitive, "random_share earlier_share", "it is not --competitive"),
        (not run.has_learner or run.algo == "impala", "save_replay", "its replay is not saved"),
        (not run.evaluate_every, "evaluate_episodes evaluate_greedy", "--evaluate-every is none"),
        (is_classic, "convolutions lstm", "--preset classic has its own network"),
        (model.model, "convolutions", "--model makes the network"),
        (not has_width, "hidden_size", "no layer of its network takes that size"),
        (run.envs_per_worker, "total_envs", "--envs-per-worker is set"),
        (is_serial and run.num_workers > 1, "num_workers", "--mode serial has one worker"),
        (is_serial or not run.tensorboard, "tensorboard_port", "it starts no TensorBoard"),
        (not (run.listen or run.ray_address), "max_push_rate", "no other machine can join"),
        (not settings.optimiser.halving_updates, "final_rate", "--halving-updates is none"),
        (not no_images or is_classic, "shared_body", "its policy and value share a body anyway"),
        (model.model, "shared_body", "--model makes the network"),
        (run.algo == "a3c" and not own.get("entropy_weight"), "log_barrier", "it has no bonus"),
        (run.algo == "a3c" and own.get("reuse") == 1, "replay_steps priority", "--reuse is 1"),
    ]
    return {name: why for holds, names, why in reversed(rules) if holds for name in names.split()}
