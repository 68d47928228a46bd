"""The running mean and variance of every element of the observations."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Doubles = NDArray[np.float64]


def moments_of(observations: NDArray[Any]) -> Doubles:
    """The mean and the variance over the first axis, stacked."""
    # Single precision is exact enough for bytes, and twice as fast.
    precision = np.float32 if observations.dtype == np.uint8 else np.float64
    values: NDArray[Any] = observations.astype(precision)
    mean = values.mean(axis=0)
    values -= mean
    variance = np.einsum("i...,i...->...", values, values) / len(values)
    return np.stack([mean, variance], dtype=np.float64)


class Normaliser:
    def __init__(self, shape: tuple[int, ...]) -> None:
        self.count = 0
        self.mean: Doubles = np.zeros(shape)
        self.variance: Doubles = np.ones(shape)

    def add(self, moments: Doubles, count: int) -> None:
        """Merge in the moments of `count` more observations (Chan, Golub and LeVeque, 1979)."""
        mean, variance = moments
        self.count += count
        share = count / self.count
        shift = mean - self.mean
        self.mean = self.mean + share * shift
        self.variance = (1 - share) * (self.variance + share * shift**2) + share * variance
