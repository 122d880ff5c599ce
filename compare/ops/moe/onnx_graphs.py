"""The expert layer as ONNX models in fp32. Weights are inputs, so that the runtime makes no second copy."""

from functools import cache

from compare.ops.moe.problem import MoeProblem
from compare.ops.onnx_graph import Graph


def encoded_models(problem: MoeProblem) -> dict[str, str]:
    """By solution. Only the token count and the weights' sizes are left open."""
    sizes = problem.experts, problem.topk, problem.activation, problem.gate_only
    return {"operator": _operator(*sizes), "graph": _plain(*sizes, problem.weight_first)}


def _encoded(graph: Graph, inputs: list[str], result: str) -> str:
    for name in inputs:
        graph.input(name, "int32" if name == "ids" else "fp32")
    graph.output(result, "out", "fp32")
    return graph.encoded()


@cache
def _operator(experts: int, topk: int, activation: str, gate_only: bool) -> str:
    graph = Graph("moe")
    gating = {
        "activation_type": "swiglu",
        "swiglu_fusion": 1,
        "activation_alpha": 1.0,
        "activation_beta": 0.0,
    }
    result = graph.add(
        "MoE", "x", "logits", "w1", "", "w2", domain="com.microsoft", k=topk, normalize_routing_weights=1,
        **({"activation_type": activation} if gate_only else gating),
    )  # fmt: skip
    return _encoded(graph, ["x", "logits", "w1", "w2"], result)


@cache
def _plain(experts: int, topk: int, activation: str, gate_only: bool, weight_first: bool) -> str:
    graph = Graph("moe")
    add, integers = graph.add, graph.integers

    def ascending(values: str) -> str:
        return graph.many("TopK", [values, add("Shape", values)], 2, largest=0)[1]

    def by_expert(rows: str, weights: str) -> str:
        parts = graph.many("Split", [rows, counts], experts)
        products = (add("Gemm", part, f"{weights}.{expert}", transB=1) for expert, part in enumerate(parts))
        return add("Concat", *products, axis=0)

    ids = add("Reshape", add("Cast", "ids", to=graph.element("int64")), integers(-1))
    order = ascending(ids)
    ones = add("Expand", integers(1), add("Shape", ids))
    counts = add("ScatterElements", integers(*[0] * experts), ids, ones, reduction="add")
    weights = add("Reshape", "route_weights", integers(-1, 1))
    first = by_expert(add("Gather", "x", add("Div", order, integers(topk))), "w1")
    if weight_first:
        first = add("Mul", first, add("Gather", weights, order))
    gate, *up = [first] if gate_only else graph.many("Split", [first], 2, axis=1, num_outputs=2)
    hidden = add("Gelu", gate) if activation == "gelu" else add("Mul", gate, add("Sigmoid", gate))
    second = by_expert(add("Mul", hidden, *up) if up else hidden, "w2")
    by_token = add("Gather", second, add("Reshape", ascending(order), integers(-1, topk)))
    if not weight_first:
        by_token = add("Mul", by_token, add("Reshape", weights, integers(-1, topk, 1)))
    matrices = [f"{name}.{expert}" for name in ("w1", "w2") for expert in range(experts)]
    return _encoded(
        graph, ["x", "ids", "route_weights", *matrices], add("ReduceSum", by_token, integers(1), keepdims=0)
    )
