"""Graphs that are traced once, for fixed shapes, and take and give NumPy arrays."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray
from tensorflow.core.protobuf.config_pb2 import CallableOptions, ConfigProto

from a3c_trainer.errors import UsageError

Compiled = Callable[..., list[Any]]


def compile_for(function: Callable[..., list[tf.Tensor]], *examples: Any) -> Compiled:
    """`function` takes tensors like `examples`, which may be nested, and must use no variables.

    Any other shape is an error, not a new trace, so a run never slows down or leaks by recompiling.
    """
    specs = tf.nest.map_structure(_spec_of, examples)
    traced = tf.function(function, autograph=False).get_concrete_function(*specs)
    if any(tensor.dtype == tf.resource for tensor in traced.captured_inputs):
        raise UsageError("the model uses a variable that none of its Keras layers holds")
    constants = [tensor.numpy() for tensor in traced.captured_inputs]

    # For a network this small, calling a tf.function costs more than the arithmetic: it converts
    # each argument and wakes another thread. A session's callable does neither.
    with tf.Graph().as_default() as graph:
        tf.import_graph_def(traced.graph.as_graph_def(), name="")
    on_this_thread = ConfigProto(inter_op_parallelism_threads=-1, allow_soft_placement=True)
    run = tf.compat.v1.Session(graph=graph, config=on_this_thread)._make_callable_from_options(
        CallableOptions(
            feed=[tensor.name for tensor in traced.inputs],
            fetch=[tensor.name for tensor in traced.outputs],
        )
    )
    shapes = [tuple(spec.shape) for spec in tf.nest.flatten(specs)]

    def call(*arguments: Any) -> list[Any]:
        arrays = [_as_array(value) for value in tf.nest.flatten(arguments)]
        if (given := [array.shape for array in arrays]) != shapes:
            raise ValueError(f"the graph was traced for shapes {shapes}, not {given}")
        outputs: list[Any] = run(*arrays, *constants)
        return outputs

    return call


def _spec_of(example: Any) -> tf.TensorSpec:
    array = _as_array(example)
    return tf.TensorSpec(array.shape, array.dtype)


def _as_array(value: Any) -> NDArray[Any]:
    return np.asarray(value, np.float32 if type(value) is float else None)
