"""Attention as ONNX: one fused node for ONNX Runtime, and spelled out for MIGraphX, which fuses it itself."""

from compare.errors import Unsupported
from compare.ops.attention.problem import AttentionProblem
from compare.ops.onnx_graph import Graph


def ort_graph(problem: AttentionProblem) -> Graph:
    if problem.precision == "bf16":
        raise Unsupported("ONNX Runtime is given numpy's arrays, and numpy has no bf16")
    has_lengths = problem.padded and not problem.hides_later_keys
    graph = Graph("attention", opset=24 if has_lengths else 23, ir_version=10)
    is_flat = problem.layout == "bshd"
    # Without these, ONNX infers a width of 0 for a flat output.
    widths = (
        problem.heads * problem.head_size,
        problem.kv_heads * problem.head_size,
        problem.kv_heads * problem.value_size,
    )
    inputs = [
        graph.input(
            name, problem.precision, [*_any_sizes(name, 2), width] if is_flat else _any_sizes(name, 4)
        )
        for name, width in zip("qkv", widths, strict=True)
    ]
    if has_lengths:
        inputs += ["", "", "", graph.input("lengths", "int64", ["batch"])]
    elif problem.hides_later_keys and not problem.is_triangle:
        inputs.append(graph.input("mask", problem.precision, _any_sizes("mask", 4)))
    heads = {"q_num_heads": problem.heads, "kv_num_heads": problem.kv_heads} if is_flat else {}
    out = graph.add("Attention", *inputs, is_causal=int(problem.is_triangle), **heads)
    graph.output(out, "out", problem.precision)
    return graph


def _any_sizes(name: str, rank: int) -> list[str]:
    return [f"{name}{axis}" for axis in range(rank)]


def migraphx_graph(problem: AttentionProblem) -> Graph:
    """As exporters write it. A mask is added: CK's fusion also matches a `Where`, but has no kernel for one."""
    graph = Graph("attention", opset=13, ir_version=7)  # old enough for every supported driver
    node, batch, is_flat = graph.add, problem.batch, problem.layout == "bshd"

    def operand(name: str, heads: int, seq: int, size: int) -> str:
        value = graph.input(
            name, problem.precision, [batch, seq, heads * size] if is_flat else [batch, heads, seq, size]
        )
        if is_flat:
            value = node(
                "Transpose",
                node("Reshape", value, graph.integers(batch, seq, heads, size)),
                perm=[0, 2, 1, 3],
            )
        if (group := problem.heads // heads) > 1:
            value = node("Unsqueeze", value, graph.integers(2))
            value = node("Expand", value, graph.integers(batch, heads, group, seq, size))
            value = node("Reshape", value, graph.integers(batch, problem.heads, seq, size))
        return value

    q = operand("q", problem.heads, problem.seq, problem.head_size)
    k = operand("k", problem.kv_heads, problem.kv_seq, problem.head_size)
    v = operand("v", problem.kv_heads, problem.kv_seq, problem.value_size)
    scores = node("MatMul", q, node("Transpose", k, perm=[0, 1, 3, 2]))
    scores = node("Mul", scores, graph.scalar(problem.head_size**-0.5, problem.precision))
    if problem.hides_later_keys or problem.padded:
        sizes = [batch if problem.padded else 1, 1, problem.seq if problem.causal else 1, problem.kv_seq]
        scores = node("Add", scores, graph.input("mask", problem.precision, sizes))
    out = node("MatMul", node("Softmax", scores, axis=3), v)
    if is_flat:
        out = node(
            "Reshape", node("Transpose", out, perm=[0, 2, 1, 3]), graph.integers(batch, problem.seq, -1)
        )
    graph.output(out, "out", problem.precision)
    return graph
