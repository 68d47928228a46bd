"""Elo's rating of a run's newest parameters, from their games against earlier ones."""

from collections.abc import Collection, Mapping
from typing import Any

SCALE = 400  # A lead of so many points is odds of 10 to 1.
FIRST_STEP, LEAST_STEP = 200.0, 2.0  # Elo's K. It falls with the root of the number of games.


class Rating:
    """The first opponent has 0. Each later one keeps the rating that the run had at its time."""

    def __init__(self, saved: Mapping[str, Any]) -> None:
        """`saved` has an earlier `state()`, or none of it."""
        self._now, self._games = saved.get("rating") or 0.0, saved.get("rated_games", 0)
        self._opponents: dict[int, float] = dict(saved.get("opponents_ratings", []))

    @property
    def now(self) -> float | None:
        return self._now if self._games else None

    def follow(self, pool: Collection[int]) -> None:
        """The versions of the opponents."""
        self._opponents = {version: self._opponents.get(version, self._now) for version in pool}

    def take(self, opponent: int, outcome: float) -> None:
        """A game's outcome is 1 for a win, 0.5 for a draw and 0 for a loss."""
        if opponent in self._opponents:
            self._games += 1
            expected = 1 / (1 + 10 ** ((self._opponents[opponent] - self._now) / SCALE))
            self._now += max(LEAST_STEP, FIRST_STEP / self._games**0.5) * (outcome - expected)

    def state(self) -> dict[str, Any]:
        ratings = list(self._opponents.items())
        return {"rating": self.now, "rated_games": self._games, "opponents_ratings": ratings}
