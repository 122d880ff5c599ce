"""A GEMM as an ONNX model, for ONNX Runtime and for MIGraphX."""

import math
from functools import cache

from compare.errors import Unsupported
from compare.ops.gemm.problem import GemmProblem
from compare.ops.onnx_graph import Graph
from compare.worker.runner import cpu_has_vnni


def ort_graph(problem: GemmProblem, on_gpu: bool = False) -> Graph:
    if problem.precision in ("bf16", "fp8"):
        lack = "is fed from numpy, which has no {}" if on_gpu else "has no {} product on a CPU"
        raise Unsupported(f"ONNX Runtime {lack.format(problem.precision)}")
    graph, batch, result = Graph("gemm"), ["batch"] if problem.b > 1 else [], problem.output_type
    unsigned, factors = _unsigned_operands() if problem.precision == "int8" and not on_gpu else "", []
    for name, sizes, order in zip("ab", ("mk", "kn"), problem.layout_or("nn"), strict=True):
        dtype = "uint8" if name in unsigned else problem.precision
        graph.input(name, dtype, [*batch, *(sizes[::-1] if order == "t" else sizes)])
        factors.append(
            graph.add("Transpose", name, perm=[0, 2, 1] if batch else [1, 0]) if order == "t" else name
        )
    zero_points = [graph.scalar(128, "uint8") for _ in unsigned]
    out = graph.add("MatMulInteger" if problem.precision == "int8" else "MatMul", *factors, *zero_points)
    if problem.is_scaled:
        wide = graph.add("Cast", out, to=graph.element("fp32"))
        out = graph.add(
            "Cast", graph.add("Mul", wide, graph.input("scale", "fp32", ["n"])), to=graph.element(result)
        )
    if problem.has_bias:
        out = graph.add("Add", out, graph.input("bias", result, ["n"]))
    if problem.has_gelu:
        out = graph.add("Gelu", out, approximate="tanh" if problem.approximates_gelu else "none")
    graph.output(out, "out", result, [*batch, "m", "n"])
    return graph


@cache
def _unsigned_operands() -> str:
    """Those to feed as uint8 around 128, which is the same product in the form that ORT's kernels are for.

    Unsigned by signed is the fastest, but without VNNI it saturates at 16 bits and gives wrong sums.
    """
    return "a" if cpu_has_vnni() else "ab"


def input_shapes(problem: GemmProblem, layout: str) -> dict[str, list[int]]:
    """Of the `migraphx_graph`."""
    b, m, n, k = problem.b, problem.m, problem.n, problem.k
    shapes = {
        "a": [b, m, k] if layout[0] == "n" else [b, k, m],
        "b": [b, k, n] if layout[1] == "n" else [b, n, k],
    }
    if problem.is_scaled:
        shapes |= {"scale": [n]}
    return shapes | ({"bias": [n]} if problem.has_bias else {})


def migraphx_graph(problem: GemmProblem, layout: str) -> Graph:
    graph = Graph("gemm", opset=13, ir_version=7)  # old enough for every supported driver
    node, result = graph.add, problem.output_type
    types = {"a": problem.precision, "b": problem.precision, "bias": result}
    for name, shape in input_shapes(problem, layout).items():
        graph.input(name, types.get(name, "fp32"), shape)

    def constant(value: float) -> str:
        return graph.scalar(value, result)

    a, b = (
        name if way == "n" else node("Transpose", name, perm=[0, 2, 1])
        for name, way in zip("ab", layout, strict=True)
    )
    out = node("MatMulInteger" if problem.precision == "int8" else "MatMul", a, b)
    if problem.is_scaled:
        scaled = node("Mul", node("Cast", out, to=graph.element("fp32")), "scale")
        out = node("Cast", scaled, to=graph.element(result))
    if problem.has_bias:
        out = node("Add", out, "bias")
    if problem.has_gelu:
        if problem.approximates_gelu:
            cube = node("Mul", node("Mul", out, out), out)  # the driver's Pow has no bf16
            cubic = node("Add", out, node("Mul", cube, constant(0.044715)))
            curve = node("Tanh", node("Mul", cubic, constant(math.sqrt(2 / math.pi))))
        else:
            curve = node("Erf", node("Div", out, constant(math.sqrt(2))))
        out = node("Mul", node("Mul", out, node("Add", curve, constant(1.0))), constant(0.5))
    graph.output(out, out, result, [problem.b, problem.m, problem.n])
    return graph
