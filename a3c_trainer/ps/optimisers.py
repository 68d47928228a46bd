"""The server's optimisers. Each works on one flat array of weights."""

import math

import numpy as np

from a3c_trainer.rl.trajectory import Floats
from a3c_trainer.settings.groups import Optimiser

_FLUSH_EVERY, _TINY = 50, 1e-30
_BLOCK = 2**15
MUON_SIDES = range(32, 513)  # Of a matrix's shorter side. Less gains nothing, and more is slow.
MUON_SIZE = 0.3  # The root mean square of its step, in learning rates. Adam's is about the same.
MUON_DAMPING = 1e-5  # Directions with less than this share of the squared norm are not enlarged.


class Adam:
    """Kingma and Ba (2015), algorithm 1, on one flat array."""

    def __init__(self, size: int, settings: Optimiser) -> None:
        self.first_moment = np.zeros(size, np.float32)
        self.second_moment = np.zeros(size, np.float32)
        self._settings = settings

    def step(
        self, weights: Floats, gradient: Floats, scale: float, number: int, rate: float
    ) -> Floats:
        """The weights after update `number`, from 1, whose gradient is `gradient` times `scale`.

        They are a new array, since replies in flight point into the old one.
        """
        beta1, beta2 = self._settings.adam_beta1, self._settings.adam_beta2
        correction, updated = (1 - beta2**number) ** 0.5, np.empty_like(weights)
        # In place, and a block at a time, so that the dozen passes stay in the processor's cache.
        for start in range(0, len(weights), _BLOCK):
            part = slice(start, start + _BLOCK)
            first, second, x = self.first_moment[part], self.second_moment[part], updated[part]
            np.multiply(gradient[part], scale * (1 - beta1), out=x)
            first *= beta1
            first += x
            np.square(x, out=x)
            x *= (1 - beta2) / (1 - beta1) ** 2
            second *= beta2
            second += x
            if number % _FLUSH_EVERY == 0:
                # A dead unit's moments decay to subnormal numbers, on which processors are slow.
                first[np.abs(first) < _TINY] = 0
                second[second < _TINY] = 0
            np.sqrt(second, out=x)
            x += self._settings.adam_epsilon * correction
            np.divide(first, x, out=x)
            x *= rate * correction / (1 - beta1**number)
            np.subtract(weights[part], x, out=x)
        return updated


class Muon(Adam):
    """Jordan et al. (2024). A hidden layer's gradient is nearly all in a few directions. So step
    along its momentum, with every singular value made alike. Adam moves the other weights.
    """

    def __init__(self, shapes: list[list[int]], settings: Optimiser) -> None:
        self._matrices: dict[int, tuple[slice, int]] = {}  # The place of each, and its columns.
        end = 0
        for index, shape in enumerate(shapes):
            start, end = end, end + math.prod(shape)
            if len(shape) > 1 and min(math.prod(shape[:-1]), shape[-1]) in MUON_SIDES:
                self._matrices[index] = slice(start, end), shape[-1]
        super().__init__(end, settings)

    def leave_to_adam(self, indices: list[int]) -> None:
        for index in indices:
            self._matrices.pop(index, None)

    def step(
        self, weights: Floats, gradient: Floats, scale: float, number: int, rate: float
    ) -> Floats:
        updated = super().step(weights, gradient, scale, number, rate)
        for place, columns in self._matrices.values():
            direction = orthogonalised(self.first_moment[place].reshape(-1, columns))
            updated[place] = weights[place] - rate * MUON_SIZE * direction.ravel()
        return updated


def orthogonalised(matrix: Floats) -> Floats:
    """U V^T for the matrix U S V^T, but damped, and scaled to a root mean square of 1."""
    if len(matrix) < matrix.shape[1]:
        return orthogonalised(matrix.T).T
    if not (largest := max(matrix.max(), -matrix.min())):
        return matrix  # Its weights are frozen, say.
    matrix = matrix / largest
    squares, vectors = np.linalg.eigh(matrix.T @ matrix)
    squares = squares.clip(0)
    gains = (squares + MUON_DAMPING * squares.sum()) ** -0.5
    gains *= math.sqrt(matrix.size / (squares @ gains**2))
    result: Floats = matrix @ (vectors * gains @ vectors.T)
    return result
