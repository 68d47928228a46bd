"""A worker's environments, stepped together, with all that comes out of them checked."""

import itertools
import threading
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from a3c_trainer import envs
from a3c_trainer.errors import BadNumber, EnvError, RemoteError, RunError
from a3c_trainer.rl.trajectory import MAX_MAGNITUDE, Episode, Floats
from a3c_trainer.settings.groups import Settings

MAX_SPOILT_EPISODES = 20  # In a row, in one environment.
SOUND_STEPS = 200  # An episode that gets this far breaks the row: some never end.


class Outcome(NamedTuple):
    """One step of every environment. The fields are those of `rollout.Sequences`."""

    rewards: Floats
    terminated: Floats
    truncated: Floats
    acted: Floats


def checked_reward(reward: Any) -> float:
    try:
        number = float(np.asarray(reward).item())
    except (TypeError, ValueError):
        raise EnvError(f"the reward is {reward!r:.80}, not a number") from None
    if not abs(number) <= MAX_MAGNITUDE:
        raise BadNumber(f"a reward of {number}")
    return number


class Batch:
    def __init__(
        self,
        settings: Settings,
        rng: np.random.Generator,
        on_step: Callable[[], None] = lambda: None,
        warn: Callable[[str], None] = print,
        make_raw: Callable[[Settings], envs.Env] = envs.make_raw,
    ) -> None:
        self._on_step = on_step
        self._busy = threading.RLock()
        self._players = []
        for _ in range(settings.num_envs):
            env = envs.Preprocessed(make_raw(settings), settings)
            self._players.append(_Player(env, settings, int(rng.integers(2**31)), warn))
            on_step()
        self._scored = self._players
        self.action_space = self._players[0].env.action_space
        self.layout = self._players[0].env.encode.layout
        self.observations = self._observe()

    def step(self, actions: NDArray[Any]) -> Outcome:
        """Act in each environment, or reset it if its episode is over. Renews `observations`."""
        outcomes = []
        with self._busy:
            for player, action in zip(self._players, actions, strict=True):
                outcomes.append(player.step(action))
                self._on_step()
        self.observations = self._observe()
        return Outcome(*np.array(outcomes, np.float32).T)

    def score_only(self, chosen: NDArray[np.bool_]) -> None:
        """The episodes of the other environments are not reported."""
        self._scored = list(itertools.compress(self._players, chosen))

    def take_episodes(self) -> list[Episode]:
        """Those that have ended since the last call."""
        episodes = [episode for player in self._scored for episode in player.episodes]
        for player in self._players:
            player.episodes.clear()
        return episodes

    def close(self) -> None:
        self._busy.acquire()  # For good: the runner must not step a closed environment.
        for player in self._players:
            player.env.close()

    def _observe(self) -> NDArray[Any]:
        return np.array([player.observation for player in self._players])


class _Player:
    """One environment and its episode in progress."""

    def __init__(
        self, env: envs.Preprocessed, settings: Settings, seed: int, warn: Callable[[str], None]
    ) -> None:
        self.env = env
        self.episodes: list[Episode] = []
        self._settings, self._warn = settings, warn
        self._seed: int | None = seed  # Used once: seeding Atari again reloads the game.
        self._emulator = getattr(env.unwrapped, "ale", None) if settings.life_ends_return else None
        self._spoilt = 0
        self._is_over = True
        self.step(None)
        self._is_over = settings.is_real_time  # That episode runs on while the network is built.

    def step(self, action: Any) -> tuple[float, bool, bool, bool]:
        while True:
            try:
                if not self._is_over:
                    return self._act(action)
                self._reset()
                return 0.0, False, False, False
            except BadNumber as problem:
                self._drop_episode(str(problem))
            except RemoteError:  # Its attendant has told of it, and reconnects in `reset`.
                self._is_over = True
            except Exception as error:
                error.add_note(f"(in the environment {self._settings.env_id})")
                raise

    def _reset(self) -> None:
        seed, self._seed = self._seed, None
        self.observation, _ = self.env.reset(seed=seed)
        self._score, self._length, self._began = 0.0, 0, time.monotonic()
        self._lives = self._emulator.lives() if self._emulator else 0
        self._is_over = False

    def _act(self, action: Any) -> tuple[float, bool, bool, bool]:
        self.observation, reward, terminated, truncated, _ = self.env.step(action)
        reward = checked_reward(reward)
        self._score += reward
        self._length += 1
        terminated, truncated = bool(terminated), bool(truncated)
        if terminated or truncated:
            self.episodes.append(Episode(self._score, self._length, time.monotonic() - self._began))
            self._is_over = True
        if self._is_over or self._length == SOUND_STEPS:
            self._spoilt = 0
        if self._emulator:
            lives_before, self._lives = self._lives, self._emulator.lives()
            terminated |= self._lives < lives_before
        if self._settings.clip_rewards:
            reward = (reward > 0) - (reward < 0)
        return reward, terminated, truncated, True

    def _drop_episode(self, problem: str) -> None:
        """The step turns into a reset, so nothing learns from it and the memory is cleared."""
        self._is_over = True
        self._spoilt += 1
        problem = f"{self._settings.env_id} gave {problem}"
        if self._spoilt >= MAX_SPOILT_EPISODES:
            raise RunError(f"{problem}, in {self._spoilt} episodes in a row")
        self._warn(f"{problem}; the episode was dropped")
