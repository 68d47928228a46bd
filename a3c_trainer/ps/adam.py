"""Adam (Kingma and Ba, 2015, algorithm 1) on one flat array."""

import numpy as np

from a3c_trainer.rl.trajectory import Floats
from a3c_trainer.settings.groups import Settings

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
        # Adam's first steps are all full-sized, whatever the gradient, and can kill units.
        warmth = min(1.0, number / (self._settings.warmup_updates + 1))
        rate = self._settings.learning_rate * warmth * self._settings.cooling(number).heat
        scratch *= rate * correction / (1 - beta1**number)
        return scratch
