"""A keeper's process: a fork of the fork server if that answers, and else a fresh one."""

import contextlib
import os
import signal
import socket
import subprocess
import time

import msgspec

from a3c_trainer.supervisor import processes
from a3c_trainer.system import heartbeat

FORK_SECONDS = 30.0  # A fork server that takes longer may be frozen.
MAX_ORDER_BYTES = 2**16


class Order(msgspec.Struct):
    """It travels with three descriptors: the input, the output and the heartbeat."""

    command: list[bytes]
    working_dir: bytes | None
    variables: dict[str, str]


class Child:
    def __init__(self, order: Order, beats: heartbeat.Heartbeat, fork_server: str | None) -> None:
        self.pid: int | None = None  # Until the fork server has answered.
        self.line: socket.socket | None = None  # It brings the pid, and later the exit code.
        self._order, self._beats = order, beats
        self._fresh: subprocess.Popen[bytes] | None = None
        self._returncode: int | None = None
        self._deadline = time.monotonic() + FORK_SECONDS
        reader, self._writer = os.pipe()
        self.output = os.fdopen(reader, "rb", buffering=0)
        if fork_server:
            with contextlib.suppress(OSError):
                self.line = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
                self.line.setblocking(False)
                self.line.connect(fork_server)
                descriptors = [0, self._writer, beats.descriptor]
                socket.send_fds(self.line, [msgspec.json.encode(order)], descriptors)
                return
        self._start_fresh()

    def poll(self) -> int | None:
        """Its exit code, once it has ended."""
        if self.line:
            self._listen(self.line)
        return self._fresh.poll() if self._fresh else self._returncode

    def send_signal(self, signum: int) -> None:
        if self.poll() is not None:
            return
        if self.pid:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, signum)
        else:  # Then it need never start.
            os.close(self._writer)
            self._hang_up(-signum)

    def bury(self) -> None:
        """End all that it has left behind."""
        if self.pid:
            processes.kill_descendants(self.pid)
        self.output.close()

    def _listen(self, line: socket.socket) -> None:
        try:
            word = line.recv(32)
        except BlockingIOError:
            if self.pid or time.monotonic() < self._deadline:
                return
            word = b""
        except OSError:
            word = b""
        if self.pid:  # If the process that watched it is gone, the kernel has killed it.
            self._hang_up(int(word or -signal.SIGKILL))
        elif word:
            self.pid = int(word)
            os.close(self._writer)
        else:
            self._beats.tick()  # The time spent waiting was not the process's own.
            self._start_fresh()

    def _start_fresh(self) -> None:
        self._hang_up(None)
        order, beats = self._order, self._beats.descriptor
        self._fresh = subprocess.Popen(
            order.command,
            cwd=order.working_dir,
            env={**os.environ, **order.variables, heartbeat.VARIABLE: str(beats)},
            stdout=self._writer,
            stderr=self._writer,
            pass_fds=[beats],
            start_new_session=True,
        )
        self.pid = self._fresh.pid
        os.close(self._writer)

    def _hang_up(self, returncode: int | None) -> None:
        if self.line:
            self.line.close()
        self.line, self._returncode = None, returncode
