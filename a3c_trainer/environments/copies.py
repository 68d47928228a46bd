"""Whether two copies of an environment can live in one process.

A simulator may keep its state in a module or a C library, so that all copies are really one.
"""

import contextlib
import copy
from collections.abc import Callable
from typing import Any

import numpy as np

from a3c_trainer.envs import Preprocessed
from a3c_trainer.system.seeding import seeded

STEPS = 12
ROUNDS = 6  # Chance alone may spoil one trial, but not all of these.


def interfere(one: Preprocessed, other: Preprocessed, on_step: Callable[[], None]) -> bool:
    """True if an episode repeats while the other copy rests, and changes while it plays."""
    space = copy.deepcopy(one.action_space)
    space.seed(0)
    actions = [space.sample() for _ in range(STEPS)]

    def action(env: Preprocessed, number: int, observation: Any, info: Any) -> Any:
        if not (masks := env.encode.masks):
            return actions[number]
        rng = np.random.default_rng(number % STEPS)
        return env.decode(masks.pick(env.mask_of(observation, info), rng))

    def episode(is_disturbed: bool) -> list[Any]:
        """Its observations, its rewards and its length: some may repeat though others do not."""
        seen: list[bytes] = []
        rewards, has_ended, other_has_ended = [], False, True
        with contextlib.suppress(Exception):  # Then it is shorter. Workers will report the error.
            with seeded(0):
                observation, info = one.env.reset(seed=0)
            while not has_ended and len(seen) < STEPS:
                on_step()
                if is_disturbed:
                    if other_has_ended:
                        theirs, about = other.env.reset(seed=1)
                    move = action(other, -1 - len(seen), theirs, about)
                    theirs, _, *endings, about = other.env.step(move)
                    other_has_ended = any(endings)
                with seeded(len(seen)):  # Sharing the global generators does no harm.
                    move = action(one, len(seen), observation, info)
                    observation, reward, *endings, info = one.env.step(move)
                rewards.append(repr(reward))
                seen.append(one.encode(observation, is_first=True).tobytes())
                has_ended = any(endings)
        return [seen, rewards, (len(seen), has_ended)]

    usual, suspects = episode(is_disturbed=False), [0, 1, 2]
    for _ in range(ROUNDS):
        alone, disturbed = episode(is_disturbed=False), episode(is_disturbed=True)
        if not (suspects := [n for n in suspects if usual[n] == alone[n] != disturbed[n]]):
            return False
    return True
