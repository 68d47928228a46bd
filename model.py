"""The networks: a body, perhaps an LSTM, and heads for the policy and the value."""

import contextlib
import random
from collections.abc import Iterator
from typing import Any

import gymnasium as gym
import keras
import numpy as np
import tensorflow as tf
from keras import layers
from numpy.typing import NDArray

from a3c_trainer.config import Settings, convolutions_of
from a3c_trainer.distributions import distribution_for
from a3c_trainer.rollout import Floats, Weights

INPUT_CLIP = 10.0  # In standard deviations.
LSTM_SIZE = 256


def orthogonal() -> dict[str, Any]:
    return {"kernel_initializer": keras.initializers.Orthogonal(gain=1.4)}


def image_body(frames: tf.Tensor, settings: Settings) -> tf.Tensor:
    """Small, since on a CPU a cheaper step buys more than a larger network does."""
    x = frames
    for filters, kernel, stride in convolutions_of(settings.convolutions):
        x = layers.Conv2D(filters, kernel, stride, activation="relu", **orthogonal())(x)
    x = layers.Dense(settings.hidden_size, use_bias=False, **orthogonal())(layers.Flatten()(x))
    return layers.ReLU()(layers.LayerNormalization(epsilon=1e-5)(x))


def classic_body(frames: tf.Tensor) -> tf.Tensor:
    """universe-starter-agent's."""
    x = frames
    for _ in range(4):
        x = layers.Conv2D(32, 3, strides=2, padding="same", activation="elu")(x)
    return layers.Flatten()(x)


def vector_body(vectors: tf.Tensor) -> tf.Tensor:
    x = layers.Flatten()(vectors)
    for _ in range(2):
        x = layers.Dense(64, activation="tanh", **orthogonal())(x)
    return x


def differences(pixels: tf.Tensor) -> tf.Tensor:
    """[N, frames]. The newest frame stays, and each older one becomes the change since then."""
    mix = -np.eye(pixels.shape[1], dtype=np.float32)
    mix[-1] = 1
    return pixels @ mix  # One product is much faster than slices of so short an axis.


def head(outputs: int, column_norm: float) -> keras.Layer:
    """With a small norm, a policy starts with every action about equally likely."""

    def columns(shape: tuple[int, int], dtype: str) -> Floats:
        drawn = np.random.standard_normal(shape)
        scaled: Floats = (drawn * column_norm / np.linalg.norm(drawn, axis=0)).astype(dtype)
        return scaled

    return layers.Dense(outputs, kernel_initializer=columns)


@contextlib.contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Keras draws from the global generators. Environments may too, so put them back afterwards."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    keras.utils.set_random_seed(seed % 2**32)
    yield
    random.setstate(python_state)
    np.random.set_state(numpy_state)


class Network:
    """The policy and the value function. Each call is given the weights to use."""

    def __init__(self, example: NDArray[Any], actions: gym.Space[Any], settings: Settings) -> None:
        """`example` is one observation. The same seed gives the same `initial` weights."""
        self.distribution = distribution_for(actions)
        self._settings = settings
        self._is_image = example.dtype == np.uint8 and example.ndim == 3
        with seeded(settings.seed):
            self._build(example)
        parts = [self._body, self._lstm, self._policy, self._value]
        self._variables = [v for part in parts if part for v in part.trainable_variables]
        self.initial: list[Floats] = [variable.numpy() for variable in self._variables]
        self.state_size = 2 * LSTM_SIZE if self._lstm else 0

    def _build(self, example: NDArray[Any]) -> None:
        is_classic = self._settings.preset == "classic"
        inputs = keras.Input(example.shape)
        if self._is_image:
            features = [classic_body(inputs) if is_classic else image_body(inputs, self._settings)]
        elif is_classic:
            features = [vector_body(inputs)]
        else:  # A second body costs little here, and the value's scale cannot drown the policy's.
            features = [vector_body(inputs), vector_body(inputs)]
        self._body = keras.Model(inputs, features)

        width, self._lstm = features[0].shape[-1], None
        if is_classic:
            self._lstm = layers.LSTMCell(LSTM_SIZE, recurrent_initializer="glorot_uniform")
            self._lstm.build((None, width))
            width = LSTM_SIZE
        self._policy = head(self.distribution.size, 0.01)
        self._value = head(1, 1.0 if is_classic else 0.1)
        self._policy.build((None, width))
        self._value.build((None, width))

    def __call__(
        self, weights: Weights, observations: tf.Tensor, state: tf.Tensor, remembers: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """The policy's outputs [T, B, size], the values [T, B], and the last recurrent state.

        `observations` is [T, B, ...]. `remembers` is [T, B], and 0 clears the state before a step.
        """
        steps, batch, *shape = observations.shape
        inputs = self._scaled(tf.reshape(observations, [steps * batch, -1]), weights)
        if self._is_image and self._settings.frame_differences:
            inputs = differences(tf.reshape(inputs, [-1, shape[-1]]))
        with self._using(weights.flat):
            features = self._features(tf.reshape(inputs, [steps * batch, *shape]))
            if self._lstm:
                sequence = tf.reshape(features[0], [steps, batch, -1])
                outputs, state = self._recur(sequence, state, remembers)
                features = [tf.concat(outputs, axis=0)]
            policy, values = self._policy(features[0]), self._value(features[-1])
        return tf.reshape(policy, [steps, batch, -1]), tf.reshape(values, [steps, batch]), state

    def _using(self, flat: tf.Tensor) -> keras.StatelessScope:
        """Within this scope, the layers read their weights from `flat`."""
        pieces = tf.split(flat, [array.size for array in self.initial])
        pairs = zip(self._variables, pieces, strict=True)
        return keras.StatelessScope([(v, tf.reshape(piece, v.shape)) for v, piece in pairs])

    def _scaled(self, observations: tf.Tensor, weights: Weights) -> tf.Tensor:
        """`observations` is [N, size], since arithmetic on a flat array is faster."""
        x = tf.cast(observations, tf.float32)
        if not self._settings.normalise:
            return x / 255 if self._is_image else x
        # Pixel by pixel, this removes the background and brightens what moves. The floor keeps a
        # pixel that has never changed from turning one grey level into a large input.
        floor = 1.0 if self._is_image else 1e-8
        scale = tf.math.rsqrt(tf.reshape(weights.observation_variance, [-1]) + floor)
        centred = x - tf.reshape(weights.observation_mean, [-1])
        return tf.clip_by_value(centred * scale, -INPUT_CLIP, INPUT_CLIP)

    def _features(self, inputs: tf.Tensor) -> list[tf.Tensor]:
        count = inputs.shape[0]
        if self._is_image and count == 1:  # For one image, oneDNN's kernel is fifty times slower.
            return [pair[:1] for pair in self._features(tf.concat([inputs, inputs], axis=0))]
        return list(tf.nest.flatten(self._body(inputs)))

    def _recur(
        self, sequence: tf.Tensor, state: tf.Tensor, remembers: tf.Tensor
    ) -> tuple[list[tf.Tensor], tf.Tensor]:
        assert self._lstm
        memory, outputs = tf.split(state, 2, axis=1), []
        for x, keep in zip(tf.unstack(sequence), tf.unstack(remembers[..., None]), strict=True):
            output, memory = self._lstm(x, [part * keep for part in memory])
            outputs.append(output)
        return outputs, tf.concat(memory, axis=1)
