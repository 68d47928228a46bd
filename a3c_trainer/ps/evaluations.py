"""The checkpoints that wait for `--evaluate-every`'s process, and what it reports of them."""

import collections
import statistics
import time
from collections.abc import Callable

from a3c_trainer.logdir.checkpoint import Checkpoint
from a3c_trainer.logdir.metrics import Metrics
from a3c_trainer.ps.messages import Played
from a3c_trainer.ps.saver import Saver

STALE_SECONDS = 30.0  # One that has waited so long gives way to a newer one.
MAX_WAITING, MAX_WAITING_BYTES = 32, 2**28
LAST_SECONDS = 60.0  # That a run which has met its limit waits for its last evaluations.


class Evaluations:
    def __init__(self, every: int | None, steps: int, metrics: Metrics, saver: Saver) -> None:
        self._every, self._taken_at, self._metrics, self._saver = every, steps, metrics, saver
        self._waiting = collections.deque[tuple[float, Checkpoint]](maxlen=MAX_WAITING)
        self._playing: Checkpoint | None = None

    @property
    def are_pending(self) -> bool:
        return bool(self._playing or self._waiting)

    def offer(self, steps: int, is_last: bool, snapshot: Callable[[], Checkpoint]) -> None:
        if not self._every or steps == self._taken_at:
            return
        if is_last or steps // self._every > self._taken_at // self._every:
            self._taken_at, waiting, saved = steps, self._waiting, snapshot()
            size, now = sum(array.nbytes for array in saved.arrays.values()), time.monotonic()
            while waiting and (
                now - waiting[0][0] > STALE_SECONDS or len(waiting) * size > MAX_WAITING_BYTES
            ):
                waiting.popleft()
            waiting.append((now, saved))

    def exchange(self, played: Played | None) -> Checkpoint | None:
        """Take a result, and give what to play next. Until its result comes, that is the same."""
        if played and self._playing and played.step == self._playing.state["steps"]:
            mean = statistics.fmean(played.returns)
            record = {"step": played.step, "mean": mean, "returns": played.returns}
            self._metrics.evaluation(record | {"info": played.info})
            arrays, state = self._playing
            self._saver.take_evaluated(Checkpoint(arrays, state | {"evaluation": mean}))
            self._playing = None
        if not self._playing and self._waiting:
            self._playing = self._waiting.popleft()[1]
        return self._playing
