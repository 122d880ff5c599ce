"""A convolution's operands, and the check of its output. Worker side."""

import math
from typing import ClassVar

import numpy as np

from compare.ops.conv.problem import ConvProblem
from compare.ops.worker.arrays import Array, Arrays
from compare.ops.worker.check import against_reference
from compare.ops.worker.operands import Operands
from compare.worker.runner import Check


class Images(Operands):
    """Each is seen in the order NCHW, whatever its layout."""

    positional = 2
    follow_layout: ClassVar[tuple[str, ...]] = ("x", "w", "out")

    def __init__(self, arrays: Arrays, problem: ConvProblem, copies: int) -> None:
        self._arrays, self._problem, self.stored = arrays, problem, {}
        self._turned = self.follow_layout if problem.layout == "nhwc" else ()
        for role, (count, channels, *size) in problem.shapes.items():
            shape = [count, *size, channels] if role in self._turned else [count, channels, *size]
            self.stored[role] = arrays.rotated(role, problem.precision, shape, copies)
        # The usual size of an output. The bias is as large, so that leaving it out shows.
        taps = min(problem.filter, problem.height) * min(problem.filter_width, problem.width)
        self._typical = math.sqrt(taps * problem.in_channels / problem.groups) / 3
        bias = self._typical * np.random.default_rng(0).uniform(-1, 1, problem.out_channels)
        self._bias = {"bias": arrays.from_numpy(bias, problem.precision)} if problem.bias else {}

    def seen(self, role: str, stored: Array) -> Array:
        return stored.swapaxes(2, 3).swapaxes(1, 2) if role in self._turned else stored

    def inputs(self, copy: int) -> dict[str, Array]:
        return {role: self.seen(role, self.stored[role][copy]) for role in "xw"} | self._bias

    def outputs(self, copy: int) -> dict[str, Array]:
        return {"out": self.seen("out", self.stored["out"][copy])}

    def arguments(self, copy: int) -> dict[str, Array]:
        return self.inputs(copy) | {"bias": self._bias.get("bias")}

    def judge(self, output: Array) -> Check:
        """Every value of the first copy's output, against gathered patches times the filters, in a wider type."""
        arrays, problem, groups = self._arrays, self._problem, self._problem.groups
        x, w = (self.seen(role, self.stored[role][0]) for role in "xw")
        x, output = (each.swapaxes(1, 2).swapaxes(2, 3) for each in (x, output))
        taps = math.prod(problem.filters)
        w = arrays.wide(w, problem.precision).reshape(groups, problem.out_channels // groups, -1, taps)
        w = w.swapaxes(1, 3).reshape(groups, problem.summed, -1)

        def reference(images: slice, pixels: slice) -> Array:
            rows, columns, is_inside = _taps_of(problem, pixels)
            patches = arrays.wide(x[images][:, rows, columns], problem.precision)
            patches *= arrays.from_numpy(is_inside[..., None], "fp32")
            patches = patches.reshape(-1, taps, groups, problem.in_channels // groups).swapaxes(1, 2)
            sums = patches.reshape(-1, groups, problem.summed).swapaxes(0, 1) @ w
            return sums.swapaxes(0, 1).reshape(-1, problem.out_channels) + self._bias.get("bias", 0)

        output = output.reshape(problem.batch, -1, problem.out_channels)
        row_cost = taps * (problem.in_channels + 4)  # with the indices
        return against_reference(arrays, output, reference, problem.error_floor, self._typical / 4, row_cost)


def _taps_of(problem: ConvProblem, pixels: slice) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each of those output pixels and each tap: the input's row and column, and whether they exist."""
    outputs = np.divmod(np.arange(pixels.start, pixels.stop)[:, None], problem.output_size[1])
    taps = np.divmod(np.arange(math.prod(problem.filters)), problem.filter_width)
    rows, columns = (
        output * stride + tap * problem.dilation - padding
        for output, tap, stride, padding in zip(outputs, taps, problem.strides, problem.paddings, strict=True)
    )
    near_rows, near_columns = rows.clip(0, problem.height - 1), columns.clip(0, problem.width - 1)
    return near_rows, near_columns, (rows == near_rows) & (columns == near_columns)


class GraphImages(Images):
    """As an ONNX graph takes them: as they lie in memory."""

    def inputs(self, copy: int) -> dict[str, Array]:
        return {role: self.stored[role][copy] for role in "xw"} | self._bias

    def outputs(self, copy: int) -> dict[str, Array]:
        return {"out": self.stored["out"][copy]}

    def judge(self, output: Array) -> Check:
        return super().judge(self.seen("out", output))


class OrtImages(GraphImages):
    follow_layout = ("x", "out")  # it would copy the filters in every call, and in a model does so once
