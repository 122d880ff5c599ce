"""Lowers an fp32 graph to another precision, and finds the ranges that static int8 needs. Runs in a helper."""

from collections.abc import Container

import onnx_ir as ir

from compare.errors import Unsupported
from compare.model.worker.rewrite.dynamic_int8 import quantize_gemms
from compare.model.worker.rewrite.half_precision import convert_to_half
from compare.model.worker.rewrite.loading import infer_shapes, open_for_editing, require_opset, save_model
from compare.model.worker.rewrite.origins import origins
from compare.model.worker.rewrite.recipe import Lowering, Report
from compare.model.worker.rewrite.static_int8 import observed_values, quantize_statically

# The oldest opset that ONNX Runtime has kernels for, and the oldest with what each conversion writes.
_OLDEST_OPSET, _DYNAMIC_OPSET, _QDQ_OPSET, _BF16_OPSET = 7, 11, 13, 22


def write_lowered(source: str, target: str, lowering: Lowering) -> Report:
    model, notes = open_for_editing(source, lowering["fed"])
    require_opset(model, opset_for(lowering))
    lowered = lower(model, lowering, source)
    save_model(model, target)
    return Report(notes=notes, lowered=lowered)


def opset_for(lowering: Lowering) -> int:
    if lowering["convert"] == "int8":
        return _DYNAMIC_OPSET if lowering["scheme"] == "dynamic" else _QDQ_OPSET
    return _BF16_OPSET if lowering["convert"] == "bf16" else _OLDEST_OPSET


def lower(model: ir.Model, lowering: Lowering, source: str) -> list[str]:
    """Returns a node of `source` for each that took the lower precision, or "" if it stands for none."""
    if not lowering["convert"]:
        return []
    sources, names = origins(model, source), set(lowering["keep_float"])
    # A fused kernel has one precision, so it stays in float for the sake of any of its nodes.
    kept = {node for node, own in sources.items() if names.intersection(own)}
    return [next(iter(sources[node]), "") for node in _convert(model, lowering, kept)]


def _convert(model: ir.Model, lowering: Lowering, kept: Container[ir.Node]) -> list[ir.Node]:
    if lowering["convert"] != "int8":
        infer_shapes(model)
        return convert_to_half(model, lowering["convert"], kept)
    if lowering["scheme"] == "dynamic":
        lowered, operators = quantize_gemms(model, lowering["weight_bits"], kept), "MatMul or Gemm"
    else:
        lowered, operators = quantize_statically(model.graph, lowering, kept), "MatMul, Gemm or Conv"
    if not lowered and not lowering["keep_float"]:
        raise Unsupported(
            f"int8 means int8 GEMMs, and the model has no {operators} with constant fp32 weights"
        )
    return lowered


def write_observer(source: str, target: str, fed: list[str]) -> list[str]:
    """A model that gives the least and the greatest value of each tensor that is returned, in turn."""
    model, _ = open_for_editing(source, fed)
    require_opset(model, _QDQ_OPSET)
    values = list(dict.fromkeys(observed_values(model.graph)))
    model.graph.outputs.clear()
    for value in values:
        for operator in ("ReduceMin", "ReduceMax"):
            end = ir.Value(name=f"{operator}~{value.name}", type=ir.TensorType(ir.DataType.FLOAT))
            model.graph.append(ir.node(operator, [value], {"keepdims": 0}, outputs=[end]))
            model.graph.outputs.append(end)
    save_model(model, target)
    return [value.name or "" for value in values]
