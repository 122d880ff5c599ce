"""Reads a user's ONNX file, without its weights, and says what is wrong with one that cannot be used."""

import math
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]
from onnx import TensorProto

from compare.errors import InputError
from compare.files.limits import require_memory
from compare.model.files import require_content
from compare.model.signature import Dimension, Parameter

_LARGEST_KEPT_TENSOR = 1024  # elements; shape inference reads the small ones
_PROTOBUF_LIMIT_BYTES = 2**31
_COPIES = 2  # the file's bytes, and the parsed model
_NO_NAME = {"", "?", "none", "null", "unknown", "-1"}
_PASS_LABELS_ON = {
    "Add", "Cast", "Concat", "Expand", "Flatten", "Gather", "Identity", "Reshape", "Resize", "Slice", "Squeeze", "Sub",
    "Transpose", "Unsqueeze", "Where",
}  # fmt: skip
_PRODUCTS = {
    "MatMul",
    "Gemm",
    "Conv",
    "ConvTranspose",
    "Attention",
    "FusedMatMul",
    "FusedConv",
    "LSTM",
    "GRU",
}
_QUANTIZED = {
    "MatMulInteger", "ConvInteger", "QLinearMatMul", "QLinearConv", "QGemm", "QAttention", "MatMulIntegerToFloat",
    "DynamicQuantizeMatMul", "DynamicQuantizeLSTM", "MatMulNBits",
}  # fmt: skip
_FLOAT_PRECISIONS: dict[int, str] = {
    TensorProto.FLOAT: "fp32", TensorProto.DOUBLE: "fp32", TensorProto.FLOAT16: "fp16", TensorProto.BFLOAT16: "bf16",
}  # fmt: skip


def read_outline(path: Path) -> tuple[onnx.ModelProto, list[Path]]:
    """The model with its large tensors emptied, and the files of its external data."""
    model = _parse(path)
    companions = _external_files(model, path)
    for tensor in _tensors(model):
        if math.prod(tensor.dims) > _LARGEST_KEPT_TENSOR:
            tensor.CopyFrom(TensorProto(name=tensor.name, dims=tensor.dims, data_type=tensor.data_type))
    # A copy, because protobuf frees the weights only with the message that held them.
    return onnx.ModelProto.FromString(model.SerializeToString()), companions


def parameters(model: onnx.ModelProto, source: Path) -> list[Parameter]:
    """Old files list their weights as inputs too. Those are not fed."""
    graph = model.graph
    weights = {t.name for t in graph.initializer} | {t.values.name for t in graph.sparse_initializer}
    found = []
    for value in graph.input:
        if value.name not in weights:
            dtype = plain_dtype(value)
            if dtype is None:
                raise InputError(
                    f"{source}: the input {value.name!r} is of type {type_name(value)}, and compare feeds only "
                    "tensors of booleans, integers, float16, float32 and float64. Export it with such inputs."
                )
            found.append(Parameter(value.name, dtype, declared_shape(value)))
    return found


def plain_dtype(value: onnx.ValueInfoProto) -> str | None:
    """Its type, if it is a tensor of numbers that numpy itself can store."""
    try:
        dtype = np.dtype(onnx.helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type))
    except KeyError:
        return None
    return dtype.name if dtype.kind in "biuf" and dtype.isbuiltin == 1 else None


def type_name(value: onnx.ValueInfoProto) -> str:
    element = value.type.tensor_type.elem_type
    if element and element in TensorProto.DataType.values():
        return TensorProto.DataType.Name(element).lower()
    return (value.type.WhichOneof("value") or "unknown").removesuffix("_type")


def declared_shape(value: onnx.ValueInfoProto) -> list[Dimension] | None:
    tensor = value.type.tensor_type
    return [_dimension(dim) for dim in tensor.shape.dim] if tensor.HasField("shape") else None


