"""Keras layers for the heads of soft actor-critic."""

from typing import Any

import keras
import tensorflow as tf


class TwinCritics(keras.Layer):  # type: ignore[misc]
    """Two networks of two hidden layers, with batch normalisation. A layer is one product.

    Each gives a value, and predicts a number for each element of the observation. They serve only
    in a loss, so they keep no running statistics.
    """

    def __init__(self, observed: int | None, actions: int, predicted: int, width: int) -> None:
        """With no size `observed`, they take the network's features."""
        super().__init__()
        self._sizes = actions, predicted, width
        if observed:
            self.build((None, observed))

    def build(self, shape: Any) -> None:
        actions, predicted, width = self._sizes
        self._kernels, self._shifts = [], []
        for before, after in ((shape[-1] + actions, width), (width, width), (width, 1 + predicted)):
            uniform = keras.initializers.RandomUniform(-(before**-0.5), before**-0.5)
            self._kernels.append(self.add_weight((2, before, after), uniform))
            self._shifts.append(self.add_weight((2, 1, after), "zeros"))
        self._gains = [self.add_weight((2, 1, width), "ones") for _ in range(2)]
        self.built = True

    def compute_output_shape(self, shape: Any) -> Any:
        return (2, None)

    def call(self, inputs: list[tf.Tensor]) -> list[tf.Tensor]:
        """From [N, inputs] to values [2, N], predictions [2, N, observed] and the moments.

        Each layer is normalised by its batch's moments, unless earlier ones come after the input.
        """
        x, *moments = inputs
        x = tf.stack([x, x])
        for layer, gain in enumerate(self._gains):
            x = tf.matmul(x, self._kernels[layer].value)
            if len(moments) == layer:
                moments.append(tf.stack(tf.nn.moments(x, [1], keepdims=True)))
            mean, variance = tf.unstack(moments[layer])
            x = (x - mean) * (gain.value * tf.math.rsqrt(variance + 1e-5))
            x = tf.nn.relu(x + self._shifts[layer].value)
        x = tf.matmul(x, self._kernels[-1].value) + self._shifts[-1].value
        return [x[..., 0], x[..., 1:], *moments]


def policy_head(width: int, outputs: int) -> keras.Layer:
    """On features that it does not train, a policy needs a hidden layer of its own."""
    small = keras.initializers.Orthogonal(0.01)
    last = keras.layers.Dense(outputs, kernel_initializer=small)
    return keras.Sequential([keras.layers.Dense(width, "relu"), last])


class Scalar(keras.Layer):  # type: ignore[misc]
    """One learned number, whatever the input."""

    def __init__(self, initial: float) -> None:
        super().__init__()
        self._number = self.add_weight((1,), keras.initializers.Constant(initial))
        self.built = True

    def call(self, _: tf.Tensor) -> tf.Tensor:
        return tf.reshape(self._number.value, [])
