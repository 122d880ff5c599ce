"""The nodes of the source file that each node of an edited graph stands for."""

from collections import defaultdict
from collections.abc import Iterable

import onnx_ir as ir

from compare.graphs.node_tracing import replacements
from compare.graphs.source_graph import Graph, Node, read_graph
from compare.model.worker.rewrite.editing import block_of


def origins(model: ir.Model, source: str) -> dict[ir.Node, list[str]]:
    """The first is the one to call it by. A fused block's nodes share theirs, as do those in an If or a Loop."""
    original, blocks = read_graph(source), defaultdict[str, list[str]](list)
    edited = Graph(
        [Node(n.name or "", n.op_type, _names(n.inputs), _names(n.outputs)) for n in model.graph],
        _names(model.graph.inputs),
    )
    for name, replaced in replacements(original, edited).items():
        blocks[block_of(name)] += replaced
    rank = {node.name: (node.op == "MatMul", index) for index, node in enumerate(original.nodes)}
    found: dict[ir.Node, list[str]] = {}
    for node in model.graph:
        name = node.name or ""
        own = [name] if name in rank else sorted(blocks[block_of(name)], key=rank.__getitem__, reverse=True)
        bodies = (a.as_graph() for a in node.attributes.values() if a.type == ir.AttributeType.GRAPH)
        found |= dict.fromkeys([node, *(inner for body in bodies for inner in body.all_nodes())], own)
    return found


def _names(values: Iterable[ir.Value | None]) -> list[str]:
    return [value.name for value in values if value is not None and value.name]
