"""A worker's end of the connection to the parameter server."""

import contextlib
import functools
import itertools
import time
import uuid
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np
import zmq
from numpy.typing import NDArray

from a3c_trainer.errors import RunError
from a3c_trainer.logdir.joinkey import JoinKey
from a3c_trainer.ps import messages
from a3c_trainer.ps.accumulator import GradientAccumulator
from a3c_trainer.ps.messages import FOR_LEARNER, STATE, STATISTICS, Reply, Request
from a3c_trainer.ps.shared import Shared, in_slot
from a3c_trainer.rl.layout import Layout
from a3c_trainer.rl.trajectory import Arrays, Floats, Params, Rollout, prefixed, unprefixed

WAIT_SECONDS, RETRY_SECONDS = 0.05, 0.5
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
        role: int = 0,
    ) -> None:
        token = uuid.uuid4().hex
        self._sender: dict[str, Any] = {"run": run_id, "name": name, "token": token, "role": role}
        self._another = functools.partial(Client, address, run_id, name, on_progress, guest)
        self._lines = {role: self}
        self._host = (guest.host, guest.cpus) if guest else (None, 0)
        self._retry_seconds = RETRY_SECONDS
        self.on_progress = on_progress
        self._socket: zmq.Socket[bytes] = zmq.Context.instance().socket(zmq.DEALER)
        # Not IMMEDIATE: with it, ZeroMQ aborts if the server goes while a reply is half read.
        # So a new server may get what was queued for the last. It knows that by its epoch.
        self._socket.setsockopt(zmq.SNDHWM, 16)
        self._socket.setsockopt(zmq.LINGER, 0)
        if guest:
            guest.key.unlock(self._socket)
            self._retry_seconds = NETWORK_RETRY_SECONDS
        self._socket.connect(address)
        self._mailbox: Shared | None = None
        self._shared_params: Shared | None = None
        self._has_mailed = False  # And the server may not have read it yet.
        self._unsent = GradientAccumulator()
        self._pace = self._pushed_at = 0.0  # The server says how far apart pushes must be.
        self._serial = 0
        self._params: Params | None = None
        self._unsent_state: Arrays = {}
        self._warnings: list[str] = []
        self._logged: dict[str, float] = {}
        self._image_due = 0.0
        self._fresh_at = time.monotonic()
        self.state: Arrays = {}  # The algorithm's own, which the server puts in checkpoints.
        self.statistics: Arrays = {}  # Of the environment's wrappers, as the server last sent them.
        self.cooling = 1.0  # What the end of the budget leaves of the learning rate.
        self.changes = messages.Changes()
        self.task: int | None = None  # That the steps which it counts are of.
        self._is_asking = False
        self.has_contributed = False  # Whether the server has taken a push of ours.

    @property
    def epoch(self) -> str:
        """It names the life of the server that the parameters are from."""
        return str(self._sender.get("epoch", ""))

    @property
    def is_unanswered(self) -> bool:
        """Whether it waits for the server, on any of its lines."""
        return any(line._is_asking for line in self._lines.values())

    def for_role(self, role: int) -> "Client":
        """Each policy has a line of its own. Closing this one closes all."""
        if role not in self._lines:
            self._lines[role] = self._another(role)
        return self._lines[role]

    @property
    def is_summing(self) -> bool:
        return self._unsent.gradients > 0

    @property
    def has_unsent_counts(self) -> bool:
        """And no gradient that will take them along."""
        return self._unsent.oldest_version is not None and not self.is_summing

    def join(
        self, initial: Sequence[Floats], layout: Layout, outputs: Sequence[int] = ()
    ) -> Params:
        """The global parameters. A server that has none yet takes the first `initial` offered.

        `outputs` are the indices of the matrices that give the heads' outputs.
        """
        count, limit = sum(w.size for w in initial), messages.MAX_WEIGHTS
        if count > limit:  # The server would drop the connection, and we would ask for ever.
            raise RunError(f"the network has {count:,} weights, and the limit is {limit:,}")
        shapes = messages.Shapes([list(w.shape) for w in initial], list(layout.unpacked_shape))
        self._layout = layout
        flat = np.concatenate([w.ravel() for w in initial])
        host, cpus = self._host
        self._offer = messages.Join(shapes, host, cpus, list(outputs)), {"flat": flat}
        return self.pull()

    def pull(self) -> Params:
        """The current global parameters. It waits for as long as the server is away."""
        if self._params and self.is_summing:  # A sum must be all of the same parameters.
            return self._params
        version = self._params.version if self._params else 0
        reply, arrays = self._request(
            messages.Pull(version, can_read_shared=bool(self._shared_params))
        )
        while reply.kind == "unknown":  # A new server: it checks that our model is its own.
            reply, arrays = self._request(*self._offer)
            self._share_memory(reply)
            self.state.clear()
            self.state |= unprefixed(STATE, arrays) | self._unsent_state
        if reply.kind == "refused":
            raise RunError(f"the parameter server refused this worker: {reply.reason}")
        if reply.kind == "params":
            if reply.slot is not None and self._shared_params and self._params:
                arrays = prefixed("params/", in_slot(self._shared_params, reply.slot, self._params))
            self._sender["epoch"], self._params = reply.epoch, _params_in(reply, arrays)
        self.has_contributed |= reply.contributed
        self._pace, self.cooling = reply.pace, reply.cooling
        assert self._params
        return self._params

    def push(self, gradient: Floats, scalars: dict[str, float]) -> None:
        """Send a gradient of the parameters last pulled. If it is too soon, sum it for later."""
        self._unsent.add_gradient(gradient, scalars)
        if time.monotonic() - self._pushed_at >= self._pace:
            self.send({})

    def count(self, fresh: Rollout) -> None:
        """Its steps, episodes and moments go with the next push."""
        self._unsent.add_counts(fresh, self._layout)

    def count_demonstrated(self, observations: NDArray[Any], outcomes: Floats) -> None:
        """Only their moments count. `outcomes` has each one's reward, and whether it ended."""
        self._unsent.demonstrated += len(outcomes)
        self._unsent.add_moments(self._layout.unpack(observations), outcomes)

    def keep(self, state: Arrays) -> None:
        self.state |= state
        self._unsent_state |= state

    def send(self, for_learner: Arrays) -> None:
        """Push all that is unsent now."""
        assert self._params
        now, version = time.monotonic(), self._params.version
        unsent, self._unsent, self._pushed_at = self._unsent, GradientAccumulator(), now
        arrays, scalars = unsent.arrays() | prefixed(FOR_LEARNER, for_learner), unsent.scalars
        if unsent.gradients:
            arrays, self._unsent_state = arrays | prefixed(STATE, self._unsent_state), {}
        if self._pace and unsent.gradients:
            scalars["diagnostics/gradients_per_push"] = unsent.gradients
        if unsent.oldest_version is not None:
            lag = max(0, version - unsent.oldest_version)
            speed = (unsent.steps + unsent.dropped_steps) / max(now - self._fresh_at, 1e-6)
            logged, self._logged, self._fresh_at = self._logged, {}, now
            scalars |= {"diagnostics/policy_lag": lag, "diagnostics/fps": speed, **logged}
            arrays |= self._occasional_image(unsent.observation)
        push = messages.Push(
            version=version,
            steps=unsent.steps,
            dropped_steps=unsent.dropped_steps,
            demonstrated=unsent.demonstrated,
            task=self.task,
            episodes=[*map(messages.Ended._make, unsent.episodes)],
            matches=unsent.matches,
            census=unsent.census and messages.Census(*unsent.census),
            scalars={t: float(x) for t, x in scalars.items() if abs(x) <= messages.MAX_NUMBER},
            warnings=[ascii(self._warnings.pop(0))[1:-1] for _ in range(len(self._warnings))],
        )
        push.gradients = max(1, unsent.gradients)
        if unsent.gradients and self._mailbox and not self._has_mailed:
            self._mailbox.array[:] = arrays.pop("gradient")
            push.in_mailbox = self._has_mailed = True
        self._serial += 1
        self._send(push, arrays)

    def fetch(self) -> Arrays:
        """The next trajectory that a worker has sent, whenever that is."""
        while not (arrays := self._request(messages.Fetch())[1]):
            self.pull()  # A new server, which we must join first.
        return arrays

    def peek(self, opponent: int | None = None) -> list[Params]:
        """Each role's parameters, if there are any yet. Any number picks an earlier `opponent`."""
        return _of_roles(*self._request(messages.Peek(opponent)))

    def examine(self, played: messages.Played | None) -> tuple[int, list[Params], int] | None:
        """Hand in an evaluation. If another is due: its step, parameters and longest episode."""
        reply, arrays = self._request(messages.Examine(played))
        if reply.kind == "refused":
            raise RunError(f"the parameter server refused an evaluation: {reply.reason}")
        return (reply.steps, _of_roles(reply, arrays), reply.longest) if arrays else None

    def say_still_playing(self) -> None:
        self._send(messages.StillPlaying(), None)

    def warn(self, text: str) -> None:
        """Tell the user, by way of the next push. Any thread may call this."""
        if text not in self._warnings:
            self._warnings.append(text)

    def log(self, scalars: dict[str, float]) -> None:
        """For TensorBoard, with the next rollout. Any thread may call this."""
        self._logged = scalars

    def close(self) -> None:
        for line in self._lines.values():
            line._socket.close()
            line._share_memory(None)

    def _share_memory(self, welcome: Reply | None) -> None:
        for memory in filter(None, (self._mailbox, self._shared_params)):
            memory.close()
        self._mailbox = self._shared_params = None
        if welcome and self._host[0] is None:  # On the server's own machine.
            self._mailbox = Shared.open(self._sender["token"], welcome.mailbox)
            self._shared_params = Shared.open(welcome.epoch, welcome.shared_params)

    def _occasional_image(self, observation: Any) -> Arrays:
        if not self._layout.images or time.monotonic() < self._image_due:
            return {}
        self._image_due = time.monotonic() + IMAGE_SECONDS
        return {"image": self._layout.picture_in(observation)}

    def _request(self, request: Request, arrays: Arrays | None = None) -> tuple[Reply, Arrays]:
        self._serial += 1
        while True:
            self.on_progress()  # Waiting for the server is no hang of ours.
            self._is_asking = True
            if not self._socket.poll(100, zmq.POLLOUT):
                continue
            self._send(request, arrays)
            while self._await_reply():
                header, contents = messages.decode(self._socket.recv_multipart(copy=False))
                if header["serial"] == self._serial:  # Else it answers a repeat of an old request.
                    self._has_mailed = self._is_asking = False
                    self.statistics = unprefixed(STATISTICS, contents) or self.statistics
                    reply = messages.read(header, Reply)
                    self.changes = reply.changes or self.changes
                    return reply, contents

    def _await_reply(self) -> bool:
        """In short waits, so that a serial run soon notices that its server has ended."""
        for _ in range(round(self._retry_seconds / WAIT_SECONDS)):
            if self._socket.poll(int(WAIT_SECONDS * 1000)):
                return True
            self.on_progress()
        return False

    def _send(self, request: Request, arrays: Arrays | None) -> None:
        signed = msgspec.structs.replace(
            request, **self._sender, serial=self._serial, revision=self.changes.revision
        )
        with contextlib.suppress(zmq.Again):  # The server is away, and the message is lost.
            self._socket.send_multipart(messages.encode(signed, arrays), zmq.NOBLOCK, copy=False)


def _params_in(reply: Reply, arrays: Arrays) -> Params:
    copies = {name: aligned(array) for name, array in unprefixed("params/", arrays).items()}
    return Params(**copies, version=reply.version, age=reply.age)


def _of_roles(reply: Reply, arrays: Arrays) -> list[Params]:
    each = (unprefixed(f"{role}/", arrays) for role in itertools.count())
    return [_params_in(reply, own) for own in itertools.takewhile(len, each)]


def aligned(array: Floats) -> Floats:
    """A copy. TensorFlow would copy it at every call if it did not start on a cache line."""
    spare = np.empty(array.size + 16, np.float32)
    copy = spare[-spare.ctypes.data % 64 // 4 :][: array.size].reshape(array.shape)
    copy[...] = array
    return copy
