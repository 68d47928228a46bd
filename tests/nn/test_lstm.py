import keras
import numpy as np
import pytest
import tensorflow as tf

from a3c_trainer.nn import lstm
from a3c_trainer.nn.weights import Weights


def with_keras(cell, sequence, state, is_first):
    memory, outputs = tf.split(state, 2, axis=1), []
    for x, first in zip(sequence, is_first, strict=True):
        output, memory = cell(x, [part * (1 - first[:, None]) for part in memory])
        outputs.append(output)
    return tf.concat(outputs, 0), tf.concat(memory, 1)


@pytest.mark.parametrize("steps", [1, 6])
def test_its_outputs_and_gradients_are_those_of_keras_cell(steps):
    (cell := keras.layers.LSTMCell(4)).build((None, 3))
    weights, rng = Weights([cell]), np.random.default_rng(0)
    shapes = [(3 + 4 + 1) * 16], [steps, 2, 3], [2, 8], [steps * 2, 4]
    flat, sequence, state, mix = (tf.constant(rng.normal(size=s), tf.float32) for s in shapes)
    is_first = np.float32(np.arange(2 * steps).reshape(steps, 2) % 7 == 0)

    def results(unroll):
        with tf.GradientTape() as tape:
            tape.watch(sources := [flat, sequence, state])
        with tape, weights.using(flat, ""):
            outputs, last = unroll(cell, sequence, state, is_first)
            loss = tf.reduce_sum(mix * outputs) + tf.reduce_sum(last**2)
        return outputs, last, *tape.gradient(loss, sources)

    for ours, theirs in zip(results(lstm.unroll), results(with_keras), strict=True):
        assert np.abs(theirs).max() > 0.01
        np.testing.assert_allclose(ours, theirs, atol=1e-5)
