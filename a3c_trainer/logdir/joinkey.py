"""The keys with which other machines join a run, for ZeroMQ's CURVE."""

import os
import re
from pathlib import Path
from typing import NamedTuple

import zmq

from a3c_trainer.errors import UsageError
from a3c_trainer.logdir.rundir import RunDir, replace_file

_KEY = r"([0-9A-Za-z.\-:+=^!/*?&<>()\[\]{}@%$#]{40})"  # In Z85.
_FILE = re.compile(rf"a3c-join-key\s+{_KEY}\s+{_KEY}")
MAX_BYTES = 1024
DEAD_PEER_SECONDS = 10


class JoinKey(NamedTuple):
    """Each end proves itself to the other, and only the run can pass for the run."""

    run_public: str
    guest_secret: str

    @classmethod
    def parse(cls, data: bytes) -> "JoinKey | None":
        match = _FILE.fullmatch(data.decode("utf-8-sig", errors="replace").strip())
        return cls(*match.groups()) if match and all(map(_is_z85, match.groups())) else None

    @classmethod
    def read(cls, path: str | Path) -> "JoinKey":
        try:
            with open(os.path.expanduser(path), "rb") as file:
                key = cls.parse(file.read(MAX_BYTES))
        except OSError as error:
            raise UsageError(f"cannot read the key file {path}: {error.strerror}") from None
        if key is None:
            raise UsageError(f"{path} is not a key file: copy join.key from the run's directory")
        return key

    def write(self, path: Path) -> None:
        replace_file(path, "\n".join(["a3c-join-key", *self, ""]).encode(), private=True)

    @property
    def guest_public(self) -> bytes:
        return zmq.curve_public(self.guest_secret.encode())

    def unlock(self, socket: "zmq.Socket[bytes]") -> None:
        """Call this before connecting."""
        socket.setsockopt(zmq.CURVE_SERVERKEY, self.run_public.encode())
        socket.setsockopt(zmq.CURVE_PUBLICKEY, self.guest_public)
        socket.setsockopt(zmq.CURVE_SECRETKEY, self.guest_secret.encode())
        notice_dead_peers(socket)


def ensure(run: RunDir) -> None:
    """Keys outlive a launch, so that their copies stay good. Deleting join.key makes new ones."""
    try:
        if JoinKey.read(run.join_key).run_public == zmq.curve_public(run_secret(run)).decode():
            return
    except (UsageError, OSError, zmq.ZMQError):
        pass
    (public, secret), (_, guest_secret) = zmq.curve_keypair(), zmq.curve_keypair()
    replace_file(run.gate_key, secret, private=True)
    JoinKey(public.decode(), guest_secret.decode()).write(run.join_key)


def run_secret(run: RunDir) -> bytes:
    return run.gate_key.read_bytes()[:40].ljust(40)


def notice_dead_peers(socket: "zmq.Socket[bytes]") -> None:
    """Without this, TCP would back off for minutes, and be slow to see that a network is back."""
    socket.setsockopt(zmq.TCP_MAXRT, DEAD_PEER_SECONDS * 1000)
    socket.setsockopt(zmq.CONNECT_TIMEOUT, 3000)
    socket.setsockopt(zmq.HANDSHAKE_IVL, DEAD_PEER_SECONDS * 1000)
    socket.setsockopt(zmq.TCP_KEEPALIVE, 1)
    socket.setsockopt(zmq.TCP_KEEPALIVE_IDLE, DEAD_PEER_SECONDS)
    socket.setsockopt(zmq.TCP_KEEPALIVE_INTVL, 2)


def _is_z85(key: str) -> bool:
    try:
        zmq.curve_public(key.encode())
    except zmq.ZMQError:
        return False
    return True
