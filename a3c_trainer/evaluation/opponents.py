"""Who plays the other seats, in `evaluate --opponent`."""

import copy
from typing import Any, Protocol

import numpy as np

from a3c_trainer.envs import Preprocessed


class Player(Protocol):
    def reset(self, seed: int | None = None) -> None: ...

    def _decide(
        self, observation: Any, greedy: bool, mask: Any, agent: Any
    ) -> tuple[Any, float]: ...


class RandomPlayer:
    """Every allowed action is as likely as any other."""

    def __init__(self, env: Preprocessed) -> None:
        self._env, self._space = env, copy.deepcopy(env.action_space)

    def reset(self, seed: int | None = None) -> None:
        if seed is not None:
            self._space.seed(seed)
            self._rng = np.random.default_rng([seed, 2])

    def _decide(self, observation: Any, greedy: bool, mask: Any, agent: Any) -> tuple[Any, float]:
        masks = self._env.encode.masks
        return self._env.decode(masks.pick(mask, self._rng)) if masks else self._space.sample(), 0.0
