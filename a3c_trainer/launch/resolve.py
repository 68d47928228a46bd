"""A launch's settings: inspect the environment, choose, and check.

It imports the user's code, so it runs in the probe's process.
"""

import contextlib
import math
from collections.abc import Callable

import msgspec
import numpy as np

from a3c_trainer.algorithms import registry
from a3c_trainer.environments import checker
from a3c_trainer.environments.encoder import Encoder
from a3c_trainer.environments.spaces import Spaces
from a3c_trainer.errors import UsageError
from a3c_trainer.launch import checks, choice, flags
from a3c_trainer.launch.facts import Facts
from a3c_trainer.launch.inspection import inspect
from a3c_trainer.launch.probe import Request, Resolution
from a3c_trainer.ps.messages import MAX_WEIGHTS
from a3c_trainer.settings.fields import fields_of
from a3c_trainer.settings.groups import FIELDS, OF_EVERY_ROLE, Model, Settings
from a3c_trainer.settings.memory import SMALLER_NETWORK
from a3c_trainer.system import tensorflow_setup
from a3c_trainer.system.tensorflow_setup import tf

OF_THE_GAME = "roles", "competitive", "teams", "state_size", "central_critic"


def resolve(request: Request, on_stage: Callable[[str], None] = lambda _: None) -> Resolution:
    """`on_stage` is told what comes next, so that a hang can be named."""
    if request.is_new:
        request.values["layout"] = {"rules": choice.rules_for(Settings.parse(request.values))}
    # Another run's config.json may be of a game with other agents.
    earlier = {role["name"]: role["settings"] for role in request.values.get("roles", [])}
    if request.is_new and not request.donor:
        request.values["roles"] = []
    first = _resolve_for_role(request, on_stage)
    values, roles = first.values, first.values["roles"]
    for number, role in enumerate(roles[1:], 1):
        known = {name: values[name] for name in OF_THE_GAME} | {"role": number}
        own = {n: x for n, x in earlier.get(role["name"], {}).items() if n not in OF_EVERY_ROLE}
        asked = msgspec.structs.replace(request, values=request.values | own | known)
        found = _resolve_for_role(asked, on_stage)
        names = (name for name in found.values if name not in OF_EVERY_ROLE)
        role["settings"] = {n: found.values[n] for n in names if found.values[n] != values[n]}
        for name in ("num_weights", "replay_bytes"):
            values[name] += found.values[name]
        first.remarks += [remark for remark in found.remarks if remark not in first.remarks]
        first.unused = {name: why for name, why in first.unused.items() if name in found.unused}
    if roles:
        first.description += "\n" + checks.describe_game(Settings.parse(values))
    return first


def _resolve_for_role(request: Request, on_stage: Callable[[str], None]) -> Resolution:
    asked = Settings.parse(request.values)
    algo, paths = asked.run.algo, asked.env.import_paths
    own_flags = flags.parse_own(request.own_flags, algo, paths)
    algorithm = registry.load(algo, paths)
    fixed = [n for n, x in (FIELDS | fields_of(algorithm.Settings)).items() if x.about.get("fixed")]
    # Only here is it known which of the algorithm's own settings shape a donor's network.
    donated = {n: x for n, x in (request.donor or {}).items() if n in fixed and n not in FIELDS}
    given = donated | request.values | own_flags

    def choose(facts: Facts) -> Settings:
        return choice.choose(facts, algorithm, given, request.is_new)

    facts = inspect(request, asked.env, choose, on_stage)
    settings = choose(facts)
    checks.require_fit(settings, _spaces_of(facts, settings).layout)

    on_stage("the building of the network")
    own = registry.create(settings.as_run(), _spaces_of(facts, settings), np.random.default_rng(0))
    checks.require_aids_fit(facts, settings, own)
    checks.require_game_fits(facts, settings, own)
    if not getattr(own.distribution, "obeys_masks", False):
        settings = settings.replace(mask_source="")
    spaces = _spaces_of(facts, settings)
    shapes, of_network = _try_network(settings.as_run(), spaces, request)
    settings = settings.replace(
        **msgspec.to_builtins(own.settings),
        spaces=checker.describe_spaces(spaces.layout, spaces.action_space),
        layout=msgspec.to_builtins(spaces.layout),
        num_weights=sum(map(math.prod, shapes or [])),
        replay_bytes=int(own.replay_bytes),
    )

    values, advice = settings.flat(), algorithm.advice(choice.rows_for(facts, settings))
    usual = {n: x.default for n, x in FIELDS.items()} | choice.defaults_for(facts, algorithm, given)
    return Resolution(
        values=values,
        description=checks.describe(facts, settings, advice if request.is_new else []),
        own_flags=list(own_flags),
        fixed=fixed,
        usual=[name for name, default in usual.items() if values.get(name) == default],
        unused=checks.unused(facts, settings, spaces.layout, own),
        remarks=checks.remarks(facts, settings) + of_network,
        shapes=shapes,
    )


def _spaces_of(facts: Facts, settings: Settings) -> Spaces:
    spaces = facts.observation_space, facts.action_space
    return Encoder(*spaces, settings.env, facts.kind.game).spaces


def _try_network(
    settings: Settings, spaces: Spaces, request: Request
) -> tuple[list[list[int]] | None, list[str]]:
    """The shapes of its weights, and remarks on it.

    Building takes seconds, so it is done only for a user's code, or if it may be very large.
    """
    model, size = settings.model, spaces.layout.size
    has_users_code = model.model or settings.run.algo not in registry.BUILT_IN
    is_small = (size + 2 * model.hidden_layers * model.hidden_size) * model.hidden_size < 4e6
    is_usual = is_small and model.convolutions == Model().convolutions
    if is_usual and not (has_users_code or request.donor):
        return None, []
    tensorflow_setup.load(quietly=True)  # Before the user's module imports it.
    from a3c_trainer.nn import custom

    # In a graph, weights have only their shapes. A user's code may need their values.
    with contextlib.nullcontext() if has_users_code else tf.Graph().as_default():
        weights = registry.build(settings, spaces, np.random.default_rng(0)).network.weights
    if (count := sum(map(math.prod, weights.shapes))) > MAX_WEIGHTS:
        raise UsageError(
            f"the network has {count:,} weights, and the limit is {MAX_WEIGHTS:,}: "
            f"{SMALLER_NETWORK}"
        )
    refused, noted = custom.audit(weights.parts) if has_users_code else ([], [])
    if refused and request.is_new:  # A run that has begun must stay able to go on.
        raise UsageError(refused[0])
    return weights.shapes, [*(f"warning: {x}" for x in refused), *(f"Note: {x}." for x in noted)]
