"""A user's own Keras layers, as `--model` or as an algorithm's heads."""

import posixpath
from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from a3c_trainer.errors import UsageError


def features(factory: Callable[[Any], Any], inputs: list[tf.Tensor]) -> list[tf.Tensor]:
    given = inputs[0] if len(inputs) == 1 else inputs
    made = factory(given)
    tensors = tf.nest.flatten(made(given) if isinstance(made, keras.Layer) else made)
    if len(tensors) not in (1, 2) or not all(isinstance(x, keras.KerasTensor) for x in tensors):
        raise UsageError(
            "--model must return a Keras model, or one or two tensors that it made from its "
            f"argument, not {made!r:.80}"
        )
    return [keras.layers.Flatten()(x) for x in tensors]


def refuse_unshared_state(parts: list[keras.Layer]) -> None:
    for part in parts:
        averaging = {posixpath.dirname(v.path) for v in part.variables if v.name == "moving_mean"}
        if any(posixpath.dirname(v.path) in averaging for v in part.trainable_variables):
            raise UsageError(
                "the model has BatchNormalization, whose statistics the workers do not share: "
                "use LayerNormalization, or freeze it"
            )
