"""Memory that the server shares with the workers on its machine, so large arrays skip the socket.

It needs no lock, since messages say whose turn it is. A worker writes a gradient to its mailbox
only when the server has read the last one. The server keeps the parameters in a shared slot
until every worker that was sent there has spoken again.
"""

import contextlib
import mmap
import os
from collections.abc import Iterable

import numpy as np

from a3c_trainer.rl.trajectory import Arrays, Floats, Params

SLOTS = 8
_LABEL_BYTES = 64


class Shared:
    """Its `label` tells it from whatever else a path may lead to, once its server is gone."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self.path = f"/proc/{os.getpid()}/fd/{descriptor}"
        self.array = np.frombuffer(mmap.mmap(descriptor, 0), np.float32, offset=_LABEL_BYTES)

    @classmethod
    def create(cls, label: str, size: int) -> "Shared | None":
        """None where there is no such memory. It needs no room in /dev/shm, and leaves no file."""
        with contextlib.suppress(AttributeError, OSError), contextlib.ExitStack() as undo:
            undo.callback(os.close, descriptor := os.memfd_create("a3c"))
            os.write(descriptor, _padded(label))
            os.ftruncate(descriptor, _LABEL_BYTES + 4 * size)
            shared = cls(descriptor)
            undo.pop_all()
            return shared
        return None

    @classmethod
    def open(cls, label: str, path: str) -> "Shared | None":
        """None if it is out of reach."""
        with contextlib.suppress(OSError), contextlib.ExitStack() as undo:
            undo.callback(os.close, descriptor := os.open(path, os.O_RDWR))
            if os.pread(descriptor, _LABEL_BYTES, 0) == _padded(label):
                shared = cls(descriptor)
                undo.pop_all()
                return shared
        return None

    def close(self) -> None:
        os.close(self._descriptor)


class SharedParams:
    """The server's side. Each version is written once, however many workers pull it."""

    def __init__(self, label: str, params: Params) -> None:
        size = sum(array.size for array in arrays_of(params).values())
        self.memory = Shared.create(label, SLOTS * size)
        self._newest: tuple[int, int] | None = None  # Its version, and its slot.

    def slot_of(self, params: Params, in_use: Iterable[int | None]) -> int | None:
        """None if there is no room."""
        if self._newest and self._newest[0] == params.version:
            return self._newest[1]
        if not self.memory or not (free := set(range(SLOTS)).difference(in_use)):
            return None
        for name, place in in_slot(self.memory, min(free), params).items():
            place[...] = getattr(params, name)
        self._newest = params.version, min(free)
        return min(free)


def arrays_of(params: Params) -> Arrays:
    return {name: x for name, x in params._asdict().items() if isinstance(x, np.ndarray)}


def in_slot(shared_params: Shared, slot: int, like: Params) -> dict[str, Floats]:
    rest, places = shared_params.array.reshape(SLOTS, -1)[slot], {}
    for name, array in arrays_of(like).items():
        places[name], rest = rest[: array.size].reshape(array.shape), rest[array.size :]
    return places


def _padded(label: str) -> bytes:
    return label.encode()[:_LABEL_BYTES].ljust(_LABEL_BYTES)
