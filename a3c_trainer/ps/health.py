"""Whether the run is learning, and if it is not, the likely cause and a remedy.

Each diagnosis is made afresh from recent pushes, so it clears when its cause does.
docs/not-learning.md gives the thresholds.
"""

import time
from collections.abc import Iterator
from statistics import fmean

import numpy as np

from a3c_trainer.ps.messages import SATURATION
from a3c_trainer.ps.progress import Progress
from a3c_trainer.ps.store import Store
from a3c_trainer.rl.normaliser import Doubles
from a3c_trainer.rl.score import FEWEST, MOST, USUAL, is_higher, noise
from a3c_trainer.settings.groups import Settings

SHOWN = {"entropy": "model/entropy", "explained_variance": "diagnostics/explained_variance"}
SMOOTHING = 0.25
COLLAPSED = 0.95  # Of the policy's decisions are saturated.
BLOWN_UP = 1.0  # The median weight. It starts below 0.1.
LATE_PUSHES, LATE_SECONDS = 3, 120.0  # So many in a row, the last of them so recent.
SAME_REWARD_STEPS = 50_000
IDLE_STEPS = 100_000  # With no update.
JUDGED_GRADIENTS, YOUNG_GRADIENTS = 200, 2000
LOW_RATE, HIGH_RATE = 3e-5, 0.03  # A hundredth of the usual learning rates, and ten times.
Diagnosis = tuple[str, str]  # A few words for a progress line, and the whole explanation.


class StepsSince:
    """The steps since something last happened."""

    def __init__(self, step: int) -> None:
        self._step, self._longest = step, 0

    def end(self, step: int) -> None:
        self._step, self._longest = step, max(self._longest, step - self._step)

    def length(self, step: int, patience: int) -> int:
        """0 while it is short, or while it is usual for this run."""
        length = step - self._step
        return length if length >= max(patience, 20 * self._longest) else 0


