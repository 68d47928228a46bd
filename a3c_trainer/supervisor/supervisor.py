"""The supervisor: it keeps every process of a run going, tells what happens, and ends the run."""

import os
import shutil
import signal
import time
from typing import Any

import msgspec

from a3c_trainer.errors import INTERRUPTED, RunError, UsageError
from a3c_trainer.logdir.rundir import Launch, RunDir
from a3c_trainer.supervisor import processes
from a3c_trainer.supervisor.group import ProcessGroup
from a3c_trainer.supervisor.guests import Report
from a3c_trainer.supervisor.journal import Journal
from a3c_trainer.supervisor.launchers import Launcher
from a3c_trainer.supervisor.link import Link, Message
from a3c_trainer.supervisor.member import Member
from a3c_trainer.supervisor.status import ProcessStatus, Status
from a3c_trainer.system import inheritance

FAREWELL_SECONDS = 3.0  # For other machines to hear that the run is over.


class Supervisor:
    def __init__(
        self, run: RunDir, launch: Launch, launcher: Launcher, session: str | None = None
    ) -> None:
        """With a tmux `session`, it stays when the run has ended by itself, until told to stop."""
        self._run, self._launch = run, launch
        self._settings = run.read_settings()
        self._journal = Journal(run, launch, session, lambda: [*self._members.values()])
        self._group = ProcessGroup(run, launch, launcher, self._journal.tell, self._answer)
        self._guests = self._journal.guests
        self._outcome: tuple[str, str] | None = None  # The run's last state, and the reason.
        self._deadline = 0.0  # For all processes to be gone, once the outcome is known.
        self._lingers = session is not None
        self._signals: list[int] = []
        self._interrupted = False

    def run(self) -> Status:
        processes.handle_endings(lambda signum, _: self._signals.append(signum))
        for loss in inheritance.losses:
            self._journal.warn(loss)
        self._set_members()
        try:
            while not self._outcome:
                self._turn()
                self._judge()
            self._end_training()
            while self._lingers and self._has_log_dir():
                self._turn()
        finally:
            self._group.shut_down(self._journal.status.state)
            shutil.rmtree(self._launch.sockets, ignore_errors=True)
            self._journal.close()
        return self._journal.status

    def exit_code(self) -> int:
        if self._journal.status.state == "failed":
            return RunError.exit_code
        return INTERRUPTED if self._interrupted else 0

    @property
    def _members(self) -> dict[str, Member]:
        return self._group.members

    def _set_members(self) -> None:
        self._group.set_members(processes.process_names(self._settings.run))
        if self._settings.run.mode == "ray":
            self._guests.reserve(processes.worker_names(self._settings.run))

    def _turn(self) -> None:
        while self._signals:
            self._on_signal(self._signals.pop(0))
        if self._group.turn(self._settings.run.hang_timeout):
            self._guests.forgive_silence()
        self._guests.check(self._settings.run.hang_timeout)
        self._journal.publish()

    def _on_signal(self, signum: int) -> None:
        if signum == signal.SIGINT and self._interrupted:
            self._deadline = 0.0  # The second Ctrl-C waits for nothing.
        elif not self._outcome:
            self._interrupted = True
        self._stop(f"stopped by {signal.Signals(signum).name}")

    def _stop(self, reason: str) -> None:
        self._lingers = False
        self._conclude("stopped", reason)

    def _answer(self, link: Link, message: Message) -> None:
        match message["kind"]:
            case "hello":
                self._group.attach(self._member(message["name"]), link, message)
            case "report":
                self._journal.take_report(message["report"])
            case "notice":
                self._journal.warn(message["text"])
            case "tensorboard":
                self._journal.status.tensorboard = message["url"]
            case "status":
                link.send("status", status=self._journal.refresh())
            case "stop":
                self._stop(message.get("reason", "stopped by `a3c stop`"))
                link.send("done")
            case "restart":
                link.send("done", starts=self._restart(message["name"]))
            case "scale":
                self._scale(message["workers"])
                link.send("done")
            case "guest":
                reply = self._answer_host(message["request"], message["address"])
                link.send("guest", peer=message["peer"], reply=reply)
            case "seats":
                states = {guest.name: guest.state for guest in self._guests.processes}
                names = processes.worker_names(self._settings.run)
                link.send("seats", states={name: states[name] for name in names})
            case "placement" if not self._outcome:
                self._guests.take_placement(message["name"], message["state"], message["cause"])
            case "shortage":
                self._journal.remind(message["text"])

    def _answer_host(self, request: dict[str, Any], address: str) -> dict[str, Any]:
        launch, settings = self._launch, self._settings
        try:
            if request.get("kind") == "knock":
                self._require_training()
                reply = {"run": launch.run_id, "launch": launch.number}
                return {"kind": "knock", "settings": settings.flat(), **reply}
            report = msgspec.convert(request, Report)
            if report.run != launch.run_id:
                raise UsageError("the run has been launched anew since this machine joined it")
            if self._outcome:
                if report.is_leaving:
                    self._guests.dismiss(report.token, self._outcome[0])
                return {"kind": "report", "ended": self._outcome}
            orders = self._guests.take_report(report, address)
        except (UsageError, msgspec.ValidationError) as error:
            return {"refusal": str(error)}
        everybody = settings.run.num_workers + self._guests.joined
        return {"kind": "report", "num_workers": everybody, **orders}

    def _restart(self, name: str) -> int:
        """Returns how many starts it has had."""
        self._require_training()
        if (starts := self._guests.restart(name)) is None:
            member = self._member(name)
            member.restart()
            starts = member.starts
        self._journal.tell(f"restarting {name} on request")
        return starts

    def _member(self, name: str) -> Member:
        self._require_training()
        if any(guest.name == name for guest in self._guests.processes):
            raise UsageError(f"{name} runs on another machine: use `a3c restart`")
        if name not in self._members:
            raise UsageError(
                f"the run has no process {name!r}: it has ps and {self._settings.run.num_workers} "
                "workers, from w-0 up (`a3c scale` adds more)"
            )
        return self._members[name]

    def _require_training(self) -> None:
        if self._outcome:
            raise UsageError(f"the run has ended ({self._outcome[1]})")

    def _scale(self, workers: int) -> None:
        self._require_training()
        settings = self._settings.replace(num_workers=workers)
        settings.require_remotes_fit()
        its_remotes = [
            one.beside_the_workers().env.remotes
            for one in (self._settings, settings)
            if one.run.evaluate_every
        ]
        if its_remotes and its_remotes[0] and not its_remotes[1]:
            raise UsageError("the last of --remotes is in use for --evaluate-every")
        if workers > self._settings.run.num_workers and settings.run.mode != "ray":
            settings.run.require_memory(more_workers=workers - self._settings.run.num_workers)
        try:
            self._run.write_settings(settings)
            self._run.record_changes(self._settings, settings, self._journal.status.steps)
        except OSError as error:
            raise RunError(f"cannot write {self._run.config}: {error.strerror}") from None
        self._settings = settings
        self._set_members()
        self._journal.tell(f"scaled to {workers} workers")

    def _judge(self) -> None:
        """Decide whether the run is over."""
        server, workers = self._members["ps"], self._group.workers
        vital: list[str] = [name for name in ("ps", "learner", "ray") if name in self._members]
        if self._settings.run.listen and (
            "ray" in vital or self._journal.status.state == "starting"
        ):
            vital.append("gate")  # Otherwise the workers here can go on without it.
        if not self._has_log_dir():
            self._lingers = False
            self._conclude("failed", f"the log directory {self._run} was deleted or moved")
        elif not os.path.exists(self._launch.supervisor_socket):
            self._lingers = False
            self._conclude("failed", f"the run's sockets in {self._launch.sockets} were deleted")
        elif self._journal.limit_met or server.state == "finished":
            limit = self._journal.limit_met or "it reached its limit"
            casualty = next((worker for worker in workers if worker.last_error), None)
            if casualty and self._journal.status.state == "starting":
                self._fail_with(casualty, f"{limit} before any update, and {casualty.name} died")
            self._conclude("finished", limit)
        elif failed := [name for name in vital if self._members[name].state == "failed"]:
            self._fail_with(self._members[failed[0]], f"{failed[0]} failed")
        elif all(worker.state == "failed" for worker in workers) and not self._guests.may_work:
            first = workers[0] if workers else self._guests.processes[0]
            self._fail_with(first, f"every worker has failed, such as {first.name}")
        elif self._journal.status.state == "starting":
            for member in (*map(self._members.__getitem__, vital), *workers):
                if member.raised:
                    self._fail_with(member, f"{member.name} failed at start-up")
            is_late = self._launch.elapsed() > self._settings.run.hang_timeout
            if is_late and all(w.is_stranded for w in workers) and not self._guests.may_work:
                self._fail_with(workers[0], "no worker has a remote that works")

    def _has_log_dir(self) -> bool:
        try:
            return self._run.path.stat().st_ino == self._launch.inode and self._run.config.exists()
        except OSError as error:  # A network disk's passing error is not a deletion.
            return not isinstance(error, FileNotFoundError | NotADirectoryError)

    def _fail_with(self, member: Member | ProcessStatus, what: str) -> None:
        if not self._outcome and member.last_death:
            self._journal.status.traceback = member.last_death["traceback"]
        self._lingers &= self._journal.status.state != "starting"
        self._conclude("failed", f"{what}: {member.last_error}")

    def _conclude(self, state: str, reason: str) -> None:
        if not self._outcome:
            self._outcome = state, reason
            self._deadline = time.monotonic() + processes.SERVER_GRACE + 2
            for member in self._members.values():
                if member.name not in ("tb", "gate"):
                    member.dismiss()

    def _end_training(self) -> None:
        """Wait for the final checkpoint and the workers' end, then say how the run went."""
        farewell = time.monotonic() + FAREWELL_SECONDS
        while self._guests.are_listening and time.monotonic() < min(farewell, self._deadline):
            self._turn()
        trainers = [member for member in self._members.values() if member.name != "tb"]
        if gate := self._members.get("gate"):
            gate.dismiss()
        while any(member.is_live for member in trainers) and time.monotonic() < self._deadline:
            self._turn()
        self._group.end_fork_server()
        assert self._outcome
        state, reason = self._outcome
        server = self._members["ps"]
        if state != "failed" and server.state == "failed":
            state, reason = "failed", f"{reason}, but with no final checkpoint: {server.last_error}"
        elif server.is_live:
            reason += ", without waiting for the final checkpoint"
        for member in trainers:
            if member.is_live:
                member.kill()
            member.conclude(state)
        self._guests.conclude(state)
        self._journal.conclude(state, reason)
