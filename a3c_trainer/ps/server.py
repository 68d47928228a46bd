"""The parameter server: one message at a time, so no update is ever half applied."""

import dataclasses
import re
import time
import uuid
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np
import zmq

from a3c_trainer.errors import RunError
from a3c_trainer.logdir.metrics import Mark, Metrics
from a3c_trainer.logdir.rundir import Launch, RunDir
from a3c_trainer.ps import messages, wire
from a3c_trainer.ps.inbox import Inbox
from a3c_trainer.ps.progress import Tally
from a3c_trainer.ps.saver import Saver
from a3c_trainer.ps.store import MISFIT, Store
from a3c_trainer.ps.turns import Turns
from a3c_trainer.ps.wire import Arrays, BadMessage, Header
from a3c_trainer.rl.trajectory import Floats, Weights
from a3c_trainer.system.heartbeat import Heartbeat

REPORT_SECONDS = 0.25
FLUSH_SECONDS = 1.0
WARN_SECONDS = 60.0  # Between two warnings about the same thing.
SETTLED_SECONDS = 10.0  # A server that has stood this long is not in a crash loop.
ACTIVE_SECONDS = 30.0  # A worker that has not pulled for longer gives up its share of the pushes.
MAX_NON_FINITE = 200  # Gradients in a row, until the run counts as diverged.


class Tell(Protocol):
    def __call__(self, kind: str, **fields: Any) -> None:
        """Send the supervisor a message."""


class Request(NamedTuple):
    address: zmq.Frame
    header: Header


@dataclasses.dataclass
class Peer:
    """The latest process to join under a worker's name."""

    token: str
    host: int | None  # None on the server's own machine.
    heard_at: float = 0.0  # Its last pull.
    supplied_at: float = 0.0  # The last that brought it weights.
    serial: int = 0  # Of its last push.
    pulled_at: int = 0  # The server's count of pushes at its last pull.
    contributed: bool = False


