"""How the learning rate rises, and then decays. An algorithm may decay its own settings with it."""

import math
from typing import NamedTuple

COLDEST = 0.02


class Schedule(NamedTuple):
    warmup_updates: int
    halving_updates: int | None
    final_rate: float
    cooldown: float = 0.0

    def warmup(self, age: float) -> float:
        """Adam's first steps are all full-sized, whatever the gradient, and can kill units."""
        return min(1.0, age / (self.warmup_updates + 1))

    def decay(self, age: float) -> float:
        """From 1 down to `final_rate`. Large updates find a good policy, but then shake it."""
        if not self.halving_updates:
            return 1.0
        return max(self.final_rate, 1 / math.sqrt(1 + 3 * age / self.halving_updates))

    def cooling(self, spent: float) -> float:
        """From 1 down to nearly 0, as the last of a budget is spent. Then the policy settles."""
        if not (self.halving_updates and self.cooldown):
            return 1.0
        return min(1.0, max(COLDEST, (1 - spent) / self.cooldown))
