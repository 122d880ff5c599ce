"""Static int8, as QDQ: each product and convolution with constant weights reads dequantized integers.

A runtime that has integer kernels folds the pairs into them. One that has none computes the same values in float.
"""

from collections.abc import Container, Iterator

import numpy as np
import onnx_ir as ir

from compare.model.worker.rewrite.dynamic_int8 import quantize_columns, weights_of
from compare.model.worker.rewrite.editing import Builder, constant_of, only_reader, operand, take_over
from compare.model.worker.rewrite.recipe import Lowering

# Of the median channel's. A dead channel's own scale would put its bias beyond 32 bits.
_LEAST_SCALE = 1e-3
_LARGEST_BIAS = 2**30


def observed_values(graph: ir.Graph) -> Iterator[ir.Value]:
    """Those whose ranges `quantize_statically` may ask for."""
    for node in graph:
        if _matrix_of(node) is not None:
            yield operand(node, 0)
            if node.op_type == "Conv":
                yield _activated(node)


def quantize_statically(graph: ir.Graph, lowering: Lowering, kept: Container[ir.Node]) -> list[ir.Node]:
    """Returns the nodes that it changed. Calibration sees no value inside an If or a Loop, so those stay."""
    quantizer, changed = _Quantizer(lowering), []
    for node in list(graph):
        matrix = None if node in kept else _matrix_of(node)
        if matrix is not None and operand(node, 0).name in lowering["ranges"]:
            quantizer.lower(node, matrix)
            changed.append(node)
    return changed


class _Quantizer:
    def __init__(self, lowering: Lowering) -> None:
        self._ranges, self._bits = lowering["ranges"], lowering["weight_bits"]
        self._for_cpu = lowering["scheme"] == "unsigned"
        self._activations: dict[ir.Value, tuple[ir.Value, np.ndarray]] = {}  # as dequantized, and the scale
        self._weights: dict[object, tuple[list[ir.Value], np.ndarray]] = {}

    def lower(self, node: ir.Node, matrix: np.ndarray) -> None:
        build, left = Builder(node, "int8"), operand(node, 0)
        if node.attributes.pop("transA", ir.AttrInt64("transA", 0)).value:
            left = build.add("Transpose", left, perm=[1, 0])
            self._activations[left] = self._pair(left, operand(node, 0), build)
        left, left_scale = self._activations[left] = self._activation(left, build)
        right, right_scales = self._weight(node, matrix, build)
        node.replace_input_with(0, left)
        node.replace_input_with(1, right)
        if self._for_cpu:
            _give_integer_bias(node, left_scale * right_scales, build)
            if node.op_type == "Conv":
                self._quantize_result(_activated(node))

    def _activation(self, value: ir.Value, build: Builder) -> tuple[ir.Value, np.ndarray]:
        return self._activations.get(value) or self._pair(value, value, build)

    def _pair(self, value: ir.Value, like: ir.Value, build: Builder) -> tuple[ir.Value, np.ndarray]:
        least, greatest = self._ranges[like.name or ""]
        least, greatest = min(least, 0), max(greatest, 0)
        step = ((greatest - least) / 255 if self._for_cpu else max(greatest, -least) / 127) or 1
        zero = np.array(round(-least / step), np.uint8) if self._for_cpu else np.array(0, np.int8)
        scale = np.array(step, np.float32)
        factors = build.constant(scale), build.constant(zero)
        return build.add("DequantizeLinear", build.add("QuantizeLinear", value, *factors), *factors), scale

    def _weight(self, node: ir.Node, matrix: np.ndarray, build: Builder) -> tuple[ir.Value, np.ndarray]:
        """A Gemm's alpha and transB go into its weights."""
        alpha = node.attributes.pop("alpha", ir.AttrFloat32("alpha", 1.0)).value
        key = operand(node, 1), alpha, node.attributes.pop("transB", ir.AttrInt64("transB", 0)).value
        is_conv = node.op_type == "Conv"
        if key not in self._weights:
            integers, scales = quantize_columns(matrix * np.float32(alpha), self._bits, _LEAST_SCALE)
            if is_conv and (filters := constant_of(node.inputs[1])) is not None:
                integers = np.ascontiguousarray(integers.T).reshape(filters.shape)
            arrays = integers, scales, np.zeros(len(scales), np.int8)
            self._weights[key] = [build.constant(array) for array in arrays], scales
        constants, scales = self._weights[key]
        return build.add("DequantizeLinear", *constants, axis=0 if is_conv else 1), scales

    def _quantize_result(self, value: ir.Value) -> None:
        """ONNX Runtime's integer convolution has no form that gives floats."""
        producer = value.producer()
        assert producer is not None
        if value.name in self._ranges:
            stand_in = ir.Value()  # or the pair would be made to read its own result
            result, scale = self._pair(stand_in, value, Builder(producer, "int8-result", after=True))
            take_over(value, result)
            stand_in.replace_all_uses_with(value)
            self._activations[result] = result, scale


def _give_integer_bias(node: ir.Node, scales: np.ndarray, build: Builder) -> None:
    """ONNX Runtime makes a Gemm of a MatMul and its Add, and runs one with a float bias in float."""
    owner, index = node, 2
    if node.op_type == "MatMul" and (add := only_reader(node.outputs[0], "Add")):
        owner, index = add, int(add.inputs[0] is node.outputs[0])
    if len(owner.inputs) <= index:
        return
    bias = constant_of(owner.inputs[index])
    if bias is not None and bias.shape == scales.shape:
        steps = np.rint(bias.astype(np.float64) * node.attributes.get_float("beta", 1.0) / scales)
        if np.abs(steps).max() < _LARGEST_BIAS:
            node.attributes.pop("beta", None)
            constants = build.constant(steps.astype(np.int32)), build.constant(scales)
            owner.replace_input_with(index, build.add("DequantizeLinear", *constants, axis=0))
            return
    if owner is not node:
        owner.op_type = "Sum"  # the same, and left where it is


def _matrix_of(node: ir.Node) -> np.ndarray | None:
    """Its weights, with a column for each output channel."""
    if node.domain != "" or node.op_type != "Conv":
        return weights_of(node)
    filters = constant_of(node.inputs[1])
    if filters is None or filters.dtype != np.float32 or not filters.size:
        return None
    return filters.reshape(len(filters), -1).T


def _activated(convolution: ir.Node) -> ir.Value:
    clamp = only_reader(convolution.outputs[0], "Relu", "Clip")
    return (clamp or convolution).outputs[0]
