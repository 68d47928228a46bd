"""When the server saves, without ever waiting for the disk, and what it says if it cannot."""

import contextlib
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from a3c_trainer.errors import RunError
from a3c_trainer.logdir import checkpoint, formats, tasks
from a3c_trainer.logdir.checkpoint import Checkpoint
from a3c_trainer.logdir.rundir import RunDir
from a3c_trainer.settings.groups import Settings
from a3c_trainer.system.background import Background

RETRY_SECONDS = 5.0


class Saver:
    def __init__(self, run: RunDir, settings: Settings, warn: Callable[[str, str], None]) -> None:
        self._run, self._settings, self._warn = run, settings, warn
        self._interval = settings.run.checkpoint_every
        self._disk = Background()
        self._is_saving = False
        self._failure: str | None = None
        self._saved_steps = -1
        self._due = 0.0
        self.best: Checkpoint | None = None  # It is written with the next checkpoint.
        self._saved_best: Checkpoint | None = None
        self._is_best_inherited = False

    def restore(self) -> Checkpoint | None:
        saved = checkpoint.load_newest(self._run, partial(self._set_aside, "An older one is used"))
        if self._run.best.exists():
            try:
                arrays, state = checkpoint.load(self._run.best)
                self.best = self._saved_best = Checkpoint(arrays, formats.upgraded_best(state))
                self._is_best_inherited = True
                if tasks.number_of(self.best) != self._settings.run.task:
                    self.begin_task(self._settings)  # The last server died before it could.
            except checkpoint.DamagedCheckpoint as error:
                self._set_aside("The best from now on takes its place", self._run.best, str(error))
        if not saved:
            return None
        self._saved_steps, self._due = saved.state["steps"], time.monotonic() + self._interval
        return tasks.to_go_on_from(self._run, saved, self._settings)

    @property
    def record(self) -> float | None:
        """What a training score must beat. None if `best` rests on too few episodes."""
        state = self.best.state if self.best else {}
        record: float | None = state.get("evaluation", state.get("merit"))
        return record

    def is_best(self, merit: float | None) -> bool:
        """By the training score, less what luck may have added."""
        is_evaluated = bool(self.best and "evaluation" in self.best.state)
        if self._settings.run.evaluate_every and (self._is_best_inherited or is_evaluated):
            return False
        # Of equal ones the first stays, since the last is the one just before a collapse.
        return self.record is None or (merit is not None and merit > self.record)

    def take_evaluated(self, snapshot: Checkpoint) -> None:
        state = self.best.state if self.best else {}
        is_again = state.get("steps") == snapshot.state["steps"]
        if is_again or snapshot.state["evaluation"] >= state.get("evaluation", -float("inf")):
            self.best = snapshot

    def begin_task(self, settings: Settings) -> None:
        """The last task's best is written, and set aside."""
        best = self.best
        self._settings, self.best, self._is_best_inherited = settings, None, False

        def set_aside() -> None:
            if best:
                self._saved_best = None
                checkpoint.write(self._run.best, best)
                tasks.set_best_aside(self._run, tasks.number_of(best))

        self._disk.submit(set_aside)

    def is_due(self, steps: int) -> bool:
        if self._failure:
            self._warn(f"{self._failure}; the last good one is kept, and we will retry", "saving")
            self._failure, self._due = None, min(self._due, time.monotonic() + RETRY_SECONDS)
        return not self._is_saving and steps > self._saved_steps and time.monotonic() >= self._due

    def save_soon(self, snapshot: Checkpoint) -> None:
        self._is_saving, self._due = True, time.monotonic() + self._interval
        self._disk.submit(partial(self._save, snapshot))

    def keep_if_due(self, before: int, steps: int, snapshot: Callable[[], Checkpoint]) -> None:
        """For `--keep-every`, as the count of steps moves on."""
        if (every := self._settings.run.keep_every) and steps // every > before // every:
            job = partial(
                self._keep, snapshot(), range(before // every * every + every, steps + 1, every)
            )
            if not self._disk.submit(job):  # It is better to wait for the disk than to leave a gap.
                self._disk.drain()
                self._disk.submit(job)

    def save_now(self, snapshot: Checkpoint) -> None:
        self._disk.drain()
        self._save(snapshot)
        if self._failure:
            raise RunError(self._failure)
        print(f"ps saved step {self._saved_steps:,}")

    def close(self) -> None:
        self._disk.close(0)

    def _save(self, snapshot: Checkpoint) -> None:
        try:
            checkpoint.save(self._run, snapshot)
            if (best := self.best) and best is not self._saved_best:
                checkpoint.write(self._run.best, best)
                self._saved_best = best
            self._saved_steps, self._failure = snapshot.state["steps"], None
        except (OSError, RunError) as error:
            self._failure = f"cannot save a checkpoint: {getattr(error, 'strerror', error)}"
        self._is_saving = False

    def _keep(self, snapshot: Checkpoint, marks: range) -> None:
        try:
            checkpoint.keep(self._run, snapshot, marks)
        except (OSError, RunError) as error:
            self._failure = f"cannot keep a checkpoint: {getattr(error, 'strerror', error)}"

    def _set_aside(self, outcome: str, path: Path, reason: str) -> None:
        """Under this name it is neither loaded again nor deleted as old."""
        kept = path.with_name(f"{path.name}.damaged")
        with contextlib.suppress(OSError):
            path.replace(kept)
        self._warn(f"{path.name} is damaged: {reason}. {outcome}; see {kept}", path.name)
