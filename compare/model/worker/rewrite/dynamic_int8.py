"""Dynamic int8: products with constant weights run on integers, and activations are scaled on each call.

ONNX Runtime's quantize_dynamic leaves in fp32 a Gemm with alpha, beta or transA, and weights behind a Transpose or
an Identity. GPT-2's tied output layer, its largest product, is one of those.
"""

from collections.abc import Container

import numpy as np
import onnx_ir as ir

from compare.model.worker.rewrite.editing import Builder, constant_of, made_by, operand, take_over


def quantize_gemms(model: ir.Model, weight_bits: int, kept: Container[ir.Node]) -> list[ir.Node]:
    """Returns those that it replaced. It writes the form that ONNX Runtime's own quantizer does, and fuses."""
    activations: dict[tuple[ir.Value, object], tuple[ir.Value, ...]] = {}
    weights: dict[tuple[ir.Value, object, bool, float], tuple[ir.Value, ir.Value]] = {}
    replaced = []
    for node in list(model.graph.all_nodes()):
        if node in kept or (matrix := weights_of(node)) is None:
            continue
        build, left = Builder(node, "int8"), operand(node, 0)
        if node.attributes.get_int("transA"):
            left = build.add("Transpose", left, perm=[1, 0])
        if (left, node.graph) not in activations:
            activations[left, node.graph] = tuple(build.node("DynamicQuantizeLinear", left, outputs=3))
        alpha = node.attributes.get_float("alpha", 1.0)
        key = (operand(node, 1), node.graph, bool(node.attributes.get_int("transB")), alpha)
        if key not in weights:
            integers, scales = quantize_columns(matrix, weight_bits)
            weights[key] = build.constant(integers), build.constant(scales * np.float32(alpha))
        (left, left_scale, left_zero), (right, right_scale) = activations[left, node.graph], weights[key]
        product = build.add("Cast", build.add("MatMulInteger", left, right, left_zero), to=ir.DataType.FLOAT)
        result = build.add("Mul", product, build.add("Mul", left_scale, right_scale))
        if len(node.inputs) > 2 and (bias := node.inputs[2]) is not None:
            if (beta := node.attributes.get_float("beta", 1.0)) != 1:
                bias = build.add("Mul", bias, build.constant(np.array(beta, np.float32)))
            result = build.add("Add", result, bias)
        take_over(node.outputs[0], result)
        replaced.append(node)
    return replaced


def quantize_columns(matrix: np.ndarray, bits: int, least_share: float = 0) -> tuple[np.ndarray, np.ndarray]:
    """Symmetric integers, and a scale for each column that is at least that share of the median one."""
    largest = np.abs(matrix).max(axis=0)
    if largest.any():
        largest = largest.clip(least_share * np.median(largest[largest > 0]))
    scales = np.where(largest > 0, largest / (2 ** (bits - 1) - 1), 1).astype(np.float32)
    return np.ascontiguousarray(np.rint(matrix / scales), np.int8), scales


def weights_of(node: ir.Node) -> np.ndarray | None:
    """The K by N matrix of a product with constant fp32 weights."""
    if node.domain != "" or node.op_type not in ("MatMul", "Gemm"):
        return None
    right, transposed = node.inputs[1], bool(node.attributes.get_int("transB"))
    if (flip := made_by(right, "Transpose")) and tuple(flip.attributes.get_ints("perm", (1, 0))) == (1, 0):
        right, transposed = flip.inputs[0], not transposed
    matrix = constant_of(right)
    if matrix is None or matrix.ndim != 2 or matrix.dtype != np.float32 or not matrix.size:
        return None
    return matrix.T if transposed else matrix
