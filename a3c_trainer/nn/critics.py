"""Keras layers for the heads of soft actor-critic."""

import keras
import tensorflow as tf


def rms_norm(x: tf.Tensor) -> tf.Tensor:
    """Zhang and Sennrich (2019). With it, a narrow critic learns sooner."""
    return x * tf.math.rsqrt(tf.reduce_mean(tf.square(x), -1, keepdims=True) + 1e-6)


class TwinCritics(keras.Layer):  # type: ignore[misc]
    """Two networks of two hidden layers, from [N, inputs] to [2, N]. A layer is one product."""

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self._layers_of_both = []
        for before, after in ((inputs, width), (width, width), (width, 1)):
            uniform = keras.initializers.RandomUniform(-(before**-0.5), before**-0.5)
            kernel = self.add_weight((2, before, after), uniform)
            self._layers_of_both.append([kernel, self.add_weight((2, 1, after), "zeros")])
        self.built = True

    def call(self, x: tf.Tensor) -> tf.Tensor:
        x = tf.stack([x, x])
        for number, (kernel, bias) in enumerate(self._layers_of_both):
            x = tf.matmul(tf.nn.relu(rms_norm(x)) if number else x, kernel.value) + bias.value
        return x[..., 0]


class Scalar(keras.Layer):  # type: ignore[misc]
    """One learned number, whatever the input."""

    def __init__(self, initial: float) -> None:
        super().__init__()
        self._number = self.add_weight((1,), keras.initializers.Constant(initial))
        self.built = True

    def call(self, _: tf.Tensor) -> tf.Tensor:
        return self._number.value[0]
