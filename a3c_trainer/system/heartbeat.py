"""Two counters that a process raises as it gets on, and a note. Its keeper reads them."""

import json
import mmap
import os
import tempfile
from typing import Any

VARIABLE = "A3C_HEARTBEAT_FD"
_COUNTER_BYTES, _SIZE = 16, 8192


class Heartbeat:
    """`ticks` shows that the process is not hung, `work` that it has been of use to the run.

    Only the working threads raise them. A timer thread would keep ticking in a hung process.
    """

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        memory = memoryview(mmap.mmap(descriptor, _SIZE))
        self._counters, self._note = memory[:_COUNTER_BYTES].cast("Q"), memory[_COUNTER_BYTES:]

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

    def post(self, note: dict[str, Any] | None) -> None:
        self._note[:] = json.dumps(note).encode().ljust(len(self._note))

    def note(self) -> Any:
        """None if there is none, or if it is being written."""
        try:
            return json.loads(self._note.tobytes())
        except ValueError:
            return None

    def close(self) -> None:
        os.close(self.descriptor)

    def reset(self) -> None:
        self._counters[0] = self._counters[1] = 0
        self.post(None)
