"""How a source graph is stored among a case's facts: one short row for each node, in the order of the file."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from compare.records import CaseResult, Measurement

FORMAT_VERSION = 1
GRAPHS_FACT = "source_graphs"  # of a case: key -> {"format", "nodes", and perhaps "replaces"}
SIDE_FACT = "source_graph"  # of a measurement: the key of the graph that its kernels' nodes are from


class SourceNode(NamedTuple):
    name: str
    op: str
    scope: str = ""  # the module that it came from, as in encoder.layer.3.output.dense
    output: str = ""  # the shape of its first output, as in 1x384x768
    gemm: str = ""  # MxNxK, or BxMxNxK for a batch of products
    flops: int = 0  # of products, convolutions and attention; 0 if unknown


class Layer(NamedTuple):
    """A node with all that sizes it, from which an op reads its problem. It is not stored."""

    op: str
    domain: str
    inputs: list[str]  # an empty name is one that was left out
    outputs: list[str]
    shapes: dict[str, list[int]]  # of those of them that are known
    attributes: dict[str, Any]  # whole numbers, lists of them, and text

    def has(self, position: int) -> bool:
        return any(self.inputs[position : position + 1])

    def shape(self, position: int) -> list[int]:
        """Of an input; empty if it is unknown or left out."""
        return self.shapes.get(self.inputs[position], []) if self.has(position) else []

    @property
    def output_shape(self) -> list[int]:
        return self.shapes.get(self.outputs[0], [])


def form_of(measurement: Measurement) -> str:
    """The kind of file that names its nodes: "onnx", or "program" for one saved by torch.export."""
    return measurement.facts.get("graph", "onnx")


def stored_graph(result: CaseResult, measurement: Measurement) -> list[SourceNode]:
    """Empty if none was stored, or one of a later format."""
    table = result.facts.get(GRAPHS_FACT, {}).get(measurement.facts.get(SIDE_FACT))
    if not table or table["format"] > FORMAT_VERSION:
        return []
    return [SourceNode(*row) for row in table["nodes"]]


def stored_replacements(
    result: CaseResult, baseline: Measurement, candidate: Measurement
) -> dict[str, list[str]]:
    """For each node that only the candidate's file has, the baseline's nodes whose place it took."""
    table = result.facts[GRAPHS_FACT][candidate.facts[SIDE_FACT]]
    return table.get("replaces", {}).get(baseline.facts[SIDE_FACT], {})


def scope_in_name(name: str) -> str:
    """Older exporters name nodes as in /encoder/layer.0/output/dense/MatMul."""
    return name.rpartition("/")[0].strip("/").replace("/", ".")


def shape_text(shape: Sequence[int] | None) -> str:
    return "x".join(map(str, shape or ()))


def product_cost(output: Sequence[int], right: Sequence[int], k: int) -> tuple[str, int]:
    """The `gemm` and `flops` of a matrix product. Rows that share the right operand count as one M."""
    if len(right) > 2 and math.prod(right[:-2]) > 1 and len(output) > 2:
        sizes = [math.prod(output[:-2]), *output[-2:], k]
    else:
        n = output[-1] if len(right) > 1 and output else 1
        sizes = [math.prod(output) // max(n, 1), n, k]
    return shape_text(sizes), 2 * math.prod(sizes)
