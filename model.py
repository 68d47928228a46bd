"""The networks: a body, perhaps an LSTM, and heads for the policy and the value."""

import contextlib
import math
import posixpath
import random
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import layers

from a3c_trainer.environments.spaces import Layout, Space
from a3c_trainer.errors import UsageError
from a3c_trainer.nn.distributions import distribution_for
from a3c_trainer.rl.trajectory import Floats, Weights
from a3c_trainer.settings.groups import Settings, convolutions_of
from a3c_trainer.system import imports

INPUT_CLIP = 10.0  # In standard deviations.
CLASSIC_LSTM_SIZE = 256


def orthogonal() -> dict[str, Any]:
    return {"kernel_initializer": keras.initializers.Orthogonal(gain=1.4)}


def image_body(frames: tf.Tensor, settings: Settings) -> tf.Tensor:
    """Small, since on a CPU a cheaper step buys more than a larger network does."""
    x = frames
    for filters, kernel, stride in convolutions_of(settings.convolutions):
        x = layers.Conv2D(filters, kernel, stride, activation="relu", **orthogonal())(x)
    x = layers.Dense(settings.hidden_size, use_bias=False, **orthogonal())(layers.Flatten()(x))
    return layers.ReLU()(layers.LayerNormalization(epsilon=1e-5)(x))


def classic_body(frames: tf.Tensor, settings: Settings) -> tf.Tensor:
    """universe-starter-agent's."""
    x = frames
    for _ in range(4):
        x = layers.Conv2D(32, 3, strides=2, padding="same", activation="elu")(x)
    return layers.Flatten()(x)


def vector_body(vectors: tf.Tensor, settings: Settings) -> tf.Tensor:
    x = vectors
    for _ in range(2):
        x = layers.Dense(settings.hidden_size, activation="tanh", **orthogonal())(x)
    return x


def built_in_features(inputs: list[tf.Tensor], settings: Settings) -> list[tf.Tensor]:
    """One tensor for both heads, or the policy's and the value's."""
    for_images = classic_body if settings.preset == "classic" else image_body
    bodies = [for_images if len(x.shape) == 4 else vector_body for x in inputs]
    if bodies == [vector_body] and settings.preset != "classic":
        # A second body costs little here, and the value's gradient cannot disturb the policy's.
        return [vector_body(inputs[0], settings) for _ in range(2)]
    features = [body(x, settings) for body, x in zip(bodies, inputs, strict=True)]
    return features if len(features) == 1 else [layers.Concatenate()(features)]


def users_features(inputs: list[tf.Tensor], settings: Settings) -> list[tf.Tensor]:
    given = inputs[0] if len(inputs) == 1 else inputs
    made = imports.model_factory(settings)(given)
    features = tf.nest.flatten(made(given) if isinstance(made, keras.Layer) else made)
    if len(features) not in (1, 2) or not all(isinstance(x, keras.KerasTensor) for x in features):
        raise UsageError(
            f"--model {settings.model} must return a Keras model, or one or two tensors that it "
            f"made from its argument, not {made!r:.80}"
        )
    return [layers.Flatten()(x) for x in features]


def _refuse_batch_norm(body: keras.Model) -> None:
    averaging = {posixpath.dirname(v.path) for v in body.variables if v.name == "moving_mean"}
    if any(posixpath.dirname(v.path) in averaging for v in body.trainable_variables):
        raise UsageError(
            "the model has BatchNormalization, whose statistics the workers do not share: "
            "use LayerNormalization, or freeze it"
        )


def differences(pixels: tf.Tensor) -> tf.Tensor:
    """[N, frames]. The newest frame stays, and each older one becomes the change since then."""
    mix = -np.eye(pixels.shape[1], dtype=np.float32)
    mix[-1] = 1
    return pixels @ mix  # One product is much faster than slices of so short an axis.


def head(inputs: int, outputs: int, column_norm: float) -> keras.Layer:
    """With a small norm, a policy starts with every action about equally likely."""

    def columns(shape: tuple[int, int], dtype: str) -> Floats:
        drawn = np.random.standard_normal(shape)
        scaled: Floats = (drawn * column_norm / np.linalg.norm(drawn, axis=0)).astype(dtype)
        return scaled

    layer = layers.Dense(outputs, kernel_initializer=columns)
    layer.build((None, inputs))
    return layer


@contextlib.contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Keras draws from the global generators. Environments may too, so put them back afterwards."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    random.seed(seed % 2**32)
    np.random.seed(seed % 2**32)
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


