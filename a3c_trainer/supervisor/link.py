"""JSON lines over the supervisor's Unix socket. The kernel tells each end when the other dies."""

import contextlib
import json
import select
import socket
import time
from typing import Any

import msgspec

from a3c_trainer.errors import UsageError
from a3c_trainer.logdir.rundir import RunDir

ENDED = "the run has ended"
Message = dict[str, Any]
MAX_BUFFER = 2**22


def json_line(value: object) -> bytes:
    return json.dumps(msgspec.to_builtins(value)).encode() + b"\n"


class Link:
    """Never blocks: either end may be frozen, and the other must carry on."""

    def __init__(self, connection: socket.socket) -> None:
        connection.setblocking(False)
        self.closed = False
        self._connection = connection
        self._received = b""
        self._unsent = b""

    @classmethod
    def connect(cls, path: str) -> "Link":
        connection = socket.socket(socket.AF_UNIX)
        connection.settimeout(5)
        try:
            connection.connect(path)
        except OSError:
            connection.close()
            raise
        return cls(connection)

    def fileno(self) -> int:
        return self._connection.fileno()

    def send(self, kind: str, **fields: Any) -> None:
        if len(self._unsent) < MAX_BUFFER:
            self._unsent += json_line({"kind": kind, **fields})
        self.flush()

    def flush(self) -> None:
        try:
            while self._unsent:
                self._unsent = self._unsent[self._connection.send(self._unsent) :]
        except BlockingIOError:
            pass
        except OSError:
            self._unsent = b""  # `receive` reports the loss, after the other end's last words.

    def receive(self) -> list[Message]:
        """All whole messages that have arrived. Sets `closed` once no more can."""
        try:
            while len(self._received) < MAX_BUFFER and (data := self._connection.recv(65536)):
                self._received += data
            self.closed = b"\n" not in self._received
        except BlockingIOError:
            pass
        except OSError:
            self.closed = True
        *lines, self._received = self._received.split(b"\n")
        with contextlib.suppress(ValueError, RecursionError):
            messages = msgspec.convert([json.loads(line) for line in lines], list[Message])
            if all("kind" in message for message in messages):
                return messages
        self.closed = True
        return []

    def close(self) -> None:
        self.closed = True
        self._connection.close()


class NotLive(UsageError):
    pass


def command(run: RunDir, kind: str, **fields: Any) -> Message:
    """The answer of a run's supervisor. Its refusal is an error."""
    run.read_settings()
    launch = run.own_launch()
    answer = ask(launch.supervisor_socket, kind, 30, **fields) if launch else None
    if answer is None:
        raise NotLive(f"no run is live in {run}, or its supervisor does not answer")
    if answer["kind"] == "refuse":
        raise (NotLive if answer["text"].startswith(ENDED) else UsageError)(answer["text"])
    return answer


def ask(path: str, kind: str, timeout: float = 5, **fields: Any) -> Message | None:
    """The supervisor's answer to one request, or None if it is dead or does not answer."""
    with contextlib.suppress(OSError), contextlib.closing(Link.connect(path)) as link:
        link.send(kind, **fields)
        deadline = time.monotonic() + timeout
        while not link.closed and (left := deadline - time.monotonic()) > 0:
            select.select([link], [], [], left)
            if answers := link.receive():
                return answers[0]
    return None
