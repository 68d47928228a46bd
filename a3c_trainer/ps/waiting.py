"""What the server makes workers wait for: a turn, a trajectory, or their time to push."""

import collections
import time
from typing import Generic, TypeVar

from a3c_trainer.rl.trajectory import Arrays

TURN_SECONDS = 1.0  # Then it passes on, so a dead or slow worker holds nobody up for longer.
Request = TypeVar("Request")
ENOUGH = 2  # Then workers must wait for their next turn. Those that have one may still add theirs.
MAX_ROLLOUTS = 4096
TOO_BUSY, BUSY = 0.85, 0.7  # Shares of the server's time.
SHORTEST_PACE, LONGEST_PACE = 0.005, 0.5


class Turns(Generic[Request]):
    """With more workers than CPUs, gradients would be computed in slices, all at once, and each
    would miss the updates of all the others. Taking turns gets as many done, and each is fresh.
    """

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


class Pace:
    """The seconds that workers must leave between pushes, while they sum their gradients.

    It is 0 until the server has more pushes than it can keep up with. Workers would then queue,
    and each gradient would be later for it.
    """

    def __init__(self) -> None:
        self.seconds = self.idle_seconds = 0.0

    def adjust(self, elapsed: float) -> None:
        """`idle_seconds` is how much of the time since the last call no message was waiting."""
        busy, self.idle_seconds = 1 - self.idle_seconds / elapsed, 0.0
        if busy > TOO_BUSY:
            self.seconds = min(LONGEST_PACE, max(SHORTEST_PACE, 1.5 * self.seconds))
        elif busy < BUSY:
            self.seconds *= 0.9 * (self.seconds > SHORTEST_PACE)


class Inbox(Generic[Request]):
    """Rollouts on their way from the workers to the learner. The server does not look inside."""

    def __init__(self) -> None:
        self._rollouts = collections.deque[Arrays](maxlen=MAX_ROLLOUTS)
        self._waiting: Request | None = None
        self._asked: object = None
        self._answer: Arrays | None = None

    @property
    def has_room(self) -> bool:
        return len(self._rollouts) < ENOUGH

    def put(self, rollout: Arrays) -> None:
        self._rollouts.append(rollout)

    def ask(self, request: Request, identity: object) -> None:
        """A repeat of a request gets the same rollout again, since the first reply may be lost."""
        self._waiting = request
        if identity != self._asked:
            self._asked, self._answer = identity, None

    def deliver(self) -> tuple[Request, Arrays] | None:
        if self._waiting is None or not (self._answer or self._rollouts):
            return None
        self._answer = self._answer or self._rollouts.popleft()
        request, self._waiting = self._waiting, None
        return request, self._answer
