"""Making an environment follow its seed, if it does not by itself."""

import random
import time
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

from a3c_trainer.environments import attributes
from a3c_trainer.environments.spaces import Env

GENERATORS = np.random.Generator, np.random.RandomState, random.Random
MAX_SKIPPED = 100  # Episodes.


class Reseeded(gym.Wrapper[Any, Any, Any, Any]):
    """It seeds every reset, and on request the generators that the environment made for itself."""

    def __init__(self, env: Env, seeds_generators: bool) -> None:
        super().__init__(env)
        self._seeds_generators = seeds_generators
        self._next_seed: Callable[[], int | None] = lambda: None

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        if seed is None:
            return self.env.reset(seed=self._next_seed(), options=options)
        if self._seeds_generators:
            seed_generators(self.env, seed)
        else:
            self._next_seed = seeds_after(seed)
        return self.env.reset(seed=seed, options=options)


def seeds_after(seed: int) -> Callable[[], int]:
    rng = np.random.default_rng([seed, 3])
    return lambda: int(rng.integers(2**31))


def seed_generators(env: Any, seed: int) -> None:
    next_seed = seeds_after(seed)
    for _, generator in attributes.search(env, lambda value: isinstance(value, GENERATORS)):
        if isinstance(generator, np.random.Generator):
            bits = generator.bit_generator
            bits.state = type(bits)(next_seed()).state
        else:
            generator.seed(next_seed())


def skip_episodes(env: Any, seed: int, seconds: float, on_reset: Callable[[], None]) -> None:
    """Where no seed reaches its generator, this at least puts the copies out of step."""
    until = time.monotonic() + seconds
    for _ in range(seed % MAX_SKIPPED):
        env.reset()
        on_reset()
        if time.monotonic() > until:
            return
