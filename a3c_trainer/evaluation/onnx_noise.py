"""Making the random nodes of an ONNX graph independent, of each other and of other sessions.

onnxruntime starts a node's generator alike in every session of a process, and nodes with close
seeds draw close numbers. Only Dropout takes a new seed for each call. So each node draws many rows
from a seed of its own, and a Dropout picks the row.
"""

from typing import Any

import numpy as np

ROWS = 64
BITS = 24


def make_independent(graph: Any) -> None:
    from onnx import TensorProto, helper, numpy_helper

    constants = {
        "ones": np.ones(BITS, np.float32),
        "half": np.array(0.5, np.float32),
        "true": np.array(True),
        "weights": np.arange(BITS, dtype=np.int64) ** 2,
        "rows": np.array(ROWS, np.int64),
    }
    graph.initializer.extend(numpy_helper.from_array(x, f"noise/{n}") for n, x in constants.items())

    def step(kind: str, inputs: str, outputs: str, **attributes: Any) -> Any:
        names = ([f"noise/{name}" for name in side.split()] for side in (inputs, outputs))
        return helper.make_node(kind, *names, **attributes)

    nodes = [
        step("Dropout", "ones half true", "unused coins"),
        step("Cast", "coins", "bits", to=TensorProto.INT64),
        step("Mul", "bits weights", "terms"),
        step("ReduceSum", "terms", "sum", keepdims=0),
        step("Mod", "sum rows", "row"),
    ]
    rng = np.random.default_rng(0)
    for node in graph.node:
        if node.op_type not in ("RandomUniform", "RandomNormal"):
            nodes.append(node)
            continue
        given = {one.name: helper.get_attribute_value(one) for one in node.attribute}
        given |= {"shape": [ROWS, *given["shape"]], "seed": float(rng.integers(2**24))}
        rows = f"{node.output[0]}/rows"
        nodes.append(helper.make_node(node.op_type, [], [rows], **given))
        nodes.append(helper.make_node("Gather", [rows, "noise/row"], list(node.output)))
    del graph.node[:]
    graph.node.extend(nodes)
