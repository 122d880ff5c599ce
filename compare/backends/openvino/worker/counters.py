"""OpenVINO's performance counters, as kernels tied to source nodes. Worker side."""

import re
from dataclasses import replace
from typing import Any

from compare.graphs.node_tracing import trace_nodes
from compare.graphs.operator_categories import category_of, category_of_layer
from compare.graphs.source_graph import Graph, Node
from compare.records import Category, Kernel

# OpenVINO lists what it fused as names joined by commas, among names of its own such as Add_12. A model's names
# may hold commas or look the same, so every operation is renamed to this before it is compiled.
_TAG = re.compile(r"<(\d+)>")
_PROVIDERS = (("mlas", "mlas"), ("acl", "acl"), ("brg", "onednn"), ("gemm", "onednn"))


def tag_operations(model: Any, source: Graph) -> None:
    """Put into the name of each operation of a freshly read model the position of its source node."""
    producer = {tensor: index for index, node in enumerate(source.nodes) for tensor in node.outputs}
    for operation in reversed(model.get_ordered_ops()):
        if operation.get_type_name() in ("Parameter", "Result", "Constant"):
            continue
        outputs = operation.outputs()
        # A node that became several operations gave its tensor's name to the last of them.
        places = [producer[name] for output in outputs for name in output.get_names() if name in producer]
        readers = (port.get_node() for output in outputs for port in output.get_target_inputs())
        places = places or [int(tag) for reader in readers for tag in _TAG.findall(reader.friendly_name)]
        tag = f"<{min(places)}>" if places else ""
        operation.friendly_name = f"{tag}{operation.get_instance_id()}"


class Counters:
    """Reads one request's counters. They are means since the model was compiled, in whole microseconds."""

    def __init__(self, compiled: Any, request: Any, source: Graph) -> None:
        self._request = request
        self._calls = 0
        self._totals_ms: dict[str, float] = {}
        counted = {counter.node_name for counter in request.profiling_info}
        self.kernels, self.product_types = _kernels(compiled, counted, source)

    def since_last(self, calls: int) -> list[Kernel]:
        """The mean of the `calls` that were made since the last reading."""
        self._calls += calls
        kernels = []
        for counter in self._request.profiling_info:
            name = counter.node_name
            if counter.status.name != "EXECUTED" or name not in self.kernels:
                continue
            total_ms = counter.real_time.total_seconds() * 1000 * self._calls
            # Rounding can make a total shrink. What it owes is kept, so that the errors cancel over the rounds.
            spent_ms = max(total_ms - self._totals_ms.get(name, 0.0), 0.0)
            self._totals_ms[name] = self._totals_ms.get(name, 0.0) + spent_ms
            kernels.append(replace(self.kernels[name], time_ms=round(spent_ms / calls, 6)))
        return kernels


def _kernels(
    compiled: Any, counted: set[str], source: Graph
) -> tuple[dict[str, Kernel], list[tuple[Category, str]]]:
    """Each layer's kernel by the layer's name, and the type in which each product among them computes."""
    # Layers that only prepare weights run once, and have no counter.
    operations = [op for op in compiled.get_runtime_model().get_ordered_ops() if op.friendly_name in counted]
    # Numbers stand in for their names, which could be mistaken for those of source nodes.
    ids = {operation.friendly_name: f"<{number}>" for number, operation in enumerate(operations)}
    layers = []
    for operation in operations:
        feeders = (value.get_node().friendly_name for value in operation.input_values())
        own = ids[operation.friendly_name]
        places = map(int, _TAG.findall(_fact(operation, "originalLayersNames")))
        inputs, origins = (
            [ids[name] for name in feeders if name in ids],
            [source.nodes[p].name for p in places],
        )
        layers.append(Node(own, _fact(operation, "layerType"), inputs, [own], origins))
    traced = trace_nodes(source, Graph(layers, []))
    operators = {node.name: node.op for node in source.nodes}
    kernels = {}
    types: list[tuple[Category, str]] = []
    for operation, layer in zip(operations, layers, strict=True):
        nodes, primitive = traced[layer.name], _fact(operation, "primitiveType")
        category = _category(layer.op, {category_of(operators[node]) for node in nodes})
        provider = next((provider for mark, provider in _PROVIDERS if mark in primitive), "openvino")
        kernels[operation.friendly_name] = Kernel(
            f"{layer.op} {primitive}", category, provider, 1, 0.0, nodes
        )
        if category in ("gemm", "convolution"):
            types.append((category, _fact(operation, "runtimePrecision")))
    return kernels, types


def _category(layer: str, of_nodes: set[Category]) -> Category:
    """A Subgraph is code generated for any run of operations, from one addition to the whole of attention."""
    if layer == "Subgraph" and "gemm" in of_nodes:
        return "attention" if "softmax" in of_nodes else "gemm"
    if layer in ("Subgraph", "Eltwise") and (reductions := of_nodes & {"attention", "norm", "softmax"}):
        return min(reductions)
    return category_of_layer(layer)


def _fact(operation: Any, key: str) -> str:
    return operation.rt_info[key].astype(str)
