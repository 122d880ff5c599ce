"""Loads any ONNX file for editing. External weights stay on disk until they are needed."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir

from compare.errors import StepFailed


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
