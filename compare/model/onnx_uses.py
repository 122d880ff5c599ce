"""Follows each input of an ONNX graph to the operators that limit its values."""

import contextlib
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx
import onnx.inliner

from compare.model.inputs import Use
from compare.model.onnx_file import all_graphs, all_nodes, declared_shape, subgraphs
from compare.model.signature import Shapes

# The operators whose output holds values of their first input, or of any input.
_MOVES_FIRST = {
    "Abs", "Cast", "CastLike", "Ceil", "Compress", "Expand", "Flatten", "Floor", "Gather", "GatherElements",
    "GatherND", "Identity", "Pad", "ReduceMax", "ReduceMin", "Relu", "Reshape", "ReverseSequence", "Round", "Slice",
    "Split", "Squeeze", "Tile", "Transpose", "Unique", "Unsqueeze", "Clip",
}  # fmt: skip
_MOVES_ANY = {"Concat", "Max", "Min"}
_NEEDS_FRACTION = {"Acos", "Asin", "Atanh", "Log", "Pow", "Reciprocal", "Sqrt"}
_INDEXES_AXIS = {"Gather", "GatherBlockQuantized", "GatherElements", "Scatter", "ScatterElements"}
_EMBEDDING_TABLES = {
    0: 2,
    1: 4,
    8: 3,
}  # EmbedLayerNormalization: the slot of the indices -> that of their table
_UNKNOWN_TABLE = 1  # row 0 is the only one that every table has
_MAX_STEPS = 100_000


def find_uses(outline: onnx.ModelProto, shapes: Shapes) -> dict[str, Use]:
    graph = _Graph(_with_shapes(outline, shapes))
    return {name: graph.use_of(name) for name in shapes}


def _with_shapes(outline: onnx.ModelProto, shapes: Shapes) -> onnx.ModelProto:
    """A table may be computed, or be an input, so its size may be known only for this case."""
    model = onnx.ModelProto.FromString(outline.SerializeToString())
    for value in model.graph.input:
        if value.name in shapes:
            value.type.CopyFrom(
                onnx.helper.make_tensor_type_proto(value.type.tensor_type.elem_type, shapes[value.name])
            )
    # A graph that these reject may still run. Its tables' sizes then come from the weights alone.
    with contextlib.suppress(Exception):
        if model.functions:
            model = onnx.inliner.inline_local_functions(model)
    with contextlib.suppress(Exception):
        model = onnx.shape_inference.infer_shapes(model, data_prop=True)
    return model


