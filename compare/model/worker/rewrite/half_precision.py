"""Converts an fp32 graph to fp16 or bf16. Its inputs and outputs keep their types.

ONNX Runtime's convert_float_to_float16 has no bf16, and goes by a list of operators, not by their schemas. Its graph
does not load when an operator that it does not list lacks fp16, or when one that it lists stands in a subgraph.
"""

from collections.abc import Container, Sequence

import ml_dtypes
import numpy as np
import onnx
import onnx_ir as ir

from compare.model.worker.rewrite.editing import CONTRIB, Builder

_FLOAT = ir.DataType.FLOAT
_TYPES = {"fp16": ir.DataType.FLOAT16, "bf16": ir.DataType.BFLOAT16}
# They count or index in floating point, which a short mantissa cannot.
_NEED_FULL_PRECISION = {"Range", "CumSum", "NonMaxSuppression", "RoiAlign"}
# The operators of the runtime's own that we write. They have one float type throughout, and no schema in onnx.
_FUSED = {"MultiHeadAttention", "Gelu", "FastGelu"}
# Their float results are of a type that an attribute sets or implies, whatever their inputs.
_FIXED_RESULTS = {
    "Constant", "ConstantOfShape", "EyeLike", "RandomNormal", "RandomNormalLike", "RandomUniform",
    "RandomUniformLike", "Bernoulli",
}  # fmt: skip


def convert_to_half(model: ir.Model, precision: str, kept: Container[ir.Node]) -> list[ir.Node]:
    """Returns the nodes that now compute in it. Needs the types of the values, from shape inference."""
    converter = _Converter(model, _TYPES[precision], kept)
    converter.convert(model.graph)
    return converter.converted


class _Converter:
    """Each node takes the short type where its schema allows. Casts go wherever two nodes disagree.

    The borders of every graph stay in fp32, so control flow needs no changes of its own.
    """

    def __init__(self, model: ir.Model, half: ir.DataType, kept: Container[ir.Node]) -> None:
        self.converted: list[ir.Node] = []
        self._kept = kept
        self._opsets = model.opset_imports
        self._half = half
        self._forms: dict[tuple[ir.Value, object], ir.Value] = {}  # a value in the other type, by graph
        self._floats: set[ir.Value] = set()  # those that were fp32 and are now short

    def convert(self, graph: ir.Graph) -> None:
        for node in list(graph):
            for attribute in node.attributes.values():
                if attribute.type == ir.AttributeType.GRAPH:
                    self.convert(attribute.as_graph())
            self._convert_node(node)
        for index, output in enumerate(graph.outputs):
            if output in self._floats:
                name = output.name
                output.name = f"{name}~half"
                full = ir.Value(name=name, shape=output.shape, type=ir.TensorType(_FLOAT))
                graph.append(ir.node("Cast", [output], {"to": _FLOAT}, outputs=[full], name=output.name))
                for later in range(index, len(graph.outputs)):
                    if graph.outputs[later] is output:
                        graph.outputs[later] = full

    def _convert_node(self, node: ir.Node) -> None:
        if node.domain == "" and node.op_type == "Cast":
            stays = node in self._kept or self._only_feeds_full_precision(node)
            if node.attributes.get_int("to") == _FLOAT and not stays:
                self.converted.append(node)
                node.attributes["to"] = ir.AttrInt64("to", self._half)
                self._mark_short(node.outputs[0])
            return
        short_inputs, short_outputs = (set(), set()) if node in self._kept else self._short_positions(node)
        if short_inputs:
            self.converted.append(node)
        build = Builder(node, "half")
        for index, value in enumerate(node.inputs):
            if (
                value is None
                or not self._is_float(value)
                or (index in short_inputs) == (value in self._floats)
            ):
                continue
            if (value, node.graph) not in self._forms:
                self._forms[value, node.graph] = self._other_form(value, build)
            node.replace_input_with(index, self._forms[value, node.graph])
        for index in short_outputs:
            self._mark_short(node.outputs[index])

    def _short_positions(self, node: ir.Node) -> tuple[set[int], set[int]]:
        """The float inputs and outputs that the node can have in the short type."""
        floats = [index for index, v in enumerate(node.inputs) if v is not None and self._is_float(v)]
        if node.domain == CONTRIB and node.op_type in _FUSED:
            return set(floats), {0}
        opset = self._opsets.get(node.domain, 0)
        if _stays_full(node) or not onnx.defs.has(node.op_type, opset, node.domain):
            return set(), set()
        schema = onnx.defs.get_schema(node.op_type, opset, node.domain)
        wanted = f"tensor({self._half.name.lower()})"
        allowed = {c.type_param_str for c in schema.type_constraints if wanted in c.allowed_type_strs}
        input_types = {index: _formal(schema.inputs, index) for index in floats}
        short = allowed & set(input_types.values())
        outputs = {i for i in range(len(node.outputs)) if _formal(schema.outputs, i) in short}
        return {index for index, name in input_types.items() if name in short}, outputs

    def _only_feeds_full_precision(self, cast: ir.Node) -> bool:
        return all(reader.op_type in _NEED_FULL_PRECISION for reader in cast.outputs[0].consumers())

    def _other_form(self, value: ir.Value, build: Builder) -> ir.Value:
        if value in self._floats:
            result = build.add("Cast", value, to=_FLOAT)
            result.dtype = _FLOAT
            return result
        tensor = None if value.is_graph_input() else ir.convenience.get_const_tensor(value)
        if tensor is not None:
            return build.constant(_shorten(tensor.numpy(), self._half))
        return build.add("Cast", value, to=self._half)

    def _is_float(self, value: ir.Value) -> bool:
        return value in self._floats or (isinstance(value.type, ir.TensorType) and value.dtype == _FLOAT)

    def _mark_short(self, value: ir.Value) -> None:
        value.type = ir.TensorType(self._half)
        self._floats.add(value)


def _stays_full(node: ir.Node) -> bool:
    values = [value for value in (*node.inputs, *node.outputs) if value is not None and value.name]
    return (
        node.op_type in _NEED_FULL_PRECISION | _FIXED_RESULTS
        or any(attribute.type == ir.AttributeType.GRAPH for attribute in node.attributes.values())
        or not all(
            isinstance(value.type, ir.TensorType) for value in values
        )  # a sequence, or of unknown type
    )


def _formal(parameters: Sequence[onnx.defs.OpSchema.FormalParameter], index: int) -> str:
    return parameters[min(index, len(parameters) - 1)].type_str  # the last may be variadic


def _shorten(array: np.ndarray, half: ir.DataType) -> np.ndarray:
    """Finite numbers stay finite: a mask's lowest fp32 number would otherwise turn into NaNs downstream."""
    largest = float(ml_dtypes.finfo(half.numpy()).max)
    return np.where(np.isinf(array), array, np.clip(array, -largest, largest)).astype(half.numpy())
