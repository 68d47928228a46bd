"""The processes that have joined the server, and how each one is sent its parameters."""

import time

import msgspec

from a3c_trainer.ps.messages import STATE, STATISTICS, Join, Pull, Reply
from a3c_trainer.ps.shared import Shared, SharedParams, arrays_of
from a3c_trainer.ps.store import Store
from a3c_trainer.ps.stores import Stores
from a3c_trainer.rl.trajectory import Arrays, Params, prefixed

ACTIVE_SECONDS = 30.0  # A worker that has not pulled for longer gives up its share of the pushes.


class Peer(msgspec.Struct):
    """The latest process to join under a worker's name."""

    token: str
    host: int | None  # None on the server's own machine.
    mailbox: Shared | None
    slot: int | None = None  # Of the shared parameters, which it may be reading.
    answered: int = 0  # The serial of the request that sent it there.
    heard_at: float = 0.0  # Its last pull.
    supplied_at: float = 0.0  # The last that brought it weights.
    serial: int = 0  # Of its last push.
    pulled_at: int = 0  # Its role's count of gradients at its last pull.
    contributed: bool = False


class Peers(dict[str, Peer]):
    """Those of one role."""

    def __init__(self, epoch: str) -> None:
        self._epoch = epoch
        self.gradients = 0  # That they have pushed.
        self._shared_params: SharedParams | None = None

    def admit(self, join: Join, store: Store) -> None:
        self._shared_params = self._shared_params or SharedParams(self._epoch, store.published)
        if join.name not in self or self[join.name].token != join.token:
            self._forget(join.name)
            mailbox = Shared.create(join.token, store.weights.size) if join.host is None else None
            self[join.name] = Peer(join.token, join.host, mailbox)

    def count_active_guests(self) -> int:
        recently = time.monotonic() - ACTIVE_SECONDS
        return sum(peer.host is not None and peer.heard_at > recently for peer in self.values())

    def supply(
        self, asked: Join | Pull, store: Store, pace: float, only_acts: bool
    ) -> tuple[Reply, Arrays]:
        """Nothing if it has them already, a shared slot if it can read that, or else all."""
        assert self._shared_params
        peer, shared_params = self[asked.name], self._shared_params
        reply = Reply("params", epoch=self._epoch, contributed=peer.contributed, pace=pace)
        # A worker that only acts has no gradients to sum, so it gets new parameters less often.
        is_too_soon = only_acts and peer.heard_at - peer.supplied_at < pace
        if isinstance(asked, Pull) and (asked.version == store.version or is_too_soon):
            reply.kind = "unchanged"
            return reply, {}
        peer.supplied_at, arrays = peer.heard_at, as_sent(store.published)
        if isinstance(asked, Join):
            arrays |= prefixed(STATE, store.state) | prefixed(STATISTICS, store.statistics)
            if peer.mailbox and shared_params.memory:
                reply.mailbox, reply.shared_params = peer.mailbox.path, shared_params.memory.path
        elif asked.can_read_shared and peer.slot is None:  # Else this is a repeat of its request.
            in_use = (other.slot for other in self.values())
            reply.slot = peer.slot = shared_params.slot_of(store.published, in_use)
            peer.answered = asked.serial
        return reply, arrays if reply.slot is None else {}

    def close(self) -> None:
        for name in list(self):
            self._forget(name)
        if self._shared_params and self._shared_params.memory:
            self._shared_params.memory.close()

    def _forget(self, name: str) -> None:
        if (peer := self.pop(name, None)) and peer.mailbox:
            peer.mailbox.close()


def as_sent(params: Params) -> Arrays:
    return prefixed("params/", arrays_of(params))


def for_playing(stores: Stores, opponent: int | None = None) -> Arrays:
    """Empty if there is nothing to play yet."""
    arrays: Arrays = {}
    for role, params in enumerate(stores.shown(opponent)):
        arrays |= prefixed(f"{role}/", as_sent(params))
        arrays |= prefixed(STATISTICS, stores[role].statistics)
    return arrays
