"""A reward, as an environment gives it, to a number that can be learned from."""

from typing import Any

import numpy as np

from a3c_trainer.errors import BadNumber, EnvError
from a3c_trainer.rl.trajectory import MAX_MAGNITUDE


def as_number(reward: Any) -> float:
    try:
        return float(np.asarray(reward).item())
    except (TypeError, ValueError):
        raise EnvError(f"the reward is {reward!r:.80}, not a number") from None


def checked_reward(reward: Any) -> float:
    if not abs(number := as_number(reward)) <= MAX_MAGNITUDE:
        raise BadNumber(f"a reward of {number}")
    return number
