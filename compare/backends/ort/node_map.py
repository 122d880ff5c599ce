"""Ties the nodes that ONNX Runtime runs to those of the source file. Worker side."""

import json
import tempfile
from dataclasses import replace
from pathlib import Path

from compare.backends.ort.session import COMPILING_PROVIDERS, Settings, open_session
from compare.store.records import Json
from compare.workloads.node_tracing import trace_nodes
from compare.workloads.source_graph import Graph, read_graph


def write_node_map(source: str, model: str, settings: Json, target: str) -> None:
    """Write, for each node that a session of `model` runs, the names of its source nodes."""
    sources = trace_nodes(
        read_graph(source), _graph_that_runs(model, Settings(**settings), Path(target).parent)
    )
    Path(target).write_text(json.dumps(sources), encoding="utf-8")


def _graph_that_runs(model: str, settings: Settings, scratch: Path) -> Graph:
    if settings.provider in COMPILING_PROVIDERS:  # the runtime cannot save compiled nodes
        return read_graph(model)
    weights = {"session.optimized_model_external_initializers_file_name": "weights"}
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        saved = str(Path(folder) / "optimized.onnx")
        open_session(
            model, replace(settings, config=settings.config | weights), optimized_model_filepath=saved
        )
        return read_graph(saved)
