"""A user's own Keras layers, as `--model` or as an algorithm's heads."""

import posixpath
from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from a3c_trainer.errors import UsageError
from a3c_trainer.nn.weights import keras_defaults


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


def audit(parts: list[keras.Layer]) -> tuple[list[str], list[str]]:
    """What these layers carry that training would ignore: what is refused, and what is noted.

    The first part is the body. It is tried as training runs it, and as Keras's `fit` would.
    """
    body, variables = parts[0], [variable for part in parts for variable in part.variables]
    inputs = [tf.random.stateless_normal([4, *x.shape[1:]], (0, 0)) for x in body.inputs]

    def trial(training: bool) -> tuple[list[bytes], list[str]]:
        with keras_defaults(), keras.StatelessScope(collect_losses=True) as scope:
            results = [body(inputs, training=training), scope.losses]
        changed = [v.path for v in variables if scope.get_current_value(v) is not None]
        return [x.numpy().tobytes() for x in tf.nest.flatten(results)], changed

    results, changed = trial(False)
    try:
        fit_results, fit_changed = trial(True)
    except Exception:  # Training never takes that path, so it need not work.
        fit_results, fit_changed = [], []
    refused, noted = [], []
    if constrained := [v.path for v in variables if v.trainable and v.constraint]:
        refused.append(
            f"{constrained[0]} has a constraint, and the parameter server cannot apply one: use a "
            "regularizer, or constrain the weight inside the layer's call()"
        )
    if changed:
        refused.append(
            f"the model changes {changed[0]} whenever it is called, and workers share only what "
            "gradients change: use --lstm for a memory, and leave randomness to the policy"
        )
    if results != fit_results or changed != fit_changed:
        owners = [x for x in body.layers if any(v.path in fit_changed for v in x.variables)]
        names = ", ".join(layer.name for layer in owners)
        noted.append(
            f"layers run with training=False, so what {names or 'the model'} does only in "
            "training has no effect, as with Dropout"
        )
    if any(getattr(layer, "compiled", False) for layer in (*body.layers, *parts)):
        noted.append("the optimizer, loss and metrics of the model's compile() are not used")
    return refused, noted
