"""Which episodes make the score.

Of many episodes that begin together, the short ones end first. So they are counted in the order in
which they began, and those of one push only once all of them have ended.
"""

import collections
import dataclasses
import itertools
import math
import statistics
import time
from collections.abc import Iterator, Mapping
from typing import Any

from a3c_trainer.rl import score
from a3c_trainer.rl.trajectory import Census, Episode

OVERDUE = 4  # Times the length of the longest recent episode that has been counted.
ENDLESS_STEPS = 5000  # An overdue episode of this length is not waited for.
RARE = 50  # Nor is it once so many episodes for each copy wait behind it.
SILENT_ROLLOUTS, SILENT_SECONDS = 20, 2.0  # Of each of the others, until a worker counts as gone.
MAX_WAITING = 200_000
HIDDEN_SECONDS = 30.0  # At most, for a score of too few episodes.


@dataclasses.dataclass(slots=True)
class Entry:
    score: float  # So far.
    length: int
    has_ended: bool = True
    is_counted: bool = False
    is_dropped: bool = False


class Scoreboard:
    def __init__(self, saved: Mapping[str, Any], has_time_limit: bool) -> None:
        """`saved` is an earlier `state()`, or empty."""
        pairs = zip(saved.get("scores", []), saved.get("lengths", []), strict=True)
        self._counted = collections.deque(itertools.starmap(Entry, pairs), score.MOST)
        self.total: int = saved.get("scored", 0)  # That have been counted.
        self.first: list[float] = list(saved.get("first_scores", []))
        self.merit: float | None = saved.get("merit")
        self.at_least: float | None = saved.get("score_at_least")
        self._has_time_limit = has_time_limit
        self._cohorts = collections.deque[tuple[str, list[Entry]]]()  # Each with its worker.
        self._waiting = 0  # In those.
        self._running: dict[str, dict[int, Entry]] = {}  # Of each worker, by number.
        self._heard: dict[str, tuple[int, float]] = {}  # After how many rollouts, and when.
        self._rollouts = 0
        self._longest = max(saved.get("lengths", []), default=0)
        self._highest = max(saved.get("scores", []), default=-math.inf)
        self._estimate: score.Estimate | None = None
        self._hidden_until, self._is_final = math.inf, False
        if self._counted:
            self._estimate = score.estimate(self._returns(), saved["lengths"], self.total)
            if saved.get("score") is not None:
                self._estimate = self._estimate._replace(mean=saved["score"], is_telling=True)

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
        rest = list(itertools.islice(self._uncounted(), max(0, self.copies - self.total)))
        if rest and 10 * sum(not entry.has_ended for entry in rest) <= self.total + len(rest):
            return statistics.fmean([*self._returns(), *(entry.score for entry in rest)])
        return known.mean if known and not rest else None

    def take(self, worker: str, ended: list[Episode], census: Census, cheap_steps: float) -> None:
        """The news of one push. The score takes in the episodes of `cheap_steps`, if it can."""
        self._rollouts += 1
        self._heard[worker] = self._rollouts, time.monotonic()
        before, running, cohort, has_changed = self._running.get(worker, {}), {}, [], False
        news = [(episode.number, episode.score, episode.length, True) for episode in ended]
        news += [(*episode, False) for episode in census.running]
        for number, so_far, length, has_ended in sorted(news):
            if number >= census.first and self._waiting < MAX_WAITING:
                cohort.append(entry := Entry(so_far, length, has_ended))
            elif number in before:
                entry = before.pop(number)
                entry.score, entry.length, entry.has_ended = so_far, length, has_ended
                has_changed |= entry.is_counted
            else:
                continue  # We did not see it begin, and so would hear only of a long one.
            if has_ended:
                self._highest = max(self._highest, so_far)
            else:
                running[number] = entry
        for entry in before.values():
            entry.is_dropped = True
        self._running[worker] = running
        if cohort:
            self._cohorts.append((worker, cohort))
            self._waiting += len(cohort)
        if self._count_those_due() or has_changed:
            self._estimate_anew(cheap_steps)

    def forget(self, worker: str) -> None:
        """Its running episodes are lost, and those that overtook them are too short to count."""
        self._heard.pop(worker, None)
        if self._running.pop(worker, None):
            own = (cohort for owner, cohort in self._cohorts if owner == worker)
            for cohort in itertools.dropwhile(lambda cohort: not any(_unended(cohort)), own):
                self._waiting -= len(cohort)
                cohort.clear()

    def finish(self) -> None:
        self._is_final = True

    def recent(self, at_most: int) -> list[float]:
        """The returns behind the score."""
        count = min(self._estimate.episodes if self._estimate else 0, at_most)
        return self._returns()[len(self._counted) - count :]

    def state(self) -> dict[str, Any]:
        return {
            "score": self.score,
            "merit": self.merit,
            "score_at_least": self.at_least,
            "scores": self._returns(),
            "lengths": [entry.length for entry in self._counted],
            "scored": self.total,
            "first_scores": list(self.first),
        }

    def _count_those_due(self) -> bool:
        before = self.total
        while self._cohorts:
            worker, cohort = self._cohorts[0]
            if not all(map(self._is_given_up, _unended(cohort))):
                if not self._is_silent(worker):
                    break
                self.forget(worker)
            self._cohorts.popleft()
            self._waiting -= len(cohort)
            for entry in (entry for entry in cohort if not entry.is_dropped):
                entry.is_counted = True
                self._counted.append(entry)
                self.total += 1
                self._longest = max(self._longest, entry.length * entry.has_ended)
                if len(self.first) < score.USUAL:
                    self.first.append(self._return_of(entry))
        return self.total > before

    def _is_given_up(self, entry: Entry) -> bool:
        is_rare = self._waiting >= min(RARE * max(self.copies, 8), MAX_WAITING)
        return (entry.length > ENDLESS_STEPS or is_rare) and self._is_overdue(entry)

    def _is_overdue(self, entry: Entry) -> bool:
        if not self._longest:  # Until any has been counted, those that overtook it tell.
            self._longest = max((x.length for x in self._uncounted() if x.has_ended), default=0)
        return 0 < OVERDUE * self._longest < entry.length

    def _is_silent(self, worker: str) -> bool:
        rollouts, when = self._heard[worker]
        is_behind = self._rollouts - rollouts > SILENT_ROLLOUTS * len(self._heard)
        return is_behind and time.monotonic() - when > SILENT_SECONDS

    def _estimate_anew(self, cheap_steps: float) -> None:
        lengths = [entry.length for entry in self._counted]
        self._longest = max(entry.length * entry.has_ended for entry in self._counted)
        self._estimate = known = score.estimate(self._returns(), lengths, self.total, cheap_steps)
        self._hidden_until = min(self._hidden_until, time.monotonic() + HIDDEN_SECONDS)
        is_sure = self._is_sure(known.episodes)
        self.merit, self.at_least = (known.merit, known.at_least) if is_sure else (None, None)

    def _is_sure(self, episodes: int) -> bool:
        """Not while an overdue episode may yet end badly."""
        for entry in itertools.chain.from_iterable(map(dict.values, self._running.values())):
            may_end = self._has_time_limit or entry.length <= ENDLESS_STEPS
            if may_end and (entry.is_counted or entry.length > OVERDUE * self._longest):
                return False
        # One that seems endless is trusted if it has outscored all others, as in balancing.
        window = itertools.islice(reversed(self._counted), episodes)
        return all(entry.has_ended or entry.score > self._highest for entry in window)

    def _uncounted(self) -> Iterator[Entry]:
        return (x for _, cohort in self._cohorts for x in cohort if not x.is_dropped)

    def _returns(self) -> list[float]:
        return list(map(self._return_of, self._counted))

    def _return_of(self, entry: Entry) -> float:
        """One that never ends must not raise the score by piling up rewards."""
        return entry.score if entry.has_ended else min(entry.score, self._highest)


def _unended(cohort: list[Entry]) -> Iterator[Entry]:
    return (entry for entry in cohort if not (entry.has_ended or entry.is_dropped))