class Health:
    def __init__(self, settings: Settings, progress: Progress, store: Store | None) -> None:
        self.settings, self._progress = settings, progress
        self._recent: dict[str, float] = {}
        self._late: dict[str, tuple[int, int, float]] = {}  # Pushes in a row, staleness, and when.
        self._updated_at: int | None = None  # The step of this server's last update.
        self._first_step = step = progress.steps
        # A resumed run's counts go on, if they have lasted from its start.
        rewards = store.rewards if store else None
        self._reward = StepsSince(step * bool(rewards and (rewards.mean[0] or rewards.variance[0])))
        self._surprise = StepsSince(step * bool(rewards and rewards.variance.any()))
        self._change = StepsSince(step * bool(store and store.normaliser.variance.any()))
        self._episode = StepsSince(step * bool(progress.episodes))
        self._last: dict[tuple[str, int], tuple[Doubles, Doubles]] = {}  # Two means of each line.
        self._unseen = [env.layout.unseen for env in settings.env.by_role()]

    def shown(self) -> dict[str, float | None]:
        return {name: self._recent.get(tag) for name, tag in SHOWN.items()}

    def take_steps(self, worker: str, observed: Doubles, rewarded: Doubles, role: int = 0) -> None:
        """The moments of new steps."""
        step = self._progress.steps
        if unseen := self._unseen[role]:
            observed = observed[:, :-unseen]
        observation, outcome = self._last.get((worker, role), (observed[0], rewarded[0]))
        self._last[worker, role] = observed[0].copy(), rewarded[0].copy()
        if rewarded[:, 0].any():
            self._reward.end(step)
        if _differ(rewarded, outcome):
            self._surprise.end(step)
        if _differ(observed, observation):
            self._change.end(step)

    def take_episodes(self) -> None:
        self._episode.end(self._progress.steps)

    def take_scalars(self, scalars: dict[str, float]) -> None:
        for tag in scalars.keys() & {SATURATION, *SHOWN.values()}:
            before = self._recent.get(tag, scalars[tag])
            self._recent[tag] = before + SMOOTHING * (scalars[tag] - before)

    def take_gradient(self, worker: str, staleness: int, is_dropped: bool) -> None:
        in_a_row, *_ = self._late.pop(worker, [0])
        if is_dropped:
            self._late[worker] = int(in_a_row) + 1, staleness, time.monotonic()
        else:
            self._updated_at = self._progress.steps

    def diagnose(self, store: Store | None) -> dict[str, str]:
        found, is_stuck = [*self._of_run(), *self._of_episodes()], self._is_stuck()
        if store:
            found += [*self._of_environment(is_stuck), *self._of_policy(store, is_stuck)]
        return dict(found)

    def verdict(self, peak: float | None) -> dict[str, str]:
        """The diagnosis that it gets if it ends now with no other. `peak` is `best`'s merit."""
        progress, board = self._progress, self._progress.board
        rate = self.settings.optimiser.learning_rate
        had_a_chance = progress.gradients >= JUDGED_GRADIENTS
        had_a_chance &= board.total >= 2 * max(FEWEST, board.copies)
        is_frozen = rate < LOW_RATE and progress.gradients > 0
        has_met_target = self.settings.limits.target_met(board.at_least)
        if has_met_target or not (had_a_chance or is_frozen) or not self._is_stuck():
            return {}
        if is_frozen:
            remedy = "raise --learning-rate"
            cause = f"--learning-rate {rate:g} is likely too low to move the weights: raise it"
        elif rate > HIGH_RATE or self._has_worsened():
            remedy = "lower --learning-rate"
            cause = f"--learning-rate {rate:g} is likely too high: start again with a lower one"
        elif peak is not None and peak > fmean(last := board.recent(MOST)) + noise(last):
            remedy = "use --checkpoint best"
            cause = (
                f"It scored {peak:.4g} on the way, which `best` has kept, and then fell back: "
                f"try a --learning-rate below {rate:g}"
            )
        elif progress.gradients < YOUNG_GRADIENTS:
            remedy = "train for longer"
            cause = "It was short, so it likely needs more steps: raise its limit, and resume"
        else:
            remedy = "check the rewards and the observations"
            cause = (
                "Check that the rewards depend on the actions, and that the observation shows what "
                "they depend on. If that takes a memory, try --lstm. If rewards are rare, add one "
                "for getting closer"
            )
        start = "it began"
        if self.settings.began_trained and not self._has_worsened():
            start = "random play"
        brief = f"it ended no better than {start} ({remedy})"
        return {brief: f"the run ended no better than {start}. {cause}"}

    def _is_stuck(self) -> bool:
        """Trained weights may be at their best from the start, so those must beat random play."""
        run, board = self.settings.run, self._progress.board
        if any(is_higher(last, first) for first, last in self._firsts_and_lasts()):
            return False
        if not self.settings.began_trained or self._has_worsened():
            return True
        can_tell = run.random_returns and board.total >= FEWEST
        return bool(can_tell) and not is_higher(board.recent(MOST), run.random_returns)

    def _has_worsened(self) -> bool:
        """By far: by half of the way from its first score to that of random play, if we know it."""
        random = self.settings.run.random_returns
        return any(
            is_higher(first, last)
            and (not random or 2 * fmean(last) < fmean(first) + fmean(random))
            for first, last in self._firsts_and_lasts()
        )

    def _firsts_and_lasts(self) -> list[tuple[list[float], list[float]]]:
        """A quick learner improves within its first hundred episodes, so also take fewer."""
        board = self._progress.board
        if (half := board.total // 2) < FEWEST // 2 or not board.first:
            return []
        return [(board.first[: min(count, half)], board.recent(half)) for count in (FEWEST, USUAL)]

    def _of_run(self) -> Iterator[Diagnosis]:
        progress, limit = self._progress, self.settings.optimiser.max_staleness
        idle = progress.steps - (self._updated_at or self._first_step)
        ended_early = progress.limit_met and not (self._updated_at or progress.follows_a_server)
        if ended_early and not idle:
            yield (
                "time ran out before training began (raise --max-seconds)",
                "the launch ended before its first step. --max-seconds counts start-up too, which "
                "can take a minute with many workers: raise it",
            )
        elif idle > IDLE_STEPS or ended_early:
            yield (
                "steps, but no updates (see --replay-start)",
                f"the last {idle:,} steps led to no update. The algorithm may be waiting for more "
                "of them: train for longer, or lower --replay-start if it has one",
            )
        recently = time.monotonic() - LATE_SECONDS
        late = {
            w: by for w, (n, by, at) in self._late.items() if n >= LATE_PUSHES and at > recently
        }
        if late:
            name, more = min(late), f" and {len(late) - 1} more" * (len(late) > 1)
            yield (
                "a slow worker's gradients are dropped (see --max-staleness)",
                f"{name}{more}: every gradient is dropped, since it arrives {late[name]:,} updates "
                f"late and --max-staleness is {limit:,}. That worker is far slower than the rest: "
                "give it a faster or less busy CPU, or raise --max-staleness",
            )

    def _of_episodes(self) -> Iterator[Diagnosis]:
        settings, progress = self.settings, self._progress
        has_target = settings.limits.target_score is not None
        patience = self._in_all_envs(1_000 if has_target else 10_000)
        steps = self._episode.length(progress.steps, patience) * (not settings.env.has_time_limit)
        if has_target and progress.limit_met and not progress.episodes:
            steps = progress.steps
        if steps and settings.env.has_time_limit:
            yield (
                "it ended before its first episode did (train for longer)",
                f"the run ended after {steps:,} steps, before its first episode did, so it has no "
                "score to meet --target-score. Raise --max-steps or --max-seconds",
            )
        elif steps:
            yield (
                "no episode ends (give the environment a time limit)",
                f"no episode has ended in {steps:,} steps, so there is no new score"
                f"{' to meet --target-score' * has_target}. If the task has no end of its own, "
                """give it a time limit: --env-kwargs '{"max_episode_steps": 1000}'""",
            )

    def _of_environment(self, is_stuck: bool) -> Iterator[Diagnosis]:
        step, patience = self._progress.steps, max(5_000, self._in_all_envs(250))
        if self._progress.limit_met:  # There will be no later chance to say it.
            patience = max(1_000, self._in_all_envs(100))
        if is_stuck and (steps := self._reward.length(step, patience)):
            yield (
                "every reward is 0 (check step(), or shape the reward)",
                f"every reward in the last {steps:,} steps was 0, so there is nothing to learn "
                "from. Check what the environment's step() returns. If rewards are only rare, add "
                "one for getting closer, or start with an easier task",
            )
        elif is_stuck and (steps := self._surprise.length(step, max(patience, SAME_REWARD_STEPS))):
            reward = next((outcome[0] for _, outcome in self._last.values()), 0)
            yield (
                "every reward is the same (shape the reward)",
                f"every reward in the last {steps:,} steps was {reward:.3g}, and no "
                "episode terminated, so no action looks better than another. Add a reward for "
                "getting closer, or start with an easier task",
            )
        # A blind agent often improves too. That is right for a bandit, which has nothing to see.
        is_blind = is_stuck or self.settings.env.can_be_seen
        if is_blind and (steps := self._change.length(step, patience)):
            suspect = "--wrapper" if self.settings.env.wrapper else "step()"
            yield (
                f"the observations never change (check {suspect} and --crop)",
                f"the observation has not changed in {steps:,} steps, so the agent is blind. Check "
                "what the environment's step() and any --wrapper return, and that --crop keeps "
                "what matters",
            )

    def _of_policy(self, store: Store, is_stuck: bool) -> Iterator[Diagnosis]:
        rate = self.settings.optimiser.learning_rate
        typical = float(np.median(np.abs(store.weights[:: 1 + store.weights.size // 1000])))
        if self._recent.get(SATURATION, 0) > COLLAPSED and (typical > BLOWN_UP or is_stuck):
            yield (
                "the policy's entropy has collapsed (lower --learning-rate)",
                "the policy's entropy has collapsed: it no longer explores, so it cannot improve. "
                f"Start a new run with a --learning-rate below {rate:g}, or with a higher "
                "--entropy-weight",
            )
        elif typical > BLOWN_UP and is_stuck:
            yield (
                "the weights have blown up (lower --learning-rate)",
                f"the weights have blown up, to a typical size of {typical:.3g}, and the score has "
                f"not improved. Start a new run with a --learning-rate below {rate:g}",
            )

    def _in_all_envs(self, steps: int) -> int:
        run = self.settings.run
        return steps * run.num_envs * run.num_workers


def _differ(moments: Doubles, usual: Doubles) -> bool:
    """Whether any of the values behind `moments` is not `usual`, by more than rounding."""
    mean, variance = moments
    return bool((variance + (mean - usual) ** 2 > (1e-7 * usual) ** 2).any())
