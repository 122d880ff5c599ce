"""Stores with a case what analysis needs of its source graphs, so that the run folder alone is enough."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from compare import cache
from compare.errors import Unsupported
from compare.graphs.node_tracing import replacements
from compare.graphs.program_table import program_table
from compare.graphs.source_graph import read_graph
from compare.graphs.table import FORMAT_VERSION, GRAPHS_FACT, SIDE_FACT, SourceNode, form_of
from compare.measure.context import Context
from compare.model.problem import ModelFile, ModelProblem
from compare.plugins import WorkerModule
from compare.records import CaseResult, Json

if TYPE_CHECKING:
    from compare.graphs import onnx_table
else:
    onnx_table = WorkerModule("compare.graphs.onnx_table")

_FILE = "graph.json"
_RECIPE = 2  # raise it when the same file would give another table


def record_source_graphs(result: CaseResult, problems: Mapping[str, ModelProblem], context: Context) -> None:
    """`problems` holds each back end's, by its label. Only files that some side runs are looked at."""
    if len(result.measurements) < 2:
        return
    baseline: tuple[str, Path] | None = None
    for measurement in result.measurements:
        problem, form = problems.get(measurement.backend), form_of(measurement)
        if problem is None or measurement.status != "ok":
            continue
        try:
            file = problem.model.program(context) if form == "program" else problem.model.onnx(context)
        except Unsupported:
            continue  # another package's back end, with a form of its own
        key = _key(file, problem)
        graphs, name = result.facts.setdefault(GRAPHS_FACT, {}), cache.key_hash(key)
        if name not in graphs:
            graphs[name] = _table(form, file, key, context)
        measurement.facts[SIDE_FACT] = name
        if form == "onnx" and measurement is result.measurements[0]:
            baseline = name, file.path
        elif form == "onnx" and baseline and baseline[0] != name:
            graphs[name]["replaces"] = {
                baseline[0]: replacements(read_graph(baseline[1]), read_graph(file.path))
            }


def source_nodes(problem: ModelProblem, form: str, context: Context) -> list[SourceNode]:
    file = problem.model.program(context) if form == "program" else problem.model.onnx(context)
    return [SourceNode(*row) for row in _table(form, file, _key(file, problem), context)["nodes"]]


def _key(file: ModelFile, problem: ModelProblem) -> Json:
    return {"recipe": _RECIPE, "file": file.hash, "shapes": problem.inputs.shapes}


def _table(form: str, file: ModelFile, key: Json, context: Context) -> Json:
    def build(folder: Path) -> None:
        if form == "program":
            rows = program_table(file.path, list(key["shapes"].values()))
        else:
            rows = context.task(onnx_table.onnx_table)(path=str(file.path), input_shapes=key["shapes"])
        (folder / _FILE).write_text(json.dumps({"format": FORMAT_VERSION, "nodes": rows}), encoding="utf-8")

    return json.loads((cache.cached("graphs", key, build) / _FILE).read_text(encoding="utf-8"))
