"""The GEMMs of a model, with how often one inference runs each."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from compare.errors import InputError
from compare.graphs.source_graph import Graph, Node, read_graph
from compare.graphs.table import SourceNode
from compare.model.dimensions import Dimensions
from compare.model.phases import Step
from compare.ops.from_model import ModelQuery, SizedGraph, counted
from compare.ops.gemm.problem import GemmProblem
from compare.ops.shape_files import Shape

_TABLE = "compare.graphs.onnx_table:onnx_table"
_INTEGER_PRODUCTS = ("MatMulInteger", "QLinearMatMul", "MatMulIntegerToFloat", "DynamicQuantizeMatMul")
_PRODUCTS = ("MatMul", "Gemm", *_INTEGER_PRODUCTS)
_GELU_OPS = {"Gelu": "gelu", "Erf": "gelu", "BiasGelu": "gelu", "FastGelu": "gelu-tanh"}
_GELUS = {"gelu": "gelu", **dict.fromkeys(("gelu_new", "gelu_fast", "gelu_pytorch_tanh"), "gelu-tanh")}


@dataclass(frozen=True)
class Product:
    problem: GemmProblem  # without a precision, unless it is one of integers
    left: str  # the name of its left operand
    has_weights: bool  # its right operand is a constant
    # It is followed by the tanh form in arithmetic, which only the `torch` back end joins.
    spells_gelu: bool = False


def model_shapes(query: ModelQuery) -> list[Shape]:
    """Each product as the model has it, and again as the `torch` back end runs it."""
    if query.is_phased:
        return [shape for step in query.steps() for shape in _step_shapes(*step)]
    return [shape for graph in query.graphs("GEMMs", _TABLE) for shape in _graph_shapes(query, graph)]


def _step_shapes(sizes: Dimensions, step: Step, batch: int) -> list[Shape]:
    """The linear layers. Attention and the experts are ops of their own."""
    if sizes.recurrent_layers:
        raise InputError(
            f"{sizes.name} has recurrent layers, whose GEMMs its config does not give. Use an ONNX file or --shapes."
        )
    products = []
    for layer in sizes.linears:
        epilogue = _GELUS.get(layer.activation, "bias") if layer.has_bias else "none"
        problem = GemmProblem(1, batch * step.queries, layer.outputs, layer.inputs, "", epilogue=epilogue)
        products += [Product(problem, f"{layer.source} {index}", True) for index in range(layer.count)]
    if sizes.is_decoder:
        if (head := sizes.logits) is None:
            raise InputError(
                f"the config of {sizes.name} has no vocab_size, which sizes its last GEMM. Add it."
            )
        epilogue = "bias" if head.has_bias else "none"
        last_tokens = GemmProblem(1, batch, head.outputs, head.inputs, "", epilogue=epilogue)
        products.append(Product(last_tokens, head.source, True))
    source = f"{sizes.name} batch={batch} phase={step.phase} context={step.context}"
    return counted([product.problem for product in products], source) + _rewritten(products, source)


def _graph_shapes(query: ModelQuery, graph: SizedGraph) -> list[Shape]:
    nodes = [SourceNode(*row) for row in graph.rows]
    products = find_products(read_graph(graph.path), nodes)
    total = sum(node.op in _PRODUCTS for node in nodes)
    query.require_sizes(len(products), total, "GEMMs", "MatMul or Gemm", "constant, or of unknown size")
    found = [each.problem.in_precision(each.problem.precision or graph.precision) for each in products]
    return counted(found, graph.source) + (_rewritten(products, graph.source) if graph.has_program else [])


def find_products(graph: Graph, table: Sequence[SourceNode]) -> list[Product]:
    """Those whose sizes are known, and that depend on an input."""
    varying, users = set(graph.inputs), dict[str, list[Node]]()
    for node in graph.nodes:
        if varying.intersection(node.inputs):
            varying.update(node.outputs)
        for name in node.inputs:
            users.setdefault(name, []).append(node)
    products = []
    for node, row in zip(graph.nodes, table, strict=True):
        if node.op in _PRODUCTS and row.gemm and node.outputs[0] in varying:
            b, m, n, k = [1, *map(int, row.gemm.split("x"))][-4:]
            precision = "int8" if node.op in _INTEGER_PRODUCTS else ""
            problem = GemmProblem(b, m, n, k, precision, epilogue=_epilogue(node, users, varying))
            products.append(
                Product(problem, node.inputs[0], node.inputs[1] not in varying, _spells_gelu(node, users))
            )
    return products


def as_torch_runs(products: Sequence[Product]) -> Iterator[GemmProblem]:
    """Layers that share an input are one GEMM, GELU is in its tanh form, and attention has a kernel of its own."""
    siblings: dict[str, list[GemmProblem]] = {}
    for product in products:
        if product.has_weights and product.problem.b == 1:
            if product.problem.epilogue in ("none", "bias") and not product.spells_gelu:
                siblings.setdefault(product.left, []).append(product.problem)
            else:
                yield replace(product.problem, epilogue="gelu-tanh")
    for shapes in siblings.values():
        epilogue = "bias" if any(shape.epilogue == "bias" for shape in shapes) else "none"
        yield replace(shapes[0], n=sum(shape.n for shape in shapes), epilogue=epilogue)


def _epilogue(node: Node, users: Mapping[str, list[Node]], varying: set[str]) -> str:
    output, has_bias = node.outputs[0], node.op == "Gemm" and any(node.inputs[2:])
    following = users.get(output, [])
    if len(following) == 1 and following[0].op == "Add" and not varying.issuperset(following[0].inputs):
        following, has_bias = users.get(following[0].outputs[0], []), True
    # Before opset 20, GELU is spelled out: its input is scaled, and goes into Erf.
    scaled = [
        user for each in following if each.op in ("Div", "Mul") for user in users.get(each.outputs[0], [])
    ]
    for user in (*following, *(user for user in scaled if user.op == "Erf")):
        if user.op in _GELU_OPS:
            return _GELU_OPS[user.op]
    return "bias" if has_bias else "none"


def _spells_gelu(node: Node, users: Mapping[str, list[Node]]) -> bool:
    """By the path through its cube, as GPT-2 has it."""
    reached = [node]
    for op in ("Reshape", "Pow", "Mul", "Add", "Mul", "Tanh"):
        following = [user for each in reached for user in users.get(each.outputs[0], []) if user.op == op]
        reached = following + reached * (op == "Reshape")
    return bool(reached)


def _rewritten(products: Sequence[Product], source: str) -> list[Shape]:
    merged = counted(list(as_torch_runs(products)), f"{source}, as the torch back end runs it")
    return [shape | {"is_rewritten": True} for shape in merged]
