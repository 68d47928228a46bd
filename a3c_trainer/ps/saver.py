"""When the server saves, without ever waiting for the disk, and what it says if it cannot."""

import contextlib
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from a3c_trainer.errors import RunError
from a3c_trainer.logdir import checkpoint
from a3c_trainer.logdir.checkpoint import Checkpoint
from a3c_trainer.logdir.rundir import RunDir
from a3c_trainer.settings.groups import SCORE_EPISODES, Run
from a3c_trainer.system.background import Background

RETRY_SECONDS = 5.0


class Saver:
    def __init__(self, run: RunDir, settings: Run, warn: Callable[[str, str], None]) -> None:
        self._run, self._interval, self._warn = run, settings.checkpoint_every, warn
        self._is_evaluating = bool(settings.evaluate_every)
        self._disk = Background()
        self._is_saving = False
        self._failure: str | None = None
        self._saved_steps = -1
        self._due = 0.0
        self._best: Checkpoint | None = None
        self._saved_best: Checkpoint | None = None

    def restore(self) -> Checkpoint | None:
        saved = checkpoint.load_newest(self._run, self._set_aside)
        if saved:
            self._saved_steps = saved.state["steps"]
            self._due = time.monotonic() + self._interval
            with contextlib.suppress(checkpoint.DamagedCheckpoint):
                self._best = self._saved_best = checkpoint.load(self._run.best)
        return saved

    def is_best(self, counts: dict[str, Any]) -> bool:
        """A score of too few episodes may be luck, so it gives way to any later one."""
        if self._is_evaluating and self._best and "evaluation" in self._best.state:
            return False
        if not self._best or len(self._best.state["scores"]) < SCORE_EPISODES:
            return True
        is_full = len(counts["scores"]) == SCORE_EPISODES
        return is_full and bool(counts["score"] >= self._best.state["score"])

    def take_evaluated(self, snapshot: Checkpoint) -> None:
        record = self._best.state.get("evaluation") if self._best else None
        if record is None or snapshot.state["evaluation"] >= record:
            self.keep_best(snapshot)

    def keep_best(self, snapshot: Checkpoint) -> None:
        """It is written with the next checkpoint."""
        self._best = snapshot

    def is_due(self, steps: int) -> bool:
        if self._failure:
            self._warn(f"{self._failure}; the last good one is kept, and we will retry", "saving")
            self._failure, self._due = None, min(self._due, time.monotonic() + RETRY_SECONDS)
        return not self._is_saving and steps > self._saved_steps and time.monotonic() >= self._due

    def save_soon(self, snapshot: Checkpoint) -> None:
        self._is_saving, self._due = True, time.monotonic() + self._interval
        self._disk.submit(partial(self._save, snapshot))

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
            if (best := self._best) and best is not self._saved_best:
                checkpoint.write(self._run.best, best)
                self._saved_best = best
            self._saved_steps, self._failure = snapshot.state["steps"], None
        except (OSError, RunError) as error:
            self._failure = f"cannot save a checkpoint: {getattr(error, 'strerror', error)}"
        self._is_saving = False

    def _set_aside(self, path: Path, reason: str) -> None:
        """Under this name it is neither loaded again nor deleted as old."""
        kept = path.with_name(f"{path.name}.damaged")
        with contextlib.suppress(OSError):
            path.replace(kept)
        self._warn(f"{path.name} is damaged: {reason}. An older one is used; see {kept}", path.name)
