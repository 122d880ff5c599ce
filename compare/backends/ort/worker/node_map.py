"""Ties the nodes that ONNX Runtime runs to those of the source file. Worker side."""

import json
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import count
from pathlib import Path

from compare.backends.ort.worker.session import COMPILING_PROVIDERS, Settings, open_session
from compare.graphs.node_tracing import trace_nodes
from compare.graphs.source_graph import Graph, read_graph
from compare.records import Json
from compare.worker.runner import scratch_folder

_EMULATED = "InsertedPrecisionFreeCast_"


def write_node_map(source: str, model: str, settings: Json, target: str) -> None:
    """Write, for each node that a session of `model` runs, the names of its source nodes."""
    given, chosen = read_graph(model), Settings(**settings)
    # The runtime cannot save compiled nodes.
    graph = given if chosen.provider in COMPILING_PROVIDERS else _optimized(model, chosen)
    keys = _keys(graph, {node.name for node in given.nodes})
    _restore_names(graph)
    traced = trace_nodes(read_graph(source), graph)
    sources = {key: traced[node.name] for key, node in zip(keys, graph.nodes, strict=True)}
    Path(target).write_text(json.dumps(sources), encoding="utf-8")


def unnamed_key(operator: str, ordinal: int) -> str:
    """Nodes that the runtime leaves unnamed are known by their order, which is the same saved as run."""
    return f"unnamed {operator} {ordinal}"


def _keys(graph: Graph, given_names: set[str]) -> list[str]:
    ordinals: defaultdict[str, Iterator[int]] = defaultdict(count)
    return [
        unnamed_key(node.op, next(ordinals[node.op]))
        if node.name not in given_names and node.name == f"{node.op}:{next(iter(node.outputs), '')}"
        else node.name
        for node in graph.nodes
    ]


def _restore_names(graph: Graph) -> None:
    """Takes off the prefix that marks what emulates fp16 in fp32."""
    taken = {tensor for node in graph.nodes for tensor in (*node.inputs, *node.outputs)}

    def restored(tensor: str) -> str:
        original = tensor.removeprefix(_EMULATED)
        return tensor if original in taken else original

    for node in graph.nodes:
        node.inputs, node.outputs = list(map(restored, node.inputs)), list(map(restored, node.outputs))
        if node.op != "Cast" and node.name.startswith(_EMULATED):
            node.name = node.name.removeprefix(_EMULATED) + "_emulated"


def _optimized(model: str, settings: Settings) -> Graph:
    weights = {"session.optimized_model_external_initializers_file_name": "weights"}
    with tempfile.TemporaryDirectory(dir=scratch_folder()) as folder:
        saved = str(Path(folder) / "optimized.onnx")
        open_session(
            model, replace(settings, config=settings.config | weights), optimized_model_filepath=saved
        )
        return read_graph(saved)
