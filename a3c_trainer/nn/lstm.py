"""Unrolling an LSTM, with two large products in place of many small ones."""

from collections.abc import Callable
from typing import cast

import keras
import tensorflow as tf

from a3c_trainer.system.tensorflow_setup import Array, shape_of


def unroll(
    cell: keras.layers.LSTMCell, sequence: tf.Tensor, state: Array, is_first: Array | None
) -> tuple[tf.Tensor, tf.Tensor]:
    """As calling `cell` on each step of `sequence`, [T, B, width], and clearing its state wherever
    `is_first`. Returns the outputs, [T * B, units], and the last state.
    """
    steps, batch, width = shape_of(sequence)
    kernel, recurrent_kernel, bias = (tf.convert_to_tensor(w.value) for w in cell.weights)
    inputs = tf.reshape(tf.reshape(sequence, [-1, width]) @ kernel + bias, [steps, batch, -1])
    keeps = tf.ones([steps, batch]) if is_first is None else 1 - is_first

    def recur(inputs: tf.Tensor, state: tf.Tensor, kernel: tf.Tensor) -> list[tf.Tensor]:
        (output, memory), before, after = tf.split(state, 2, axis=1), [], []
        for x, keep in zip(tf.unstack(inputs), tf.unstack(tf.expand_dims(keeps, -1)), strict=True):
            before.append(output * keep)
            write, forget, news, show = tf.split(x + before[-1] @ kernel, 4, axis=1)
            memory = tf.sigmoid(forget) * memory * keep + tf.sigmoid(write) * tf.tanh(news)
            after.append(output := tf.sigmoid(show) * tf.tanh(memory))
        return [tf.concat(after, 0), tf.concat([output, memory], 1), tf.concat(before, 0)]

    @tf.custom_gradient  # type: ignore[untyped-decorator]
    def recur_quickly(
        inputs: tf.Tensor, state: tf.Tensor, kernel: tf.Tensor
    ) -> tuple[list[tf.Tensor], Callable[..., list[tf.Tensor]]]:
        """Left to itself, TensorFlow makes the kernel's gradient for each step, and adds them."""
        with tf.GradientTape(persistent=True) as tape:
            tape.watch([inputs, state])
            *results, before = recur(inputs, state, kernel)

        def gradients(*of_results: tf.Tensor) -> list[tf.Tensor]:
            found = tape.gradient(results, [inputs, state], list(of_results))
            of_inputs, of_state = cast(list[tf.Tensor], found)
            of_gates = tf.reshape(of_inputs, [steps * batch, -1])
            return [of_inputs, of_state, tf.matmul(before, of_gates, transpose_a=True)]

        return results, gradients

    chosen = recur if steps == 1 else recur_quickly
    outputs, state, *_ = chosen(inputs, tf.convert_to_tensor(state), recurrent_kernel)
    return outputs, state
