"""A batch of games. In each, another agent may be to move, and so each role has rows of its own."""

import copy
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from a3c_trainer.environments.cast import Cast
from a3c_trainer.environments.copies import IS_IDLE, MASKS, Copies
from a3c_trainer.environments.encoder import Encoder
from a3c_trainer.environments.masks import Flags
from a3c_trainer.environments.monitor import Monitor, Shown, Step
from a3c_trainer.environments.multi_agent import STATE, TURN, Turn
from a3c_trainer.environments.spaces import Env, rows_of
from a3c_trainer.settings.groups import Environment


class Games(Protocol):
    """As a vector environment, but observations, actions and `info[MASKS]` are lists by role.

    Observations and masks have only that role's rows, and actions have all. `info[TURN]` is a
    `Turn` of arrays.
    """

    num_envs: int
    cast: Cast
    playing: Sequence[int]  # The other games need not move.

    def so_far(self, row: int) -> tuple[dict[str, float], int]:
        """Each agent's return in a game, and the number of actions."""

    def resampled(self, rng: np.random.Generator) -> Self:
        """A copy, in which all that each game's mover cannot see is drawn again."""


class GameCopies(Copies):
    def __init__(
        self, envs: list[Env], encoders: list[Encoder], on_step: Callable[[], None]
    ) -> None:
        super().__init__(envs, encoders[0], on_step)
        self._encoders, self.cast = encoders, envs[0].get_wrapper_attr("cast")

    def step(self, actions: Any) -> Any:
        each = zip(self._encoders, actions, strict=True)
        rows = [[] if batch is None else rows_of(x.decode.space, batch) for x, batch in each]
        chosen = [rows[info[TURN].role][row] for row, info in enumerate(self._infos)]
        return self._play(self.playing, chosen)

    def so_far(self, row: int) -> tuple[dict[str, float], int]:
        game: Any = self.envs[row].unwrapped
        return dict(game.returns), game.turns.total()

    def resampled(self, rng: np.random.Generator) -> Self:
        other = copy.copy(self)
        for name in ("envs", "observations", "_leaves", "_masks", "_infos", "_is_over"):
            setattr(other, name, list(getattr(self, name)))
        for row, env in enumerate(self.envs):
            if not self._infos[row][TURN].has_ended:
                other.envs[row] = env.get_wrapper_attr("resampled")(rng)
        return other

    def _encoder_for(self, info: Any) -> tuple[Encoder, bool]:
        return self._encoders[info[TURN].role], info[TURN].has_ended

    def _batch(self) -> tuple[Any, dict[str, Any]]:
        turns = Turn(*map(np.array, zip(*(info[TURN] for info in self._infos), strict=True)))
        observations, masks = [], []
        for role, encoder in enumerate(self._encoders):
            rows = np.flatnonzero(turns.role == role).tolist()
            observations.append(encoder.batch_of([self._leaves[n] for n in rows]) if rows else None)
            masks.append(np.array([self._masks[n] for n in rows]) if encoder.masks else None)
        info: dict[str, Any] = {TURN: turns, MASKS: masks}
        if STATE in self._infos[0]:
            info[STATE] = np.array([own[STATE] for own in self._infos])
        return observations, info


class GameMonitor(Monitor):
    """`step` takes a batch of actions for each role that is `shown`, and None for any other."""

    turns: Turn  # Of arrays.

    def __init__(
        self,
        games: Games,
        encoders: list[Encoder],
        settings: Environment,
        warn: Callable[[str], None] | None,
    ) -> None:
        super().__init__(games, encoders[0], settings, warn)  # type: ignore[arg-type]
        self.games, self.encoders = games, encoders
        self._may_cut = False

    def shown(self) -> Iterator[Shown]:
        now, roles = self.now, self.turns.role
        assert now.streams is not None
        for role, (frames, allowed) in self._seen.items():
            streams = np.where(roles == role, now.streams, -1)
            yield Shown(role, now._replace(frames=frames, streams=streams), allowed)

    def resampled(self, rng: np.random.Generator) -> "GameMonitor":
        """Of fictitious games, which are not scored. They show nothing until their first step."""
        other = GameMonitor(self.games.resampled(rng), self.encoders, self.settings, self._warn)
        other.scored[:] = False
        return other

    def numbers_of(self, row: int, score: float) -> dict[str, float]:
        return super().numbers_of(row, score) if isinstance(self.games, Copies) else {}

    def _encode(self, terminated: Flags, truncated: Flags) -> tuple[NDArray[Any], Any]:
        info = self.info
        self.turns = turns = info[TURN]
        self._seen: dict[int, tuple[NDArray[Any], Flags | None]] = {}
        needs_no_mask = turns.terminated | turns.truncated | info.get(IS_IDLE, False)
        is_bad = np.zeros(self.count, bool)
        for role, encoder in enumerate(self.encoders):
            if not (is_own := turns.role == role).any():
                continue
            rows: Any = slice(None) if is_own.all() else is_own
            allowed = None
            if encoder.masks:
                allowed = encoder.masks.allowed(info[MASKS][role], needs_no_mask[rows])
                allowed |= turns.terminated[rows, None]
            states = info[STATE][rows] if STATE in info else None
            frames, flaws = encoder(self.observations[role], allowed, turns.seat[rows], states)
            is_bad[rows] = False if flaws is None else flaws
            if not is_own.all():  # A graph takes one shape, so the others' rows repeat these.
                rows = np.maximum(is_own.cumsum() - 1, 0)
            self._seen[role] = frames[rows], None if allowed is None else allowed[rows]
        return frames, is_bad if is_bad.any() else None

    def _as_the_agent_has_it(self, step: Step) -> Step:
        turns = self.turns
        return step._replace(
            is_first=turns.is_first,
            terminated=turns.terminated,
            truncated=turns.truncated,
            streams=turns.agent * self.count + np.arange(self.count),
        )
