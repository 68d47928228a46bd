"""The keeper of one process of a run: it starts it, sees how it ends, and leaves nothing behind.

A process in a tmux pane would be tmux's child, and the supervisor could never learn how it died.
The keeper only reports and obeys; the supervisor decides.
"""

import collections
import contextlib
import os
import re
import resource
import select
import shutil
import signal
import termios
import time

from a3c_trainer.errors import INTERRUPTED, UsageError
from a3c_trainer.logdir.rundir import RunDir
from a3c_trainer.supervisor import deaths, processes
from a3c_trainer.supervisor.child import Child, Order
from a3c_trainer.supervisor.link import Link, Message
from a3c_trainer.system import heartbeat, machine
from a3c_trainer.system.background import Background

BEAT_SECONDS = 0.25
OOM_SECONDS = 5
TAIL_BYTES = 32_000
# TensorFlow prints these before it has read its log level.
_NOISE = re.compile(rb"^(WARNING: All log messages before absl|I0000 00:00).*\n", re.MULTILINE)


def main(arguments: list[str]) -> int:
    return Keeper(RunDir(arguments[0]), arguments[1]).run()


class Keeper:
    def __init__(self, run: RunDir, name: str, by_hand: bool = False) -> None:
        no_run = UsageError(f"no run is live in {run}: start one with train.py")
        if not (launch := run.own_launch()):
            raise no_run
        try:
            self._link = Link.connect(launch.supervisor_socket)
        except OSError:
            raise no_run from None
        self._run, self._launch, self._name, self._by_hand = run, launch, name, by_hand
        self._heartbeat = heartbeat.Heartbeat.create()
        self._screen, self._disk = Background(), Background()
        self._log: int | None = None
        self._reads_keys = not by_hand and os.isatty(0)
        self._signals: list[int] = []
        self._exit_code: int | None = None  # Set once it is time to leave.
        self._child: Child | None = None
        self._told_pid: int | None = None
        self._tail = b""
        self._kill_at: float | None = None
        self._interrupted = False
        # The kernel counts a kill well before the process is gone, so look back some seconds.
        self._oom_kills = collections.deque([(0.0, machine.oom_kills())], OOM_SECONDS)

    def run(self) -> int:
        processes.adopt_orphans()
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # A crash loop would fill the disk.
        processes.handle_endings(lambda signum, _: self._signals.append(signum))
        me = processes.identify(os.getpid())
        self._link.send("hello", name=self._name, keeper=me, by_hand=self._by_hand)
        while self._child or self._exit_code is None:
            self._wait_for_input()
            while self._signals:
                self._on_signal(self._signals.pop(0))
            self._obey_supervisor()
            self._watch_child()
        self._disk.drain(2)
        self._screen.drain(0.5)
        return self._exit_code

    def _wait_for_input(self) -> None:
        sources = [] if self._link.closed else [self._link.fileno()]
        if child := self._child:
            sources += [] if child.output.closed else [child.output.fileno()]
            sources += [child.line.fileno()] if child.line else []
        elif self._reads_keys:  # Else they are the child's, for a debugger.
            sources.append(0)
        if 0 in select.select(sources, [], [], BEAT_SECONDS)[0]:
            try:
                line = os.read(0, 4096)
            except OSError:  # The terminal is gone.
                line, self._reads_keys = b"", False
            if line:
                self._link.send("enter")

    def _on_signal(self, signum: int) -> None:
        if signum == signal.SIGINT:  # The user wants this process stopped.
            self._link.send("interrupted")
            self._interrupted = True
            self._end_child(signal.SIGINT)
        if signum != signal.SIGINT or self._by_hand:
            self._leave(INTERRUPTED)

    def _obey_supervisor(self) -> None:
        if self._link.closed:
            return
        for message in self._link.receive():
            self._obey(message)
        if self._link.closed and self._exit_code is None:
            self._say("the supervisor is gone, so the run is over")
            shutil.rmtree(self._launch.sockets, ignore_errors=True)
            self._leave(1)

    def _obey(self, message: Message) -> None:
        match message["kind"]:
            case "start" if self._exit_code is None:
                self._start_child(message["start"])
            case "end":
                self._end_child(message["signal"], message["grace"])
            case "say":
                self._say(message["text"])
            case "leave":
                self._leave(message["code"])
            case "refuse":
                raise UsageError(message["text"])

    def _start_child(self, start: int) -> None:
        self._heartbeat.reset()
        self._tail, self._kill_at, self._interrupted = b"", None, False
        directory, name = os.fsencode(self._launch.working_dir), self._name
        order = Order(
            command=list(map(os.fsencode, processes.command_of(name, self._run))),
            working_dir=directory if os.path.isdir(directory) else None,
            variables={"A3C_START": str(start), "PYTHONUNBUFFERED": "1"},
        )
        # One that the user starts gets their shell's variables and limits, so it is no fork.
        may_fork = processes.needs_tensorflow(name) and not self._by_hand
        self._child = Child(order, self._heartbeat, self._launch.fork_server if may_fork else None)
        self._told_pid = None

    def _watch_child(self) -> None:
        if self._child is None:
            self._link.send("beat", ticks=0, work=0)
            return
        returncode = self._child.poll()
        if (pid := self._child.pid) and pid != self._told_pid:
            self._told_pid = pid
            self._link.send("started", process=processes.identify(pid))
        self._relay_output()
        ticks, work = self._heartbeat.read()
        self._link.send("beat", ticks=ticks, work=work, remote=self._heartbeat.note())
        if returncode is not None:
            self._bury_child(self._child, returncode)
            return
        if time.monotonic() - self._oom_kills[-1][0] > 1:
            self._oom_kills.append((time.monotonic(), machine.oom_kills()))
        if self._kill_at is not None and time.monotonic() > self._kill_at:
            self._child.send_signal(signal.SIGKILL)
        # Reap the orphans that we adopted. macOS has no waitid, and gives us none.
        with contextlib.suppress(AttributeError, ChildProcessError):
            ended = os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
            if ended and ended.si_pid != self._child.pid:
                os.waitpid(ended.si_pid, 0)

    def _relay_output(self) -> None:
        pipe = self._child.output if self._child else None
        if pipe is None or pipe.closed or not select.select([pipe], [], [], 0)[0]:
            return
        if data := os.read(pipe.fileno(), 2**20):
            data = _NOISE.sub(b"", data)
            self._tail = (self._tail + data)[-TAIL_BYTES:]
            self._show(data)
        else:
            pipe.close()

    def _bury_child(self, child: Child, returncode: int) -> None:
        child.bury()
        self._child = None
        if self._reads_keys and not self._interrupted:  # Ctrl-C has done this already.
            with contextlib.suppress(termios.error):
                termios.tcflush(0, termios.TCIFLUSH)  # An old Enter must not undo a stop.
        output = self._tail.decode(errors="replace")
        before, now = self._oom_kills[0][1], machine.oom_kills()
        out_of_memory = None if before is None or now is None else now > before
        self._link.send(
            "exited",
            returncode=returncode,
            interrupted=self._interrupted or returncode in (-signal.SIGINT, INTERRUPTED),
            leaving=self._exit_code is not None,
            cause=deaths.cause_of_death(returncode, output, out_of_memory),
            traceback=deaths.last_traceback(output),
        )

    def _end_child(self, signum: int, grace: float | None = None) -> None:
        if self._child:
            usual = processes.SERVER_GRACE if self._name == "ps" else processes.WORKER_GRACE
            deadline = time.monotonic() + (grace or usual)
            if self._kill_at is None:
                self._child.send_signal(signum)
                self._child.send_signal(signal.SIGCONT)
            self._kill_at = min(deadline, self._kill_at or deadline)

    def _leave(self, code: int) -> None:
        self._exit_code = code
        self._end_child(signal.SIGTERM)

    def _say(self, text: str) -> None:
        self._show(f"[{time.strftime('%H:%M:%S')}] {text}\n".encode(errors="replace"))

    def _show(self, data: bytes) -> None:
        self._screen.write(1, data)
        if self._log is None:  # Not sooner: a keeper that is refused must leave no file.
            self._log = self._run.open_output(self._name)
        self._disk.write(self._log, data)