def opset(model: onnx.ModelProto) -> int | None:
    return next((entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")), None)


def stored_precision(model: onnx.ModelProto) -> str:
    nodes = list(all_nodes(model))
    operators = {node.op_type for node in nodes}
    if operators & _QUANTIZED or ("DequantizeLinear" in operators and operators & _PRODUCTS):
        return "int8"
    sizes: Counter[str] = Counter()
    for tensor in _tensors(model):
        if tensor.data_type in _FLOAT_PRECISIONS:
            sizes[_FLOAT_PRECISIONS[tensor.data_type]] += math.prod(tensor.dims)
    if not sizes:
        types = (value.type.tensor_type.elem_type for value in model.graph.input)
        sizes.update(_FLOAT_PRECISIONS[kind] for kind in types if kind in _FLOAT_PRECISIONS)
    return sizes.most_common(1)[0][0] if sizes else "fp32"


def all_nodes(model: onnx.ModelProto) -> Iterator[onnx.NodeProto]:
    pending = [*model.graph.node, *(node for function in model.functions for node in function.node)]
    while pending:
        node = pending.pop()
        yield node
        pending += [inner for graph in subgraphs(node) for inner in graph.node]


def subgraphs(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    return [g for a in node.attribute for g in ([a.g] if a.HasField("g") else a.graphs)]


def all_graphs(model: onnx.ModelProto) -> list[onnx.GraphProto]:
    return [model.graph, *(graph for node in all_nodes(model) for graph in subgraphs(node))]


def _parse(path: Path) -> onnx.ModelProto:
    head = require_content(path, "an ONNX model")
    if head.startswith(b"PK\x03\x04"):
        raise InputError(
            f"{path} is a zip archive, such as a PyTorch checkpoint, not an ONNX model. "
            "Export it to ONNX, or save it with torch.export as a .pt2 file."
        )
    if head[4:8] == b"ORTM":
        raise InputError(
            f"{path} is in ONNX Runtime's own format. Give the .onnx file that it was made from."
        )
    if path.stat().st_size >= _PROTOBUF_LIMIT_BYTES:
        raise InputError(f"{path} is over ONNX's limit of 2 GB for one file. Save it with external data.")
    require_memory(path, _COPIES * path.stat().st_size, "Save it with external data.")
    try:
        model = onnx.ModelProto.FromString(path.read_bytes())
    except DecodeError as error:
        raise InputError(
            f"{path} is corrupt, cut short or not an ONNX model. Export or download it again."
        ) from error
    if not model.graph.output or not (model.opset_import or 0 < model.ir_version < 3):
        lacking = "opset" if model.graph.output else "graph with outputs"
        raise InputError(
            f"{path} is cut short or not an ONNX model: it has no {lacking}. Export or download it again."
        )
    if not all(isinstance(name, str) for name in _names(model)):
        raise InputError(f"{path} is corrupt: a name in it is not UTF-8 text. Export or download it again.")
    return model


def _names(model: onnx.ModelProto) -> Iterator[str | bytes]:
    """Those that compare reads as text. Protobuf hands over bytes where it cannot decode one."""
    yield from (node.op_type for node in all_nodes(model))
    yield from (value.name for value in (*model.graph.input, *model.graph.output))
    for graph in all_graphs(model):
        for value in (*graph.input, *graph.value_info, *graph.output):
            yield from (dim.dim_param for dim in value.type.tensor_type.shape.dim)
    yield from (entry.value for tensor in _tensors(model) for entry in tensor.external_data)


def _tensors(model: onnx.ModelProto) -> list[TensorProto]:
    attributes = [attribute for node in all_nodes(model) for attribute in node.attribute]
    constants = [t for a in attributes for t in ([a.t] if a.HasField("t") else a.tensors)]
    return [*constants, *(tensor for graph in all_graphs(model) for tensor in graph.initializer)]


def external_locations(path: Path) -> list[str]:
    """Relative to the file's folder, whether or not they are there yet."""
    return list(_external_bytes(_parse(path), path))


def _external_bytes(model: onnx.ModelProto, path: Path) -> dict[str, int]:
    needed_bytes: dict[str, int] = {}
    for tensor in _tensors(model):
        if tensor.data_location == TensorProto.EXTERNAL:
            where = {entry.key: entry.value for entry in tensor.external_data}
            end = sum(int(text) for key in ("offset", "length") if (text := where.get(key, "")).isdecimal())
            location = where.get("location", "")
            needed_bytes[location] = max(needed_bytes.get(location, 0), end)
    for location in needed_bytes:
        if Path(location).is_absolute() or ".." in Path(location).parts:
            raise InputError(
                f"{path} names external data outside its folder ({location}), which ONNX forbids. "
                "Save it again, with its data beside it."
            )
    return needed_bytes


def _external_files(model: onnx.ModelProto, path: Path) -> list[Path]:
    needed_bytes = _external_bytes(model, path)
    for location, size in needed_bytes.items():
        file = path.parent / location
        if not file.is_file():
            raise InputError(
                f"{path} keeps weights in the external data file {file}, which is missing. Copy it there."
            )
        if size:
            require_content(file, "the model's external data")
        if file.stat().st_size < size:
            raise InputError(
                f"the external data file {file} is cut short: it has {file.stat().st_size:,} of {size:,} bytes. "
                "Copy or download it again."
            )
    return [path.parent / location for location in sorted(needed_bytes)]


def _dimension(dim: onnx.TensorShapeProto.Dimension) -> Dimension:
    if dim.HasField("dim_value"):
        return dim.dim_value if dim.dim_value >= 0 else None
    if dim.dim_param.isdecimal():
        return int(dim.dim_param)
    return None if dim.dim_param.lower() in _NO_NAME else dim.dim_param


def label_outputs(model: onnx.ModelProto) -> set[str]:
    """Those that only pass on the positions which a node picked. In 8 bits, their values look like amounts."""
    labels: set[str] = set()
    for node in model.graph.node:
        if node.op_type in ("ArgMax", "ArgMin", "TopK"):
            labels.add(node.output[-1])
        elif node.op_type in _PASS_LABELS_ON and labels.intersection(node.input):
            labels.update(node.output)
    integers = (each for each in model.graph.output if "int" in (plain_dtype(each) or ""))
    return labels.intersection(each.name for each in integers)
