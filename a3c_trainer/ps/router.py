"""The server's socket, and the order in which its messages are taken."""

import contextlib
import time

import zmq

from a3c_trainer.ps import messages
from a3c_trainer.rl.trajectory import Arrays

MAX_HELD = 256


class Router:
    """It gives all of one sender's messages together.

    ZeroMQ would take one from each sender in turn: under load, every push and then every pull.
    All workers would get their answers at once, and so come back in a crowd, for ever after.
    """

    def __init__(self, address: str) -> None:
        self._socket: zmq.Socket[bytes] = zmq.Context.instance().socket(zmq.ROUTER)
        self._socket.setsockopt(zmq.MAXMSGSIZE, messages.MAX_FRAME_BYTES)
        self._socket.setsockopt(zmq.SNDHWM, 4)  # Replies to a frozen worker are dropped.
        self._socket.setsockopt(zmq.RCVHWM, 16)
        self._socket.setsockopt(zmq.LINGER, 0)
        self._socket.bind(address)
        self._held: dict[bytes, list[list[zmq.Frame]]] = {}  # By sender, the earliest first.
        self._count = 0

    def receive(self) -> tuple[bytes, list[list[zmq.Frame]]]:
        """A sender, and the frames of each of its messages. There may be none."""
        with contextlib.suppress(zmq.Again):
            while self._count < MAX_HELD:
                sender, *frames = self._socket.recv_multipart(zmq.NOBLOCK, copy=False)
                self._held.setdefault(sender.bytes, []).append(frames)
                self._count += 1
        first = next(iter(self._held), b"")
        self._count -= len(taken := self._held.pop(first, []))
        return first, taken

    def wait(self) -> float:
        """A moment, if no message is waiting. Returns the seconds that it took."""
        began = time.monotonic()
        self._socket.poll(50)
        return time.monotonic() - began

    def send(self, receiver: bytes, reply: messages.Reply, arrays: Arrays | None) -> None:
        self._socket.send_multipart([receiver, *messages.encode(reply, arrays)], copy=False)

    def close(self) -> None:
        self._socket.close()
