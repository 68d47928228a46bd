"""A worker's end of the connection to the parameter server."""

import contextlib
import time
import uuid
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import zmq

from a3c_trainer.errors import RunError
from a3c_trainer.params import wire
from a3c_trainer.params.normaliser import moments_of
from a3c_trainer.rollout import Floats, Rollout, Weights

RETRY_SECONDS = 0.5
IMAGE_SECONDS = 30.0


class Client:
    """Outlasts any number of servers. Pulls are repeated until answered; pushes never are."""

    def __init__(
        self, address: str, run_id: str, name: str, on_progress: Callable[[], None] = lambda: None
    ) -> None:
        self._sender = {"run": run_id, "name": name, "token": uuid.uuid4().hex}
        self._on_progress = on_progress
        self._socket: zmq.Socket[bytes] = zmq.Context.instance().socket(zmq.DEALER)
        self._socket.setsockopt(zmq.IMMEDIATE, 1)  # Queue nothing for a server that is not there.
        self._socket.setsockopt(zmq.SNDHWM, 16)
        self._socket.setsockopt(zmq.LINGER, 0)
        self._socket.connect(address)
        self._serial = 0
        self._offer: tuple[wire.Header, wire.Arrays] = ({}, {})
        self._epoch = ""  # Names one life of the server.
        self._weights: Weights | None = None
        self._warnings: list[str] = []
        self._logged: dict[str, float] = {}
        self._image_due = 0.0
        self._fresh_at = time.monotonic()
        self.has_contributed = False  # Whether the server has taken a gradient of ours.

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
        assert self._weights
        return self._weights

    def peek(self) -> Weights | None:
        """The global weights, if there are any yet, for one who only watches."""
        header, arrays = self._request({"kind": "peek"})
        return Weights(**arrays, version=header["version"]) if arrays else None

    def push(self, gradient: Floats, losses: dict[str, float], fresh: Rollout | None) -> None:
        """Send a gradient of the weights last pulled, and the rollout's counts if it is new."""
        assert self._weights
        header: wire.Header = {
            "kind": "push",
            "epoch": self._epoch,
            "version": self._weights.version,
            "scalars": losses,
            "steps": fresh.steps if fresh else 0,
            "dropped_steps": fresh.dropped_steps if fresh else 0,
            "episodes": fresh.episodes if fresh else [],
            "warnings": [self._warnings.pop(0) for _ in range(len(self._warnings))],
        }
        arrays: wire.Arrays = {"gradient": gradient}
        if fresh:
            lag = max(0, self._weights.version - fresh.version)
            seconds = max(time.monotonic() - self._fresh_at, 1e-6)
            self._fresh_at = time.monotonic()
            speed = (fresh.steps + fresh.dropped_steps) / seconds
            diagnostics = {"diagnostics/policy_lag": lag, "diagnostics/fps": speed}
            logged, self._logged = self._logged, {}
            header["scalars"] = {**losses, **diagnostics, **logged}
            steps = fresh.sequences
            if fresh.steps:
                outcomes = np.stack([steps.rewards, steps.terminated], axis=-1)
                arrays["reward_moments"] = moments_of(outcomes[steps.acted > 0])
            observations = steps.observations[1:]
            arrays["moments"] = moments_of(observations.reshape(-1, *observations.shape[2:]))
            arrays.update(self._occasional_image(observations[-1, 0]))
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
            while self._socket.poll(int(RETRY_SECONDS * 1000)):
                reply, contents = wire.decode(self._socket.recv_multipart(copy=False))
                if reply["serial"] == self._serial:  # Else it answers a repeat of an old request.
                    return reply, contents

    def _send(self, header: wire.Header, arrays: wire.Arrays | None) -> None:
        frames = wire.encode({**header, **self._sender, "serial": self._serial}, arrays)
        with contextlib.suppress(zmq.Again):  # The server is away, and the message is lost.
            self._socket.send_multipart(frames, zmq.NOBLOCK, copy=False)
