"""Graphs that are traced once, for fixed shapes, and take and give NumPy arrays."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

Compiled = Callable[..., list[Any]]


def compile_for(function: Callable[..., Any], *examples: Any) -> Compiled:
    """`function` takes tensors like `examples`, and returns a list of tensors or None.

    Any other shape is an error, not a new trace, so a run never slows down or leaks by recompiling.
    """
    specs = [tf.TensorSpec(example.shape, example.dtype) for example in examples]
    graph = tf.function(function, autograph=False).get_concrete_function(*specs)
    # For a network this small, matching arguments to a signature and handing each operation to a
    # thread pool cost as much as the arithmetic. So we call the graph directly, on this thread.
    run, variables = graph.inference_fn.call_flat, graph.captured_inputs
    executor = "" if tf.config.list_logical_devices("GPU") else "SINGLE_THREADED_EXECUTOR"

    def call(*arrays: Any) -> list[Any]:
        with tf.experimental.function_executor_type(executor):
            return [tensor.numpy() for tensor in run(*map(tf.constant, arrays), *variables) or []]

    return call
