"""Builds the small ONNX models of ops, in the parent, so that a worker needs no `onnx`."""

import base64
from collections.abc import Sequence
from typing import Any

Sizes = Sequence[int | str] | None

_TYPE_NAMES = {"fp32": "FLOAT", "fp16": "FLOAT16", "bf16": "BFLOAT16"}  # the others are ours, in capitals


class Graph:
    """Values are known by their names. With symbolic sizes, one session serves a whole sweep."""

    def __init__(self, name: str, opset: int = 20, ir_version: int = 9) -> None:
        import onnx  # slow to import

        self._onnx, self._helper = onnx, onnx.helper
        self._name, self._opsets, self._ir_version = name, {"": opset}, ir_version
        self._nodes: list[onnx.NodeProto] = []
        self._inputs: list[onnx.ValueInfoProto] = []
        self._outputs: list[onnx.ValueInfoProto] = []

    def element(self, dtype: str) -> int:
        return getattr(self._onnx.TensorProto, _TYPE_NAMES.get(dtype, dtype.upper()))

    def input(self, name: str, dtype: str, sizes: Sizes = None) -> str:
        self._inputs.append(self._helper.make_tensor_value_info(name, self.element(dtype), sizes))
        return name

    def input_types(self) -> dict[str, Any]:
        """As numpy types."""
        as_numpy = self._helper.tensor_dtype_to_np_dtype
        return {value.name: as_numpy(value.type.tensor_type.elem_type) for value in self._inputs}

    def output(self, value: str, name: str, dtype: str, sizes: Sizes = None) -> None:
        """`value` comes from the last node, and takes that name."""
        results = self._nodes[-1].output
        results[list(results).index(value)] = name
        self._outputs.append(self._helper.make_tensor_value_info(name, self.element(dtype), sizes))

    def add(self, operator: str, *inputs: str, **attributes: Any) -> str:
        return self.many(operator, inputs, 1, **attributes)[0]

    def many(self, operator: str, inputs: Sequence[str], count: int, **attributes: Any) -> list[str]:
        """A node with `count` outputs."""
        stem = f"t{len(self._nodes)}"
        outputs = [f"{stem}_{position}" for position in range(count)] if count > 1 else [stem]
        self._nodes.append(self._helper.make_node(operator, inputs, outputs, **attributes))
        self._opsets.setdefault(attributes.get("domain", ""), 1)
        return outputs

    def integers(self, *values: int) -> str:
        return self.add("Constant", value_ints=values)

    def scalar(self, value: float, dtype: str) -> str:
        import numpy as np

        # As raw bytes, the only form in which MIGraphX reads bf16.
        array = np.array(value, self._helper.tensor_dtype_to_np_dtype(self.element(dtype)))
        return self.add("Constant", value=self._onnx.numpy_helper.from_array(array))

    def serialized(self) -> bytes:
        helper = self._helper
        graph = helper.make_graph(self._nodes, self._name, self._inputs, self._outputs)
        opsets = [helper.make_opsetid(*opset) for opset in self._opsets.items()]
        return helper.make_model(graph, opset_imports=opsets, ir_version=self._ir_version).SerializeToString()

    def encoded(self) -> str:
        """In base 64, to travel in a job."""
        return base64.b64encode(self.serialized()).decode()
