"""Replaces layer norms with our kernel, which takes in the add before and the quantization after. Worker side."""

import operator
from collections.abc import Sequence

import torch
from torch import fx

from compare.backends.torch.worker.graph import Graph, Origin, arguments_of, is_pinned, shape_of, sources_of
from compare.triton_kernels import row_kernels

aten = torch.ops.aten


def fuse_layer_norms(graph: Graph) -> None:
    order = {node: position for position, node in enumerate(graph.fx.nodes)}
    for norm in graph.calls(aten.layer_norm.default):
        given, shape = arguments_of(norm), shape_of(norm)
        if not shape or len(given["normalized_shape"]) != 1 or shape[-1] > row_kernels.MAX_WIDTH:
            continue
        add = given["input"]
        terms = _terms(add, shape)
        # The sum is made where the norm is, so nothing earlier may need it.
        if terms is None or any(order.get(user, -1) < order[norm] for user in add.users):
            add, terms = None, (given["input"], None)
        keep_sum = add is not None and len(add.users) > 1
        quantizers = [
            user for user in norm.users if user.target is row_kernels.quantize and not is_pinned(norm)
        ]
        origin = Origin(sources_of(filter(None, [add, norm])), "norm")
        with graph.fx.inserting_before(norm):
            arguments = *terms, given["weight"], given["bias"], given["eps"], keep_sum, bool(quantizers)
            fused = graph.call(row_kernels.add_layer_norm, *arguments, origin=origin)
            out, total, quantized = (
                graph.call(operator.getitem, fused, index, like=norm) for index in range(3)
            )
        for quantizer in quantizers:
            graph.replace(quantizer, quantized)
        graph.replace(norm, out)
        if add is not None:
            graph.replace(add, total)


def _terms(add: fx.Node, shape: Sequence[int]) -> tuple[fx.Node, fx.Node | None] | None:
    """The full-sized term and the other, which may repeat over leading dimensions."""
    if add.target != aten.add.Tensor or add.kwargs or any(map(is_pinned, (add, *add.args))):
        return None
    for full, other in (add.args, add.args[::-1]):
        if not (isinstance(full, fx.Node) and isinstance(other, fx.Node)) or shape_of(full) != shape:
            continue
        repeated = list(shape_of(other) or [])
        while len(repeated) > 1 and repeated[0] == 1:
            repeated.pop(0)
        if (
            repeated
            and repeated == list(shape[-len(repeated) :])
            and full.meta["dtype"] == other.meta["dtype"]
        ):
            return full, other
    return None
