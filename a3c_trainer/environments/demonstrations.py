"""A Minari dataset, read as a run's network would have seen and played it."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from gymnasium.spaces import Box
from numpy.typing import NDArray

from a3c_trainer.environments.encoder import Encoder
from a3c_trainer.environments.spaces import Space, leaves_of, outline_of
from a3c_trainer.errors import EnvError, UsageError
from a3c_trainer.rl.trajectory import MAX_MAGNITUDE, Floats
from a3c_trainer.settings.groups import Environment
from a3c_trainer.system import imports

ENCODED_TOGETHER = 256  # Steps. Resizing makes copies of the frames.


class Demonstration(NamedTuple):
    """One episode of T steps."""

    observations: NDArray[Any]  # [T, ...], packed and stacked
    actions: NDArray[Any]  # [T, ...], as a policy gives them
    rewards: Floats
    is_terminal: bool


def located(place: str) -> str:
    """A folder's absolute path. Anything else is taken for an id."""
    folder = os.path.expanduser(place)
    return os.path.abspath(folder) if os.path.isdir(folder) else place


class Demonstrations:
    def __init__(self, place: str, encoder: Encoder, settings: Environment) -> None:
        """`place` is a folder or an id. Only one episode is ever read at a time."""
        imports.require_extra("minari", "--demonstrations")
        import minari

        self.place = located(place)
        self._title, self._clips = f"--demonstrations {place}", settings.clip_rewards
        try:
            if os.path.isdir(self.place):
                inside = Path(self.place, "data")
                self._dataset = minari.MinariDataset(inside if inside.is_dir() else self.place)
            else:
                self._dataset = minari.load_dataset(place)
        except FileNotFoundError:
            raise UsageError(
                f"{self._title}: there is no such folder, and Minari has no such dataset here. "
                "`minari download ID` fetches a public one"
            ) from None
        except (ValueError, KeyError, OSError, ImportError, AssertionError) as error:
            raise UsageError(f"{self._title} cannot be read: {error!s:.300}") from None
        self.steps, self.episodes = int(self._dataset.total_steps), len(self._dataset)
        if not self.steps:
            raise UsageError(f"{self._title} has no steps")
        self.encoder = self._fitted(encoder, settings)

    def shuffled(self, rng: np.random.Generator) -> Iterator[Demonstration]:
        """Each episode once."""
        for number in rng.permutation(self.episodes).tolist():
            try:
                if len((episode := self._dataset[number]).rewards):
                    yield self._encoded(episode)
            except (EnvError, KeyError, OSError) as error:
                raise UsageError(f"{self._title}, episode {number}: {error}") from None

    def _fitted(self, encoder: Encoder, settings: Environment) -> Encoder:
        seen, acted = self._dataset.observation_space, self._dataset.action_space
        self._require_same("action", acted, encoder.decode.space)
        size = (encoder.observation_space.shape or ())[:2]
        if encoder.game and isinstance(seen, Box) and seen.shape[:2] == size:
            other = Encoder(seen, encoder.decode.space, settings, encoder.game)
            if other.layout == encoder.layout:  # Its frames may be in colour, and ours grey.
                return other
        theirs = dict(leaves_of(seen))
        for part in encoder.parts:
            ours, other_part = part.space, theirs.get(part.path)
            if not other_part or outline_of(other_part) != outline_of(ours):
                self._require_same("observation", seen, encoder.observation_space)
        return encoder

    def _require_same(self, name: str, theirs: Space, ours: Space) -> None:
        if outline_of(theirs) != outline_of(ours):
            raise UsageError(
                f"{self._title} has the {name} space {outline_of(theirs):.200}, and the "
                f"environment has {outline_of(ours):.200}"
            )

    def _encoded(self, episode: Any) -> Demonstration:
        encoder, layout, count = self.encoder, self.encoder.layout, len(episode.rewards)
        allowed, pieces = None, []
        if masks := encoder.masks:
            holder = episode.observations if masks.source == "observation" else episode.infos
            if (given := (holder or {}).get(masks.name)) is not None:
                allowed = masks.allowed(masks.flat(given, (count + 1,)), may_be_empty=True)
        for start in range(0, count, ENCODED_TOGETHER):
            rows = slice(start, min(start + ENCODED_TOGETHER, count))
            leaves = [part.of(episode.observations)[rows] for part in encoder.parts]
            batch = encoder.batch_of([*map(list, zip(*leaves, strict=True))])
            pieces.append(encoder.checked(batch, None if allowed is None else allowed[rows]))
        frames, times = np.concatenate(pieces), np.arange(count)
        stacked = [frames[np.maximum(times - age, 0)] for age in reversed(range(layout.depth))]
        actions, rewards = (
            encoder.decode.inverse(episode.actions),
            episode.rewards.astype(np.float32),
        )
        if not all(np.abs(x).max() <= MAX_MAGNITUDE for x in (actions, rewards)):
            raise EnvError("an action or a reward is NaN, infinite or huge")
        rewards = rewards.clip(-1, 1) if self._clips else rewards
        return Demonstration(
            layout.stack(stacked), actions, np.ravel(rewards), bool(episode.terminations[-1])
        )
