"""Ending a hang in this very process, where there is no supervisor to do it."""

import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable
from typing import Self

LOOK_SECONDS = 0.2
AWAY_SECONDS = 2.0  # A longer wait between two looks means that the whole process was suspended.
DEAF_SECONDS = 3.0


class Stuck(BaseException):
    """It says where. It is no Exception, so that the user's code does not swallow it."""


class Watchdog:
    """Raises Stuck in the thread that made it, after `patience` seconds with no `tick`.

    That takes a signal, so it reaches only the main thread, and not every C function. If it has no
    effect, `give_up` is called on another thread.
    """

    def __init__(self, patience: float, give_up: Callable[[Stuck], None]) -> None:
        self.patience, self._give_up = patience, give_up
        self._stuck: Stuck | None = None
        self._ticked_at, self._has_left = time.monotonic(), threading.Event()
        self._watched = threading.get_ident()

    def tick(self) -> None:
        self._ticked_at, self._stuck = time.monotonic(), None

    def is_in_debugger(self) -> bool:
        frames = traceback.walk_stack(sys._current_frames()[self._watched])
        return "pydevd" in sys.modules or any("/bdb.py" in f.f_code.co_filename for f, _ in frames)

    def __enter__(self) -> Self:
        self._is_main = threading.current_thread() is threading.main_thread()
        if self._is_main:
            self._handler = signal.signal(signal.SIGUSR2, self._interrupt)
        self._thread = threading.Thread(target=self._watch, name="watchdog", daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._has_left.set()
        self._thread.join()
        if self._is_main:
            signal.signal(signal.SIGUSR2, self._handler)

    def _interrupt(self, *_: object) -> None:
        if self._stuck and not self._has_left.is_set():
            raise self._stuck

    def _watch(self) -> None:
        looked_at = time.monotonic()
        while not self._has_left.wait(LOOK_SECONDS):
            before, looked_at = looked_at, time.monotonic()
            if looked_at - before > AWAY_SECONDS:
                self.tick()
            if (silence := looked_at - self._ticked_at) <= self.patience:
                continue
            if self.is_in_debugger():
                self.tick()
                continue
            stack = traceback.extract_stack(sys._current_frames()[self._watched])
            place = f"in {stack[-1].name}(), at {stack[-1].filename}:{stack[-1].lineno}"
            self._stuck = stuck = Stuck(f"no progress for {silence:.0f} s, {place}")
            if self._is_main:
                signal.pthread_kill(self._watched, signal.SIGUSR2)
            if not self._has_left.wait(DEAF_SECONDS) and self._stuck is stuck:
                self._give_up(stuck)
                return
            looked_at = time.monotonic()
