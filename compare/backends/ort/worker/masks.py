"""Gives fused attention its mask as a causal flag and key lengths, since a bias rules out CUDA's fastest kernels.

Exporters spell masks in many ways, so a mask is known by its values on the case's inputs and not by its operators.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx.reference import ReferenceEvaluator

from compare.model.worker.rewrite.editing import Builder, made_by, operand
from compare.worker.model_runner import load_arrays

_LENGTHS, _BIAS = 4, 5  # among MultiHeadAttention's inputs
_HIDDEN = -1e4  # a score that is lowered this far has no weight
_COSTLY = {"MatMul", "Gemm", "Conv", "Einsum", "MultiHeadAttention", "If", "Loop", "Scan"}


def lean_masks(model: ir.Model, batches: Sequence[str]) -> list[str]:
    """Returns notes on what the model now takes for granted."""
    readers: dict[ir.Value, list[ir.Node]] = defaultdict(list)
    for node in model.graph:
        is_masked = node.op_type == "MultiHeadAttention" and len(node.inputs) == _BIAS + 1
        if is_masked and node.inputs[_LENGTHS] is None and (expand := made_by(node.inputs[_BIAS], "Expand")):
            readers[operand(expand, 0)].append(node)
    notes = set()
    for mask, nodes in readers.items():
        values = _values_of(mask, model, batches) if batches else []
        causal = next((c for c in (False, True) if values and all(_fits(v, c) for v in values)), None)
        if causal is None:
            continue
        is_padded = _reads_an_input(mask) or not all((value[:, :, -1] == 0).all() for value in values)
        lengths = _lengths(mask, nodes[0], model.opset_imports[""]) if is_padded else None
        for node in nodes:
            node.replace_input_with(_BIAS, None)
            node.replace_input_with(_LENGTHS, lengths)
            node.attributes["unidirectional"] = ir.AttrInt64("unidirectional", int(causal))
        notes |= {"attention takes key lengths, so padding must end each row"} if is_padded else set()
    return sorted(notes)


def _fits(mask: np.ndarray, causal: bool) -> bool:
    """Whether all that it does is hide the keys past each row's length and, if `causal`, the later ones."""
    if mask.shape[-1] == 1 or not ((mask == 0) | (mask <= _HIDDEN)).all():
        return False
    visible = mask == 0
    lengths = visible[:, :1, -1:].sum(axis=-1, keepdims=True)
    wanted = np.arange(mask.shape[-1]) < lengths
    if causal:
        if mask.shape[-2] != mask.shape[-1]:
            return False
        wanted = wanted & np.tri(mask.shape[-1], dtype=bool)
    return bool(lengths.all() and (visible == wanted).all())


def _values_of(mask: ir.Value, model: ir.Model, batches: Sequence[str]) -> list[np.ndarray]:
    """Empty if computing it means running the model."""
    nodes = _ancestors(mask)
    if any(node.op_type in _COSTLY or node.domain for node in nodes):
        return []
    read = {mask, *(value for node in nodes for value in node.inputs if value)}
    graph = ir.GraphView(
        [value for value in model.graph.inputs if value in read],
        [mask],
        nodes=[node for node in model.graph if node in nodes],
        initializers=[value for value in read if value.is_initializer()],
    )
    proto = ir.serde.serialize_graph(graph)  # type: ignore[arg-type]
    evaluator: Any = ReferenceEvaluator(proto, opsets=dict(model.opset_imports))
    with np.errstate(over="ignore"):  # two masks of the least float add up to -inf
        return [np.array(evaluator.run(None, load_arrays(batch))[0], ndmin=4) for batch in batches]


def _ancestors(value: ir.Value, stop_at: tuple[str, ...] = ()) -> set[ir.Node]:
    found: set[ir.Node] = set()
    waiting = [value.producer()]
    while waiting:
        if (node := waiting.pop()) is not None and node not in found and node.op_type not in stop_at:
            found.add(node)
            waiting += node.predecessors()
    return found


def _reads_an_input(mask: ir.Value) -> bool:
    """Its values, and not only its shape."""
    read = [mask, *(value for node in _ancestors(mask, ("Shape", "Size")) for value in node.inputs if value)]
    return any(value.is_graph_input() for value in read)


def _lengths(mask: ir.Value, attention: ir.Node, opset: int) -> ir.Value:
    """For each row of the batch, the number of keys that its last query sees."""
    build = Builder(attention, "lengths")
    four_axes = build.add("Expand", mask, build.integers(1, 1, 1, 1))
    last_query = build.add("Gather", four_axes, build.constant(np.array(-1)), axis=2)
    keys = build.add("Gather", last_query, build.constant(np.array(0)), axis=1)
    limit = build.constant(np.array(-1, (mask.dtype or ir.DataType.FLOAT).numpy()))
    seen = build.add("Cast", build.add("Greater", keys, limit), to=ir.DataType.INT32)
    if opset >= 13:
        counts = build.add("ReduceSum", seen, build.integers(1), keepdims=0)
    else:
        counts = build.add("ReduceSum", seen, axes=[1], keepdims=0)
    batch = build.add("Gather", build.add("Shape", operand(attention, 0)), build.integers(0))
    return build.add("Expand", counts, batch)
