"""Graphs that are traced once, for fixed shapes, and take and give NumPy arrays."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from a3c_trainer.errors import UsageError
from a3c_trainer.system.tensorflow_setup import tf


class Compiled:
    """`function` takes and gives tensors, which may be nested, and must use no variables.

    The first call traces it. Any other shape is then an error, not a new trace, so a run never
    slows down or leaks by recompiling.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._shapes: list[tuple[int, ...]] | None = None

    def prepare(self, *arguments: Any) -> None:
        """After this, several threads may call it at once."""
        if self._shapes is None:
            self._trace(arguments)

    def __call__(self, *arguments: Any) -> Any:
        self.prepare(*arguments)
        arrays = [_as_array(value) for value in self._flatten(arguments)]
        if (given := [array.shape for array in arrays]) != self._shapes:
            raise ValueError(
                f"the graph was traced for shapes {self._shapes}, not {given}: every batch must "
                "have the same shapes"
            )
        results = self._run(*arrays, *self._constants)
        is_flat = type(self._outputs) is list  # Acting is, and has no time to spare.
        return results if is_flat else tf.nest.pack_sequence_as(self._outputs, results)

    def _trace(self, arguments: Any) -> None:
        for value in tf.nest.flatten(arguments):
            if np.asarray(value).dtype.kind in "OSU":
                raise UsageError(f"`step` takes only arrays and numbers, not {value!r:.80}")
        specs = tf.nest.map_structure(lambda x: tf.type_spec_from_value(_as_array(x)), arguments)
        traced = tf.function(self._function, autograph=False).get_concrete_function(*specs)
        if any(tensor.dtype == tf.resource for tensor in traced.captured_inputs):
            raise UsageError(
                "the model uses a variable that none of its Keras layers holds. In a loss, call a "
                "head through self.network.head(params, name, x), and not directly"
            )
        self._constants = [tensor.numpy() for tensor in traced.captured_inputs]
        self._run, self._outputs = _callable_of(traced), traced.structured_outputs
        self._flatten = tf.nest.flatten
        self._shapes = [tuple(spec.shape) for spec in self._flatten(specs)]


def _callable_of(traced: Any) -> Any:
    """For a network this small, calling a tf.function costs more than the arithmetic: it converts
    each argument and wakes another thread. A session's callable does neither.
    """
    from tensorflow.core.protobuf.config_pb2 import CallableOptions, ConfigProto

    with tf.Graph().as_default() as graph:
        tf.import_graph_def(traced.graph.as_graph_def(), name="")
    on_this_thread = ConfigProto(inter_op_parallelism_threads=-1, allow_soft_placement=True)
    if not tf.config.get_visible_devices("GPU"):  # A session would look for itself.
        on_this_thread.device_count["GPU"] = 0
    session = tf.compat.v1.Session(graph=graph, config=on_this_thread)
    feed, fetch = ([tensor.name for tensor in side] for side in (traced.inputs, traced.outputs))
    if private := getattr(session, "_make_callable_from_options", None):  # It costs half as much.
        return private(CallableOptions(feed=feed, fetch=fetch))
    return session.make_callable(fetch, feed)


def _as_array(value: Any) -> NDArray[Any]:
    array = np.asarray(value)
    return array.astype(np.float32) if array.dtype == np.float64 else array
