"""The networks: a body, perhaps an LSTM, and the heads that the algorithm asks for."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, cast

import cv2
import keras
import msgspec
import numpy as np
import tensorflow as tf
from keras import layers

from a3c_trainer.nn import custom, lstm
from a3c_trainer.nn.distributions import FORBIDDEN
from a3c_trainer.nn.weights import Weights, keras_defaults
from a3c_trainer.rl.layout import Layout
from a3c_trainer.rl.trajectory import Floats, Params
from a3c_trainer.settings.defaults import PLANES_CONVOLUTIONS
from a3c_trainer.settings.groups import Model
from a3c_trainer.system.seeding import seeded
from a3c_trainer.system.tensorflow_setup import Array, shape_of

INPUT_CLIP = 10.0  # In standard deviations.
CELL_FLOOR = 0.1  # Of its variance. A convolution needs the same scale in every cell of a grid.
POLICY_NORM = 0.01
HAS_AVX512 = cv2.checkHardwareSupport(256)  # OpenCV's CPU_AVX512_SKX.


def orthogonal() -> dict[str, Any]:
    return {"kernel_initializer": keras.initializers.Orthogonal(gain=1.4)}


def image_body(x: tf.Tensor, settings: Model) -> tf.Tensor:
    """Small, since on a CPU a cheaper step buys more than a larger network does."""
    for filters, kernel, stride in settings.convolution_layers:
        x = layers.Conv2D(filters, kernel, stride, activation="relu", **orthogonal())(x)
    x = layers.Dense(settings.hidden_size, use_bias=False, **orthogonal())(layers.Flatten()(x))
    x = layers.ReLU()(layers.LayerNormalization(epsilon=1e-5)(x))
    return x


def planes_body(x: tf.Tensor, settings: Model) -> tf.Tensor:
    """For a grid beside an image, whose `--convolutions` would not fit it."""
    return image_body(x, msgspec.structs.replace(settings, convolutions=PLANES_CONVOLUTIONS))


def classic_body(x: tf.Tensor, settings: Model) -> tf.Tensor:
    """universe-starter-agent's."""
    for _ in range(4):
        x = layers.Conv2D(32, 3, strides=2, padding="same", activation="elu")(x)
    x = layers.Flatten()(x)
    return x


def vector_body(x: tf.Tensor, settings: Model) -> tf.Tensor:
    for _ in range(settings.hidden_layers):
        if settings.layer_norm:
            x = layers.Dense(settings.hidden_size, **orthogonal())(x)
            x = layers.Activation(settings.activation)(layers.LayerNormalization(epsilon=1e-5)(x))
        else:  # As one layer, since Keras orders a checkpoint's weights by their depth.
            x = layers.Dense(settings.hidden_size, settings.activation, **orthogonal())(x)
    return x


class Preset(NamedTuple):
    image_body: Callable[[tf.Tensor, Model], tf.Tensor]
    value_has_own_body: bool  # With vectors that costs little, and spares the policy its gradient.
    lstm_size: int | None  # None leaves it to --lstm and --hidden-size.
    skips_lstm: bool  # The heads also see its input, so what needs no memory is learned as fast.
    value_norm: float  # Of the value head's first weights.


FAST = Preset(image_body, True, lstm_size=None, skips_lstm=True, value_norm=0.1)
PRESETS = {
    "fast": FAST,
    "long": FAST,  # Only its defaults differ.
    "classic": Preset(classic_body, False, lstm_size=256, skips_lstm=False, value_norm=1.0),
}


def linear(outputs: int, column_norm: float = POLICY_NORM, bias: Any = 0.0) -> keras.Layer:
    """With a small norm, a policy starts with every action about equally likely."""

    def columns(shape: tuple[int, int], dtype: str) -> Floats:
        drawn = np.random.standard_normal(shape)
        scaled: Floats = (drawn * column_norm / np.linalg.norm(drawn, axis=0)).astype(dtype)
        return scaled

    return layers.Dense(
        outputs, kernel_initializer=columns, bias_initializer=keras.initializers.Constant(bias)
    )


def seat_layer(seats: int, width: int) -> keras.Layer:
    """It starts at 0, so seats play alike until they gain by differing."""
    layer = layers.Dense(2 * width, use_bias=False, kernel_initializer="zeros")
    layer.build((None, seats))
    return layer


def differences(pixels: tf.Tensor) -> tf.Tensor:
    """[N, frames]. The newest frame stays, and each older one becomes the change since then."""
    count, frames = shape_of(pixels)
    mix: Floats = -np.eye(frames, dtype=np.float32)
    mix[-1] = 1
    # A product is much faster than slices of so short an axis, and more so on several pixels a row.
    mix = np.kron(np.eye(math.gcd(count, 4)), mix).astype(np.float32)
    return tf.reshape(tf.reshape(pixels, [-1, len(mix)]) @ mix, pixels.shape)


