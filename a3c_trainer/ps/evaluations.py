"""The checkpoints that wait for `--evaluate-every`'s process, and what it reports of them."""

import collections
import hashlib
import json
import statistics
import time
from collections.abc import Callable
from typing import Any

from a3c_trainer.logdir.checkpoint import Checkpoint
from a3c_trainer.logdir.metrics import Metrics
from a3c_trainer.ps.messages import Played
from a3c_trainer.ps.saver import Saver
from a3c_trainer.settings.groups import Run

STALE_SECONDS = 30.0  # One that has waited so long gives way to a newer one.
MAX_WAITING, MAX_WAITING_BYTES = 32, 2**28
RESTART_SECONDS = 60.0  # On top of the hang timeout, for a new `eval` process to be heard from.


class Evaluations:
    def __init__(self, settings: Run, steps: int, metrics: Metrics, saver: Saver) -> None:
        self._every = settings.evaluate_every
        # What makes one evaluation comparable with another.
        self._terms: dict[str, Any] = {"evaluated_greedily": settings.evaluate_greedy}
        validation = json.dumps([settings.evaluate_env_id, settings.evaluate_env_kwargs]).encode()
        is_own = not (settings.evaluate_env_id or settings.evaluate_env_kwargs)
        # Arguments may hold a secret, and a checkpoint may be shared.
        self._terms["evaluated_on"] = "" if is_own else hashlib.sha256(validation).hexdigest()
        self._taken_at, self._metrics, self._saver = steps, metrics, saver
        self._patience, self._heard_at = settings.hang_timeout + RESTART_SECONDS, time.monotonic()
        self._waiting = collections.deque[tuple[float, Checkpoint]](maxlen=MAX_WAITING)
        self._playing: Checkpoint | None = None
        # The best of earlier launches goes first, unless it has had an evaluation like ours.
        if self._every and (best := saver.best):
            earlier = self._terms | {"evaluated_on": ""} | best.state
            if "evaluation" not in earlier or not self._terms.items() <= earlier.items():
                self._playing = best

    @property
    def are_pending(self) -> bool:
        return bool(self._playing or self._waiting)

    @property
    def make_progress(self) -> bool:
        return time.monotonic() - self._heard_at < self._patience

    def note_progress(self) -> None:
        self._heard_at = time.monotonic()

    def offer(self, steps: int, is_last: bool, snapshot: Callable[[], Checkpoint]) -> None:
        if not self._every or steps == self._taken_at:
            return
        if is_last or steps // self._every > self._taken_at // self._every:
            self._taken_at, waiting, saved = steps, self._waiting, snapshot()
            best, score = self._saver.best, saved.state["score"]
            if best and not self.are_pending and "evaluation" not in best.state:
                merit = best.state.get("merit")
                if None not in (merit, score) and merit > score:  # It peaked before the first.
                    self._playing = best
            size, now = sum(array.nbytes for array in saved.arrays.values()), time.monotonic()
            while waiting and (
                now - waiting[0][0] > STALE_SECONDS or len(waiting) * size > MAX_WAITING_BYTES
            ):
                waiting.popleft()
            waiting.append((now, saved))

    def exchange(self, played: Played | None) -> Checkpoint | None:
        """Take a result, and give what to play next. Until its result comes, that is the same."""
        self.note_progress()
        if played and self._playing and played.step == self._playing.state["steps"]:
            mean, (arrays, state) = statistics.fmean(played.returns), self._playing
            if "evaluation" not in state:  # Else the logs have its step already.
                record = {"step": played.step, "mean": mean, "returns": played.returns}
                self._metrics.evaluation(record | {"cut": played.cut, "info": played.info})
            verdict = {"evaluation": mean, **self._terms}
            self._saver.take_evaluated(Checkpoint(arrays, state | verdict))
            self._playing = None
        if not self._playing and self._waiting:
            self._playing = self._waiting.popleft()[1]
        return self._playing
