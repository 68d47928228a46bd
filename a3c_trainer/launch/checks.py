"""A launch's third step: what to refuse, and what to tell the user. It is pure."""

from collections.abc import Iterator

from a3c_trainer.algorithms.base import Algorithm
from a3c_trainer.environments import spaces
from a3c_trainer.environments.actions import Actions
from a3c_trainer.environments.cast import name_of
from a3c_trainer.errors import UsageError
from a3c_trainer.launch.facts import Facts
from a3c_trainer.ps.messages import MAX_FRAME_BYTES
from a3c_trainer.rl.layout import Layout
from a3c_trainer.settings.fields import fields_of
from a3c_trainer.settings.groups import Environment, Settings

MASK_SOURCES = {
    "observation": "observation[{!r}]",
    "info": "info[{!r}]",
    "method": "action_masks()",
}
RESAMPLE_EXAMPLE = """It needs a method that draws again all that an agent cannot see, such as:

    def resample(self, agent, rng):
        game = copy.deepcopy(self)
        if agent == "guesser" and not self.card_is_shown:
            game.card = rng.integers(10)
        return game"""


def describe(facts: Facts, settings: Settings, advice: list[str]) -> str:
    if facts.kind.is_remote:
        return facts.description
    env, count, sentences = settings.env, settings.as_run().run.num_envs, [facts.description]
    if not (facts.kind.game or env.roles):
        sentences.append(f"It has {env.spaces}.")
    if env.mask_source and not env.roles:
        sentences.append(f"Its {_masks_of(env)}.")
    if names := [name.partition("/")[0] for name in env.statistics]:
        sentences.append(f"Checkpoints keep its running statistics: {', '.join(names)}.")
    if env.hindsight:
        sentences.append("Its goals are relabelled in hindsight.")
    if facts.demonstrated_steps:
        updates = settings.imitation.imitation_updates
        sentences.append(
            f"It first imitates {facts.demonstrated_steps:,} steps, for {updates:,} updates."
        )
    if facts.step_seconds:
        took = f"{1e6 * facts.step_seconds:,.1f} microseconds"
        sentences.append(
            f"A step takes {took}, so the defaults are for --step-cost {env.step_cost}."
        )
    copies = "one copy" if count == 1 else f"{count} copies"
    copies += ", as one vector environment" * (env.is_vector or facts.is_batched_game)
    return " ".join([*sentences, *advice, f"Each worker's process plays {copies}."])


def describe_game(settings: Settings) -> str:
    env, sentences = settings.env, []
    for role, own in zip(env.roles, env.by_role(), strict=True):
        agents = "1 agent" if len(role.agents) == 1 else f"{len(role.agents)} agents"
        masks = f", and its {_masks_of(own)}" if own.mask_source else ""
        sentences.append(f"The role {role.name} has {agents}, with {own.spaces}{masks}.")
    if env.competitive:
        sides = " against ".join(name_of(team, env.roles) for team in env.teams)
        sentences.append(
            f"It is a contest of {sides:.500}, so each side is scored against random moves."
        )
    else:
        sentences.append("Its agents are on one side, so the score is the mean of their returns.")
    sentences += ["If that is wrong, give --sides."] * (not env.sides)
    sentences += ["The critic sees its state()."] * env.central_critic
    return " ".join(sentences)


def _masks_of(env: Environment) -> str:
    return f"action masks come from {MASK_SOURCES[env.mask_source].format(env.mask_name)}"


def remarks(facts: Facts, settings: Settings) -> list[str]:
    warnings, notes = list(dict.fromkeys(facts.warnings)), [*facts.notes, *_notes(facts, settings)]
    if (trouble := facts.trouble_with_copies) and settings.run.envs_per_worker == 1:
        notes.insert(0, f"{trouble}, so this run has --envs-per-worker 1")
    elif trouble:
        warnings.append(f"{trouble}: use --envs-per-worker 1")
    return [*(f"warning: {text}" for text in warnings), *(f"Note: {text}." for text in notes)]


