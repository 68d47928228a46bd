"""`fit`'s `on_progress`: calling it about once a second, and hearing when it has had enough."""

import contextlib
import time
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, TextIO

import msgspec

from a3c_trainer.launch import changes
from a3c_trainer.logdir.rundir import RunDir
from a3c_trainer.supervisor import link
from a3c_trainer.supervisor.status import Status

SECONDS = 1.0
REASON = "stopped by on_progress"


class Progress(SimpleNamespace):
    """What `on_progress` gets. Its attributes are those of `a3c status --json`."""

    __slots__ = ("_run",)  # So that `vars` has only those.
    _run: RunDir

    def set(self, **settings: Any) -> None:
        """As `a3c set`. Once the run has ended, it does nothing."""
        with contextlib.suppress(link.NotLive):
            changes.request(self._run, settings)


class Watcher:
    def __init__(self, run: RunDir, on_progress: Callable[[Any], object] | None) -> None:
        """Make it before the launch, so that it takes no earlier one for ours."""
        self.error: BaseException | None = None  # It waits until the run has saved and ended.
        self.has_had_enough = False
        self._run, self._on_progress, self._earlier = run, on_progress, run.read_launch()
        self.output: TextIO | None = None  # For its prints, where the run has taken sys.stdout.
        self._due = 0.0

    @property
    def is_due(self) -> bool:
        return bool(self._on_progress) and not self.has_had_enough and time.monotonic() > self._due

    def show(self, status: Status) -> None:
        if not self._on_progress or self.has_had_enough:
            return
        try:
            progress = Progress(**status.public())
            progress._run = self._run
            with (
                contextlib.redirect_stdout(self.output) if self.output else contextlib.nullcontext()
            ):
                answer = self._on_progress(progress)
            self.has_had_enough = answer is not None and not answer  # NumPy has a False too.
        except Exception as error:
            self.error, self.has_had_enough = error, True
        self._due = time.monotonic() + SECONDS

    def follow(self) -> None:
        """Follow a run in other processes. Call this often."""
        if not (self.is_due or self.has_had_enough):
            return
        launch = self._run.read_launch()
        if not launch or launch == self._earlier:
            return
        if not self.has_had_enough and (answer := link.ask(launch.supervisor_socket, "status")):
            status = msgspec.convert(answer["status"], Status)
            if not status.has_ended:
                self.show(status)
        if self.has_had_enough:
            link.ask(launch.supervisor_socket, "stop", reason=REASON)
