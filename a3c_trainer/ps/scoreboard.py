"""Which episodes make the score.

Of many episodes that begin together, the short ones end first. So they are counted in the order in
which they began, and only up to the oldest one that is still running.
"""

import collections
import dataclasses
import itertools
import math
import statistics
import time
from collections.abc import Mapping
from typing import Any

from a3c_trainer.rl import score
from a3c_trainer.rl.trajectory import Census, Episode

OVERDUE = 4  # Times the length of the longest recent episode that has been counted.
ENDLESS_STEPS = 5000  # An overdue episode of this length is taken never to end.
RARE = 50  # Nor is it waited for once so many episodes for each copy wait behind it.
SILENT_ROLLOUTS, SILENT_SECONDS = 20, 2.0  # Of each of the others, until a worker counts as gone.
MAX_WAITING = 200_000
HIDDEN_SECONDS = 30.0  # At most, for a score of too few episodes.


@dataclasses.dataclass(slots=True)
class Entry:
    score: float  # So far.
    length: int
    has_ended: bool = True
    worker: str = ""
    is_counted: bool = False
    is_void: bool = False  # It was dropped, or its worker is gone.


class Scoreboard:
    def __init__(self, saved: Mapping[str, Any]) -> None:
        """`saved` is an earlier `state()`, or empty."""
        pairs = zip(saved.get("scores", []), saved.get("lengths", []), strict=True)
        self._counted = collections.deque(itertools.starmap(Entry, pairs), score.MOST)
        self._total: int = saved.get("scored", 0)
        self.first: list[float] = list(saved.get("first_scores", []))
        self.at_least: float | None = saved.get("score_at_least")
        self._waiting = collections.deque[Entry]()
        self._running: dict[str, dict[int, Entry]] = {}  # Of each worker, by number.
        self._heard: dict[str, tuple[int, float]] = {}  # After how many rollouts, and when.
        self._rollouts = 0
        self._longest = max(saved.get("lengths", []), default=0)
        self._highest = max((entry.score for entry in self._counted), default=-math.inf)
        self._estimate: score.Estimate | None = None
        self._hidden_until = math.inf
        self._is_final = False
        if self._counted:
            self._estimate = score.estimate(self._returns(), saved["lengths"], self._total)
            self._hidden_until = time.monotonic() + HIDDEN_SECONDS
            if saved.get("score") is not None:
                self._estimate = self._estimate._replace(mean=saved["score"])
                self._hidden_until = 0

    @property
    def copies(self) -> int:
        return sum(map(len, self._running.values()))

    @property
    def score(self) -> float | None:
        """None while it rests on too few episodes, unless there will not soon be more."""
        known = self._estimate
        if known and (known.is_telling or time.monotonic() > self._hidden_until):
            return known.mean
        if not self._is_final:
            return None
        # The run was short. Nearly all of its first round of episodes will do.
        rest = list(itertools.islice(self._waiting, max(0, self.copies - self._total)))
        if rest and 10 * sum(not entry.has_ended for entry in rest) <= self._total + len(rest):
            return statistics.fmean([*self._returns(), *(entry.score for entry in rest)])
        return known.mean if known and not rest else None

    def take(self, worker: str, ended: list[Episode], census: Census, cheap_steps: float) -> None:
        """The news of one push. The score takes in the episodes of `cheap_steps`, if it can."""
        self._rollouts += 1
        self._heard[worker] = self._rollouts, time.monotonic()
        before, running = self._running.get(worker, {}), {}
        news = [(episode.number, episode.score, episode.length, True) for episode in ended]
        news += [(*episode, False) for episode in census.running]
        has_changed, has_room = False, len(self._waiting) < MAX_WAITING
        for number, so_far, length, has_ended in sorted(news):
            if has_ended:
                self._highest = max(self._highest, so_far)
            if number >= census.first and has_room:
                self._waiting.append(entry := Entry(so_far, length, has_ended, worker))
            elif number in before:
                entry = before.pop(number)
                entry.score, entry.length, entry.has_ended = so_far, length, has_ended
                has_changed |= entry.is_counted
            else:
                continue  # We did not see it begin, and so would hear only of a long one.
            if not has_ended:
                running[number] = entry
        for entry in before.values():
            entry.is_void = True
        self._running[worker] = running
        if self._count_those_due() or has_changed:
            self._estimate_anew(cheap_steps)

    def forget(self, worker: str) -> None:
        """Its running episodes are lost, and those that overtook them are too short to count."""
        self._heard.pop(worker, None)
        if self._running.pop(worker, None):
            own = (entry for entry in self._waiting if entry.worker == worker)
            for entry in itertools.dropwhile(lambda entry: entry.has_ended, own):
                entry.is_void = True

    def finish(self) -> None:
        self._is_final = True

    def recent(self, at_most: int) -> list[float]:
        """The returns behind the score."""
        count = min(self._estimate.episodes if self._estimate else 0, at_most)
        return self._returns()[len(self._counted) - count :]

    @property
    def total(self) -> int:
        return self._total

    def state(self) -> dict[str, Any]:
        return {
            "score": self.score,
            "score_at_least": self.at_least,
            "scores": self._returns(),
            "lengths": [entry.length for entry in self._counted],
            "scored": self._total,
            "first_scores": list(self.first),
        }

    def _count_those_due(self) -> bool:
        before = self._total
        while self._waiting:
            entry = self._waiting[0]
            if not (entry.is_void or entry.has_ended or self._is_overdue(entry)):
                if not self._is_silent(entry.worker):
                    break
                self.forget(entry.worker)
            self._waiting.popleft()
            if not entry.is_void:
                entry.is_counted = True
                self._counted.append(entry)
                self._total += 1
                self._longest = max(self._longest, entry.length * entry.has_ended)
                if len(self.first) < score.USUAL:
                    self.first.append(self._return_of(entry))
        return self._total > before

    def _is_overdue(self, entry: Entry) -> bool:
        # Until any has been counted, those that have overtaken it tell what is usual.
        ended = (one.length for one in self._waiting if one.has_ended)
        is_unusual = 0 < OVERDUE * (self._longest or max(ended, default=0)) < entry.length
        is_rare = len(self._waiting) > min(RARE * self.copies, MAX_WAITING - 1)
        return is_unusual and (entry.length > ENDLESS_STEPS or is_rare)

    def _is_silent(self, worker: str) -> bool:
        rollouts, when = self._heard[worker]
        is_behind = self._rollouts - rollouts > SILENT_ROLLOUTS * len(self._heard)
        return is_behind and time.monotonic() - when > SILENT_SECONDS

    def _estimate_anew(self, cheap_steps: float) -> None:
        lengths = [entry.length for entry in self._counted]
        self._longest = max(entry.length * entry.has_ended for entry in self._counted)
        self._estimate = known = score.estimate(self._returns(), lengths, self._total, cheap_steps)
        self._hidden_until = min(self._hidden_until, time.monotonic() + HIDDEN_SECONDS)
        # An episode that was not waited for may yet end badly, so nothing is sure meanwhile.
        # One that seems endless is trusted if it has outscored all others, as in balancing.
        window = itertools.islice(reversed(self._counted), known.episodes)
        running = (entry for each in self._running.values() for entry in each.values())
        may_end = any(entry.is_counted and entry.length <= ENDLESS_STEPS for entry in running)
        is_sure = not may_end and all(e.has_ended or e.score >= self._highest for e in window)
        self.at_least = known.at_least if is_sure else None

    def _returns(self) -> list[float]:
        return list(map(self._return_of, self._counted))

    def _return_of(self, entry: Entry) -> float:
        """One that never ends must not raise the score by piling up rewards."""
        return entry.score if entry.has_ended else min(entry.score, self._highest)
