"""Memory that the server shares with one worker on its machine, so large arrays skip the socket.

It needs no lock, since messages say whose turn it is. The server writes the weights only to answer
a pull, and the worker writes a gradient only once a later request than its last push is answered.
"""

import contextlib
import mmap
import os

import numpy as np

_LABEL_BYTES = 64


class Mailbox:
    def __init__(self, descriptor: int, weights: int) -> None:
        self._descriptor = descriptor
        self.path = f"/proc/{os.getpid()}/fd/{descriptor}"
        both = np.frombuffer(mmap.mmap(descriptor, 0), np.float32, 2 * weights, _LABEL_BYTES)
        self.weights, self.gradient = both.reshape(2, weights)

    @classmethod
    def create(cls, token: str, weights: int) -> "Mailbox | None":
        """None where there is no such memory. It needs no room in /dev/shm, and leaves no file."""
        with contextlib.suppress(AttributeError, OSError), contextlib.ExitStack() as undo:
            undo.callback(os.close, descriptor := os.memfd_create("mailbox"))
            os.write(descriptor, _label(token))
            os.ftruncate(descriptor, _LABEL_BYTES + 8 * weights)
            mailbox = cls(descriptor, weights)
            undo.pop_all()
            return mailbox
        return None

    @classmethod
    def open(cls, path: str, token: str, weights: int) -> "Mailbox | None":
        """None if it is out of reach, or not the one that was made for this token."""
        with contextlib.suppress(OSError), contextlib.ExitStack() as undo:
            undo.callback(os.close, descriptor := os.open(path, os.O_RDWR))
            if os.pread(descriptor, _LABEL_BYTES, 0) == _label(token):
                mailbox = cls(descriptor, weights)
                undo.pop_all()
                return mailbox
        return None

    def close(self) -> None:
        os.close(self._descriptor)


def _label(token: str) -> bytes:
    return token.encode()[:_LABEL_BYTES].ljust(_LABEL_BYTES)
