"""The `gate` process: the one port by which other machines reach a run.

It does the cryptography, and passes workers' messages to the server and hosts' to the supervisor.
So hosts stay in touch while the server restarts, and the server has no more to do for a worker
elsewhere than for one here.
"""

import contextlib
import hmac
import socket
import time
from collections.abc import Callable
from typing import Any, NoReturn

import zmq
from zmq.auth.thread import ThreadAuthenticator

from a3c_trainer.errors import RunError
from a3c_trainer.logdir import joinkey
from a3c_trainer.logdir.joinkey import JoinKey
from a3c_trainer.logdir.rundir import Launch, RunDir
from a3c_trainer.multihost import greeting
from a3c_trainer.ps import messages
from a3c_trainer.settings import addresses
from a3c_trainer.supervisor.link import Link
from a3c_trainer.system import machine
from a3c_trainer.system.heartbeat import Heartbeat

DOMAIN = "a3c"  # Without one, ZeroMQ may skip the check of a key.
MAX_THREADS = 8
IDLE_SECONDS = 120.0  # Then a worker's pipe to the server is closed, until it speaks again.


class Gate:
    def __init__(self, run: RunDir, launch: Launch, supervisor: Link) -> None:
        self._launch, self._supervisor = launch, supervisor
        self._version = greeting.fingerprint()
        self._context = zmq.Context(io_threads=min(machine.usable_cpus(), MAX_THREADS))
        self._context.set(zmq.MAX_SOCKETS, 8192)
        self._context.setsockopt(zmq.LINGER, 0)
        self._guest_key = JoinKey.read(run.join_key).guest_public
        self._doorman = ThreadAuthenticator(self._context)
        self._doorman.start()
        self._doorman.configure_curve_callback(DOMAIN, self)

        self._outside: zmq.Socket[bytes] = self._context.socket(zmq.ROUTER)
        self._outside.setsockopt(zmq.CURVE_SERVER, 1)
        self._outside.setsockopt(zmq.ZAP_DOMAIN, DOMAIN.encode())
        self._outside.setsockopt(zmq.CURVE_SECRETKEY, joinkey.run_secret(run))
        self._outside.setsockopt(zmq.MAXMSGSIZE, messages.MAX_FRAME_BYTES + 64)  # And its seal.
        self._outside.setsockopt(zmq.SNDHWM, 4)  # Replies to a frozen worker are dropped.
        self._outside.setsockopt(zmq.RCVHWM, 16)
        joinkey.notice_dead_peers(self._outside)
        listen = run.read_settings().run.listen
        assert listen
        host, port = addresses.host_and_port(listen, "--listen")
        try:
            self._outside.bind(f"tcp://{socket.gethostbyname(host)}:{port}")
        except (OSError, zmq.ZMQError) as error:
            raise RunError(f"cannot listen on {listen}: {error}") from None
        print(f"the gate is open at {listen}")

        self._poller = zmq.Poller()
        self._poller.register(self._outside, zmq.POLLIN)
        self._poller.register(supervisor.fileno(), zmq.POLLIN)
        # A pipe for each worker, so that the server can tell them apart and none blocks another.
        self._pipes: dict[bytes, zmq.Socket[bytes]] = {}
        self._owners: dict[zmq.Socket[bytes], tuple[bytes, float]] = {}  # And when it last spoke.

    def callback(self, domain: str, key: bytes) -> bool:
        """The authenticator asks this of each client's public key."""
        return hmac.compare_digest(key, self._guest_key)

    def serve(self, on_turn: Callable[[], None]) -> NoReturn:
        swept_at = time.monotonic()
        while True:
            on_turn()
            for source, _ in self._poller.poll(100):
                if source is self._outside:
                    self._from_outside(*self._outside.recv_multipart(copy=False))
                elif source in self._owners:
                    frames = source.recv_multipart(copy=False)
                    self._outside.send_multipart([self._owners[source][0], *frames], copy=False)
                else:
                    self._from_supervisor()
            self._supervisor.flush()
            if time.monotonic() - swept_at > IDLE_SECONDS:
                self._close_pipes(silent_since=swept_at)
                swept_at = time.monotonic()

    def _from_outside(self, sender: Any, *frames: Any) -> None:
        peer = sender.bytes
        if not self._is_authenticated(frames[0]):
            return
        if len(frames[0]) != len(greeting.MARK):
            with contextlib.suppress(zmq.Again):  # The server is away, and the message is lost.
                self._pipe_of(peer).send_multipart(frames, zmq.NOBLOCK, copy=False)
        elif (request := greeting.decode(frames)) is None:
            self._reply(peer, {"refusal": "the message is malformed, or over 2 MiB"})
        elif (theirs := request.get("version")) != self._version:
            refusal = (
                f"the run has another version of a3c-trainer than this machine ({self._version} "
                f"and {theirs!s:.12}): install the same on both, with the same edits"
            )
            self._reply(peer, {"refusal": refusal})
        else:
            address = frames[0].get("Peer-Address")
            self._supervisor.send("guest", peer=peer.hex(), address=address, request=request)

    def _is_authenticated(self, frame: zmq.Frame) -> bool:
        """If the authenticator is gone, some builds of ZeroMQ let any key in, domain or not."""
        with contextlib.suppress(zmq.ZMQError):
            return frame.get("User-Id") == self._guest_key.decode()
        return False

    def _from_supervisor(self) -> None:
        for message in self._supervisor.receive():
            if message["kind"] == "guest":
                self._reply(bytes.fromhex(message["peer"]), message["reply"])
        if self._supervisor.closed:
            raise RunError("the supervisor is gone")

    def _reply(self, peer: bytes, reply: dict[str, Any]) -> None:
        self._outside.send_multipart([peer, *greeting.encode(reply)])

    def _pipe_of(self, peer: bytes) -> "zmq.Socket[bytes]":
        if peer not in self._pipes:
            self._pipes[peer] = pipe = self._context.socket(zmq.DEALER)
            pipe.setsockopt(zmq.SNDHWM, 8)
            pipe.connect(self._launch.server_address)
            self._poller.register(pipe, zmq.POLLIN)
        self._owners[self._pipes[peer]] = peer, time.monotonic()
        return self._pipes[peer]

    def _close_pipes(self, silent_since: float) -> None:
        for pipe, (peer, spoke_at) in list(self._owners.items()):
            if spoke_at < silent_since:
                self._poller.unregister(pipe)
                del self._owners[pipe], self._pipes[peer]
                pipe.close()


def serve(run: RunDir, launch: Launch, heartbeat: Heartbeat) -> NoReturn:
    Gate(run, launch, Link.connect(launch.supervisor_socket)).serve(heartbeat.worked)
