"""Rollouts on their way from the workers to the learner. The server does not look inside them."""

import collections
from typing import Generic, TypeVar

from a3c_trainer.rl.trajectory import Arrays

ENOUGH = 2  # Then workers must wait for their next turn. Those that have one may still add theirs.
MAX_ROLLOUTS = 4096
Request = TypeVar("Request")


class Inbox(Generic[Request]):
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
