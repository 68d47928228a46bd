"""A launch's first step: make the user's environment, try it, and note the facts."""

import contextlib
from collections.abc import Callable

import msgspec
import numpy as np
from ale_py.env import AtariEnv
from gymnasium.envs.registration import EnvSpec

from a3c_trainer import envs
from a3c_trainer.environments import atari, checker, goals, hanabi, ids
from a3c_trainer.environments.cast import Cast
from a3c_trainer.environments.demonstrations import Demonstrations, located
from a3c_trainer.environments.native import Single
from a3c_trainer.environments.spaces import Env, require_fit
from a3c_trainer.environments.statistics import Statistics
from a3c_trainer.environments.trials import Trials
from a3c_trainer.errors import UsageError
from a3c_trainer.launch.facts import Facts
from a3c_trainer.launch.probe import Request
from a3c_trainer.settings.groups import Environment, Settings
from a3c_trainer.settings.playing import Playing

Make = Callable[[Environment], Env]


def inspect(
    request: Request,
    given: Environment,
    settings_for: Callable[[Facts], Settings],
    on_stage: Callable[[str], None],
) -> Facts:
    """The environment is tried as the run will play it, so `settings_for` gets the first facts.

    `on_stage` is told what comes next, so that a hang can be named.
    """
    with contextlib.ExitStack() as closing:

        def make(settings: Environment) -> Env:
            on_stage("its constructor")
            as_written = msgspec.structs.replace(settings, seeding="")
            env = envs.make_for_role(as_written)
            closing.callback(checker.close, env)
            return env

        spec = None if given.is_remote else ids.find_spec(given)  # It imports.
        env = make(given)
        facts = Facts(checker.kind_of(env, given), env.observation_space, env.action_space)
        if cast := envs.cast_of(env):
            facts.roles, facts.is_batched_game = cast.roles, bool(hanabi.rules_of(env, given))
        settings = settings_for(facts)
        if facts.kind.game and spec and settings.env != given:
            closing.close()  # The settings decide what the emulator gives.
            env = make(settings.env)
            facts.observation_space = env.observation_space
        tried = checker.check(
            env, settings.env, facts.warnings.append, on_stage, request.is_new, bool(request.donor)
        )
        facts.mask_source = tried.mask_source
        facts.mask_name = tried.mask_name or given.mask_name
        if spec:
            module, colon, _ = given.env_id.rpartition(":")
            facts.env_id = f"{module}{colon}{spec.id}"
            made = env.spec if env.spec and env.spec.id == spec.id else spec  # With its kwargs.
            facts.description = ids.describe(made, env)
            facts.has_time_limit = bool(facts.kind.game or ids.time_limit(env))
            trials = Trials(env, tried, lambda: on_stage("its step()"))
            facts.is_vector = _is_vector(spec, settings.env, trials, facts)
            _try(facts, request, settings_for, trials, make)
        else:  # A remote may be down, or a worker's, so it is not played.
            facts.env_id, facts.description = given.env_id, env.get_wrapper_attr("game").describe()
            facts.statistics = list(Statistics(env).counts())
        _try_goals(facts, settings_for(facts), env)
        _try_demonstrations(facts, request, settings_for(facts), env)
        if settings.run.evaluate_every:
            validation = Playing.during(settings, 0).conditions(settings.env)
            if validation != settings.env:
                require_fit(env, make(validation), validation.env_id)
        facts.has_lives = hasattr(env.unwrapped, "ale")
        if isinstance(emulator := env.unwrapped, AtariEnv):
            facts.has_emulator, facts.skips_frames = True, atari.skips_frames(emulator)
    return facts


def _try_goals(facts: Facts, settings: Settings, env: Env) -> None:
    facts.has_goals = goals.has_goals(env) and not facts.kind.has_several_agents
    if settings.run.has_learner and (facts.has_goals or settings.env.hindsight):
        try:
            goals.Goals(env, envs.encoder_of(env, settings.replace(hindsight=True).env))
        except UsageError as error:
            facts.trouble_with_goals = str(error)


