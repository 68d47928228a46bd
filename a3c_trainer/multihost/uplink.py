"""A host's line to the run that it joins."""

import contextlib
import socket
import time
import uuid
from typing import Any

import zmq
from zmq.utils.monitor import recv_monitor_message

from a3c_trainer.errors import RunError, UsageError
from a3c_trainer.logdir.joinkey import JoinKey
from a3c_trainer.multihost import greeting

REPEAT_SECONDS = 1.0
_REFUSALS = zmq.EVENT_HANDSHAKE_FAILED_AUTH | zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL
# A gate cannot read a greeting that was sealed for another, so it just hangs up. So does one that
# is being restarted, but not again and again.
MAX_HANG_UPS = 4


class Uplink:
    def __init__(self, address: str, key: JoinKey) -> None:
        self.address, self.key = address, key
        self._sender = {
            "version": greeting.fingerprint(),
            "token": uuid.uuid4().hex,
            "host": socket.gethostname(),
        }
        self._socket: zmq.Socket[bytes] = zmq.Context.instance().socket(zmq.DEALER)
        # Not IMMEDIATE: with it, ZeroMQ aborts if the gate goes while a reply is half read.
        self._socket.setsockopt(zmq.SNDHWM, 4)
        self._socket.setsockopt(zmq.LINGER, 1000)
        self._socket.setsockopt(zmq.MAXMSGSIZE, greeting.MAX_BYTES)
        key.unlock(self._socket)
        events = _REFUSALS | zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL
        self._failures: zmq.Socket[bytes] = self._socket.get_monitor_socket(events)
        self._socket.connect(f"tcp://{address}")

    def knock(self, seconds: float) -> dict[str, Any]:
        """The run's invitation."""
        try:
            return self.ask("knock", seconds)
        finally:
            self._socket.disable_monitor()  # Unread, its events would pile up and block.

    def ask(self, kind: str, seconds: float, **fields: Any) -> dict[str, Any]:
        """Repeat a request until the run answers it."""
        until, hang_ups = time.monotonic() + seconds, 0
        while time.monotonic() < until:
            if self._socket.poll(100, zmq.POLLOUT):
                self.send(kind, **fields)
                if (reply := self.receive(REPEAT_SECONDS)) and reply["kind"] == kind:
                    return reply
            while self._failures.poll(0):
                is_refusal = recv_monitor_message(self._failures)["event"] & _REFUSALS
                hang_ups += MAX_HANG_UPS if is_refusal else 1
            if hang_ups >= MAX_HANG_UPS:
                raise UsageError(
                    f"{self.address} does not take this key: it needs the join.key of the run "
                    "that listens there"
                )
        raise RunError(
            f"no run answered at {self.address} in {seconds:g} s: is it live, with --listen on an "
            "address that this machine can reach?"
        )

    def send(self, kind: str, **fields: Any) -> None:
        with contextlib.suppress(zmq.Again):
            frames = greeting.encode({"kind": kind, **self._sender, **fields})
            self._socket.send_multipart(frames, zmq.NOBLOCK)

    def receive(self, seconds: float = 0) -> dict[str, Any] | None:
        """The newest reply, if any has come."""
        reply = None
        while self._socket.poll(0 if reply else int(1000 * seconds)):
            reply = greeting.decode(self._socket.recv_multipart()) or {}
            if "refusal" in reply:
                raise UsageError(f"{self.address} refused: {reply['refusal']}")
        return reply

    def close(self) -> None:
        """It waits a moment for the last report to leave."""
        self._socket.disable_monitor()
        self._failures.close(0)
        self._socket.close()
        self._socket.context.term()
