"""A worker's end of the connection to the parameter server."""

import contextlib
import time
import uuid
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import zmq

from a3c_trainer.errors import RunError
from a3c_trainer.logdir.joinkey import JoinKey
from a3c_trainer.ps import wire
from a3c_trainer.ps.accumulator import Parcel
from a3c_trainer.ps.messages import FOR_LEARNER
from a3c_trainer.rl.trajectory import Floats, Rollout, Weights

RETRY_SECONDS = 0.5
NETWORK_RETRY_SECONDS = 2.0  # A repeat while the weights are on their way would fetch them twice.
IMAGE_SECONDS = 30.0


class Guest(NamedTuple):
    """What a worker on another machine brings to the run's gate."""

    key: JoinKey
    host: int  # The same for all workers that take turns on those CPUs.
    cpus: int


class Client:
    """Outlasts any number of servers. Pulls are repeated until answered; pushes never are."""

    def __init__(
        self,
        address: str,
        run_id: str,
        name: str,
        on_progress: Callable[[], None] = lambda: None,
        guest: Guest | None = None,
    ) -> None:
        self._sender: wire.Header = {"run": run_id, "name": name, "token": uuid.uuid4().hex}
        self._retry_seconds = RETRY_SECONDS
        self._on_progress = on_progress
        self._socket: zmq.Socket[bytes] = zmq.Context.instance().socket(zmq.DEALER)
        self._socket.setsockopt(zmq.IMMEDIATE, 1)  # Queue nothing for a server that is not there.
        self._socket.setsockopt(zmq.SNDHWM, 16)
        self._socket.setsockopt(zmq.LINGER, 0)
        if guest:
            guest.key.unlock(self._socket)
            self._sender |= {"host": guest.host, "cpus": guest.cpus}
            self._retry_seconds = NETWORK_RETRY_SECONDS
        self._socket.connect(address)
        self._parcel = Parcel()
        self._pace = self._pushed_at = 0.0  # The server says how far apart pushes must be.
        self._serial = 0
        self._offer: tuple[wire.Header, wire.Arrays] = ({}, {})
        self._epoch = ""  # Names one life of the server.
        self._weights: Weights | None = None
        self._warnings: list[str] = []
        self._logged: dict[str, float] = {}
        self._image_due = 0.0
        self._fresh_at = time.monotonic()
        self.has_contributed = False  # Whether the server has taken a gradient of ours.

    @property
    def is_summing(self) -> bool:
        return self._parcel.gradients > 0

    def join(self, initial: Sequence[Floats], observation_shape: tuple[int, ...]) -> Weights:
        """The global weights. A server that has none yet takes the first `initial` offered."""
        shapes = {"weights": [w.shape for w in initial], "observation": observation_shape}
        count, limit = sum(w.size for w in initial), wire.MAX_FRAME_BYTES // 4
        if count > limit:  # The server would drop the connection, and we would ask for ever.
            raise RunError(f"the network has {count:,} weights, and the limit is {limit:,}")
        self._offer = {"shapes": shapes}, {"flat": np.concatenate([w.ravel() for w in initial])}
        return self.pull()

    def pull(self) -> Weights:
        """The current global weights. It waits for as long as the server is away."""
        if self._weights and self.is_summing:  # A sum must be all of the same weights.
            return self._weights
        held = self._weights.version if self._weights else 0
        header, arrays = self._request({"kind": "pull", "epoch": self._epoch, "version": held})
        while header["kind"] == "unknown":  # A new server: it checks that our model is its own.
            header, arrays = self._request({"kind": "join", **self._offer[0]}, self._offer[1])
        if header["kind"] == "refused":
            raise RunError(f"the parameter server refused this worker: {header['reason']}")
        if header["kind"] == "weights":
            self._epoch = header["epoch"]
            self._weights = Weights(**arrays, version=header["version"])
        self.has_contributed |= header["contributed"]
        self._pace = header["pace"]
        assert self._weights
        return self._weights

    def peek(self) -> Weights | None:
        """The global weights, if there are any yet, for one who only watches."""
        header, arrays = self._request({"kind": "peek"})
        return Weights(**arrays, version=header["version"]) if arrays else None

    def push(self, gradient: Floats, losses: dict[str, float], fresh: Rollout | None) -> None:
        """Send a gradient of the weights last pulled, and the rollout's counts if it is new.

        If that is too soon for the server, they go with a later one.
        """
        self._parcel.add_gradient(gradient, losses)
        if fresh:
            self._parcel.add_counts(fresh)
        if time.monotonic() - self._pushed_at >= self._pace:
            self._send_parcel({})

    def send(self, fresh: Rollout, for_learner: wire.Arrays) -> None:
        """In place of a gradient."""
        self._parcel.add_counts(fresh)
        self._send_parcel({f"{FOR_LEARNER}{name}": array for name, array in for_learner.items()})

    def fetch(self) -> wire.Arrays:
        """The next rollout that a worker has sent, whenever that is."""
        while not (arrays := self._request({"kind": "fetch", "epoch": self._epoch})[1]):
            self.pull()  # A new server, which we must join first.
        return arrays

    def _send_parcel(self, more: wire.Arrays) -> None:
        assert self._weights
        now = time.monotonic()
        parcel, self._parcel, self._pushed_at = self._parcel, Parcel(), now
        header, arrays = parcel.packed()
        arrays |= more
        header |= {"kind": "push", "epoch": self._epoch, "version": self._weights.version}
        header["warnings"] = [self._warnings.pop(0) for _ in range(len(self._warnings))]
        if self._pace and parcel.gradients:
            header["scalars"]["diagnostics/gradients_per_push"] = parcel.gradients
        if parcel.oldest_version is not None:
            lag = max(0, self._weights.version - parcel.oldest_version)
            speed = (parcel.steps + parcel.dropped_steps) / max(now - self._fresh_at, 1e-6)
            logged, self._logged, self._fresh_at = self._logged, {}, now
            header["scalars"] |= {"diagnostics/policy_lag": lag, "diagnostics/fps": speed, **logged}
            arrays |= self._occasional_image(parcel.observation)
        self._serial += 1
        self._send(header, arrays)

    def warn(self, text: str) -> None:
        """Tell the user, by way of the next push. Any thread may call this."""
        if text not in self._warnings:
            self._warnings.append(text)

    def log(self, scalars: dict[str, float]) -> None:
        """For TensorBoard, with the next rollout. Any thread may call this."""
        self._logged = scalars

    def close(self) -> None:
        self._socket.close()

    def _occasional_image(self, observation: Any) -> wire.Arrays:
        is_image = observation.dtype == np.uint8 and observation.ndim == 3
        if not is_image or time.monotonic() < self._image_due:
            return {}
        self._image_due = time.monotonic() + IMAGE_SECONDS
        return {"image": observation[..., -1]}

    def _request(
        self, header: wire.Header, arrays: wire.Arrays | None = None
    ) -> tuple[wire.Header, wire.Arrays]:
        self._serial += 1
        while True:
            self._on_progress()  # Waiting for the server is no hang of ours.
            if not self._socket.poll(100, zmq.POLLOUT):
                continue
            self._send(header, arrays)
            while self._socket.poll(int(self._retry_seconds * 1000)):
                reply, contents = wire.decode(self._socket.recv_multipart(copy=False))
                if reply["serial"] == self._serial:  # Else it answers a repeat of an old request.
                    return reply, contents

    def _send(self, header: wire.Header, arrays: wire.Arrays | None) -> None:
        frames = wire.encode({**header, **self._sender, "serial": self._serial}, arrays)
        with contextlib.suppress(zmq.Again):  # The server is away, and the message is lost.
            self._socket.send_multipart(frames, zmq.NOBLOCK, copy=False)
