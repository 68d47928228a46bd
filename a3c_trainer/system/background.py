"""Output that can neither block nor crash the loop that asks for it."""

import contextlib
import os
import queue
import threading
from collections.abc import Callable
from functools import partial

MAX_UNWRITTEN_BYTES = 2**20


class Background:
    """Runs writes in order, on a thread: disks fill up, and terminals stop reading."""

    def __init__(self, backlog: int = 1000) -> None:
        self.error: OSError | None = None  # That of the latest write, if it failed.
        self._unwritten: dict[int, bytes] = {}
        self._jobs: queue.Queue[Callable[[], object] | None] = queue.Queue(backlog)
        threading.Thread(target=self._work, daemon=True).start()

    def submit(self, job: Callable[[], object]) -> bool:
        """Queue `job`. When the backlog is full, drop it and return False."""
        try:
            self._jobs.put_nowait(job)
        except queue.Full:
            return False
        return True

    def write(self, descriptor: int, data: bytes) -> None:
        """What cannot be written now goes out with the next write, or with `drain`."""
        self.submit(partial(self._write, descriptor, data))

    def drain(self, timeout: float | None = None) -> None:
        """Wait for the jobs submitted so far."""
        for descriptor in list(self._unwritten):
            self.write(descriptor, b"")
        with self._jobs.all_tasks_done:
            self._jobs.all_tasks_done.wait_for(lambda: not self._jobs.unfinished_tasks, timeout)

    def close(self, timeout: float) -> None:
        """Wait as `drain` does, and let the thread end."""
        self.drain(timeout)
        with contextlib.suppress(queue.Full):
            self._jobs.put_nowait(None)

    def _write(self, descriptor: int, data: bytes) -> None:
        data = self._unwritten.pop(descriptor, b"")[-MAX_UNWRITTEN_BYTES:] + data
        try:
            while data:
                data = data[os.write(descriptor, data) :]
        except OSError:
            self._unwritten[descriptor] = data
            raise

    def _work(self) -> None:
        while job := self._jobs.get():
            try:
                job()
                self.error = None
            except OSError as error:
                self.error = error
            self._jobs.task_done()