def _notes(facts: Facts, settings: Settings) -> Iterator[str]:
    env = settings.env
    actions = Actions(facts.action_space, env)
    if note := actions.note():
        yield note
    if actions.log_stretch:
        yield (
            "the action bounds are wide, so the policy acts more finely near 0. If good actions "
            "use all of the range, a new run may do better with --no-fine-actions"
        )
    if env.seeding in ("fixed", "out of reach"):
        yield (
            f"{env.env_id} ignores the seed that reset() is given, so all copies could play the "
            "same episodes. They are put out of step. To mend it, call super().reset(seed=seed) "
            "and draw from self.np_random"
        )
    for path, space in spaces.leaves_of(facts.observation_space):
        if not spaces.is_usable(space) and not env.observation_keys:
            yield (
                f"{spaces.Part(space, path).name} is left out, since a network cannot take a "
                f"{type(space).__name__}. --observation-keys chooses the entries"
            )
    if facts.trouble_with_goals:
        yield f"its goals are not relabelled: {facts.trouble_with_goals}"
    elif facts.has_goals and settings.run.algo in ("a3c", "impala"):
        yield "it has goals, which --algo sac and --algo apex can relabel in hindsight"
    if facts.mask_source and not env.mask_source:
        yield f"the action masks are ignored, since --algo {settings.run.algo} picks actions"


def require_fit(settings: Settings, layout: Layout) -> None:
    model, pictures = settings.model, layout.images or layout.grids
    steps = (settings.learning.rollout_length + 1) * settings.run.num_envs
    size = steps * layout.nbytes
    if settings.run.has_learner and size > MAX_FRAME_BYTES:
        raise UsageError(
            f"a worker's trajectory takes {size >> 20:,} MiB, and the limit is "
            f"{MAX_FRAME_BYTES >> 20}: lower --rollout-length or --envs-per-worker"
        )
    if settings.run.has_learner and model.preset == "classic":
        raise UsageError(
            f"--preset classic is plain A3C, so it cannot be --algo {settings.run.algo}"
        )
    has_convolutions = pictures and model.preset != "classic" and not model.model
    side = first = min((min(shape[:2]) for shape in pictures), default=0)
    for _, kernel, stride in model.convolution_layers if has_convolutions else []:
        if kernel > side:
            raise UsageError(
                f"--convolutions {model.convolutions} does not fit "
                f"{'--frame-size' if layout.images else 'a grid of side'} {first}: a kernel of "
                f"{kernel} meets an input of {side}"
            )
        side = (side - kernel) // stride + 1


def require_aids_fit(facts: Facts, settings: Settings, algorithm: Algorithm) -> None:
    """Hindsight and demonstrations."""
    if settings.env.hindsight and facts.trouble_with_goals:
        raise UsageError(f"--hindsight cannot work here: {facts.trouble_with_goals}")
    if settings.env.hindsight and getattr(algorithm.settings, "n_step", 1) != 1:
        raise UsageError("--hindsight relabels single steps, so it needs --n-step 1")
    has_own_loss = type(algorithm).imitation_loss is not Algorithm.imitation_loss
    if facts.demonstrations and not (has_own_loss or hasattr(algorithm.distribution, "log_prob")):
        raise UsageError(
            f"--demonstrations needs --algo {settings.run.algo} to have an `imitation_loss`, or "
            "its distribution a `log_prob`"
        )


def require_game_fits(facts: Facts, settings: Settings, algorithm: Algorithm) -> None:
    env = settings.env
    if env.central_critic and not env.state_size:
        raise UsageError("--central-critic needs a game whose state() returns an array of numbers")
    if env.central_critic and not env.role and facts.state_size != env.state_size:
        raise UsageError(
            f"the critic takes a state() of {env.state_size} numbers, and this game's has "
            f"{facts.state_size}: that takes a new run"
        )
    if not env.off_belief:
        return
    if trouble := facts.trouble_with_beliefs or ("" if env.roles else "it has only one agent"):
        raise UsageError(f"--off-belief cannot work here: {trouble}. {RESAMPLE_EXAMPLE}")
    has_memory = algorithm.context.is_recurrent or algorithm.context.frame_stack > 1
    rules = [
        (env.competitive, "is for partners, and this is a contest: add --no-competitive"),
        (env.central_critic, "draws the hidden state anew, so it has no --central-critic"),
        (has_memory, "cannot draw a partner's memory anew: use --no-lstm and --frame-stack 1"),
        (algorithm.saved_steps, "needs a policy's own values, as in --algo a3c and impala"),
    ]
    for why in (why for holds, why in rules if holds):
        raise UsageError(f"--off-belief {why}")


