"""The supervisor: it keeps every process of a run going, tells what happens, and ends the run."""

import dataclasses
import os
import selectors
import shutil
import signal
import socket
import time

from a3c_trainer import machine
from a3c_trainer.cluster import processes
from a3c_trainer.cluster.journal import Journal
from a3c_trainer.cluster.launchers import Launcher
from a3c_trainer.cluster.link import Link, Message
from a3c_trainer.cluster.member import Allowance, Member
from a3c_trainer.cluster.processes import Identity
from a3c_trainer.cluster.status import Status
from a3c_trainer.errors import INTERRUPTED, RunError, UsageError
from a3c_trainer.rundir import Launch, RunDir

TICK_SECONDS = 0.1
GAP_SECONDS = 1.0  # A longer turn of the loop means that we were frozen or suspended ourselves.


class Supervisor:
    def __init__(
        self, run: RunDir, launch: Launch, launcher: Launcher, session: str | None = None
    ) -> None:
        """With a tmux `session`, it stays when the run has ended by itself, until told to stop."""
        self._run, self._launch, self._launcher = run, launch, launcher
        self._settings = run.read_settings()
        self._cpus = machine.usable_cpus()
        self._journal = Journal(run, launch, session)
        self._members: dict[str, Member] = {}
        self._retired: dict[str, Member] = {}  # Scaled away. They keep their count of starts.
        self._outcome: tuple[str, str] | None = None  # The run's last state, and the reason.
        self._deadline = 0.0  # For all processes to be gone, once the outcome is known.
        self._lingers = session is not None
        self._signals: list[int] = []
        self._interrupted = False
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(launch.supervisor_socket)
        self._listener.listen(socket.SOMAXCONN)
        self._selector = selectors.DefaultSelector()
        self._selector.register(self._listener, selectors.EVENT_READ)
        self._links: dict[Link, Member | None] = {}
        self._turn_ended = time.monotonic()

    def run(self) -> Status:
        processes.handle_endings(lambda signum, _: self._signals.append(signum))
        self._enlist()
        try:
            while not self._outcome:
                self._turn()
                self._judge()
            self._end_training()
            while self._lingers and self._has_log_dir():
                self._turn()
        finally:
            self._end_everything()
        return self._journal.status

    def exit_code(self) -> int:
        if self._journal.status.state == "failed":
            return RunError.exit_code
        return INTERRUPTED if self._interrupted else 0

    def _enlist(self) -> None:
        """Make the members those that the settings ask for."""
        names = processes.process_names(self._settings)
        for name in self._members.keys() - names:
            self._retired[name] = self._members[name]
            self._retired[name].dismiss()
            self._retired[name].release_keepers()
        for name in set(names) - self._members.keys():
            self._members[name] = Member(name, self._spawn_keeper, self._journal.tell)
            if name in self._retired:
                self._members[name].starts = self._retired[name].starts  # For fresh seeds.
        self._members = {name: self._members[name] for name in names}

    def _spawn_keeper(self, name: str) -> Identity | None:
        return self._launcher.spawn(name, processes.a3c_command("_keep", str(self._run), name))

    def _turn(self) -> None:
        ready = self._selector.select(TICK_SECONDS)
        if time.monotonic() - self._turn_ended > GAP_SECONDS:
            for member in self._members.values():
                member.forgive_silence()
        self._turn_ended = time.monotonic()
        allowance = Allowance.under_load(
            self._settings.hang_timeout, self._settings.num_workers, self._cpus
        )
        while self._signals:
            self._on_signal(self._signals.pop(0))
        for key, _ in ready:
            if isinstance(key.fileobj, Link):
                self._serve(key.fileobj, allowance)
            else:
                link = Link(self._listener.accept()[0])
                self._links[link] = None
                self._selector.register(link, selectors.EVENT_READ)
        for member in self._members.values():
            member.check(allowance)
        for link in self._links:
            link.flush()
        self._journal.publish(self._members.values(), self._settings)

    def _on_signal(self, signum: int) -> None:
        if signum == signal.SIGINT and self._interrupted:
            self._deadline = 0.0  # The second Ctrl-C waits for nothing.
        elif not self._outcome:
            self._interrupted = True
        self._stop(f"stopped by {signal.Signals(signum).name}")

    def _stop(self, reason: str) -> None:
        self._lingers = False
        self._conclude("stopped", reason)

    def _serve(self, link: Link, allowance: Allowance) -> None:
        for message in link.receive():
            if member := self._links[link]:
                member.handle(link, message, allowance)
                continue
            try:
                self._answer(link, message)
            except (RunError, KeyError, TypeError) as error:
                link.send("refuse", text=str(error))
        if link.closed:
            member = self._links.pop(link)
            if member and link in member.keepers:
                member.detach(link)
            self._selector.unregister(link)
            link.close()

    def _answer(self, link: Link, message: Message) -> None:
        match message["kind"]:
            case "hello":
                member = self._member(message["name"])
                member.attach(link, tuple(message["keeper"]), message["by_hand"])
                self._links[link] = member
            case "report":
                self._journal.take_report(message["report"])
            case "notice":
                self._journal.warn(message["text"])
            case "tensorboard":
                self._journal.status.tensorboard = message["url"]
            case "status":
                status = self._journal.refresh(self._members.values())
                link.send("status", status=dataclasses.asdict(status))
            case "stop":
                self._stop("stopped by `a3c stop`")
                link.send("done")
            case "restart":
                member = self._member(message["name"])
                member.restart()
                self._journal.tell(f"restarting {member.name} on request")
                link.send("done", starts=member.starts)
            case "scale":
                self._scale(message["workers"])
                link.send("done")

    def _member(self, name: str) -> Member:
        self._require_training()
        if name not in self._members:
            raise UsageError(
                f"the run has no process {name!r}: it has ps and {self._settings.num_workers} "
                "workers, from w-0 up (`a3c scale` adds more)"
            )
        return self._members[name]

    def _require_training(self) -> None:
        if self._outcome:
            raise UsageError(f"the run has ended ({self._outcome[1]})")

    def _scale(self, workers: int) -> None:
        self._require_training()
        settings = dataclasses.replace(self._settings, num_workers=workers)
        settings.require_remotes_fit()
        if workers > self._settings.num_workers:
            machine.require_memory(workers - self._settings.num_workers, besides=0)
        try:
            self._run.write_settings(settings)
        except OSError as error:
            raise RunError(f"cannot write {self._run.config}: {error.strerror}") from None
        self._settings = settings
        self._enlist()
        self._journal.tell(f"scaled to {workers} workers")

    def _judge(self) -> None:
        """Decide whether the run is over."""
        server = self._members["ps"]
        workers = [m for m in self._members.values() if processes.is_worker(m.name)]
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
        elif server.state == "failed":
            self._fail_with(server, "ps failed")
        elif all(worker.state == "failed" for worker in workers):
            self._fail_with(workers[0], f"every worker has failed, such as {workers[0].name}")
        elif self._journal.status.state == "starting":
            for member in (server, *workers):
                if member.raised:
                    self._fail_with(member, f"{member.name} failed at start-up")
            is_late = self._launch.elapsed() > self._settings.hang_timeout
            if is_late and all(worker.is_stranded for worker in workers):
                self._fail_with(workers[0], "no worker has a remote that works")

    def _has_log_dir(self) -> bool:
        try:
            return self._run.path.stat().st_ino == self._launch.inode and self._run.config.exists()
        except OSError as error:  # A network disk's passing error is not a deletion.
            return not isinstance(error, FileNotFoundError | NotADirectoryError)

    def _fail_with(self, member: Member, what: str) -> None:
        if not self._outcome and member.last_death:
            self._journal.status.traceback = member.last_death["traceback"]
        self._lingers &= self._journal.status.state != "starting"
        self._conclude("failed", f"{what}: {member.last_error}")

    def _conclude(self, state: str, reason: str) -> None:
        if not self._outcome:
            self._outcome = state, reason
            self._deadline = time.monotonic() + processes.SERVER_GRACE + 2
            for member in self._members.values():
                if member.name != "tb":
                    member.dismiss()

    def _end_training(self) -> None:
        """Wait for the final checkpoint and the workers' end, then say how the run went."""
        trainers = [member for member in self._members.values() if member.name != "tb"]
        while any(member.is_live for member in trainers) and time.monotonic() < self._deadline:
            self._turn()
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
        self._journal.conclude(state, reason, self._members.values(), self._settings)

    def _end_everything(self) -> None:
        members = [*self._members.values(), *self._retired.values()]
        identities = [identity for member in members for identity in member.identities()]
        for member in members:
            member.dismiss()
            member.release_keepers()
        self._listener.close()
        if processes.wait_until_gone(identities, processes.WORKER_GRACE + 2):
            for member in members:
                member.kill()
            processes.wait_until_gone(identities, 2)
        for member in members:
            member.conclude(self._journal.status.state)
        shutil.rmtree(self._launch.sockets, ignore_errors=True)
        self._journal.close(self._members.values(), self._settings)
