"""How the learning rate rises, and then decays. An algorithm may decay its own settings with it."""

import math
from typing import NamedTuple


class Schedule(NamedTuple):
    warmup_updates: int
    halving_updates: int | None
    final_rate: float

    def warmup(self, age: float) -> float:
        """Adam's first steps are all full-sized, whatever the gradient, and can kill units."""
        return min(1.0, age / (self.warmup_updates + 1))

    def decay(self, age: float) -> float:
        """From 1 down to `final_rate`. Large updates find a good policy, but then shake it."""
        if not self.halving_updates:
            return 1.0
        return max(self.final_rate, 1 / math.sqrt(1 + 3 * age / self.halving_updates))
