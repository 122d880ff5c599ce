"""Looks at the fp32 values around a node for a plain reason why a lower precision harms it."""

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from compare.model.worker.onnx_tasks import plain_session
from compare.model.worker.rewrite.loading import infer_shapes, open_for_editing, save_model
from compare.worker.model_runner import load_arrays

_FP16 = np.finfo(np.float16)
_OUTLIER = 10  # times the median channel
_OFFSET = {"fp16": 200, "bf16": 25}  # a mean this many times the spread leaves the spread 3 bits or so


def find_causes(source: str, batch: str, names: list[str], precision: str, target: str) -> dict[str, str]:
    """By node; empty where none is plain. `target` is a path for the model that shows the values."""
    inputs = load_arrays(batch)
    model, _ = open_for_editing(source, list(inputs))
    infer_shapes(model)
    nodes = [node for node in model.graph if node.name in names]
    around = (value for node in nodes for value in (*node.inputs, *node.outputs))
    values = [value for value in dict.fromkeys(around) if value and value.dtype == ir.DataType.FLOAT]
    model.graph.outputs.clear()
    for value in values:
        shown = ir.Value(name=f"shown~{value.name}", type=value.type)
        model.graph.append(ir.node("Identity", [value], outputs=[shown]))
        model.graph.outputs.append(shown)
    save_model(model, target)
    seen = dict(zip(values, plain_session(target).run(None, inputs) if values else (), strict=True))

    def arrays(of: Sequence[ir.Value | None]) -> list[np.ndarray]:
        return [seen[value] for value in of if value in seen and seen[value].size]

    return {
        node.name or "": cause_of(
            precision, arrays(node.inputs), arrays(node.outputs), "Conv" in node.op_type
        )
        for node in nodes
    }


def cause_of(
    precision: str, inputs: Sequence[np.ndarray], outputs: Sequence[np.ndarray], channels_first: bool = False
) -> str:
    if precision == "int8":
        return _outlier(inputs[0], 1 if channels_first else -1) if inputs and inputs[0].ndim else ""
    for role, array in [*(("input", each) for each in inputs), *(("output", each) for each in outputs)]:
        ordinary = array[np.abs(array) < 1e30]  # not a mask's
        largest = float(np.abs(ordinary).max(initial=0))
        if precision == "fp16" and largest > float(_FP16.max):
            return f"overflow: its {role} reaches {largest:.3g}, and fp16 ends at {float(_FP16.max):,.0f}"
        if precision == "fp16" and 0 < largest < float(_FP16.tiny):
            return f"underflow: its {role} stays under {largest:.2g}, where fp16 loses its digits"
        if largest and 0 < _OFFSET[precision] * ordinary.std() < abs(ordinary.mean()):
            return f"its {role} varies by {ordinary.std():.2g} around {ordinary.mean():.3g}, too finely for {precision}"
    return ""


def _outlier(activations: np.ndarray, axis: int) -> str:
    channels = np.abs(np.moveaxis(activations, axis, 0)).reshape(activations.shape[axis], -1).max(1)
    typical = float(np.median(channels[channels > 0])) if channels.any() else 0.0
    if not channels.max() > _OUTLIER * typical:
        return ""
    return f"outlier channel: {channels.argmax()} of its input is {channels.max() / typical:,.0f} times the median one"
