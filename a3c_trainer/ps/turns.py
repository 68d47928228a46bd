"""Who may compute a gradient now.

With more workers than CPUs, gradients would be computed in slices, all at once, and each would miss
the updates of all the others. Taking turns gets as many done, and each arrives fresh.
"""

import time
from typing import Generic, TypeVar

TURN_SECONDS = 1.0  # Then it passes on, so a dead or slow worker holds nobody up for longer.
Request = TypeVar("Request")


class Turns(Generic[Request]):
    def __init__(self, at_once: int) -> None:
        self._at_once = at_once
        self._deadlines: dict[str, float] = {}
        self._waiting: dict[str, Request] = {}  # In the order of asking.

    def ask(self, worker: str, request: Request) -> None:
        """Asking again keeps a worker's place in the line."""
        self.finish(worker)
        self._waiting[worker] = request

    def finish(self, worker: str) -> None:
        self._deadlines.pop(worker, None)

    def grant(self) -> list[Request]:
        """The requests whose turn has come."""
        now, granted = time.monotonic(), []
        if self._waiting and len(self._deadlines) >= self._at_once:
            self._deadlines = {w: end for w, end in self._deadlines.items() if end > now}
        while self._waiting and len(self._deadlines) < self._at_once:
            worker = next(iter(self._waiting))
            self._deadlines[worker] = now + TURN_SECONDS
            granted.append(self._waiting.pop(worker))
        return granted
