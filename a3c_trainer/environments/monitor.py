"""A vector environment with all that comes out of it checked, encoded and counted."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from a3c_trainer.environments import ids, infos
from a3c_trainer.environments.copies import IS_IDLE, LIVES, MASKS, OWN_INFO, WAS_RESET, Copies
from a3c_trainer.environments.encoder import BAD_OBSERVATION, Encoder
from a3c_trainer.environments.masks import Flags
from a3c_trainer.environments.native import Vector
from a3c_trainer.errors import BadNumber, EnvError, RunError
from a3c_trainer.rl.trajectory import MAX_MAGNITUDE, Arrays, Census, Episode, Floats
from a3c_trainer.settings.groups import Environment

MAX_SPOILT_EPISODES = 20  # In a row, in one copy.
SOUND_STEPS = 200  # An episode that gets this far breaks the row: some never end.
MAX_BAD_STEPS = 1000  # In a row, in a copy that cannot be reset alone. Then all are.
SHORT_STEPS, LONG_STEPS = 50, 500  # Of an episode that is cut short; of those that call for that.


class Step(NamedTuple):
    """What each of B copies shows to the agent whose turn it is, and what that has earned."""

    frames: NDArray[Any]
    is_first: Flags
    rewards: Floats
    terminated: Flags
    truncated: Flags
    streams: NDArray[np.intp] | None  # Whose each row is, or -1 if it is idle. None is 0 to B - 1.
    extras: Arrays


class Shown(NamedTuple):
    """What one policy must act on. The rows that are not its own have the stream -1."""

    role: int
    step: Step
    allowed: Flags | None


class Monitor:
    now: Step
    info: dict[str, Any]

    def __init__(
        self,
        env: Vector,
        encoder: Encoder,
        settings: Environment,
        warn: Callable[[str], None] | None,
    ) -> None:
        """An episode that has a bad number is dropped with a warning. With no `warn`, it raises."""
        self.env, self.encoder, self.settings, self._warn = env, encoder, settings, warn
        self.encoders = [encoder]  # Of each role.
        self.count = count = env.num_envs
        self.scored = np.ones(count, bool)  # The copies whose episodes are reported.
        self.is_cutting, self._is_short = False, np.zeros(count, bool)
        self._may_cut = (
            isinstance(env, Copies)
            and not settings.is_remote
            and ((ids.time_limit(env.envs[0]) or LONG_STEPS) >= LONG_STEPS)
        )
        self._extras: dict[str, Any] = {}
        self.must_reset = False  # Then the next step only resets every copy.
        self.scores, self.lengths = np.zeros(count), np.zeros(count, int)  # So far.
        self.is_over = np.ones(count, bool)
        self.busy = threading.RLock()
        self._began, self._numbers = np.zeros(count), np.zeros(count, int)
        self._first_number = self._next_number = 0
        self._episodes: list[tuple[int, Episode]] = []
        self._spoilt = np.zeros(count, int)  # Episodes in a row.
        self._is_spoilt = np.zeros(count, bool)  # This episode, which had to go on.
        self._bad_steps: NDArray[Any] | None = None
        self._lives: Any = 0

    def pass_on(self, extras: dict[str, Any]) -> None:
        """Entries of `info` to put in each step, with their defaults."""
        self._extras = extras
        if isinstance(self.env, Copies):
            self.env.extras = extras
            self.info |= self.env.entries()
        self.now = self.now._replace(extras=self._extras_in(self.info))

    def reset(self, seed: Any = None) -> Step:
        with self._stepping():
            observations, info = self.env.reset(seed=seed)
            self.is_over[:], self.must_reset = True, False
            nothing = np.zeros(self.count, bool)
            return self._take(observations, np.zeros(self.count), nothing, nothing, info)

    def step(self, actions: Any) -> Step:
        """`actions` are the environment's own."""
        if self.must_reset:
            return self.reset()
        with self._stepping():
            observations, rewards, terminated, truncated, info = self.env.step(actions)
            if self.is_cutting:
                truncated = truncated | self._cut(terminated | truncated)
            return self._take(observations, rewards, terminated, truncated, info)

    def shown(self) -> Iterator[Shown]:
        yield Shown(0, self.now, self.allowed)

    def keep_short(self, is_wanted: bool, spared: int) -> None:
        """Cut long episodes, and do not score them. The first `spared` copies play on."""
        self.is_cutting = is_wanted and self._may_cut
        self._is_short = (np.arange(self.count) >= spared) & self.is_cutting

    def take_episodes(self) -> list[tuple[int, Episode]]:
        """Those that have ended since the last call, each with its copy."""
        episodes, self._episodes = self._episodes, []
        return episodes

    def take_census(self) -> tuple[NDArray[np.intp], Census]:
        """The episodes in progress, and their copies."""
        rows = np.flatnonzero(self.scored & ~self._is_short & ~self.is_over & ~self._is_spoilt)
        columns = (x[rows].tolist() for x in (self._numbers, self.scores, self.lengths))
        first, self._first_number = self._first_number, self._next_number
        return rows, Census(first, list(zip(*columns, strict=True)))

    def numbers_of(self, row: int, score: float) -> dict[str, float]:
        """Those in a copy's last `info`."""
        if isinstance(self.env, Copies):
            return infos.of_episode(self.env.envs[row], self.info[OWN_INFO][row], score)
        return infos.numbers_in(infos.row_of(self.info, row)) if self.info else {}

    @contextlib.contextmanager
    def _stepping(self) -> Iterator[None]:
        try:
            with self.busy:
                yield
        except Exception as error:
            if not isinstance(error, RunError):
                error.add_note(f"(in the environment {self.settings.env_id})")
            raise

    def _take(
        self, observations: Any, rewards: Any, terminated: Flags, truncated: Flags, info: Any
    ) -> Step:
        is_first = info.get(WAS_RESET, self.is_over)
        is_over = terminated | truncated
        self.observations, self.info = observations, info
        frames, is_bad = self._encode(terminated, truncated)
        rewards = np.where(is_first, 0.0, rewards)
        if is_bad is not None or not np.abs(rewards).max() <= MAX_MAGNITUDE:
            is_bad = self._drop(is_bad, rewards)
            if isinstance(self.env, Copies):  # The step turns into a reset, for those copies.
                observations, info = self.env.reset(options={"reset_mask": is_bad})
                info[WAS_RESET] = is_first | is_bad
                return self._take(
                    observations, rewards, terminated & ~is_bad, truncated & ~is_bad, info
                )
            rewards[is_bad] = 0
            if self._next_number:
                frames[is_bad] = self.now.frames[is_bad]

        is_idle = info.get(IS_IDLE)
        self.outcome = rewards, terminated  # As the environment gave them.
        self._count(rewards, is_first, is_over, is_idle, is_bad)
        if is_bad is not None or self._bad_steps is not None:
            is_first = is_first | self._around_bad_numbers(is_bad, is_idle)
        if LIVES in info and self.settings.life_ends_return:
            terminated, self._lives = terminated | (info[LIVES] < self._lives), info[LIVES]
        if self.settings.clip_rewards:
            rewards = np.minimum(np.maximum(rewards, -1), 1)
        rewards, extras = rewards.astype(np.float32), self._extras_in(info)
        now = Step(frames, is_first, rewards, terminated, truncated, None, extras)
        self.now = now = self._as_the_agent_has_it(now)
        if is_idle is not None:
            streams = np.arange(self.count) if now.streams is None else now.streams
            self.now = now._replace(streams=np.where(is_idle, -1, streams))
        return self.now

    def _encode(self, terminated: Flags, truncated: Flags) -> tuple[NDArray[Any], Any]:
        """The frames, and which of them hold a bad number."""
        self.allowed = self._allowed(terminated, truncated) if self.encoder.masks else None
        frames, is_bad = self.encoder(self.observations, self.allowed)
        if len(frames) != self.count:
            raise EnvError(f"it gave {len(frames)} observations for {self.count} copies")
        return frames, is_bad

    def _as_the_agent_has_it(self, step: Step) -> Step:
        """In a game, an agent's episode need not begin and end with the environment's."""
        return step

    def _cut(self, is_over: Flags) -> Flags:
        assert isinstance(self.env, Copies)
        self._may_cut &= not (is_over & (self.lengths < LONG_STEPS)).any()
        is_cut: Flags = self._is_short & (self.lengths + 1 >= SHORT_STEPS) & ~self.is_over
        is_cut &= ~is_over & self._may_cut
        self.env.end(is_cut)
        return is_cut

    def _extras_in(self, info: dict[str, Any]) -> Arrays:
        extras = {}
        for name, default in self._extras.items():
            values = np.array(info.get(name, [default] * self.count), np.float32)
            values = values.reshape(self.count, *np.shape(default))
            extras[name] = infos.filled(values, info.get(f"_{name}"), np.float32(default))
        return extras

    def _allowed(self, terminated: Flags, truncated: Flags) -> Flags:
        masks, info = self.encoder.masks, self.info
        assert masks
        if (flat := info.get(MASKS)) is None:
            flat = masks.flat(masks.read(self.env, self.observations, info), (self.count,))
            if masks.source == "info":
                flat = infos.filled(flat, info.get(f"_{masks.name}"), 1)
        # At a time limit the return goes on, by an allowed action.
        needs_none = terminated | truncated | info.get(IS_IDLE, False)
        return masks.allowed(flat, needs_none) | terminated[:, None]

    def _count(
        self, rewards: Any, is_first: Flags, is_over: Flags, is_idle: Any, is_bad: Any
    ) -> None:
        self.scores += rewards
        self.lengths += 1 if is_idle is None else ~is_idle
        self.is_over = is_over if is_idle is None else is_over | (self.is_over & is_idle)
        if len(rows := is_first.nonzero()[0]):
            self.scores[rows] = self.lengths[rows] = self._is_spoilt[rows] = 0
            self._began[rows] = time.monotonic()
            self._numbers[rows] = self._next_number + np.arange(len(rows))
            self._next_number += len(rows)
        if is_bad is not None:
            self._is_spoilt |= is_bad
        if self._spoilt.any():
            self._spoilt[(is_over | (self.lengths == SOUND_STEPS)) & ~self._is_spoilt] = 0
        for row in is_over.nonzero()[0].tolist():
            if self.scored[row] and not (self._is_spoilt[row] or self._is_short[row]):
                score, length = self.scores.item(row), self.lengths.item(row)
                seconds, number = time.monotonic() - self._began.item(row), self._numbers.item(row)
                episode = Episode(score, length, seconds, self.numbers_of(row, score), number)
                self._episodes.append((row, episode))

    def _drop(self, has_bad_observation: Any, rewards: NDArray[Any]) -> Flags:
        """Warn of bad numbers, and return the rows that have them."""
        is_bad: Flags = ~(np.abs(rewards) <= MAX_MAGNITUDE)
        problem = f"a reward of {rewards[is_bad.argmax()]}"
        if has_bad_observation is not None:
            is_bad, problem = is_bad | has_bad_observation, BAD_OBSERVATION
        if not self._warn:
            raise BadNumber(problem)
        self._spoilt += is_bad & (~self._is_spoilt | self.is_over)
        problem = f"{self.settings.env_id} gave {problem}"
        if self._spoilt.max() >= MAX_SPOILT_EPISODES:
            raise RunError(f"{problem}, in {self._spoilt.max()} episodes in a row")
        self._warn(f"{problem}; the episode was dropped")
        return is_bad

    def _around_bad_numbers(self, is_bad: Flags | None, is_idle: Flags | None) -> Flags:
        """A native copy plays on, so nothing may learn from a step to or from a bad number."""
        before = 0 if self._bad_steps is None else self._bad_steps
        now = np.zeros(self.count, bool) if is_bad is None else is_bad
        steps = np.where(False if is_idle is None else is_idle, before, (before + 1) * now)
        self._bad_steps = steps if steps.any() else None
        self.must_reset = bool(steps.max() >= MAX_BAD_STEPS)
        passed: Flags = now | (before > 0)
        return passed
