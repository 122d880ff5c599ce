"""Finds the blocks of a source graph that the `fused` preset should fuse."""

from collections import defaultdict
from collections.abc import Callable, Iterable

import onnx_ir as ir

from compare.model.worker.rewrite.editing import made_by, scalar_of

_AROUND_SOFTMAX = (
    "Add", "Mul", "Div", "Where", "Cast", "Identity", "Dropout", "Reshape", "Max", "QuantizeLinear",
    "DequantizeLinear", "DynamicQuantizeLinear",
)  # fmt: skip
_PRODUCTS = ("MatMul", "MatMulInteger", "QLinearMatMul", "Einsum")
_GELU_CUBE = 0.044715
_REACH = 5


def fusion_sites(model: ir.Model) -> dict[str, list[str]]:
    """For each kind of block that is spelled out in small operators, a node that only its fusion removes.

    Looser than the fusions' own patterns on purpose: the point is to notice what they miss.
    """
    sites = defaultdict(list)
    for node in model.graph.all_nodes():
        if kind := _site_kind(node):
            sites[kind].append(str(node.name))
    return dict(sites)


def _site_kind(node: ir.Node) -> str | None:
    if node.op_type == "Softmax" and all(
        _reaches(node, step, _AROUND_SOFTMAX, lambda other: other.op_type in _PRODUCTS)
        for step in (ir.Node.predecessors, ir.Node.successors)
    ):
        return "attention"
    if node.op_type == "Erf" and made_by(node.inputs[0], "Div", "Mul"):
        return "GELU"
    if node.op_type == "Tanh" and _reaches(node, ir.Node.predecessors, ("Mul", "Add"), _scales_gelu_cube):
        return "GELU"
    if node.op_type == "Sqrt" and _reaches(
        node, ir.Node.predecessors, ("Add",), lambda n: n.op_type == "ReduceMean"
    ):
        return "layer norm"
    return None


def _scales_gelu_cube(node: ir.Node) -> bool:
    return node.op_type == "Mul" and any(abs((scalar_of(v) or 0) - _GELU_CUBE) < 1e-4 for v in node.inputs)


def _reaches(
    node: ir.Node,
    step: Callable[[ir.Node], Iterable[ir.Node]],
    through: tuple[str, ...],
    is_goal: Callable[[ir.Node], bool],
) -> bool:
    frontier = {node}
    for _ in range(_REACH):
        frontier = {other for current in frontier for other in step(current)}
        if any(map(is_goal, frontier)):
            return True
        frontier = {other for other in frontier if other.op_type in through}
    return False
