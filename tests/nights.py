"""A suite's entry and its model, small enough for a night to take seconds."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

# The machines that run this are shared, so only a change far beyond their noise counts.
NIGHTLY = ("nightly", "suite/suite.toml", "--min-change", "300")
ENTRY = '[[entry]]\ncommand = "{}"\nbackend = "ort"\nbudget = 0.05\n'


def save_model(path, window=1):
    """A wider window slows the pooling node alone, and changes no shape."""
    pool = {"kernel_shape": [window] * 2, "pads": [window // 2] * 4}
    nodes = [
        helper.make_node("MatMul", ["x", "weights"], ["mixed"], name="mix"),
        helper.make_node("LpPool", ["mixed"], ["pooled"], name="smooth", **pool),
        helper.make_node("Tanh", ["pooled"], ["y"], name="squash"),
    ]
    x, y = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [1, 1, 64, 64]) for name in "xy")
    weights = numpy_helper.from_array(np.eye(64, dtype=np.float32) / 100, "weights")
    graph = helper.make_graph(nodes, "net", [x], [y], [weights])
    path.parent.mkdir(exist_ok=True)
    onnx.save(helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 18)]), path)