def unused(
    facts: Facts, settings: Settings, layout: Layout, algorithm: Algorithm
) -> dict[str, str]:
    """The settings that have no effect on this run, and why."""
    run, model = settings.run, settings.model
    is_classic, is_serial = model.preset == "classic", run.mode == "serial"
    no_images = not facts.kind.has_images
    has_width = (model.lstm and not is_classic) or (
        not model.model and (layout.vector or not is_classic)
    )
    rules = [
        (no_images, "frame_size crop frame_differences", "it has no images"),
        (no_images and not layout.grids, "convolutions", "it has no images"),
        (layout.depth < settings.env.frame_stack, "frame_stack", "it began without stacking"),
        (no_images and model.preset == "long", "preset", "it has no images"),
        (no_images and not facts.kind.game, "colour", "it has no images"),
        (no_images and not (settings.env.flatten or layout.grids), "flatten", "it has no images"),
        (settings.env.frame_stack == 1, "frame_differences", "--frame-stack is 1"),
        (not facts.has_lives, "life_ends_return", "it has no emulator's lives"),
        (not facts.has_emulator, "noop_max max_pool", "it has no emulator here"),
        (not facts.skips_frames, "max_pool", "it skips no frames"),
        (settings.env.action_masks and not layout.mask, "action_masks", "it has no masks"),
        # Not shared_policy, which every run of format 4 has, though nobody gave it.
        (not facts.kind.has_several_agents, "competitive sides central_critic", "it has one agent"),
        (settings.env.off_belief, "gae_lambda", "--off-belief makes its own targets"),
        (settings.env.sides, "competitive", "--sides decides"),
        (not algorithm.relabels_goals, "hindsight", f"--algo {run.algo} does not relabel goals"),
        (
            not facts.demonstrations,
            "imitation_updates imitation_fade",
            "it has no --demonstrations",
        ),
        (not settings.env.competitive, "random_share earlier_share", "it is not --competitive"),
        (not (run.has_learner and algorithm.saved_steps), "save_replay", "its replay is not saved"),
        (not run.evaluate_every, "evaluate_episodes evaluate_greedy", "--evaluate-every is none"),
        (not run.evaluate_every, "evaluate_env_id evaluate_env_kwargs", "--evaluate-every is none"),
        (is_classic, "convolutions lstm", "--preset classic has its own network"),
        (model.model, "convolutions hidden_layers", "--model makes the network"),
        (not layout.vector, "hidden_layers", "its observation has no vector"),
        (not has_width, "hidden_size", "no layer of its network takes that size"),
        (run.envs_per_worker, "total_envs", "--envs-per-worker is set"),
        (is_serial and run.num_workers > 1, "num_workers", "--mode serial has one worker"),
        (is_serial or not run.tensorboard, "tensorboard_port", "it starts no TensorBoard"),
        (not (run.listen or run.ray_address), "max_push_rate", "no other machine can join"),
        (not settings.optimiser.halving_updates, "final_rate", "--halving-updates is none"),
        (
            not no_images or layout.grids or is_classic,
            "shared_body",
            "its policy and value share a body anyway",
        ),
        (model.model, "shared_body", "--model makes the network"),
    ]
    others = settings.algorithm.keys() - fields_of(algorithm.Settings)
    found = (
        dict.fromkeys(others, f"--algo {run.algo} does not use it") | algorithm.unused_settings()
    )
    return found | {n: why for holds, names, why in reversed(rules) if holds for n in names.split()}
