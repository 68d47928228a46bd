"""What the supervisor tells: its log, the live view and status.json."""

import os
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import msgspec

from a3c_trainer.logdir.rundir import Launch, RunDir
from a3c_trainer.supervisor import deaths, processes, status, view
from a3c_trainer.supervisor.guests import Guests
from a3c_trainer.supervisor.member import Member
from a3c_trainer.supervisor.status import ProcessStatus, Status
from a3c_trainer.system.background import Background

PUBLISH_SECONDS = 0.5
REMIND_SECONDS = 300.0


class Journal:
    def __init__(self, run: RunDir, launch: Launch, members: Callable[[], list[Member]]) -> None:
        self.status = status.last_written(run)  # The launcher has put the resumed counts there.
        self.status.supervisor = processes.identify(os.getpid())
        self.guests = Guests(self.tell, self.warn)
        self.limit_met: str | None = None
        self._run, self._launch, self._members = run, launch, members
        self._settings = run.read_settings()
        self._workers: dict[str, dict[str, int]] = {}
        self._log = run.open_output("supervisor")
        self._disk = Background()
        self._view = view.View()
        self._published_at = self._reported_at = 0.0
        self._reminder = "", 0.0
        self._written: dict[str, Any] = {}

    def tell(self, text: str, traceback: str = "") -> None:
        # That fails the launch, which then shows the error. Once is enough.
        if not (self.status.state == "starting" and deaths.is_exception(traceback)):
            self._view.say(view.dated(text))
        self._disk.write(self._log, view.log_entry(text, traceback))

    def warn(self, text: str) -> None:
        self.tell(f"warning: {text}")
        self.status.warn(text)

    def remind(self, text: str) -> None:
        """A warning of something that lasts, of which we hear again and again."""
        last_text, told_at = self._reminder
        if text != last_text or time.monotonic() - told_at > REMIND_SECONDS:
            self._reminder = text, time.monotonic()
            self.warn(text)

    def take_report(self, report: dict[str, Any]) -> None:
        """Take in the parameter server's counts."""
        self._reported_at = time.monotonic()
        self._workers, self.limit_met = report["workers"], report["limit_met"]
        before = self.status.state
        for line in self.status.take_report(report):
            self.tell(line)
        if self.status.state != before:
            self.tell("training is under way")

    def refresh(self) -> Status:
        members = self._members()
        described = [*(member.describe() for member in members), *self.guests.processes]
        self.status.processes = list(map(self._counted, described))
        # An address at which nothing will answer is worse than none.
        states = {member.name: member.state for member in members}
        is_open = states.get("gate") not in ("failed", "stopped") and not self.status.has_ended
        self.status.listen = self._settings.run.listen if is_open else None
        if states.get("tb") in ("failed", "stopped"):
            self.status.tensorboard = None
        self.status.identities = [one for member in members for one in member.identities()]
        if not self.status.has_ended and not self.limit_met:
            self.status.seconds = self._launch.seconds_before + self._launch.elapsed()
            if time.monotonic() - self._reported_at > 2:
                self.status.steps_per_second = 0.0
        return self.status

    def publish(self, now: bool = False) -> None:
        if not now and time.monotonic() - self._published_at < PUBLISH_SECONDS:
            return
        self._published_at = time.monotonic()
        record = msgspec.to_builtins(self.refresh())
        if record != self._written:
            self._written = record
            self._disk.submit(partial(status.write, self._run, record))
        self._view.show(self.status, self._settings)

    def conclude(self, state: str, reason: str) -> None:
        for line in self.status.conclude(state, reason):
            self.tell(line)
        if state == "failed":  # The caller prints that, once, on standard error.
            self._disk.write(self._log, f"the run failed: {reason}\n".encode(errors="replace"))
        else:
            steps, warning = self.status.steps, self.status.brief_warning
            self.tell(f"{state} at {steps:,} steps: {reason}{warning}")
        self.publish(now=True)

    def close(self) -> None:
        self.status.tensorboard = self.status.tmux_session = None
        self.publish(now=True)
        self._disk.drain(5)
        self._view.close()

    def _counted(self, process: ProcessStatus) -> ProcessStatus:
        counts = self._workers.get(process.name, {})
        if process.name == "ps":
            counts = {"steps": self.status.steps, "updates": self.status.updates}
        return msgspec.structs.replace(process, **counts)
