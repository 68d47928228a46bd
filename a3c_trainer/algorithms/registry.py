"""From `--algo` to an algorithm and its network. Ours are loaded in the same way as a user's."""

from numpy.random import Generator

from a3c_trainer.algorithms.base import Algorithm, Context
from a3c_trainer.environments.actions import Actions
from a3c_trainer.environments.spaces import Spaces
from a3c_trainer.errors import UsageError, suggest
from a3c_trainer.settings.fields import Field, fields_of
from a3c_trainer.settings.groups import FIELDS, Settings
from a3c_trainer.system import imports

BUILT_IN = {
    "a3c": "a3c_trainer.a3c:A3C",
    "impala": "a3c_trainer.algorithms.impala:Impala",
    "apex": "a3c_trainer.algorithms.apex:ApeX",
    "sac": "a3c_trainer.algorithms.sac:SAC",
}


def load(algo: str, import_paths: list[str]) -> type[Algorithm]:
    found = imports.named("--algo", BUILT_IN.get(algo, algo), import_paths)
    if not (isinstance(found, type) and issubclass(found, Algorithm)):
        raise UsageError(f"--algo {algo} is not a subclass of a3c_trainer.Algorithm")
    if not issubclass(found.Settings, Algorithm.Settings):
        raise UsageError(f"--algo {algo}: its Settings must be a subclass of Algorithm.Settings")
    for name in (fields_of(found.Settings).keys() - fields_of(Algorithm.Settings)) & FIELDS.keys():
        raise UsageError(f"--algo {algo}: {name} is a setting already; set it in `defaults`")
    return found


def built_in_fields(first: str = "a3c") -> dict[str, Field]:
    """Every run accepts these, used or not. Where two share a name, `first` decides."""
    groups = [load(algo, []).Settings for algo in [*reversed(BUILT_IN), first]]
    return {name: field for group in groups for name, field in fields_of(group).items()}


def create(
    settings: Settings, spaces: Spaces, rng: Generator, worker: int | None = None
) -> Algorithm:
    """Without its network, so without TensorFlow."""
    run, algorithm = settings.run, load(settings.run.algo, settings.env.import_paths)
    known = FIELDS | built_in_fields() | fields_of(algorithm.Settings)
    for name in settings.algorithm.keys() - known.keys():
        raise UsageError(
            f"{name!r:.80} is not a setting of --algo {run.algo}{suggest(name, known)}"
        )
    actions = Actions(spaces.action_space, settings.env)
    context = Context(
        action_space=spaces.action_space,
        layout=spaces.layout,
        is_recurrent=settings.model.lstm or settings.model.preset == "classic",
        num_workers=run.num_workers,
        num_envs=run.num_envs,
        worker=worker,
        decay=settings.optimiser.schedule.decay,
        rng=rng,
        log_stretch=actions.log_stretch,
        goals=spaces.goals,
    )
    return algorithm(algorithm.Settings.parse(settings.flat()), context)


def build(
    settings: Settings, spaces: Spaces, rng: Generator, worker: int | None = None
) -> Algorithm:
    from a3c_trainer.model import Network

    algorithm, model = create(settings, spaces, rng, worker), settings.model
    body = imports.named("--model", model.model, settings.env.import_paths) if model.model else None
    seed = settings.run.seed + 2**20 * settings.env.role
    algorithm.network = Network(spaces.layout, model, algorithm.heads, seed, body)
    return algorithm