def _try_demonstrations(facts: Facts, request: Request, settings: Settings, env: Env) -> None:
    if not (place := settings.imitation.demonstrations):
        return
    if not request.is_new:  # It may need them no more.
        facts.demonstrations = located(place)
        return
    if facts.kind.has_several_agents:
        raise UsageError("--demonstrations needs an environment of one agent")
    found = Demonstrations(place, envs.encoder_of(env, settings.env), settings.env)
    next(found.shuffled(np.random.default_rng(0)))
    facts.demonstrations, facts.demonstrated_steps = found.place, found.steps


def _is_vector(spec: EnvSpec, settings: Environment, trials: Trials, facts: Facts) -> bool:
    """Whether it has a native vector environment that plays the same task."""
    if not spec.vector_entry_point or settings.wrapper or spec.additional_wrappers:
        return False
    if not spec.entry_point:
        return isinstance(trials.env.unwrapped, Single)
    if facts.kind.game:  # ale-py's does preprocessing of its own.
        return False
    try:
        with contextlib.closing(ids.make_vector(spec, 1, settings.env_kwargs)) as vector:
            if not trials.differs_from(Single(vector)):
                return True
        why = "does not play as the plain environment does"
    except Exception as error:
        why = f"cannot be made ({error!s:.200})"
    facts.notes.append(f"its vector entry point {why}, so workers play plain copies")
    return False


def _try_game(
    facts: Facts, request: Request, settings: Environment, trials: Trials, cast: Cast
) -> None:
    if settings.off_belief and not facts.is_batched_game:
        facts.trouble_with_beliefs = trials.trouble_with_resample()
    if settings.role:  # The rest is the same for every role.
        return
    if (request.is_new or settings.central_critic) and not facts.is_batched_game:
        facts.state_size = trials.state_size()
    must_compete = request.values.get("competitive")  # None leaves it to the trial.
    if settings.sides:
        facts.teams = cast.teams_in(settings.sides)
    elif must_compete is not False and (request.is_new or request.wants_baseline):
        facts.teams = trials.teams()
        if must_compete and len(facts.teams) == 1:
            each = [role.agents for role in cast.roles], [[agent] for agent in cast.agents]
            facts.teams = each[len(cast.roles) == 1]
    elif must_compete:
        facts.teams = cast.teams


def _try(
    facts: Facts,
    request: Request,
    settings_for: Callable[[Facts], Settings],
    trials: Trials,
    make: Make,
) -> None:
    if cast := envs.cast_of(trials.env):
        _try_game(facts, request, settings_for(facts).env, trials, cast)
    settings, env = settings_for(facts), trials.env
    if request.is_new and "fine_actions" not in request.values and not settings.env.fine_actions:
        facts.prefers_small_actions = trials.prefers_small_actions()
    if request.is_new and facts.kind.is_control and "step_cost" not in request.values:
        facts.step_seconds = trials.step_seconds(facts.is_vector)
    if request.donor or request.wants_baseline or (request.is_new and settings.began_trained):
        facts.random_returns = trials.random_returns(settings.env.teams)
    if env.spec and ids.is_built_in(env.spec) and not settings.env.wrapper:
        facts.can_be_seen = True
        return  # It is known to be sound.

    facts.statistics = trials.lasting_statistics()
    Statistics(env, facts.statistics).freeze()  # Or no episode would repeat.
    facts.seeding = trials.trouble_with_seeds(lambda: make(settings.env))
    facts.can_be_seen = trials.can_be_seen()
    if settings.as_run().run.num_envs == 1 or facts.is_vector:
        return
    try:
        other = make(settings.env)
    except Exception as error:
        facts.trouble_with_copies = (
            f"a second copy of {settings.env.env_id} cannot be made in one process ({error!r:.200})"
        )
        return
    if trials.is_disturbed_by(other):
        facts.trouble_with_copies = (
            f"two copies of {settings.env.env_id} in one process interfere, as if they shared "
            "their state"
        )
