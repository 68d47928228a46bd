"""The run's counts and curves, and whether they have met a limit."""

import collections
import math
import time
from typing import Any

import numpy as np

from a3c_trainer.logdir.metrics import Metrics
from a3c_trainer.logdir.rundir import Launch, Mark
from a3c_trainer.rl.trajectory import Episode
from a3c_trainer.settings.groups import SCORE_EPISODES, Limits

RATE_SECONDS = 10.0


class Progress:
    def __init__(
        self, limits: Limits, launch: Launch, metrics: Metrics, saved: dict[str, Any], mark: Mark
    ) -> None:
        """`saved` is an earlier `state()`, or empty. `mark` may be further on, after a crash."""
        self._limits, self._launch, self._metrics = limits, launch, metrics
        self.steps, self.episodes = mark.at_least(saved).steps, mark.at_least(saved).episodes
        self.workers: dict[str, dict[str, int]] = saved.get("workers", {})
        self._scores = collections.deque[float](saved.get("scores", []), SCORE_EPISODES)
        self._first_scores = metrics.first_returns(SCORE_EPISODES)
        self._history = collections.deque[tuple[float, int]]()  # Of time and steps.
        self._logged_steps = self.steps
        self.follows_a_server = self.steps > launch.steps_before  # Of this launch, which died.
        self.limit_met = limits.met(self.steps, self._scores)
        self._ended_at: float | None = None

    @property
    def seconds(self) -> float:
        return self._launch.seconds_before + (self._ended_at or self._launch.elapsed())

    @property
    def has_news(self) -> bool:
        """Without it a flush would repeat a step, and TensorBoard would drop the earlier point."""
        return self.steps > self._logged_steps

    def of_worker(self, name: str) -> dict[str, int]:
        return self.workers.setdefault(name, {"steps": 0, "updates": 0})

    def count(self, worker: str, steps: int, episodes: list[Episode]) -> None:
        self.steps += steps
        self.of_worker(worker)["steps"] += steps
        for episode in episodes:
            self._log_episode(worker, episode)
            if self._limits.target_met(self._scores):
                break  # The score stays where it met the target.
        self._end_if(self._limits.met(self.steps, self._scores))

    def count_dropped(self, worker: str, steps: int) -> None:
        counts = self.of_worker(worker)
        counts["dropped_steps"] = counts.get("dropped_steps", 0) + steps
        self._metrics.scalar("diagnostics/dropped_steps", steps)

    def count_dropped_gradient(self, worker: str) -> None:
        counts = self.of_worker(worker)
        counts["dropped_gradients"] = counts.get("dropped_gradients", 0) + 1

    def has_improved(self) -> bool:
        """Whether the score is above that of the run's first episodes, by two standard errors."""
        first, last = self._first_scores, self._scores
        if min(len(first), len(last)) < SCORE_EPISODES:
            return False
        error = ((np.var(first) + np.var(last)) / SCORE_EPISODES) ** 0.5
        return bool(np.mean(last) > np.mean(first) + 2 * error)

    def towards_limit(self) -> tuple[float, str]:
        """How far the run is, from 0 to 1, towards the limit that looks set to end it."""
        limits, elapsed = self._limits, self._ended_at or self._launch.elapsed()
        nearest = self.steps / limits.max_steps, f"{limits.max_steps:,} steps"
        steps_left = limits.max_steps - self.steps
        if (most := limits.max_seconds) and (most - elapsed) * self.steps_per_second() < steps_left:
            nearest = elapsed / most, f"{most:,g} seconds"
        if (target := limits.target_score) is not None:
            first, share = np.mean(self._first_scores or target), 0.0
            if self._scores and first < target:
                share = float((np.mean(self._scores) - first) / (target - first))
            share = 1.0 if limits.target_met(self._scores) else min(max(share, 0), 0.99)
            if share > nearest[0] or (limits == Limits(target_score=target) and steps_left > 0):
                nearest = share, f"the way to a score of {target:g}"
        return min(1.0, nearest[0]), nearest[1]

    def may_linger(self, seconds: float) -> bool:
        """Whether it is less than that since a limit was met, and --max-seconds allows it."""
        until = min((self._ended_at or 0) + seconds, self._limits.max_seconds or math.inf)
        return self._launch.elapsed() < until

    def check_clock(self) -> None:
        limit = self._limits.max_seconds
        if limit is not None and self._launch.elapsed() >= limit:
            self._end_if(f"--max-seconds {limit:g} was reached")

    def steps_per_second(self) -> float:
        now = time.monotonic()
        if self._history or self.has_news:  # Start-up is no part of the rate.
            self._history.append((now, self.steps))
        while len(self._history) > 2 and now - self._history[0][0] > RATE_SECONDS:
            self._history.popleft()
        if len(self._history) < 2:
            return 0.0
        then, steps = self._history[0]
        return (self.steps - steps) / (now - then)

    def flush(self) -> None:
        """Write out what has been gathered."""
        if rate := self.steps_per_second():
            self._metrics.scalar("global/global_step/sec", rate)
        dropped = sum(counts.get("dropped_gradients", 0) for counts in self.workers.values())
        self._metrics.scalar("diagnostics/dropped_gradients", dropped)
        self._metrics.flush(Mark(self.steps, self.episodes, self.seconds))
        self._logged_steps = self.steps

    def state(self) -> dict[str, Any]:
        return {
            "steps": self.steps,
            "episodes": self.episodes,
            "seconds": self.seconds,
            "scores": list(self._scores),
            "score": sum(self._scores) / len(self._scores) if self._scores else None,
            "workers": {name: dict(counts) for name, counts in self.workers.items()},
        }

    def _end_if(self, limit_met: str | None) -> None:
        if limit_met and not self.limit_met:
            self.limit_met, self._ended_at = limit_met, self._launch.elapsed()

    def _log_episode(self, worker: str, episode: Episode) -> None:
        self.episodes += 1
        self._scores.append(episode.score)
        if len(self._first_scores) < SCORE_EPISODES:
            self._first_scores.append(episode.score)
        when = {"step": self.steps, "seconds": round(self.seconds, 3), "worker": int(worker[2:])}
        record = {**when, "return": episode.score, "length": episode.length}
        info = self._metrics.admitted(episode.info)
        self._metrics.episode({**record, "info": info} if info else record)
        for key, value in info.items():
            self._metrics.scalar(f"info/{key}", value)
        self._metrics.scalar("global/episode_reward", episode.score)
        self._metrics.scalar("global/episode_length", episode.length)
        self._metrics.scalar("global/episode_time", episode.seconds)
        self._metrics.scalar("global/reward_per_time", episode.score / max(episode.seconds, 1e-6))
