"""Keras layers, run on one flat array of weights in place of their own variables."""

import collections
import contextlib
import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from a3c_trainer.rl.trajectory import Floats
from a3c_trainer.system.tensorflow_setup import Array

WORTH_SHARING = 50_000  # Weights. Fewer are copied in no time.


class Weights:
    def __init__(self, parts: list[keras.Layer]) -> None:
        self.parts = parts
        self._learned = [v for part in parts for v in part.trainable_variables]
        # Frozen weights come along, so that checkpoints have them too.
        frozen = [v for part in parts for v in part.non_trainable_weights if v.dtype == "float32"]
        self._variables = self._learned + frozen
        self.shapes = [list(variable.shape) for variable in self._variables]
        self._added: list[tuple[Array, str, tf.Tensor]] = []  # Weights, part, and its loss.

    def initial(self) -> list[Floats]:
        return [np.asarray(variable.numpy(), np.float32) for variable in self._variables]

    def last_matrix_of(self, part: keras.Layer) -> list[int]:
        """Its index in `shapes`, if it has one."""
        own = {id(variable) for variable in part.trainable_variables if variable.ndim > 1}
        return [n for n, variable in enumerate(self._variables) if id(variable) in own][-1:]

    @contextlib.contextmanager
    def using(self, flat: Array, part: str) -> Iterator[None]:
        """Within this scope, the layers read their weights from `flat`."""
        pairs = list(zip(self._variables, self._pieces(flat), strict=True))
        with keras_defaults(), keras.StatelessScope(pairs, collect_losses=True) as scope:
            yield
        if scope.losses:
            self._added.append((flat, part, _total(scope.losses)))

    def penalty(self, flat: Array) -> tf.Tensor | None:
        """The layers' regularizers, and what they gave `add_loss` while they were using `flat`."""
        calls = collections.defaultdict(list)
        for used, part, loss in self._added:
            if used is flat:
                calls[part].append(loss)
        self._added.clear()
        losses = [sum(each) / len(each) for each in calls.values()]  # Two calls count as one.
        if any(variable.regularizer for variable in self._learned):
            pairs = zip(self._learned, self._pieces(flat), strict=False)
            losses += [v.regularizer(piece) for v, piece in pairs if v.regularizer]
        return _total(losses) if losses else None

    def _pieces(self, flat: Array) -> list[tf.Tensor]:
        sizes, learned = list(map(math.prod, self.shapes)), len(self._learned)
        pieces = _split(tf.convert_to_tensor(flat), sizes)
        pieces[learned:] = map(tf.stop_gradient, pieces[learned:])
        shaped = itertools.starmap(tf.reshape, zip(pieces, self.shapes, strict=True))
        return [tf.cast(x, v.dtype) for x, v in zip(shaped, self._variables, strict=True)]


def _split(flat: tf.Tensor, sizes: list[int]) -> list[tf.Tensor]:
    """TensorFlow copies what it splits, unless every cut is on a cache line, of 16 numbers."""
    whole = next((n for n, size in enumerate(sizes) if size % 16), 0)
    if (cut := sum(sizes[:whole])) < WORTH_SHARING:
        return list(tf.split(flat, sizes))

    def in_two(flat: tf.Tensor) -> tuple[list[tf.Tensor], Callable[..., tf.Tensor]]:
        pieces = tf.split(flat[:cut], sizes[:whole]) + tf.split(flat[cut:], sizes[whole:])
        # The gradient of each slice would be padded to the whole, and the two added.
        return pieces, lambda *gradients: tf.concat([*map(tf.convert_to_tensor, gradients)], 0)

    return list(tf.custom_gradient(in_two)(flat))


@contextlib.contextmanager
def keras_defaults() -> Iterator[None]:
    """Our arrays are float32 with channels last, whatever ~/.keras/keras.json says."""
    config = keras.config
    theirs = config.image_data_format(), config.floatx(), config.dtype_policy()
    setters = config.set_image_data_format, config.set_floatx, config.set_dtype_policy
    try:
        for setter, value in zip(setters, ("channels_last", "float32", "float32"), strict=True):
            setter(value)
        yield
    finally:
        for setter, value in zip(setters, theirs, strict=True):
            setter(value)


def _total(losses: list[Any]) -> tf.Tensor:
    return tf.reduce_sum([tf.reduce_sum(tf.cast(loss, tf.float32)) for loss in losses])
