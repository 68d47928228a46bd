"""Supervising the processes of one machine: the run's own, or one that has joined it."""

import abc
import selectors
import shutil
import signal
import socket
import time

from a3c_trainer.errors import INTERRUPTED, RunError
from a3c_trainer.logdir.rundir import Launch, RunDir
from a3c_trainer.supervisor import launchers, processes
from a3c_trainer.supervisor.link import Link, Message
from a3c_trainer.supervisor.member import Allowance, Member
from a3c_trainer.supervisor.processes import Identity
from a3c_trainer.system import machine

TICK_SECONDS = 0.1
GAP_SECONDS = 1.0  # A longer turn of the loop means that we were frozen or suspended ourselves.


class Supervisor(abc.ABC):
    """Keeps the processes going until there is an outcome, and then leaves nothing behind.

    A subclass says which processes there are, who hears of them, and when it is all over.
    """

    def __init__(self, run: RunDir, launch: Launch, tmux: launchers.Tmux | None = None) -> None:
        self._run, self._launch, self._tmux = run, launch, tmux
        self._settings = run.read_settings()
        self._members: dict[str, Member] = {}
        self._retired: dict[str, Member] = {}  # Scaled away. They keep their count of starts.
        self.fork_server: launchers.ForkServer | None = None
        self._outcome: tuple[str, str] | None = None  # The last state, and the reason.
        self._signals: list[int] = []
        self._interrupted = False
        self._cpus = machine.usable_cpus()
        self._listener = socket.create_server(
            launch.supervisor_socket, family=socket.AF_UNIX, backlog=socket.SOMAXCONN
        )
        self._selector = selectors.DefaultSelector()
        self._selector.register(self._listener, selectors.EVENT_READ)
        self._links: dict[Link, Member | None] = {}
        self._turn_ended = time.monotonic()

    def run(self) -> int:
        """Returns the exit code."""
        processes.handle_endings(lambda signum, _: self._signals.append(signum))
        try:
            self._begin()
            while not self._outcome:
                self._turn()
                self._judge()
            return self._finish()
        finally:
            self._shut_down()

    @abc.abstractmethod
    def _begin(self) -> None:
        """Set the members."""

    @abc.abstractmethod
    def _tell(self, text: str, traceback: str = "") -> None:
        """Let the user know of an event."""

    @abc.abstractmethod
    def _keep_in_touch(self, was_away: bool) -> None:
        """Pass on how things are, at each turn. `was_away` means that we were paused."""

    @abc.abstractmethod
    def _judge(self) -> None:
        """Call `_conclude` if it is all over."""

    def _finish(self) -> int:
        return INTERRUPTED if self._interrupted else 0

    @property
    def _workers(self) -> list[Member]:
        return [member for name, member in self._members.items() if processes.is_worker(name)]

    def _member(self, name: str) -> Member:
        return self._members[name]

    def _set_members(self, names: list[str]) -> None:
        """Make the members exactly these."""
        if any(map(processes.needs_tensorflow, names)):
            self.fork_server = self.fork_server or launchers.ForkServer(self._run)
            self.fork_server.open(self._launch)
        for name in self._members.keys() - names:
            self._retired[name] = self._members[name]
            self._retired[name].retire()
        for name in set(names) - self._members.keys():
            self._members[name] = Member(name, self._spawn_keeper, self._tell)
            if name in self._retired:
                self._members[name].starts = self._retired[name].starts  # For fresh seeds.
        self._members = {name: self._members[name] for name in names}

    def _spawn_keeper(self, name: str) -> Identity | None:
        command = processes.a3c_command("_keep", str(self._run), name)
        if self._tmux:
            return self._tmux.spawn(name, command)
        return launchers.spawn(self._run, name, command)

    def _turn(self) -> None:
        """Wait a moment for messages, and look after everybody."""
        while self._signals:
            self._on_signal(self._signals.pop(0))
        ready = self._selector.select(TICK_SECONDS)
        if was_away := time.monotonic() - self._turn_ended > GAP_SECONDS:
            for member in self._members.values():
                member.forgive_silence()
        self._turn_ended = time.monotonic()
        hang_timeout = self._settings.run.hang_timeout
        allowance = Allowance.under_load(hang_timeout, len(self._workers), self._cpus)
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
        self._keep_in_touch(was_away)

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
        """Act on a message that is not from a known keeper."""
        if message["kind"] == "hello":
            member = self._member(message["name"])
            member.attach(link, tuple(message["keeper"]), message["by_hand"])
            self._links[link] = member

    def _on_signal(self, signum: int) -> None:
        self._interrupted |= not self._outcome
        self._conclude("stopped", f"stopped by {signal.Signals(signum).name}")

    def _conclude(self, state: str, reason: str) -> None:
        """Only the first outcome counts."""
        if not self._outcome:
            self._outcome = state, reason
            for member in self._members.values():
                if member.name not in ("tb", "gate"):
                    member.dismiss()

    def _end_fork_server(self) -> None:
        if self.fork_server:
            self.fork_server.close()

    def _shut_down(self) -> None:
        members = [*self._members.values(), *self._retired.values()]
        identities = [identity for member in members for identity in member.identities()]
        for member in members:
            member.retire()
        self._listener.close()
        if not processes.wait_until_gone(identities, processes.WORKER_GRACE + 2):
            for member in members:
                member.kill()
            processes.wait_until_gone(identities, 2)
        self._end_fork_server()
        shutil.rmtree(self._launch.sockets, ignore_errors=True)
