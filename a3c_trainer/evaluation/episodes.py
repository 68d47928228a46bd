"""Playing whole episodes with a policy, and what their returns say of it."""

import contextlib
import dataclasses
import itertools
import statistics
import time
from collections.abc import Callable, Generator
from pathlib import Path

import numpy as np

from a3c_trainer.environments import ids, infos
from a3c_trainer.environments.multi_agent import MultiAgentAdapter, turn_in
from a3c_trainer.environments.rewards import checked_reward
from a3c_trainer.environments.statistics import Statistics
from a3c_trainer.errors import EnvError, RunError, UsageError
from a3c_trainer.evaluation import screens
from a3c_trainer.evaluation.opponents import Player, RandomPlayer
from a3c_trainer.evaluation.policy import Policy
from a3c_trainer.rl.trajectory import MAX_INFO_KEYS
from a3c_trainer.settings.playing import Playing
from a3c_trainer.system.seeding import seeded

CAP = 27_000  # Steps of an episode, if nothing says that it would end later by itself.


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


@dataclasses.dataclass
class Episode:
    """An episode so far."""

    score: float = 0.0
    length: int = 0
    has_ended: bool = False
    is_cut: bool = False
    lead: float = 0.0  # Over the opponent.
    info: dict[str, float] = dataclasses.field(default_factory=dict)


def play(
    policy: Policy, how: Playing, opponent: Policy | None = None
) -> Generator[Episode, None, None]:
    """The episode in progress, after each step, for ever."""
    video, visualise = how.video and Path(how.video).expanduser(), how.visualise
    can_render = "rgb_array" in policy.render_modes
    shows_itself = visualise and not video and not can_render and "human" in policy.render_modes
    kwargs = {}
    if shows_itself or (can_render and (video or visualise)):
        kwargs["render_mode"] = "human" if shows_itself else "rgb_array"
    with contextlib.ExitStack() as closing:
        env = closing.enter_context(policy._make_env_for(how, **kwargs))
        fps, shown_on = screens.frames_per_second(env), []
        seed: int | None = how.seed
        if video:
            shown_on.append(closing.enter_context(screens.video(video, fps)))
        if visualise and not shows_itself:
            shown_on.append(closing.enter_context(screens.window(policy.env_id, fps)))
        table = env.unwrapped if isinstance(env.unwrapped, MultiAgentAdapter) else None
        rival: Player | None = opponent or (RandomPlayer(policy._env) if how.opponent else None)
        if rival and not table:
            raise UsageError(
                f"an opponent needs a game of several agents, and {policy.env_id} has one"
            )
        if opponent:
            opponent._require_fit(env, policy.env_id)
        cap = how.max_episode_steps or max(CAP, ids.time_limit(env) or 2 * policy._longest)
        for number in itertools.count():
            if how.visualise:  # A live run's change as it goes on.
                Statistics.restored(env, policy._statistics)
            observation, info = env.reset(seed=seed)
            policy.reset(seed)
            if rival:
                rival.reset(None if seed is None else seed + 1)
            our_seat = number % table.seats if table and rival else None
            episode, seed = Episode(), None  # The streams go on from the first seed.
            while not episode.has_ended:
                turn, mask = turn_in(info), policy._mask_of(env, observation, info)
                player = rival if rival and turn and turn.seat != our_seat else policy
                action, _ = player._decide(observation, how.greedy, mask, turn and turn.seat)
                if turn and turn.has_ended and isinstance(player, Policy):
                    del player._memories[turn.seat]  # It may join again.
                observation, reward, *endings, info = env.step(action)
                episode.score += checked_reward(reward)
                episode.length += 1
                if table:
                    episode.score = table.score(our_seat if policy._settings.competitive else None)
                    episode.length, episode.lead = table.length, table.lead_of(our_seat or 0)
                is_over = any(endings) or bool(table and table.is_over)  # Last turns may be left.
                episode.is_cut = episode.length >= cap and not is_over
                episode.has_ended = episode.is_cut or any(endings)
                if episode.has_ended:
                    episode.info = infos.of_episode(env, info, episode.score)
                if shows_itself:
                    env.render()
                    time.sleep(1 / fps)
                for show in shown_on:
                    show(screens.picture_of(env, observation, can_render))
                yield episode


def evaluate(
    policy: Policy,
    how: Playing,
    on_step: Callable[[int, Episode], None] = lambda *_: None,
    opponent: Policy | None = None,
) -> Evaluation:
    played: list[Episode] = []
    try:  # An environment may use the global generators, so they are seeded too.
        with seeded(how.seed), contextlib.closing(play(policy, how, opponent)) as steps:
            while len(played) < how.episodes:
                episode = next(steps)
                if episode.has_ended:
                    played.append(episode)
                on_step(len(played), episode)
    except KeyboardInterrupt:
        if not (how.visualise and played):  # Closing the window is a way to say "enough".
            raise
    except EnvError as error:
        raise RunError(f"{policy.env_id}, in episode {len(played) + 1}: {error}") from None
    returns = [episode.score for episode in played]
    keys = list(dict.fromkeys(key for episode in played for key in episode.info))[:MAX_INFO_KEYS]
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
        info={k: statistics.fmean(e.info[k] for e in played if k in e.info) for k in keys},
    )


def interval_of(returns: list[float]) -> tuple[float, float] | None:
    """Student's 95% confidence interval of the mean."""
    from scipy.special import stdtrit

    if len(returns) < 2:
        return None
    error = statistics.stdev(returns) / len(returns) ** 0.5
    mean, reach = statistics.fmean(returns), float(stdtrit(len(returns) - 1, 0.975)) * error
    return mean - reach, mean + reach
