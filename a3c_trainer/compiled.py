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

    def call(*arrays: Any) -> list[Any]:
        return [tensor.numpy() for tensor in graph(*map(tf.constant, arrays)) or []]

    return call
