"""The convolutions of a model's ONNX graph."""

from compare.graphs.table import Layer
from compare.ops.conv.problem import ConvProblem
from compare.ops.from_model import ModelQuery, counted
from compare.ops.shape_files import Shape

# The positions of the filters and of the bias.
_OPERANDS = {"Conv": (1, 2), "FusedConv": (1, 2), "ConvInteger": (1, None), "QLinearConv": (3, 8)}
_LEFT_OUT = "transposed, 3-D, dilated unevenly, or of unknown size"


def model_shapes(query: ModelQuery) -> list[Shape]:
    shapes = []
    for graph in query.graphs("convolutions"):
        found = [problem_of(layer) for layer in graph.layers if layer.op in (*_OPERANDS, "ConvTranspose")]
        known = [
            problem.in_precision(graph.precision) for problem in found if problem and not problem.mistake
        ]
        query.require_sizes(len(known), len(found), "convolutions", "Conv", _LEFT_OUT)
        shapes += counted(known, graph.source)
    return shapes


def problem_of(layer: Layer) -> ConvProblem | None:
    """Where one side has more padding than the other, the extra becomes part of the image."""
    filters_at, bias_at = _OPERANDS.get(layer.op, (None, None))
    if filters_at is None or not len(x := layer.shape(0)) == len(w := layer.shape(filters_at)) in (3, 4):
        return None
    rank, said = len(x) - 2, layer.attributes.get
    strides, dilations, pads = (
        said("strides") or [1] * rank,
        said("dilations") or [1] * rank,
        said("pads") or [0] * 2 * rank,
    )
    if len(steps := {step for step, taps in zip(dilations, w[2:], strict=True) if taps > 1} or {1}) > 1:
        return None
    dilation, sides = min(steps), [(1, 1, 1, 0)] * (2 - rank)
    for axis, (size, taps, stride) in enumerate(zip(x[2:], w[2:], strides, strict=True)):
        before, after = pads[axis], pads[axis + rank]
        if said("auto_pad", "").startswith("SAME"):
            total = max((size - 1) // stride * stride + dilation * (taps - 1) + 1 - size, 0)
            before, after = total // 2, total - total // 2
        sides.append((size + abs(after - before), taps, stride, min(before, after)))
    (height, rows, stride, padding), (width, columns, stride_width, padding_width) = sides
    return ConvProblem(
        x[0], x[1], w[0], height, width, rows, columns, stride, stride_width, padding, padding_width, dilation,
        said("group", 1), bias=bias_at is not None and layer.has(bias_at),
    )  # fmt: skip
