"""Loads any ONNX file for editing, and saves it. External weights stay on disk until they are needed."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
from onnx_ir.passes import common as passes

from compare.errors import StepFailed, Unsupported
from compare.graphs.source_graph import read_graph

# Before the first, initializers must be inputs. The last is one that every supported runtime reads.
_IR_VERSIONS = (4, 10)
_INLINE_BYTES = 1024  # shapes and axes must stay in the graph's own file
infer_shapes = passes.ShapeInferencePass(check_type=False, strict_mode=False)


def open_for_editing(source: str, fed: list[str]) -> tuple[ir.Model, list[str]]:
    """The model, sorted and with its functions inlined, and notes on what that changed."""
    model = load_model(source)
    _name_nodes(model, source)
    return model, _normalise(model, fed)


def save_model(model: ir.Model, target: str) -> None:
    passes.RemoveUnusedNodesPass()(model)
    # A file of their own has no limit of 2 GB, and is mapped, not parsed.
    ir.save(model, target, external_data=Path(target).name + ".data", size_threshold_bytes=_INLINE_BYTES)


def _name_nodes(model: ir.Model, source: str) -> None:
    """The profile knows nodes by name alone, so each needs its own: the one that the source graph gives it."""
    for node, named in zip(model.graph, read_graph(source).nodes, strict=True):
        node.name = named.name
    name_new_nodes(model)


def name_new_nodes(model: ir.Model) -> None:
    uses: Counter[str | None] = Counter()
    for node in (*model.graph, *(inner for graph in model.graph.subgraphs() for inner in graph)):
        node.name = node.name or node.op_type
        while uses[node.name]:
            uses[node.name] += 1
            node.name = f"{node.name}~{uses[node.name]}"
        uses[node.name] = 1


def _normalise(model: ir.Model, fed: list[str]) -> list[str]:
    graph, notes = model.graph, []
    defaults = [value for value in graph.inputs if value.is_initializer() and value.name not in fed]
    for value in defaults:
        graph.inputs.remove(value)
    if defaults and model.ir_version >= _IR_VERSIONS[0]:
        notes.append(f"{len(defaults)} initializers that the file also lists as inputs were run as constants")
    model.ir_version = min(max(model.ir_version, _IR_VERSIONS[0]), _IR_VERSIONS[1])
    graph.sort()
    if model.functions:
        passes.InlinePass()(model)
        name_new_nodes(model)
    passes.LiftConstantsToInitializersPass(size_limit=_INLINE_BYTES)(model)
    _inline_small_tensors(model)
    return notes


def _inline_small_tensors(model: ir.Model) -> None:
    """Shape inference cannot read external data, and saving moves none but that of initializers."""
    for graph in model.graphs():
        for value in graph.initializers.values():
            if isinstance(value.const_value, ir.ExternalTensor) and value.const_value.nbytes <= _INLINE_BYTES:
                (value.const_value,) = ir.external_data.convert_tensors_from_external([value.const_value])
        for node in graph:
            for name, attribute in list(node.attributes.items()):
                if isinstance(attribute.value, ir.ExternalTensor):
                    (tensor,) = ir.external_data.convert_tensors_from_external([attribute.value])
                    node.attributes[name] = ir.AttrTensor(name, tensor)


def require_opset(model: ir.Model, oldest: int) -> None:
    if (opset := model.opset_imports.get("", oldest)) >= oldest:
        return
    from onnxscript import version_converter  # slow to import, and few models need it

    version_converter.convert_version(model, oldest, fallback=True)
    if model.opset_imports[""] < oldest:
        raise Unsupported(
            f"this needs opset {oldest}, and the file could not be converted from opset {opset}"
        )
    name_new_nodes(model)


def load_model(source: str) -> ir.Model:
    proto = onnx.load(source, format="protobuf", load_external_data=False)
    for entry in proto.opset_import:
        entry.domain = "" if entry.domain == "ai.onnx" else entry.domain
    for tensor in _tensors(proto.graph):
        for where in tensor.external_data:
            if where.key == "location":
                where.value = str(_data_file(Path(source), where.value))
    # The runtime makes them dense as it loads, and onnx_ir would drop them.
    proto.graph.initializer.extend(map(_dense, proto.graph.sparse_initializer))
    del proto.graph.sparse_initializer[:]
    return ir.from_proto(proto)


def _data_file(model: Path, location: str) -> Path:
    """As in the runtime, it must be under the model's folder. In the hub's cache, both are links into another."""
    file = (model.parent / location).resolve()
    if not any(file.is_relative_to(folder) for folder in (model.parent.resolve(), model.resolve().parent)):
        raise StepFailed(
            f"its external data {location} leads outside the model's folder; copy the file there"
        )
    return file


def _tensors(graph: onnx.GraphProto) -> Iterator[onnx.TensorProto]:
    yield from graph.initializer
    for attribute in (attribute for node in graph.node for attribute in node.attribute):
        if attribute.HasField("t"):
            yield attribute.t
        if attribute.HasField("g"):
            yield from _tensors(attribute.g)


def _dense(sparse: onnx.SparseTensorProto) -> onnx.TensorProto:
    values, indices = map(onnx.numpy_helper.to_array, (sparse.values, sparse.indices))
    dense = np.zeros(sparse.dims, values.dtype)
    dense.flat[indices if indices.ndim == 1 else np.ravel_multi_index(tuple(indices.T), dense.shape)] = values
    return onnx.numpy_helper.from_array(dense, sparse.values.name)
