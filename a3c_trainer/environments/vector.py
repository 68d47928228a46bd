"""A worker's environments, stepped together, with all that comes out of them checked."""

import contextlib
import itertools
import math
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from a3c_trainer.environments import infos, statistics
from a3c_trainer.environments.rewards import checked_reward
from a3c_trainer.environments.spaces import Env, Spaces
from a3c_trainer.errors import BadNumber, RemoteError, RunError
from a3c_trainer.rl.trajectory import Arrays, Census, Episode, Floats
from a3c_trainer.settings.groups import Environment

MAX_SPOILT_EPISODES = 20  # In a row, in one environment.
SOUND_STEPS = 200  # An episode that gets this far breaks the row: some never end.


class Outcome(NamedTuple):
    """One step of every environment. The fields are those of a trajectory."""

    rewards: Floats
    terminated: Floats
    truncated: Floats
    valid: Floats


class VectorEnv:
    def __init__(
        self,
        settings: Environment,
        on_step: Callable[[], None] = lambda: None,
        warn: Callable[[str], None] = print,
    ) -> None:
        self.is_real_time = settings.is_real_time
        self.scored: Any = itertools.repeat(True)  # Whether each one's episodes are reported.
        self.extras: dict[str, Any] = {}  # Entries of `info` to pass on, with their defaults.
        self.settings, self._on_step, self.warn = settings, on_step, warn
        self._busy, self._is_awaited = threading.RLock(), True
        self._players: list[_Player] = []
        self._numbers, self._first_number = itertools.count(), 0  # Of episodes.
        self._statistics: list[statistics.Statistics] = []  # Of each copy, if they have any.

    def add(self, env: Env, seed: int) -> None:
        if names := self.settings.statistics:
            self._statistics.append(statistics.Statistics(env, names))
        self._players.append(_Player(env, self.settings, seed, self.warn, self._numbers))
        self.spaces: Spaces = env.get_wrapper_attr("spaces")
        self.on_step()

    @property
    def unwrapped(self) -> list[Any]:
        return [player.env.unwrapped for player in self._players]

    @property
    def infos(self) -> list[Any]:
        return [player.info for player in self._players]

    def observe(self) -> Arrays:
        """What each environment shows now, under the names that a trajectory's arrays have."""
        players = self._players
        seen = {
            "observations": np.array([player.observation for player in players]),
            "is_first": np.array([player.length == 0 for player in players], np.float32),
        }
        for name, default in self.extras.items():
            values = [(player.info or {}).get(name, default) for player in players]
            seen[f"extras/{name}"] = np.array(values, np.float32).reshape(-1, *np.shape(default))
        return seen

    def step(self, actions: NDArray[Any]) -> Outcome:
        """Act in each environment, or reset it if its episode is over."""
        outcomes = []
        with self._busy:
            for player, action in zip(self._players, actions, strict=True):
                outcomes.append(player.step(action))
                self.on_step()
        return Outcome(*np.array(outcomes, np.float32).T)

    def take_episodes(self) -> list[Episode]:
        """Those that have ended since the last call."""
        scored = itertools.compress(self._players, self.scored)
        episodes = [episode for player in scored for episode in player.episodes]
        for player in self._players:
            player.episodes.clear()
        return episodes

    def take_census(
        self, so_far: Callable[[int], tuple[float, int] | None] | None = None
    ) -> Census:
        """`so_far` gives a copy's score and length in place of ours, or None if it has none."""
        running = []
        for copy, player in itertools.compress(enumerate(self._players), self.scored):
            if not player.is_over:
                progress = so_far(copy) if so_far else (player.score, player.length)
                running += [(player.number, *progress)] if progress else []
        first, self._first_number = self._first_number, next(self._numbers)
        return Census(first, running)

    def statistics(self) -> Arrays:
        """The mean over the copies."""
        each = [one.arrays() for one in self._statistics]
        return (
            {name: np.array(np.mean([x[name] for x in each], 0)) for name in each[0]}
            if each
            else {}
        )

    def restore_statistics(self, saved: Arrays) -> None:
        for player, own in zip(self._players, self._statistics if saved else [], strict=False):
            own.restore(saved)
            player.is_over = True  # Its first observation was scaled without them.

    @contextlib.contextmanager
    def awaited(self) -> Iterator[None]:
        """Steps are progress only while the worker waits for them. In real time they go on anyway,
        and would hide a hang of the thread that learns.
        """
        self._is_awaited = True
        try:
            yield
        finally:
            self._is_awaited = False

    def on_step(self) -> None:
        if self._is_awaited:
            self._on_step()

    def close(
        self, on_closed: Callable[[], None] = lambda: None, warn: Callable[[str], None] = print
    ) -> None:
        self._busy.acquire()  # For good: the runner must not step a closed environment.
        failures = set()
        for player in self._players:
            try:
                player.env.close()
            except Exception as error:  # The others must still be closed.
                failures.add(f"{type(error).__name__}: {error}")
            on_closed()
        for failure in sorted(failures)[:3]:
            warn(f"{self.settings.env_id} raised in close(): {failure}")