class _Graph:
    def __init__(self, model: onnx.ModelProto) -> None:
        self._readers: dict[str, list[tuple[onnx.NodeProto, int]]] = defaultdict(list)
        self._writers: dict[str, onnx.NodeProto] = {}
        self._aliases: dict[str, list[str]] = defaultdict(list)  # across the borders of subgraphs
        self._constants: dict[str, onnx.TensorProto] = {}
        self._shapes: dict[str, list[Any]] = {}
        for graph in all_graphs(model):
            for value in (*graph.input, *graph.value_info, *graph.output):
                self._shapes[value.name] = declared_shape(value) or self._shapes.get(value.name, [])
            self._constants |= {tensor.name: tensor for tensor in graph.initializer}
        for node in all_nodes(model):
            self._add(node)
        self._shapes |= {name: list(tensor.dims) for name, tensor in self._constants.items()}

    def use_of(self, name: str) -> Use:
        ranges, fraction = [], False
        pending = [(name, 0, 0)]  # a value, and the least and most that was added to the input on the way
        seen = set(pending)
        while pending and len(seen) < _MAX_STEPS:
            value, least, most = pending.pop()
            onward = [(alias, least, most) for alias in self._aliases[value]]
            for node, slot in self._readers[value]:
                if (rows := self._rows_indexed(node, slot)) is not None:
                    ranges.append((-least, rows - most))
                fraction |= (node.op_type in _NEEDS_FRACTION and slot == 0) or (node.op_type, slot) == (
                    "Div",
                    1,
                )
                onward += [(out, least + low, most + high) for out, low, high in self._moves(node, slot)]
            pending += [step for step in onward if step not in seen]
            seen.update(onward)
        if not ranges:
            return Use(fraction=fraction)
        low = max(0, *(start for start, _ in ranges))
        return Use((low, max(low + 1, min(end for _, end in ranges))), fraction)

    def _add(self, node: onnx.NodeProto) -> None:
        for slot, name in enumerate(node.input):
            self._readers[name].append((node, slot))
        self._writers |= dict.fromkeys(node.output, node)
        if node.op_type == "Constant" and node.attribute and node.output:
            value = onnx.helper.get_attribute_value(node.attribute[0])
            if isinstance(value, int | float | list):
                value = onnx.numpy_helper.from_array(np.array(value))
            if isinstance(value, onnx.TensorProto):
                self._constants[node.output[0]] = value
        for graph in subgraphs(node):
            first = 2 if node.op_type == "Loop" else 0  # after the trip count and the condition
            for outer, inner in zip(node.input[first:], graph.input[first:], strict=False):
                self._aliases[outer].append(inner.name)
            for inner, outer in zip(graph.output[first // 2 :], node.output, strict=False):
                self._aliases[inner.name].append(outer)

    def _moves(self, node: onnx.NodeProto, slot: int) -> Iterator[tuple[str, int, int]]:
        kind = node.op_type
        if (kind in _MOVES_FIRST and slot == 0) or kind in _MOVES_ANY or (kind == "Where" and slot > 0):
            yield from ((output, 0, 0) for output in node.output)
        elif (kind == "Add" or (kind == "Sub" and slot == 0)) and len(node.input) == 2:
            other = self._constant(node.input[1 - slot])
            if other is not None and other.size and np.isfinite(other).all():
                added = other.astype(np.float64) * (1 if kind == "Add" else -1)
                yield node.output[0], int(np.floor(added.min())), int(np.ceil(added.max()))

    def _rows_indexed(self, node: onnx.NodeProto, slot: int) -> int | None:
        """The size of the table that the value in this slot indexes. None if it is no index."""
        kind = node.op_type
        settings = {a.name: a.i for a in node.attribute}
        if kind in _INDEXES_AXIS and slot == 1:
            return self._size(node.input[0], settings.get("axis", settings.get("gather_axis", 0)))
        if kind in ("GatherND", "ScatterND") and slot == 1:
            first, depth = settings.get("batch_dims", 0), self._size(node.input[1], -1)
            return min(self._size(node.input[0], axis) for axis in range(first, first + depth))
        if kind in ("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss") and slot == 1:
            return self._size(node.input[0], 1)
        if kind == "RoiAlign" and slot == 2:
            return self._size(node.input[0], 0)
        if kind == "OneHot" and slot == 0:
            classes = self._constant(node.input[1])
            return _UNKNOWN_TABLE if classes is None else int(classes.flat[0])
        if kind.endswith("EmbedLayerNormalization") and slot in _EMBEDDING_TABLES:
            return self._size(node.input[_EMBEDDING_TABLES[slot]], 0)
        if kind == "RotaryEmbedding" and slot == (1 if node.domain == "com.microsoft" else 3):
            return self._size(node.input[2], 0)
        return None

    def _size(self, name: str, axis: int) -> int:
        shape = self._shapes.get(name)
        writer = self._writers.get(name)
        if not shape and writer and writer.op_type in ("Cast", "DequantizeLinear", "Identity"):
            shape = self._shapes.get(writer.input[0])
        size = shape[axis] if shape and -len(shape) <= axis < len(shape) else None
        return size if isinstance(size, int) and size > 0 else _UNKNOWN_TABLE

    def _constant(self, name: str) -> np.ndarray | None:
        tensor = self._constants.get(name)
        if tensor is None or tensor.data_location == onnx.TensorProto.EXTERNAL:
            return None
        try:
            array = onnx.numpy_helper.to_array(tensor)
        except (ValueError, TypeError):  # a large one, whose values the outline lacks
            return None
        return array if array.dtype.kind in "iuf" else None
