"""Playing whole episodes with a policy, and what their returns say of it."""

import contextlib
import dataclasses
import statistics
import time
from collections.abc import Callable, Generator
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from a3c_trainer.environments.copies import Copies
from a3c_trainer.environments.statistics import Statistics
from a3c_trainer.errors import EnvError, RunError, UsageError
from a3c_trainer.evaluation import recording, screens
from a3c_trainer.evaluation.arena import Arena, Baseline, Episode
from a3c_trainer.evaluation.game_arena import GameArena
from a3c_trainer.evaluation.policy import Policy
from a3c_trainer.rl.score import interval_of
from a3c_trainer.rl.trajectory import MAX_INFO_KEYS
from a3c_trainer.settings.playing import Playing
from a3c_trainer.system import imports
from a3c_trainer.system.seeding import seeded


@dataclasses.dataclass(frozen=True)
class Evaluation:
    returns: list[float]
    lengths: list[int]
    cut: list[bool]  # True where the episode had not ended by the cap.
    mean: float
    interval: tuple[float, float] | None  # Of the mean, at 95%. One episode gives none.
    steps: int  # Of training, behind the weights.
    info: dict[str, float] = dataclasses.field(default_factory=dict)  # Means, of last infos.
    wins: int | None = None  # These three are counted against an opponent.
    draws: int | None = None
    losses: int | None = None
    roles: dict[str, float] | None = None  # Of a game: the policy's mean return in each.
    baseline: "Evaluation | None" = None  # On the same seeds.
    difference: float | None = None  # The mean return, less the baseline's.
    difference_interval: tuple[float, float] | None = None  # At 95%, from the pairs of episodes.


def play(
    policy: Policy,
    how: Playing,
    opponent: Policy | None = None,
    on_progress: Callable[[], None] = lambda: None,
    baseline: Baseline = None,
) -> Generator[Episode, None, None]:
    """An episode in progress after each step, and every one when it ends."""
    video, visualise = how.video and Path(how.video).expanduser(), how.visualise
    can_render = "rgb_array" in policy.render_modes
    shows_itself = visualise and not video and not can_render and "human" in policy.render_modes
    kwargs = {}
    if shows_itself or (can_render and (video or visualise)):
        kwargs["render_mode"] = "human" if shows_itself else "rgb_array"

    with (GameArena if policy._cast else Arena)(policy, how, opponent, baseline) as arena:
        arena.fill(1 if shows_itself else policy._copies, on_progress, **kwargs)
        count, shown_on = arena.batch.num_envs, []
        fps = screens.frames_per_second(arena.envs[0]) if video or visualise else 0
        if video:
            shown_on.append(arena.enter_context(screens.video(video, fps)))
        if visualise and not shows_itself:
            shown_on.append(arena.enter_context(screens.window(policy.env_id, fps)))
        if how.record:
            arena.recorder = arena.enter_context(_recorder(arena, policy, how))
        # A function may keep a state, and a recorder holds its episodes in memory.
        takes_turns = (callable(baseline) or how.record) and isinstance(arena.batch, Copies)
        at_once = 1 if fps or takes_turns else count
        for first in range(0, how.episodes, at_once):
            if visualise:  # A live run's change as it goes on.
                Statistics.restored(arena.envs[first % count], policy._statistics)
            for episodes in arena.play(range(first, min(first + at_once, how.episodes))):
                if shows_itself:
                    arena.envs[0].render()
                    time.sleep(1 / fps)
                for show in shown_on:
                    env, observation = (
                        arena.envs[first % count],
                        arena.batch.observations[first % count],
                    )
                    show(screens.picture_of(env, observation, can_render))
                yield from episodes


def _recorder(arena: Arena, policy: Policy, how: Playing) -> Any:
    settings, spec = how.conditions(policy._settings), arena.envs[0].spec
    if policy._cast:
        raise UsageError("--record needs an environment of one agent, as Minari does")
    # A dataset is for sharing, and arguments may hold a secret.
    is_public = spec and isinstance(spec.entry_point, str) and not settings.env_kwargs
    spec = spec if is_public and not settings.wrapper else None
    player = how.baseline or "a3c-trainer"
    return recording.recorder(str(how.record), arena.batch, spec, settings.mask_name, player)


def evaluate(
    policy: Policy,
    how: Playing,
    on_step: Callable[[int, Episode], None] = lambda *_: None,
    opponent: Policy | None = None,
    on_progress: Callable[[], None] = lambda: None,
    baseline: Baseline = None,
) -> Evaluation:
    """`on_step` is told how many episodes have ended, and `on_progress` of each copy's step.

    A `baseline` that is a function takes the place of one that `how` names.
    """
    if not (baseline := baseline or how.baseline):
        return _evaluate(policy, how, on_step, opponent, on_progress)
    if isinstance(baseline, str) and baseline != "random":
        baseline = imports.named("--baseline", baseline, policy._settings.import_paths)
    unseen = msgspec.structs.replace(how, video=None, visualise=False)
    theirs = _evaluate(policy, unseen, on_step, opponent, on_progress, baseline)
    ours = _evaluate(
        policy, msgspec.structs.replace(how, record=None), on_step, opponent, on_progress
    )
    leads = [a - b for a, b in zip(ours.returns, theirs.returns, strict=False)]
    return dataclasses.replace(
        ours,
        baseline=dataclasses.replace(theirs, steps=0),
        difference=statistics.fmean(leads),
        difference_interval=interval_of(leads),
    )


def _evaluate(
    policy: Policy,
    how: Playing,
    on_step: Callable[[int, Episode], None],
    opponent: Policy | None,
    on_progress: Callable[[], None],
    baseline: Baseline = None,
) -> Evaluation:
    played: list[Episode] = []
    try:  # An environment may use the global generators, so they are seeded too.
        with (
            seeded(how.seed),
            contextlib.closing(play(policy, how, opponent, on_progress, baseline)) as steps,
        ):
            for episode in steps:
                if episode.has_ended:
                    played.append(episode)
                on_step(len(played), episode)
    except KeyboardInterrupt:
        if not (how.visualise and played):  # Closing the window is a way to say "enough".
            raise
    except EnvError as error:
        raise RunError(f"{policy.env_id}, in episode {len(played) + 1}: {error}") from None
    played.sort(key=lambda episode: episode.number)
    returns = [episode.score for episode in played]
    signs = [int(np.sign(episode.lead)) for episode in played]
    wins, draws, losses = (signs.count(sign) if how.opponent else None for sign in (1, 0, -1))
    return Evaluation(
        returns=returns,
        lengths=[episode.length for episode in played],
        cut=[episode.is_cut for episode in played],
        mean=statistics.fmean(returns),
        interval=interval_of(returns),
        steps=policy.steps,
        wins=wins,
        draws=draws,
        losses=losses,
        info=_means([episode.info for episode in played]),
        roles=_means([episode.roles for episode in played]) or None,
    )


def _means(each: list[dict[str, float]]) -> dict[str, float]:
    keys = list(dict.fromkeys(key for numbers in each for key in numbers))[:MAX_INFO_KEYS]
    return {key: statistics.fmean(own[key] for own in each if key in own) for key in keys}
