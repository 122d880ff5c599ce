"""The operator, module, shape and cost of each node of an ONNX file. Runs in a helper process."""

import ast
import contextlib
import math
from collections.abc import Mapping, Sequence

import onnx

from compare.graphs.source_graph import read_graph
from compare.graphs.table import Layer, SourceNode, product_cost, scope_in_name, shape_text

Shapes = Mapping[str, Sequence[int]]

# Operator -> the position of its right operand or filter.
_PRODUCTS = {
    "MatMul": 1, "Gemm": 1, "MatMulInteger": 1, "QLinearMatMul": 3, "MatMulIntegerToFloat": 1,
    "DynamicQuantizeMatMul": 1,
}  # fmt: skip
_CONVOLUTIONS = {"Conv": 1, "ConvInteger": 1, "QLinearConv": 3}
_NO_MODULE = "_empty_nn_module_stack"  # how PyTorch marks the nodes that it added itself
_LARGEST_SHAPE_OPERAND = 8192  # elements; larger tensors are weights, whose values decide no shape


def onnx_table(path: str, input_shapes: Shapes) -> list[SourceNode]:
    model, shapes = _with_shapes(path, input_shapes)
    return [
        SourceNode(
            named.name,
            named.op,
            _scope(node),
            shape_text(shapes.get(next(iter(node.output), ""))),
            *_cost(node, shapes),
        )
        for named, node in zip(read_graph(path).nodes, model.graph.node, strict=True)
    ]


def onnx_layers(path: str, input_shapes: Shapes) -> list[Layer]:
    model, shapes = _with_shapes(path, input_shapes)
    return [
        Layer(
            node.op_type,
            node.domain.removeprefix("ai.onnx"),
            list(node.input),
            list(node.output),
            {name: shapes[name] for name in (*node.input, *node.output) if name in shapes},
            {
                each.name: list(each.ints) or each.s.decode(errors="replace") or each.i
                for each in node.attribute
            },
        )
        for node in model.graph.node
    ]


def _with_shapes(path: str, input_shapes: Shapes) -> tuple[onnx.ModelProto, dict[str, list[int]]]:
    model = onnx.load(path, format="protobuf", load_external_data=False)
    _fix_sizes(model.graph, input_shapes)
    shapes = _inferred_shapes(model)
    products = (node for node in model.graph.node if node.op_type in _PRODUCTS | _CONVOLUTIONS)
    if not all(node.output[0] in shapes for node in products):
        shapes |= _shapes_after_folding(model)
    return model, shapes


def _fix_sizes(graph: onnx.GraphProto, input_shapes: Shapes) -> None:
    sizes = {}
    for value in graph.input:
        for dim, size in zip(
            value.type.tensor_type.shape.dim, input_shapes.get(value.name, ()), strict=False
        ):
            sizes[dim.dim_param] = dim.dim_value = size
    for value in (*graph.value_info, *graph.output):
        for dim in value.type.tensor_type.shape.dim:
            if dim.dim_param and dim.dim_param in sizes:
                dim.dim_value = sizes[dim.dim_param]
    for tensor in graph.initializer:
        if math.prod(tensor.dims) > _LARGEST_SHAPE_OPERAND:
            tensor.ClearField("raw_data")  # inference copies the model twice


def _inferred_shapes(model: onnx.ModelProto) -> dict[str, list[int]]:
    """Of the tensors whose every dimension can be worked out."""
    graph = model.graph
    with contextlib.suppress(onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError):
        graph = onnx.shape_inference.infer_shapes(model, data_prop=True).graph
    shapes = {tensor.name: list(tensor.dims) for tensor in graph.initializer}
    for value in (*graph.input, *graph.value_info, *graph.output):
        kind = value.type.tensor_type
        if kind.HasField("shape") and all(dim.dim_value > 0 for dim in kind.shape.dim):
            shapes[value.name] = [dim.dim_value for dim in kind.shape.dim]
    return shapes


def _shapes_after_folding(model: onnx.ModelProto) -> dict[str, list[int]]:
    """Older exports compute sizes with nodes of their own, which inference cannot follow until they are run."""
    from onnxscript import ir, optimizer  # a second to import, so only for the files that need it

    folded = ir.from_proto(model)
    values = [value for node in folded.graph for value in node.outputs]
    names = [value.name for value in values]
    # Without these shapes the table only lacks some labels and rates, so no failure here may stop a run.
    with contextlib.suppress(Exception):
        optimizer.fold_constants(folded, onnx_shape_inference=True, input_size_limit=_LARGEST_SHAPE_OPERAND)
    return {
        name: list(value.shape.numpy())
        for name, value in zip(names, values, strict=True)
        if name and value.shape is not None and value.shape.is_static()
    }


def _cost(node: onnx.NodeProto, shapes: Shapes) -> tuple[str, int]:
    position = _PRODUCTS.get(node.op_type) or _CONVOLUTIONS.get(node.op_type)
    if position is None or position >= len(node.input) or not node.output:
        return "", 0
    right, output = shapes.get(node.input[position]), shapes.get(node.output[0])
    if not right or output is None:
        return "", 0
    if node.op_type in _CONVOLUTIONS:
        return "", 2 * math.prod(output) * math.prod(right[1:])
    transposed = any(attribute.name == "transB" and attribute.i for attribute in node.attribute)
    return product_cost(output, right, right[-1] if transposed or len(right) == 1 else right[-2])


def _scope(node: onnx.NodeProto) -> str:
    """From torch.onnx's metadata, or else from its name."""
    for entry in node.metadata_props:
        if entry.key == "pkg.torch.onnx.name_scopes":
            with contextlib.suppress(ValueError, SyntaxError, IndexError, TypeError, KeyError):
                scope = str(ast.literal_eval(entry.value)[-2])
                return "" if scope.startswith(_NO_MODULE) else _before_folding(node, scope)
    return scope_in_name(node.name) if isinstance(node.name, str) else ""  # bytes, if it is not UTF-8


def _before_folding(node: onnx.NodeProto, scope: str) -> str:
    """A convolution takes the metadata of the batch normalization folded into it, but keeps its filter's name."""
    if node.op_type != "Conv" or not node.input[1].endswith(".weight"):
        return scope
    own = node.input[1].removesuffix(".weight")
    return own if own.rpartition(".")[0] == scope.rpartition(".")[0] else scope
