"""The processes on one machine, and the socket on which their keepers report."""

import selectors
import socket
import subprocess
import time
from collections.abc import Callable

from a3c_trainer.errors import RunError
from a3c_trainer.logdir.rundir import Launch, RunDir
from a3c_trainer.supervisor import processes
from a3c_trainer.supervisor.launchers import Launcher, start_fork_server
from a3c_trainer.supervisor.link import Link, Message
from a3c_trainer.supervisor.member import Allowance, Member
from a3c_trainer.supervisor.processes import Identity
from a3c_trainer.system import machine

TICK_SECONDS = 0.1
GAP_SECONDS = 1.0  # A longer turn of the loop means that we were frozen or suspended ourselves.


class ProcessGroup:
    def __init__(
        self,
        run: RunDir,
        launch: Launch,
        launcher: Launcher,
        tell: Callable[[str, str], None],
        answer: Callable[[Link, Message], None],
    ) -> None:
        """`answer` gets each message that is not from a member's keeper."""
        self.members: dict[str, Member] = {}
        self._run, self._launcher, self._tell, self._answer = run, launcher, tell, answer
        self._launch = launch
        self._fork_server: subprocess.Popen[bytes] | None = None
        self._cpus = machine.usable_cpus()
        self._retired: dict[str, Member] = {}  # Scaled away. They keep their count of starts.
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(launch.supervisor_socket)
        self._listener.listen(socket.SOMAXCONN)
        self._selector = selectors.DefaultSelector()
        self._selector.register(self._listener, selectors.EVENT_READ)
        self._links: dict[Link, Member | None] = {}
        self._turn_ended = time.monotonic()

    @property
    def workers(self) -> list[Member]:
        return [member for name, member in self.members.items() if processes.is_worker(name)]

    def set_members(self, names: list[str]) -> None:
        """Make the members exactly these."""
        if not self._fork_server and any(map(processes.needs_tensorflow, names)):
            self._fork_server = start_fork_server(self._run, self._launch)
        for name in self.members.keys() - names:
            self._retired[name] = self.members[name]
            self._retired[name].dismiss()
            self._retired[name].release_keepers()
        for name in set(names) - self.members.keys():
            self.members[name] = Member(name, self._spawn_keeper, self._tell)
            if name in self._retired:
                self.members[name].starts = self._retired[name].starts  # For fresh seeds.
        self.members = {name: self.members[name] for name in names}

    def attach(self, member: Member, link: Link, hello: Message) -> None:
        member.attach(link, tuple(hello["keeper"]), hello["by_hand"])
        self._links[link] = member

    def turn(self, hang_timeout: float) -> bool:
        """Wait a moment for messages, and look after everybody. True if we were away before."""
        ready = self._selector.select(TICK_SECONDS)
        if was_away := time.monotonic() - self._turn_ended > GAP_SECONDS:
            for member in self.members.values():
                member.forgive_silence()
        self._turn_ended = time.monotonic()
        allowance = Allowance.under_load(hang_timeout, len(self.workers), self._cpus)
        for key, _ in ready:
            if isinstance(key.fileobj, Link):
                self._serve(key.fileobj, allowance)
            else:
                link = Link(self._listener.accept()[0])
                self._links[link] = None
                self._selector.register(link, selectors.EVENT_READ)
        for member in self.members.values():
            member.check(allowance)
        for link in self._links:
            link.flush()
        return was_away

    def end_fork_server(self) -> None:
        """Its forks go on."""
        if server := self._fork_server:
            self._fork_server = None
            server.kill()
            server.communicate()

    def shut_down(self, run_state: str) -> None:
        members = [*self.members.values(), *self._retired.values()]
        identities = [identity for member in members for identity in member.identities()]
        for member in members:
            member.dismiss()
            member.release_keepers()
        self._listener.close()
        if processes.wait_until_gone(identities, processes.WORKER_GRACE + 2):
            for member in members:
                member.kill()
            processes.wait_until_gone(identities, 2)
        self.end_fork_server()
        for member in members:
            member.conclude(run_state)

    def _spawn_keeper(self, name: str) -> Identity | None:
        return self._launcher.spawn(name, processes.a3c_command("_keep", str(self._run), name))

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
