"""Two counters that a process raises as it gets on, and its keeper reads from outside."""

import mmap
import os
import tempfile

VARIABLE = "A3C_HEARTBEAT_FD"
_SIZE = 16


class Heartbeat:
    """`ticks` shows that the process is not hung, `work` that it has been of use to the run.

    Only the working threads raise them. A timer thread would keep ticking in a hung process.
    """

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        self._counters = memoryview(mmap.mmap(descriptor, _SIZE)).cast("Q")

    @classmethod
    def create(cls) -> "Heartbeat":
        if hasattr(os, "memfd_create"):  # Needs room neither on a disk nor in /dev/shm.
            descriptor = os.memfd_create("heartbeat")
        else:
            descriptor, path = tempfile.mkstemp()
            os.unlink(path)
        os.write(descriptor, bytes(_SIZE))
        return cls(descriptor)

    @classmethod
    def inherited(cls) -> "Heartbeat | None":
        """The heartbeat that a keeper gave this process, if a keeper started it."""
        descriptor = os.environ.pop(VARIABLE, None)
        return None if descriptor is None else cls(int(descriptor))

    def tick(self) -> None:
        self._counters[0] += 1

    def worked(self) -> None:
        self._counters[1] += 1

    def read(self) -> tuple[int, int]:
        return self._counters[0], self._counters[1]

    def close(self) -> None:
        os.close(self.descriptor)

    def reset(self) -> None:
        self._counters[0] = self._counters[1] = 0
