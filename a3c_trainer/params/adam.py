"""Adam (Kingma and Ba, 2015, algorithm 1) on one flat array."""

import numpy as np

from a3c_trainer.config import Settings
from a3c_trainer.rollout import Floats

_FLUSH_EVERY = 50
_TINY = 1e-30


class Adam:
    def __init__(self, size: int, settings: Settings) -> None:
        self.first_moment = np.zeros(size, np.float32)
        self.second_moment = np.zeros(size, np.float32)
        self._settings = settings
        self._scratch = np.zeros(size, np.float32)

    def step(self, gradient: Floats, number: int) -> Floats:
        """What update `number`, from 1, takes off the weights. Valid until the next call."""
        beta1, beta2 = self._settings.adam_beta1, self._settings.adam_beta2
        first, second, scratch = self.first_moment, self.second_moment, self._scratch
        # All in place: allocating arrays of this size costs as much as the arithmetic.
        first *= beta1
        first += np.multiply(gradient, 1 - beta1, out=scratch)
        second *= beta2
        np.square(gradient, out=scratch)
        scratch *= 1 - beta2
        second += scratch
        if number % _FLUSH_EVERY == 0:
            # A dead unit's moments decay to subnormal numbers, on which processors are slow.
            first[np.abs(first) < _TINY] = 0
            second[second < _TINY] = 0
        correction = (1 - beta2**number) ** 0.5
        np.sqrt(second, out=scratch)
        scratch += self._settings.adam_epsilon * correction
        np.divide(first, scratch, out=scratch)
        scratch *= self._rate(number) * correction / (1 - beta1**number)
        return scratch

    def _rate(self, number: int) -> float:
        settings = self._settings
        # Adam's first steps are all full-sized, whatever the gradient, and can kill units.
        share = min(1.0, number / (settings.warmup_updates + 1))
        if settings.halving_updates:  # Large steps find a good policy, but then keep shaking it.
            share *= max(settings.final_rate, 0.5 ** (number / settings.halving_updates))
        return settings.learning_rate * share
