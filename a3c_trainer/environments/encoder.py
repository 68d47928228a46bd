"""From a batch of an environment's observations to a batch of packed frames."""

import itertools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from a3c_trainer.environments import spaces
from a3c_trainer.environments.actions import Actions
from a3c_trainer.environments.cast import NO_SEAT
from a3c_trainer.environments.frames import Frames, Warn
from a3c_trainer.environments.masks import Flags, Masks
from a3c_trainer.environments.spaces import Part, Space, Spaces
from a3c_trainer.errors import BadNumber
from a3c_trainer.rl.layout import Layout
from a3c_trainer.rl.trajectory import MAX_MAGNITUDE
from a3c_trainer.settings.groups import Environment

GOAL_KEYS = ("achieved_goal", "desired_goal")
BAD_OBSERVATION = "an observation that holds NaN, infinity or a huge number"


class Encoder:
    """An environment's spaces as the agent knows them. It holds nothing of any episode."""

    def __init__(
        self,
        observation_space: Space,
        action_space: Space,
        settings: Environment,
        game: str = "",
        warn: Warn | None = None,
    ) -> None:
        """`game` is the name of an Atari ROM."""
        self.observation_space, self.game = observation_space, game
        self.decode = Actions(action_space, settings)
        self.masks = Masks(action_space, settings) if settings.mask_source else None
        self.parts = parts = spaces.parts_seen(observation_space, settings)
        self.images = [Frames(part, settings, game, warn) for part in parts if part.is_image]
        grids = [part for part in parts if part.is_planes]
        vectors = [part for part in parts if not part.axes]
        self.others: list[Part] = grids + vectors
        self.layout = Layout(
            images=tuple(frames.shape for frames in self.images),
            grids=tuple(part.picture_shape for part in grids),
            vector=sum(part.size for part in vectors),
            state=settings.critics_state,
            seats=settings.seats,
            mask=self.masks.size if self.masks else 0,
            depth=settings.frame_stack if self.images or "history" in settings.layout.rules else 1,
            rules=settings.layout.rules,
            goals=_goals_in(vectors) if settings.hindsight else (),
        )
        self.spaces = Spaces(self.layout, action_space)

    def __call__(
        self, observations: Any, allowed: Flags | None, seats: Any = NO_SEAT, states: Any = None
    ) -> tuple[NDArray[Any], Any]:
        """The frames, and which of them hold a bad number. That is None if none does."""
        shrunk = [frames(observations) for frames in self.images]
        flaws = [is_bad for _, is_bad in shrunk if is_bad is not None and is_bad.any()]
        columns = [part.flat(observations) for part in self.others]
        count = len((columns or [shrunk[0][0]])[0])
        if size := self.layout.state:
            columns.append(np.zeros((count, size), np.float32) if states is None else states)
        if self.layout.seats:
            columns.append(np.broadcast_to(seats, count)[:, None] == np.arange(self.layout.seats))
        if self.masks:  # With the observation, it reaches every loss and replay.
            if allowed is None:
                allowed = np.ones((count, self.masks.length), bool)
            columns.append(self.masks.of_outputs(allowed))
        numbers = np.concatenate([*columns, np.empty((count, 0), np.float32)], axis=1)
        if columns and not np.abs(numbers).max() <= MAX_MAGNITUDE:
            flaws.append(~(np.abs(numbers).max(axis=1) <= MAX_MAGNITUDE))
            numbers[flaws[-1]] = 0
        packed = self.layout.pack([pixels for pixels, _ in shrunk], numbers)
        return packed, np.any(flaws, axis=0) if flaws else None

    def checked(self, observations: Any, allowed: Flags | None, *more: Any) -> NDArray[Any]:
        frames, is_bad = self(observations, allowed, *more)
        if is_bad is not None:
            raise BadNumber(BAD_OBSERVATION)
        return frames

    def batch_of(self, rows: list[list[Any]]) -> Any:
        """As a vector environment has it, from each copy's `leaves_of`."""
        columns = zip(self.parts, zip(*rows, strict=True), strict=True)
        leaves = {part.path: part.batch_of(values) for part, values in columns}
        return spaces.nested(self.observation_space, leaves)

    def leaves_of(self, observation: Any) -> list[Any]:
        return [part.copy_of(observation) for part in self.parts]

    def one(self, observation: Any, mask: Any = None, *more: Any) -> NDArray[Any]:
        """A batch of one frame, from a plain environment's observation and mask."""
        allowed = self.masks.allowed(self.masks.flat(mask)[None]) if self.masks else None
        return self.checked(self.batch_of([self.leaves_of(observation)]), allowed, *more)


def _goals_in(vectors: list[Part]) -> tuple[int, ...]:
    """As the layout has them. Empty unless it has both, as plain vectors of one size."""
    ends = itertools.accumulate(part.size for part in vectors)
    places = {
        x.path: (end - x.size, x.size) for x, end in zip(vectors, ends, strict=True) if not x.bits
    }
    found = [places[key,] for key in GOAL_KEYS if (key,) in places]
    if len(found) < 2 or found[0][1] != found[1][1]:
        return ()
    return found[0][0], *found[1]
