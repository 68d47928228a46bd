"""The run's counts and curves, and whether they have met a limit."""

import collections
import time
from typing import Any

import numpy as np

from a3c_trainer.logdir.metrics import Metrics
from a3c_trainer.logdir.rundir import Launch, Mark
from a3c_trainer.ps.scoreboard import Scoreboard
from a3c_trainer.rl.rating import Rating
from a3c_trainer.rl.score import CHEAP_STEPS, FEWEST
from a3c_trainer.rl.trajectory import Census, Episode
from a3c_trainer.settings.groups import Limits

RATE_SECONDS = 10.0
CHEAP_GRADIENTS = 700  # Steps that are learned from very often are not cheap.


class Progress:
    def __init__(
        self,
        limits: Limits,
        launch: Launch,
        metrics: Metrics,
        saved: dict[str, Any],
        mark: Mark,
        has_time_limit: bool = True,
    ) -> None:
        """`saved` is an earlier `state()`, or empty. `mark` may be further on, after a crash."""
        self.limits, self._launch, self._metrics = limits, launch, metrics
        self.steps, self.episodes = mark.at_least(saved).steps, mark.at_least(saved).episodes
        self.gradients: int = saved.get("gradients", 0)
        self.workers: dict[str, dict[str, int]] = saved.get("workers", {})
        self.board = Scoreboard(saved, has_time_limit)
        self.rating = Rating(saved)
        self._history = collections.deque[tuple[float, int]]()  # Of time and steps.
        self._logged_steps = self.steps
        self.follows_a_server = self.steps > launch.steps_before  # Of this launch, which died.
        self.limit_met = limits.met(self.steps, self.board.at_least)
        self._ended_at: float | None = None

    @property
    def seconds(self) -> float:
        return self._launch.seconds_before + (self._ended_at or self._launch.elapsed())

    @property
    def spent(self) -> float:
        """The share of the budget."""
        return self.limits.spent(self.steps, self._launch.elapsed())

    @property
    def has_news(self) -> bool:
        """Without it a flush would repeat a step, and TensorBoard would drop the earlier point."""
        return self.steps > self._logged_steps

    def of_worker(self, name: str) -> dict[str, int]:
        return self.workers.setdefault(name, {"steps": 0, "updates": 0})

    def count(self, worker: str, steps: int, ended: list[Episode], census: Census | None) -> None:
        self.steps += steps
        self.of_worker(worker)["steps"] += steps
        if census:
            cheap_steps = min(CHEAP_STEPS, CHEAP_GRADIENTS * self.steps / max(self.gradients, 1))
            self.board.take(worker, ended, census, cheap_steps)
        self._end_if(self.limits.met(self.steps, self.board.at_least))
        if ended:
            self._log(worker, ended)

    def count_dropped(self, worker: str, steps: int) -> None:
        counts = self.of_worker(worker)
        counts["dropped_steps"] = counts.get("dropped_steps", 0) + steps
        self._metrics.scalar("diagnostics/dropped_steps", steps)

    def count_dropped_gradient(self, worker: str) -> None:
        counts = self.of_worker(worker)
        counts["dropped_gradients"] = counts.get("dropped_gradients", 0) + 1

    def towards_limit(self) -> tuple[float, str]:
        """How far the run is, from 0 to 1, towards the limit that looks set to end it."""
        limits, elapsed = self.limits, self._ended_at or self._launch.elapsed()
        nearest = self.steps / limits.max_steps, f"{limits.max_steps:,} steps"
        steps_left = limits.max_steps - self.steps
        if (most := limits.max_seconds) and (most - elapsed) * self.steps_per_second() < steps_left:
            nearest = elapsed / most, f"{most:,g} seconds"
        if (target := limits.target_score) is not None:
            first, share = np.mean(self.board.first[:FEWEST] or target), 0.0
            if (score := self.board.score) is not None and first < target:
                share = float((score - first) / (target - first))
            share = 1.0 if limits.target_met(self.board.at_least) else min(max(share, 0), 0.99)
            if share > nearest[0] or (limits == Limits(target_score=target) and steps_left > 0):
                nearest = share, f"the way to a score of {target:g}"
        return min(1.0, nearest[0]), nearest[1]

    def is_out_of_time(self) -> bool:
        limit = self.limits.max_seconds
        return limit is not None and self._launch.elapsed() >= limit

    def check_clock(self) -> None:
        if self.is_out_of_time():
            self._end_if(f"--max-seconds {self.limits.max_seconds:g} was reached")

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
        if (score := self.board.score) is not None:
            self._metrics.scalar("global/score", score)
        if (rating := self.rating.now) is not None:
            self._metrics.scalar("global/rating", rating)
        dropped = sum(counts.get("dropped_gradients", 0) for counts in self.workers.values())
        self._metrics.scalar("diagnostics/dropped_gradients", dropped)
        self._metrics.flush(Mark(self.steps, self.episodes, self.seconds))
        self._logged_steps = self.steps

    def counts(self) -> dict[str, Any]:
        return {
            "steps": self.steps,
            "episodes": self.episodes,
            "seconds": self.seconds,
            "score": self.board.score,
            "rating": self.rating.now,
            "workers": {name: dict(counts) for name, counts in self.workers.items()},
        }

    def state(self) -> dict[str, Any]:
        scores = self.board.state() | self.rating.state()
        return {**self.counts(), "gradients": self.gradients, **scores}

    def _end_if(self, limit_met: str | None) -> None:
        if limit_met and not self.limit_met:
            self.limit_met, self._ended_at = limit_met, self._launch.elapsed()
            self.board.finish()

    def _log(self, worker: str, ended: list[Episode]) -> None:
        self.episodes += len(ended)
        when = {"step": self.steps, "seconds": round(self.seconds, 3), "worker": int(worker[2:])}
        metrics, score, records = self._metrics, self.board.score, list[dict[str, Any]]()
        for episode in ended:
            records.append(
                {**when, "return": episode.score, "length": episode.length, "score": score}
            )
            if episode.returns:
                records[-1] |= {"returns": episode.returns} | (
                    {"side": episode.side} if episode.side else {}
                )
            for role, mean in episode.roles.items():
                metrics.scalar(f"roles/{role}/episode_reward", mean)
            if episode.side:
                metrics.scalar(f"sides/{episode.side}/episode_reward", episode.score)
            if episode.info and (info := metrics.admitted(episode.info)):
                records[-1]["info"] = info
                for key, value in info.items():
                    metrics.scalar(f"info/{key}", value)
        metrics.episodes(records)
        returns, lengths, seconds, *_ = zip(*ended, strict=True)
        metrics.scalar("global/episode_reward", *returns)
        metrics.scalar("global/episode_length", *lengths)
        metrics.scalar("global/episode_time", *seconds)
        metrics.scalar("global/reward_per_time", *(returns / np.maximum(seconds, 1e-6)).tolist())
