"""Puts attention masks into the forms that PyTorch's fast kernels accept. Worker side.

Tracing keeps masks that an eager model would have dropped, and a boolean one is converted again in every layer.
"""

import torch
from torch import fx

from compare.backends.torch.worker.graph import (
    Graph,
    Origin,
    arguments_of,
    is_in_fp32,
    is_pinned,
    shape_of,
    sources_of,
)

aten = torch.ops.aten


def simplify_masks(graph: Graph) -> None:
    converted: dict[tuple[fx.Node, torch.dtype], fx.Node] = {}
    for node in graph.calls(aten.scaled_dot_product_attention.default):
        given = arguments_of(node)
        mask, constant = given["attn_mask"], graph.value_of(given["attn_mask"])
        if mask is None:
            continue
        if constant is not None and _kept(constant).all():
            given["attn_mask"] = None
        elif constant is not None and _is_causal(constant):
            given |= {"attn_mask": None, "is_causal": True}
        elif mask.meta.get("dtype") == torch.bool:
            dtype = torch.float32 if is_in_fp32(node) else graph.dtype
            if (mask, dtype) not in converted or is_pinned(mask):
                with graph.fx.inserting_before(node):
                    converted[mask, dtype] = graph.call(
                        additive_mask, mask, dtype, origin=Origin(sources_of([node]))
                    )
            given["attn_mask"] = converted[mask, dtype]
        node.args = tuple(given.pop(name) for name in ("query", "key", "value"))
        node.kwargs = given


def use_our_kernel(graph: Graph) -> None:
    """After `simplify_masks`, for the calls that the kernel is made for."""
    from compare.triton_kernels import attention

    spans: dict[tuple[fx.Node, int], fx.Node] = {}
    for node in graph.calls(aten.scaled_dot_product_attention.default):
        given = arguments_of(node)
        operands, mask = [given[name] for name in ("query", "key", "value")], given["attn_mask"]
        q, k, v = (shape_of(each) or () for each in operands)
        scale = given["scale"] if given["scale"] is not None or not q else q[-1] ** -0.5
        is_plain = not (given["is_causal"] or given["dropout_p"] or is_in_fp32(node) or is_pinned(node))
        is_short = node.meta.get("dtype") in (torch.float32, graph.dtype)
        if not (is_plain and is_short and attention.takes(q, k, v) and scale > 0):
            continue
        origin, masked = Origin(sources_of([node]), "attention"), None
        with graph.fx.inserting_before(node):
            if mask is not None:
                if (mask, k[2]) not in spans or is_pinned(mask):
                    spans[mask, k[2]] = graph.call(attention.mask_spans, mask, k[2], origin=origin)
                masked = spans[mask, k[2]]
            graph.replace(
                node, graph.call(attention.attention, *operands, masked, scale, origin=origin, like=node)
            )


def additive_mask(keep: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """Dimensions that were only broadcast stay so: the kernel then reads a row, not a matrix, for each sequence."""
    compact = keep[tuple(slice(0, 1) if stride == 0 else slice(None) for stride in keep.stride()[:-1])]
    return torch.zeros(compact.shape, dtype=dtype, device=keep.device).masked_fill_(~compact, -torch.inf)


def _kept(mask: torch.Tensor) -> torch.Tensor:
    return mask if mask.dtype == torch.bool else mask == 0


def _is_causal(mask: torch.Tensor) -> bool:
    if mask.ndim < 2 or mask.shape[-1] != mask.shape[-2]:
        return False
    earlier = torch.ones(mask.shape[-2:], dtype=torch.bool).tril()
    hidden = ~mask if mask.dtype == torch.bool else mask <= -1e4
    return bool(torch.where(earlier, _kept(mask), hidden).all())
