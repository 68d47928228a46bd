"""A reward, as an environment gives it, to a number that can be learned from."""

from typing import Any

import numpy as np

from a3c_trainer.errors import EnvError


def as_number(reward: Any) -> float:
    try:
        return float(reward if isinstance(reward, float | int) else np.asarray(reward).item())
    except (TypeError, ValueError):
        raise EnvError(f"the reward is {reward!r:.80}, not a number") from None