class _Player:
    """One environment and its episode in progress."""

    def __init__(
        self,
        env: Env,
        settings: Environment,
        seed: int,
        warn: Callable[[str], None],
        numbers: Iterator[int],
    ) -> None:
        self.env, self._numbers = env, numbers
        self.episodes: list[Episode] = []
        self._settings, self._warn = settings, warn
        self._seed: int | None = seed  # Used once: seeding Atari again reloads the game.
        self._emulator = getattr(env.unwrapped, "ale", None) if settings.life_ends_return else None
        self._spoilt = 0
        self.is_over = True
        self.step(None)
        self.is_over = settings.is_real_time  # That episode runs on while the network is built.

    def step(self, action: Any) -> tuple[float, bool, bool, bool]:
        while True:
            try:
                if not self.is_over:
                    return self._act(action)
                self._reset()
                return 0.0, False, False, False
            except BadNumber as problem:
                self._drop_episode(str(problem))
            except RemoteError:  # It has been reported, and `reset` connects again.
                self.is_over = True
            except Exception as error:
                error.add_note(f"(in the environment {self._settings.env_id})")
                raise

    def _reset(self) -> None:
        seed, self._seed = self._seed, None
        self.observation, self.info = self.env.reset(seed=seed)
        self.score, self.length, self._began = 0.0, 0, time.monotonic()
        self.number = next(self._numbers)
        self._lives = self._emulator.lives() if self._emulator else 0
        self.is_over = False

    def _act(self, action: Any) -> tuple[float, bool, bool, bool]:
        self.observation, reward, terminated, truncated, self.info = self.env.step(action)
        reward = checked_reward(reward)
        self.score += reward
        self.length += 1
        terminated, truncated = bool(terminated), bool(truncated)
        if terminated or truncated:
            seconds = time.monotonic() - self._began
            info = infos.of_episode(self.env, self.info, self.score)
            self.episodes.append(Episode(self.score, self.length, seconds, info, self.number))
            self.is_over = True
        if self.is_over or self.length == SOUND_STEPS:
            self._spoilt = 0
        if self._emulator:
            lives_before, self._lives = self._lives, self._emulator.lives()
            terminated |= self._lives < lives_before
        if self._settings.clip_rewards:
            reward = self._clipped(reward)
        return reward, terminated, truncated, True

    def _clipped(self, reward: float) -> float:
        if self._settings.clip_to_sign and 0 < abs(reward) < 1:
            self._warn(
                "this run clips a reward to its sign, so even a small one counts as 1: start a new "
                "run, or resume with --no-clip-rewards"
            )
            return math.copysign(1, reward)
        return min(max(reward, -1.0), 1.0)

    def _drop_episode(self, problem: str) -> None:
        """The step turns into a reset, so nothing learns from it and the memory is cleared."""
        self.is_over = True
        self._spoilt += 1
        problem = f"{self._settings.env_id} gave {problem}"
        if self._spoilt >= MAX_SPOILT_EPISODES:
            raise RunError(f"{problem}, in {self._spoilt} episodes in a row")
        self._warn(f"{problem}; the episode was dropped")