class Outputs(NamedTuple):
    policy: tf.Tensor  # [T, B, size], what the distribution takes: logits, say
    values: tf.Tensor  # [T, B], in the units of the rewards; 0 if there is no such head
    state: tf.Tensor  # [B, size], the recurrent state after the last step
    features: tf.Tensor  # [T, B, width], what the policy's head sees
    inputs: tf.Tensor  # [T, B, size], the observations, normalised and flat


class Network:
    """It holds no weights: each call is given the parameters to use."""

    def __init__(
        self,
        layout: Layout,
        settings: Model,
        heads: Callable[[], dict[str, Any]],
        seed: int,
        users_body: Callable[[Any], Any] | None = None,
    ) -> None:
        """`heads` is the algorithm's method. The same seed gives the same first weights."""
        self.layout, self._settings, self._preset = layout, settings, PRESETS[settings.preset]
        with seeded(seed), keras_defaults():
            self._heads = heads()
            inputs = [keras.Input(shape) for shape in layout.parts]
            features = custom.features(users_body, inputs) if users_body else self._bodies(inputs)
            self._body = keras.Model(inputs, features)
            widths = [int(x.shape[-1] or 0) for x in features]
            self._seats = seat_layer(layout.seats, sum(widths)) if layout.seats else None
            self._build_lstm_and_heads(widths)
        parts = [self._body, self._lstm, *self._heads.values(), self._seats, self._critic]
        parts = [part for part in parts if part]
        custom.refuse_unshared_state(parts)
        self.weights, self.has_value = Weights(parts), "value" in self._heads
        last = filter(None, [*self._heads.values(), self._seats])
        self.outputs = [n for x in last for n in self.weights.last_matrix_of(x)]
        self.needs_game_state = bool(self._critic)  # For its values, which only training can have.
        self.state_size = 2 * self._lstm.units if self._lstm else 0

    def __call__(
        self,
        params: Params,
        observations: Array,
        state: Array | None = None,
        is_first: Array | None = None,
    ) -> Outputs:
        """`observations` is [T, B, ...]. `is_first` is [T, B], and 1 clears the state there."""
        steps, batch = shape_of(observations)[:2]
        state = tf.zeros([batch, self.state_size]) if state is None else state
        observations = self._unpacked(tf.reshape(observations, [steps * batch, -1]))
        inputs = self._normalised(observations, params)
        with self.weights.using(params.flat, "network"):
            features = self._features(self._parts(inputs))
            if self._seats:
                features = self._for_seats(features, observations)
            if self._lstm:
                sequence = tf.reshape(features[0], [steps, batch, -1])
                recalled, state = lstm.unroll(self._lstm, sequence, state, is_first)
                skips = self._preset.skips_lstm
                features = [tf.concat([x, recalled], 1) if skips else recalled for x in features]
            policy, values = self._apply("policy", features[0]), tf.zeros([steps, batch])
            if self.layout.mask:
                policy = tf.where(observations[:, -self.layout.mask :] > 0, policy, FORBIDDEN)
            if self._critic:
                whole = inputs[:, -self.layout.unseen :][:, : self.layout.state]
                features.append(self._critic(tf.concat([features[-1], whole], 1)))
            if self.has_value:
                values = self._apply("value", features[-1])
                values = tf.reshape(params.value_offset + params.value_scale * values, [steps, -1])
        by_step = [tf.reshape(x, [steps, batch, -1]) for x in (policy, features[0], inputs)]
        return Outputs(by_step[0], values, tf.convert_to_tensor(state), *by_step[1:])

    def head(self, params: Params, name: str, inputs: Any) -> tf.Tensor:
        """Apply one of the algorithm's other heads."""
        with self.weights.using(params.flat, name):
            return self._apply(name, inputs)

    def _apply(self, head: str, inputs: Any) -> tf.Tensor:
        # Some of Keras's layers assume that they are in training.
        return cast(tf.Tensor, self._heads[head](inputs, training=False))

    def _bodies(self, inputs: list[tf.Tensor]) -> list[tf.Tensor]:
        """One tensor for all heads, or the policy's and the value's."""
        preset, settings = self._preset, self._settings
        layout = self.layout
        bodies = [preset.image_body] * len(layout.images)
        bodies += [planes_body if layout.images else image_body] * len(layout.grids)
        bodies += [vector_body] * bool(layout.vector)
        wants_two = preset.value_has_own_body and not (settings.shared_body or layout.state)
        if bodies == [vector_body] and wants_two and "value" in self._heads:
            return [vector_body(inputs[0], settings) for _ in range(2)]
        features = [body(x, settings) for body, x in zip(bodies, inputs, strict=True)]
        return features if len(features) == 1 else [layers.Concatenate()(features)]

    def _build_lstm_and_heads(self, widths: list[int]) -> None:
        preset, settings, self._lstm = self._preset, self._settings, None
        if size := preset.lstm_size or (settings.lstm and settings.hidden_size):
            self._lstm = layers.LSTMCell(size, recurrent_initializer="glorot_uniform")
            self._lstm.build((None, widths[0]))
            widths = [size + width if preset.skips_lstm else size for width in widths]
        self._critic = None
        if self.layout.state and "value" in self._heads:  # MAPPO's (Yu et al., 2022).
            seen = keras.Input([widths[-1] + self.layout.state])
            self._critic = keras.Model(seen, vector_body(seen, settings))
            widths.append(settings.hidden_size)
        for name, head in self._heads.items():
            width, norm = (
                (widths[-1], preset.value_norm) if name == "value" else (widths[0], POLICY_NORM)
            )
            if not isinstance(head, keras.Layer):
                self._heads[name] = head = linear(int(head), norm)
            if not head.built:
                head(keras.Input([width]))

    def _for_seats(self, features: list[tf.Tensor], observations: tf.Tensor) -> list[tf.Tensor]:
        """Each seat scales and shifts the features in its own way (FiLM: Perez et al., 2018)."""
        layout, widths = self.layout, [shape_of(x)[1] for x in features]
        assert self._seats
        own = self._seats(observations[:, -layout.seats - layout.mask :][:, : layout.seats])
        pieces = tf.split(own, widths * 2, 1)
        return [x * (1 + pieces[n]) + pieces[len(widths) + n] for n, x in enumerate(features)]

    def _unpacked(self, observations: tf.Tensor) -> tf.Tensor:
        """As `Layout.unpack`, in float32. An export gives them so already."""
        layout = self.layout
        if not layout.is_mixed or observations.dtype != tf.uint8:
            return tf.cast(observations, tf.float32)
        pixels, rest = tf.split(observations, [layout.pixels, -1], 1)
        numbers = tf.bitcast(tf.reshape(rest, [rest.shape[0], -1, 4]), tf.float32)
        return tf.concat([tf.cast(pixels, tf.float32), numbers], 1)

    def _normalised(self, x: tf.Tensor, params: Params) -> tf.Tensor:
        """`x` is [N, size], since arithmetic on a flat array is faster."""
        layout = self.layout
        is_pixel = np.arange(layout.size) < layout.pixels
        if not self._settings.normalise:
            return x / np.where(is_pixel, 255.0, 1.0)
        # Pixel by pixel, this removes the background and brightens what moves. The floor keeps a
        # pixel that has never changed from turning one grey level into a large input.
        floor = np.where(is_pixel, 1.0, 1e-30 if "bounds" in layout.rules else 1e-8)
        floor[layout.cells] = CELL_FLOOR
        variance = tf.reshape(params.observation_variance, [-1])
        if places := layout.goal_places:
            # A relabelled goal may vary where true ones never do, and must not stand out by that.
            is_goal = np.isin(np.arange(layout.size), np.r_[*places]).astype(np.float32)
            variance += is_goal * tf.reduce_sum(variance * is_goal) / is_goal.sum()
        scale = tf.math.rsqrt(variance + floor)
        centred = x - tf.reshape(params.observation_mean, [-1])
        return tf.clip_by_value(centred * scale, -INPUT_CLIP, INPUT_CLIP)

    def _parts(self, x: tf.Tensor) -> list[tf.Tensor]:
        """Each stack of frames, each grid, and the vector."""
        shapes, parts = self.layout.parts, list[tf.Tensor]()
        x = x[:, : -self.layout.unseen] if self.layout.unseen else x
        for part, shape in zip(tf.split(x, list(map(math.prod, shapes)), 1), shapes, strict=True):
            if len(parts) < len(self.layout.images) and self._settings.frame_differences:
                part = differences(tf.reshape(part, [-1, self.layout.depth]))
            parts.append(tf.reshape(part, [x.shape[0], *shape]))
        return parts

    def _features(self, parts: list[tf.Tensor]) -> list[tf.Tensor]:
        if len(parts[0].shape) == 4 and parts[0].shape[0] == 1 and not HAS_AVX512:
            # There, oneDNN's kernel for one image is fifty times slower than that for two.
            return [pair[:1] for pair in self._features([tf.concat([x, x], 0) for x in parts])]
        return list(tf.nest.flatten(self._body(parts, training=False)))
