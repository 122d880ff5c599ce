"""Finds a GELU that a model spells out in arithmetic, as GPT-2 does, so that a GEMM can take it in. Worker side."""

import math
from typing import Any

import torch
from torch import fx

from compare.backends.torch.worker.graph import Graph, Origin, is_in_fp32, is_pinned, sources_of

aten = torch.ops.aten
_MUL, _ADD, _X = aten.mul.Tensor, aten.add.Tensor, "x"
_CUBIC = (_ADD, _X, (_MUL, (aten.pow.Tensor_Scalar, _X, 3.0), 0.044715))
_GELU = (_MUL, (_MUL, _X, 0.5), (_ADD, (aten.tanh.default, (_MUL, _CUBIC, math.sqrt(2 / math.pi))), 1.0))


def join_gelus(graph: Graph) -> None:
    for last in graph.calls(_MUL):
        parts: list[fx.Node] = []
        inputs: set[fx.Node] = set()
        if not _matches(last, _GELU, parts, inputs) or len(inputs) > 1:
            continue
        (x,) = inputs
        if (
            any(len(part.users) > 1 for part in parts[1:])
            or is_pinned(x)
            or x.meta.get("dtype") != last.meta.get("dtype")
        ):
            continue
        origin, reshape = Origin(sources_of(parts[::-1])), None
        if x.target == aten.reshape.default and set(x.users) <= set(parts):
            reshape, x = x, x.all_input_nodes[0]
        with graph.fx.inserting_before(reshape or last):
            gelu = graph.call(aten.gelu.default, x, origin=origin, like=x)
        gelu.kwargs = {"approximate": "tanh"}
        if reshape:
            reshape.update_arg(0, gelu)
        graph.replace(last, reshape or gelu)
        for part in parts[1:]:
            graph.fx.erase_node(part)


def _matches(given: Any, pattern: Any, parts: list[fx.Node], inputs: set[fx.Node]) -> bool:
    """Collects the calls that it passes, each before its arguments, and what stands for x."""
    if isinstance(pattern, float):
        return isinstance(given, int | float) and math.isclose(given, pattern, rel_tol=1e-6)
    if not isinstance(given, fx.Node) or is_in_fp32(given):
        return False
    if pattern == _X:
        inputs.add(given)
        return True
    target, *arguments = pattern
    parts.append(given)
    is_alike = given.target == target and not given.kwargs and len(given.args) == len(arguments)
    return is_alike and all(
        _matches(*pair, parts, inputs) for pair in zip(given.args, arguments, strict=True)
    )
