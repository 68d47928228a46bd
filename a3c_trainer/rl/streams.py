"""Sorting rows into the streams that they belong to, where streams move at different rates."""

import numpy as np
from numpy.typing import NDArray

from a3c_trainer.rl.trajectory import Arrays


class Streams:
    """A piece is `length` + 1 rows of one stream. Its last row is also the first of the next."""

    def __init__(self, length: int) -> None:
        self.ready = 0  # Pieces.
        self._length = length
        self._filled = np.zeros(0, int)
        self._filling: Arrays = {}  # Each [length + 1, streams, ...].
        self._pieces: list[Arrays] = []

    def add(self, streams: NDArray[np.intp], rows: Arrays) -> None:
        """Each row is of another stream."""
        if (lack := streams.max(initial=-1) + 1 - len(self._filled)) > 0:
            self._filled = np.pad(self._filled, (0, lack))
            for name, x in rows.items():
                room = np.zeros((self._length + 1, lack, *x.shape[1:]), x.dtype)
                self._filling[name] = np.concatenate(
                    [self._filling.get(name, room[:, :0]), room], 1
                )
        times = self._filled[streams]
        for name, kept in self._filling.items():
            kept[times, streams] = rows[name]
        self._filled[streams] += 1
        if len(full := streams[times == self._length]):
            self._pieces.append({name: kept[:, full] for name, kept in self._filling.items()})
            for kept in self._filling.values():
                kept[0, full] = kept[-1, full]
            self._filled[full] = 1
            self.ready += len(full)

    def take(self, count: int) -> Arrays:
        """The oldest pieces, side by side."""
        every = {name: np.concatenate([x[name] for x in self._pieces], 1) for name in self._filling}
        self._pieces = [{name: x[:, count:] for name, x in every.items()}]
        self.ready -= count
        return {name: x[:, :count] for name, x in every.items()}