class Network:
    """The policy and the value function. Each call is given the weights to use."""

    def __init__(self, layout: Layout, actions: Space, settings: Settings) -> None:
        """The same seed gives the same `initial` weights."""
        self.distribution = distribution_for(actions, settings.traits.acts_on_values)
        self._layout, self._settings = layout, settings
        self._is_classic = settings.preset == "classic"
        with seeded(settings.seed):
            self._build()
        parts = [self._body, self._lstm, self._policy, self._value]
        self._variables = [v for part in parts if part for v in part.trainable_variables]
        self._learned = len(self._variables)
        # Frozen weights come along, so that checkpoints have them too.
        self._variables += [v for v in self._body.non_trainable_weights if v.dtype == "float32"]
        self.initial: list[Floats] = [variable.numpy() for variable in self._variables]
        self.state_size = 2 * self._lstm.units if self._lstm else 0

    def _build(self) -> None:
        settings = self._settings
        inputs = [keras.Input(shape) for shape in self._layout.parts]
        features = (users_features if settings.model else built_in_features)(inputs, settings)
        self._body = keras.Model(inputs, features)
        _refuse_batch_norm(self._body)

        widths, self._lstm = [x.shape[-1] for x in features], None
        if settings.lstm or self._is_classic:
            size = CLASSIC_LSTM_SIZE if self._is_classic else settings.hidden_size
            self._lstm = layers.LSTMCell(size, recurrent_initializer="glorot_uniform")
            self._lstm.build((None, widths[0]))
            widths = [size if self._is_classic else size + width for width in widths]
        self._policy = head(widths[0], self.distribution.size, 0.01)
        self._value = head(widths[-1], 1, 1.0 if self._is_classic else 0.1)

    def __call__(
        self, weights: Weights, observations: tf.Tensor, state: tf.Tensor, remembers: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """The policy's outputs [T, B, size], the values [T, B], and the last recurrent state.

        `observations` is [T, B, ...]. `remembers` is [T, B], and 0 clears the state before a step.
        """
        steps, batch = observations.shape[:2]
        inputs = self._inputs(tf.reshape(observations, [steps * batch, -1]), weights)
        with self._using(weights.flat):
            features = self._features(inputs)
            if self._lstm:
                sequence = tf.reshape(features[0], [steps, batch, -1])
                recalled, state = self._recur(sequence, state, remembers)
                # With the present beside the past, what needs no memory is learned as fast as ever.
                features = [
                    recalled if self._is_classic else tf.concat([x, recalled], 1) for x in features
                ]
            policy, values = self._policy(features[0]), self._value(features[-1])
        values = weights.value_offset + weights.value_scale * values
        return tf.reshape(policy, [steps, batch, -1]), tf.reshape(values, [steps, batch]), state

    def _using(self, flat: tf.Tensor) -> keras.StatelessScope:
        """Within this scope, the layers read their weights from `flat`."""
        pieces = tf.split(flat, [array.size for array in self.initial])
        pieces[self._learned :] = map(tf.stop_gradient, pieces[self._learned :])
        pairs = zip(self._variables, pieces, strict=True)
        return keras.StatelessScope([(v, tf.reshape(piece, v.shape)) for v, piece in pairs])

    def _inputs(self, observations: tf.Tensor, weights: Weights) -> list[tf.Tensor]:
        """`observations` is [N, size], since arithmetic on a flat array is faster."""
        settings, shapes = self._settings, self._layout.parts
        sizes = [math.prod(shape) for shape in shapes]
        is_pixel = np.repeat([len(shape) == 3 for shape in shapes], sizes)
        x = tf.cast(observations, tf.float32)
        if settings.normalise:
            # Pixel by pixel, this removes the background and brightens what moves. The floor keeps
            # a pixel that has never changed from turning one grey level into a large input.
            floor = np.where(is_pixel, 1.0, 1e-8 if settings.old_scaling else 1e-30)
            scale = tf.math.rsqrt(tf.reshape(weights.observation_variance, [-1]) + floor)
            centred = x - tf.reshape(weights.observation_mean, [-1])
            x = tf.clip_by_value(centred * scale, -INPUT_CLIP, INPUT_CLIP)
        else:
            x /= np.where(is_pixel, 255.0, 1.0)
        inputs = []
        for part, shape in zip(tf.split(x, sizes, axis=1), shapes, strict=True):
            if len(shape) == 3 and settings.frame_differences:
                part = differences(tf.reshape(part, [-1, settings.frame_stack]))
            inputs.append(tf.reshape(part, [x.shape[0], *shape]))
        return inputs

    def _features(self, inputs: list[tf.Tensor]) -> list[tf.Tensor]:
        if self._layout.images and inputs[0].shape[0] == 1:
            # For one image, oneDNN's kernel is fifty times slower than for two.
            return [pair[:1] for pair in self._features([tf.concat([x, x], 0) for x in inputs])]
        return list(tf.nest.flatten(self._body(inputs)))

    def _recur(
        self, sequence: tf.Tensor, state: tf.Tensor, remembers: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        assert self._lstm
        memory, outputs = tf.split(state, 2, axis=1), []
        for x, keep in zip(tf.unstack(sequence), tf.unstack(remembers[..., None]), strict=True):
            output, memory = self._lstm(x, [part * keep for part in memory])
            outputs.append(output)
        return tf.concat(outputs, axis=0), tf.concat(memory, axis=1)