class Server:
    def __init__(
        self, run: RunDir, launch: Launch, heartbeat: Heartbeat, tell: Tell, cpus: int
    ) -> None:
        """`cpus` is how many gradients the workers can compute at once."""
        self._turns: dict[int | None, Turns[Request]] = {None: Turns(cpus)}  # Of each host.
        self._inbox = Inbox[Request]()
        self._launch, self._heartbeat, self._tell = launch, heartbeat, tell
        self._settings = run.read_settings()
        self._epoch = uuid.uuid4().hex  # Gradients of an earlier server's weights are refused.
        self._warned_at: dict[str, float] = {}
        self._saver = Saver(run, self._settings.checkpoint_every, self._warn)
        saved = self._saver.restore()
        self._store = Store.restore(saved, self._settings) if saved else None
        self._metrics = Metrics(run)
        counts = saved.state if saved else {}
        self._tally = Tally(self._settings, launch, self._metrics, counts, Mark.read(run))
        self._peers: dict[str, Peer] = {}
        self._contributors: set[str] = set()  # To the update that is being summed.
        self._has_updated = False
        self._pushes = self._non_finite = 0
        self._socket: zmq.Socket[bytes] = zmq.Context.instance().socket(zmq.ROUTER)
        self._socket.setsockopt(zmq.MAXMSGSIZE, wire.MAX_FRAME_BYTES)
        self._socket.setsockopt(zmq.SNDHWM, 4)  # Replies to a frozen worker are dropped.
        self._socket.setsockopt(zmq.RCVHWM, 16)
        self._socket.setsockopt(zmq.LINGER, 0)
        self._socket.bind(launch.server_address)

    def serve(self, until: Callable[[], bool]) -> None:
        """Until a limit is met, or `until()` holds. Either way, the last step is saved."""
        print(f"ps serves from step {self._tally.steps:,}")
        started = flushed = reported = time.monotonic()
        while not (until() or self._tally.limit_met):
            if self._socket.poll(50):
                self._receive()
            self._answer_waiting()
            self._heartbeat.tick()
            self._tally.check_clock()
            now = time.monotonic()
            if now - reported >= REPORT_SECONDS:
                reported = now
                self._report()
                if self._has_updated or now - started > SETTLED_SECONDS:
                    self._heartbeat.worked()
                if self._store and self._has_updated and self._saver.is_due(self._tally.steps):
                    self._saver.save_soon(self._store.checkpoint(self._tally.state()))
            if now - flushed >= FLUSH_SECONDS:
                flushed = now
                self._flush()
        self._socket.close()
        self._flush()
        self._report()
        if self._store and self._tally.steps:
            self._saver.save_now(self._store.checkpoint(self._tally.state()))
        self._metrics.close()
        self._saver.close()

    def _answer_waiting(self) -> None:
        if delivery := self._inbox.deliver():
            self._reply(delivery[0], {"kind": "rollout"}, arrays=delivery[1])
        for turns in self._turns.values() if self._inbox.has_room else []:
            for request in turns.grant():
                self._send_weights(request)

    def _receive(self) -> None:
        address, *frames = self._socket.recv_multipart(copy=False)
        header: Header = {}
        try:
            header, arrays = wire.decode(frames)
            self._handle(Request(address, header), arrays)
        except BadMessage as error:
            self._warn(f"ps refused a message: {error}", about="refusals")
            self._reply(Request(address, header), {"kind": "refused", "reason": str(error)})

    def _handle(self, request: Request, arrays: Arrays) -> None:
        header = request.header
        if header.get("run") != self._launch.run_id:
            raise BadMessage("it comes from another run")
        if header.get("kind") == "peek":
            self._reply(
                request, {"kind": "weights"}, self._store.published if self._store else None
            )
            return
        name, token = wire.field(header, "name", str), wire.field(header, "token", str)
        if not re.fullmatch(r"w-[0-9]{1,4}|learner", name):
            raise BadMessage("its name is not a worker's")
        match header.get("kind"):
            case "join":
                self._join(messages.Offer.read(header, arrays))
                if name not in self._peers or self._peers[name].token != token:
                    self._peers[name] = Peer(token, self._host_of(header))
                self._send_weights(request)
            case "pull" | "fetch" if not self._has_joined(header):
                self._reply(request, {"kind": "unknown"})
            case "pull" if name == "learner":  # All the others are waiting for it.
                self._send_weights(request)
            case "pull":
                self._turns[self._peers[name].host].ask(name, request)
            case "fetch":
                self._inbox.ask(request, (token, header.get("serial")))
            case "push":
                if self._store and self._has_joined(header):
                    self._turns[self._peers[name].host].finish(name)
                    push = messages.Push.read(header, arrays, self._store)
                    self._take(name, self._peers[name], push, self._store)
            case _:
                raise BadMessage("its kind is unknown")

    def _host_of(self, sender: Header) -> int | None:
        if "host" not in sender:
            return None
        host, cpus = wire.count(sender, "host"), max(1, wire.count(sender, "cpus"))
        self._turns.setdefault(host, Turns(cpus))
        return host

    def _pace_of(self, peer: Peer) -> float:
        """The seconds between its pushes that keep the network's load within its limit."""
        if peer.host is None:
            return 0.0
        recently = time.monotonic() - ACTIVE_SECONDS
        active = sum(p.host is not None and p.heard_at > recently for p in self._peers.values())
        return active / self._settings.max_push_rate

    def _has_joined(self, sender: Header) -> bool:
        """Whether this very process has joined this life of the server."""
        peer = self._peers.get(sender["name"])
        return bool(peer and peer.token == sender["token"] and sender.get("epoch") == self._epoch)

    def _send_weights(self, request: Request) -> None:
        assert self._store
        header, version = request.header, self._store.version
        peer = self._peers[header["name"]]
        peer.pulled_at, peer.heard_at = self._pushes, time.monotonic()
        reply = {"epoch": self._epoch, "version": version, "contributed": peer.contributed}
        reply["pace"] = pace = self._pace_of(peer)
        # A worker that only acts has no gradients to sum, so it gets new weights less often.
        is_too_soon = self._settings.traits.has_learner and peer.heard_at - peer.supplied_at < pace
        if header["kind"] == "pull" and (header.get("version") == version or is_too_soon):
            self._reply(request, {"kind": "unchanged", **reply})
        else:
            peer.supplied_at = peer.heard_at
            self._reply(request, {"kind": "weights", **reply}, self._store.published)

    def _reply(
        self,
        request: Request,
        header: Header,
        weights: Weights | None = None,
        arrays: Arrays | None = None,
    ) -> None:
        if weights:
            arrays = weights._asdict()
            header["version"] = arrays.pop("version")
        serial = request.header.get("serial")
        frames = wire.encode({**header, "serial": serial if type(serial) is int else None}, arrays)
        self._socket.send_multipart([request.address, *frames], copy=False)

    def _join(self, offer: messages.Offer) -> None:
        if self._store is None:
            self._store = Store(offer.shapes, offer.flat.copy(), self._settings)
        elif offer.shapes != self._store.shapes:
            raise BadMessage(f"{MISFIT}, or choose another --log-dir")

    def _take(self, name: str, peer: Peer, push: messages.Push, store: Store) -> None:
        if push.serial <= peer.serial:
            return  # A duplicate.
        peer.serial = push.serial
        for warning in push.warnings:
            self._warn(f"{name}: {warning}", about=name)
        if push.moments is not None and push.steps:
            store.normaliser.add(push.moments, push.steps)
        if push.reward_moments is not None and push.steps:
            store.rewards.add(push.reward_moments, push.steps)
        self._tally.count(name, push.steps + push.dropped_steps, push.episodes)
        if self._settings.is_real_time and push.steps:
            self._tally.count_dropped(name, push.dropped_steps)
        if push.episodes and self._saver.is_best(self._tally.state()):
            self._saver.keep_best(store.checkpoint(self._tally.state()))
        if push.image is not None:
            self._metrics.image(push.image.copy())
        staleness = store.version - push.version
        if push.gradient is not None:
            self._metrics.scalar("diagnostics/gradient_staleness", staleness)
            self._non_finite = 0 if push.is_finite else self._non_finite + 1
        if not push.is_finite:
            self._refuse_non_finite(name)
            return
        peer.contributed = True
        for tag, value in push.scalars.items():
            self._metrics.scalar(tag, value)
        if push.gradient is None:
            self._contributors.add(name)
            self._inbox.put(push.rollout)
        elif staleness <= self._settings.max_staleness:
            self._contributors.add(name)
            self._apply(push.gradient, peer, store)

    def _apply(self, gradient: Floats, peer: Peer, store: Store) -> None:
        norm = store.add_gradient(gradient, self._pushes - peer.pulled_at)
        self._pushes += 1
        if norm is not None:
            self._metrics.scalar("diagnostics/pushes_per_update", store.pushes_per_update)
            self._metrics.scalar("model/grad_global_norm", norm)
            for contributor in self._contributors:
                self._tally.of_worker(contributor)["updates"] += 1
            self._contributors.clear()
            if not self._has_updated:  # At once: from now on, a crash does not fail the launch.
                self._has_updated = True
                self._report()

    def _refuse_non_finite(self, name: str) -> None:
        self._warn(f"{name} sent a gradient with NaN or infinity; it was dropped", about=name)
        if self._non_finite >= MAX_NON_FINITE:
            self._flush()
            self._metrics.close()
            raise RunError(
                f"training has diverged: {MAX_NON_FINITE} gradients in a row held NaN or infinity, "
                f"the last from {name}. Is --learning-rate too high?"
            )

    def _flush(self) -> None:
        if self._store and self._tally.has_news:
            norm = float(np.linalg.norm(self._store.weights.astype(np.float64)))
            self._metrics.scalar("model/var_global_norm", norm)
            self._tally.flush()
        if error := self._metrics.error:
            self._warn(f"cannot write the metrics: {error.strerror}", about="metrics")

    def _report(self) -> None:
        report = {
            **self._tally.state(),
            "steps_per_second": self._tally.steps_per_second(),
            "limit_met": self._tally.limit_met,
            "updates": self._store.version if self._store else 0,
            "has_updated": self._has_updated,
        }
        self._tell("report", report=report)

    def _warn(self, text: str, about: str) -> None:
        now = time.monotonic()
        if now - self._warned_at.get(about, -WARN_SECONDS) >= WARN_SECONDS:
            self._warned_at[about] = now
            print(f"warning: {text}")
            self._tell("notice", text=text)
