"""The supervisor of the run's own machine: it also answers commands, and ends the run."""

import os
import signal
import time
from collections.abc import Callable
from typing import Any

import msgspec

from a3c_trainer.errors import RunError, UsageError
from a3c_trainer.logdir.rundir import Launch, RunDir
from a3c_trainer.settings.fields import flag_of
from a3c_trainer.settings.memory import require_memory
from a3c_trainer.settings.scopes import LIVE
from a3c_trainer.supervisor import processes
from a3c_trainer.supervisor.guests import Report
from a3c_trainer.supervisor.journal import Journal
from a3c_trainer.supervisor.launchers import Tmux
from a3c_trainer.supervisor.link import ENDED, Link, Message
from a3c_trainer.supervisor.member import Member
from a3c_trainer.supervisor.status import ProcessStatus
from a3c_trainer.supervisor.supervisor import Supervisor
from a3c_trainer.system import inheritance

FAREWELL_SECONDS = 3.0  # For other machines to hear that the run is over.


class RunSupervisor(Supervisor):
    def __init__(self, run: RunDir, launch: Launch, tmux: Tmux | None) -> None:
        """In `tmux`, it stays when the run has ended by itself, until told to stop."""
        super().__init__(run, launch, tmux)
        self._journal = Journal(run, launch, lambda: [*self._members.values()])
        self._guests, self.status = self._journal.guests, self._journal.status
        self.status.tmux_session = tmux.session if tmux else None
        self._lingers = tmux is not None
        self._is_hurried = False
        self._informed: Link | None = None  # The server that has the current settings.

    def _begin(self) -> None:
        for loss in inheritance.losses:
            self._journal.warn(loss)
        self._follow_settings()

    def _follow_settings(self) -> None:
        self._set_members(processes.process_names(self._settings.run))
        if self._settings.run.mode == "ray":
            self._guests.reserve(processes.worker_names(self._settings.run))

    def _tell(self, text: str, traceback: str = "") -> None:
        self._journal.tell(text, traceback)

    def _keep_in_touch(self, was_away: bool) -> None:
        if was_away:
            self._guests.forgive_silence()
        self._guests.check(self._settings.run.hang_timeout)
        self._journal.publish()

    def _on_signal(self, signum: int) -> None:
        if signum == signal.SIGINT and self._interrupted:
            self._is_hurried = True  # The second Ctrl-C waits for nothing.
        self._lingers = False
        super()._on_signal(signum)

    def _leave(self, state: str, reason: str) -> None:
        """End the run, and do not stay afterwards."""
        self._lingers = False
        self._conclude(state, reason)

    def _answer(self, link: Link, message: Message) -> None:
        match message["kind"]:
            case "report":
                self._journal.take_report(message["report"])
                if link is not self._informed:  # A new server may have just missed a change.
                    self._informed = link
                    link.send("set", settings=self._settings.flat())
            case "set":
                self._change(message["values"])
                names = [flag_of(name) for name in message["values"] if name in LIVE]
                self._tell(f"changed {', '.join(names) or 'nothing'} on request")
                link.send("done")
            case "notice":
                self._journal.warn(message["text"])
            case "tensorboard":
                self.status.tensorboard = message["url"]
            case "status":
                link.send("status", status=self._journal.refresh())
            case "stop":
                self._leave("stopped", message.get("reason", "stopped by `a3c stop`"))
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
            case _:
                super()._answer(link, message)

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
        self._tell(f"restarting {name} on request")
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
            raise UsageError(f"{ENDED} ({self._outcome[1]})")

    def _scale(self, workers: int) -> None:
        self._require_training()
        settings = self._settings.replace(num_workers=workers)
        settings.require_remotes_fit()
        if (
            settings.run.evaluate_every
            and self._settings.beside_the_workers().env.remotes
            and not settings.beside_the_workers().env.remotes
        ):
            raise UsageError("the last of --remotes is in use for --evaluate-every")
        if workers > self._settings.run.num_workers and settings.run.mode != "ray":
            require_memory(settings.run, more_workers=workers - self._settings.run.num_workers)
        self._change({"num_workers": workers})
        self._follow_settings()
        self._tell(f"scaled to {workers} workers")

    def _change(self, values: dict[str, Any]) -> None:
        self._require_training()
        self._settings = self._run.change_settings(self._settings, values, self.status.steps)
        self._informed = None

    def _judge(self) -> None:
        server, workers = self._members["ps"], self._workers
        vital: list[str] = [name for name in ("ps", "learner", "ray") if name in self._members]
        is_starting = self.status.state == "starting"
        if self._settings.run.listen and ("ray" in vital or is_starting):
            vital.append("gate")  # Otherwise the workers here can go on without it.
        if not self._has_log_dir():
            self._leave("failed", f"the log directory {self._run} was deleted or moved")
        elif not os.path.exists(self._launch.supervisor_socket):
            self._leave("failed", f"the run's sockets in {self._launch.sockets} were deleted")
        elif self._journal.limit_met or server.state == "finished":
            limit = self._journal.limit_met or "it reached its limit"
            casualty = next((worker for worker in workers if worker.last_error), None)
            if casualty and is_starting:
                self._fail_with(casualty, f"{limit} before any update, and {casualty.name} died")
            self._conclude("finished", limit)
        elif failed := [name for name in vital if self._members[name].state == "failed"]:
            self._fail_with(self._members[failed[0]], f"{failed[0]} failed")
        elif all(worker.state == "failed" for worker in workers) and not self._guests.may_work:
            first = workers[0] if workers else self._guests.processes[0]
            self._fail_with(first, f"every worker has failed, such as {first.name}")
        elif is_starting:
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
            self.status.traceback = member.last_death["traceback"]
        self._lingers &= self.status.state != "starting"
        self._conclude("failed", f"{what}: {member.last_error}")

    def _finish(self) -> int:
        self._end_training()
        while self._lingers and self._has_log_dir():
            self._turn()
        return RunError.exit_code if self.status.state == "failed" else super()._finish()

    def _end_training(self) -> None:
        """Wait for the final checkpoint and the workers' end, then say how the run went."""
        began = time.monotonic()
        self._turn_while(lambda: self._guests.are_listening, began + FAREWELL_SECONDS)
        trainers = [member for member in self._members.values() if member.name != "tb"]
        if gate := self._members.get("gate"):
            gate.dismiss()
        deadline = began + processes.SERVER_GRACE + 2
        self._turn_while(lambda: any(member.is_live for member in trainers), deadline)
        self._end_fork_server()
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

    def _turn_while(self, condition: Callable[[], bool], deadline: float) -> None:
        while condition() and time.monotonic() < deadline and not self._is_hurried:
            self._turn()

    def _shut_down(self) -> None:
        super()._shut_down()
        for member in self._members.values():
            member.conclude(self.status.state)
        self._journal.close()
