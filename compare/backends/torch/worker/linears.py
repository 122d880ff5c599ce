"""Finds a graph's linear layers and gives each to the vendor library or to our Triton GEMM. Worker side."""

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import fx

from compare.backends.torch.worker import steps
from compare.backends.torch.worker.config import Winners, layer_key
from compare.backends.torch.worker.graph import (
    Graph,
    Origin,
    arguments_of,
    is_in_fp32,
    is_pinned,
    origin_of,
    shape_of,
    sources_of,
)

aten = torch.ops.aten
_INT8_MULTIPLE = 8  # cuBLAS needs it of n and k; other layers stay in floating point on every preset


@dataclass(frozen=True)
class Policy:
    int8: bool
    float_precision: str  # of the layers that are not in int8
    merge: bool  # layers that share an input, such as Q, K and V, become one GEMM
    epilogues: bool  # activations go into the GEMM
    triton_fusion: bool  # quantization and scaling use our kernels
    exact_gelu: bool
    use_triton: Callable[[int, int, int], bool]  # given m, n and k
    winners: Winners
    kept: frozenset[str] = frozenset()  # nodes of the program that stay out of int8


@dataclass
class Outcome:
    """Counts are of the program's own layers, however they were merged."""

    layers: int = 0
    triton_layers: int = 0
    tuned_layers: int = 0
    int8_layers: int = 0
    approximated_gelus: int = 0


@dataclass
class _Layer:
    x: fx.Node
    weight: torch.Tensor  # [N, K]
    bias: torch.Tensor | None
    nodes: list[fx.Node]  # more than one once merged; their outputs lie side by side

    @property
    def sizes(self) -> tuple[int, int, int]:
        return math.prod((shape_of(self.x) or ())[:-1]), *self.weight.shape  # type: ignore[return-value]


def rewrite_linears(graph: Graph, policy: Policy) -> Outcome:
    rewriter = _Rewriter(graph, policy)
    layers = [layer for node in graph.fx.nodes if not is_in_fp32(node) and (layer := _as_layer(graph, node))]
    groups: dict[tuple[bool, fx.Node, bool], list[_Layer]] = {}
    for layer in layers:
        is_free = not (is_pinned(layer.x) or is_pinned(layer.nodes[0]))
        joins = policy.merge and is_free and _activation_after(layer.nodes[0]) is None
        is_lowered = policy.kept.isdisjoint(sources_of(layer.nodes))
        groups.setdefault((joins, layer.x if joins else layer.nodes[0], is_lowered), []).append(layer)
    for group in groups.values():
        rewriter.lower(_merged(group))
    rewriter.quantize_in_producers()
    return rewriter.outcome


class _Rewriter:
    def __init__(self, graph: Graph, policy: Policy) -> None:
        self._graph = graph
        self._policy = policy
        self._replaced: dict[fx.Node, fx.Node] = {}
        self._quantized: dict[fx.Node, tuple[fx.Node, fx.Node]] = {}
        self.outcome = Outcome()

    def lower(self, layer: _Layer) -> None:
        graph, policy = self._graph, self._policy
        layer.x = self._replaced.get(layer.x, layer.x)
        m, n, k = layer.sizes
        int8 = policy.int8 and n % _INT8_MULTIPLE == k % _INT8_MULTIPLE == 0
        int8 = int8 and policy.kept.isdisjoint(sources_of(layer.nodes))
        key = self._key(layer, int8)
        tiles = policy.winners.get(key)
        triton = tiles is not None if key in policy.winners else policy.use_triton(m, n, k)
        activation_node, activation = self._epilogue(layer, triton, int8)
        self.outcome.approximated_gelus += activation == "gelu_tanh" and _is_exact_gelu(activation_node)
        self.outcome.tuned_layers += len(layer.nodes) * (key in policy.winners)
        origin = Origin(sources_of([*layer.nodes, *filter(None, [activation_node])]), shape=f"{m}x{n}x{k}")
        self.outcome.layers += len(layer.nodes)
        self.outcome.triton_layers += len(layer.nodes) * triton
        self.outcome.int8_layers += len(layer.nodes) * int8
        with graph.fx.inserting_before(layer.nodes[0]):
            bias = None if layer.bias is None else graph.constant(layer.bias)
            if int8:
                result = self._int8(layer, bias, activation, triton, tiles, origin)
            else:
                arguments = layer.x, graph.constant(layer.weight.contiguous()), bias, activation
                function, extra = (
                    (steps.triton_linear, [graph.dtype, tiles]) if triton else (steps.vendor_linear, [])
                )
                result = graph.call(function, *arguments, *extra, origin=origin)
            pieces = self._split(layer, result)
        for node, piece in zip(layer.nodes, pieces, strict=True):
            for old in filter(None, [activation_node, node]):
                self._replaced[old] = piece
                graph.replace(old, piece)

    def quantize_in_producers(self) -> None:
        """Where only the next layer reads an int8 layer's output, that need never be stored in floating point."""
        graph = self._graph
        for producer in graph.calls(steps.triton_linear):
            x, weight, bias, activation, dtype, tiles, *factors = producer.args
            if producer not in self._quantized or len(producer.users) > 1 or is_pinned(producer):
                continue
            if factors and tiles is None:
                with graph.fx.inserting_before(producer):
                    arguments = x, weight, bias, activation, dtype, *factors
                    pair = graph.call(steps.triton_quantized_linear, *arguments, origin=origin_of(producer))
                graph.replace(next(iter(producer.users)), pair)
                graph.fx.erase_node(producer)

    def _key(self, layer: _Layer, int8: bool) -> str:
        """The layer as a problem of `compare gemm`, were it to run on our kernel."""
        activation = self._epilogue(layer, True, int8)[1] or ("none" if layer.bias is None else "bias")
        epilogue = "none" if int8 and not self._policy.triton_fusion else activation.replace("_", "-")
        precision = "int8" if int8 else self._policy.float_precision
        return layer_key(*layer.sizes, precision, "bias" if epilogue == "relu" else epilogue)

    def _epilogue(self, layer: _Layer, triton: bool, int8: bool) -> tuple[fx.Node | None, str | None]:
        """The activation that goes into this GEMM, if it can, and its name."""
        policy = self._policy
        found = _activation_after(layer.nodes[0]) if policy.epilogues and len(layer.nodes) == 1 else None
        if found is None:
            return None, None
        node, name = found
        is_ours = triton or (int8 and policy.triton_fusion)
        # The vendor's epilogue has one GELU: the tanh form on a GPU, the exact one on a CPU.
        vendor_gelu = "gelu_tanh" if self._graph.device.type == "cuda" else "gelu"
        may_approximate = not policy.exact_gelu and self._graph.dtype != torch.float32
        fused = (
            "gelu_tanh" if name == "gelu" and may_approximate and (is_ours or vendor_gelu != name) else name
        )
        if not is_ours and (int8 or layer.bias is None or fused not in ("relu", vendor_gelu)):
            return None, None
        return node, fused

    def _int8(
        self,
        layer: _Layer,
        bias: fx.Node | None,
        activation: str | None,
        triton: bool,
        tiles: str | None,
        origin: Origin,
    ) -> fx.Node:
        graph = self._graph
        values, scales = steps.quantize_weight(layer.weight.to(graph.device))
        weight = graph.constant(values.contiguous())
        weight_scale = graph.constant(scales, keep_precision=True)
        x, x_scale = self._quantize(layer)
        epilogue, factors = (bias, activation, graph.dtype), (x_scale, weight_scale)
        if triton and self._policy.triton_fusion:
            return graph.call(steps.triton_linear, x, weight, *epilogue, tiles, *factors, origin=origin)
        if triton:
            product = graph.call(
                steps.triton_linear, x, weight, None, None, torch.int32, tiles, origin=origin
            )
        else:
            product = graph.call(steps.vendor_int8_product, x, weight, origin=origin)
        scaling = Origin(origin.nodes, "quantize")
        if not self._policy.triton_fusion:
            return graph.call(steps.dequantize, product, *factors, bias, origin=scaling)
        from compare.triton_kernels import row_kernels

        return graph.call(row_kernels.dequantize, product, *factors, *epilogue, origin=scaling)

    def _quantize(self, layer: _Layer) -> tuple[fx.Node, fx.Node]:
        if layer.x not in self._quantized or is_pinned(layer.x):
            function: Callable[..., object] = steps.quantize
            if self._policy.triton_fusion:
                from compare.triton_kernels import row_kernels

                function = row_kernels.quantize
            origin = Origin(sources_of(layer.nodes), "quantize")
            pair = self._graph.call(function, layer.x, origin=origin)
            self._quantized[layer.x] = (
                self._graph.call(operator.getitem, pair, 0, origin=origin),
                self._graph.call(operator.getitem, pair, 1, origin=origin),
            )
        return self._quantized[layer.x]

    def _split(self, layer: _Layer, result: fx.Node) -> list[fx.Node]:
        if len(layer.nodes) == 1:
            result.meta |= {key: layer.nodes[0].meta[key] for key in ("shape", "dtype")}
            return [result]
        pieces, start = [], 0
        for node in layer.nodes:
            width, origin = node.meta["shape"][-1], Origin(sources_of([node]))
            pieces.append(
                self._graph.call(aten.narrow.default, result, -1, start, width, origin=origin, like=node)
            )
            start += width
        return pieces


def _as_layer(graph: Graph, node: fx.Node) -> _Layer | None:
    """The node as x @ weight.T + bias, in any of the forms that exports use for it."""
    if node.target == aten.linear.default:
        given = arguments_of(node)
        x, weight, bias_node = given["input"], graph.value_of(given["weight"]), given["bias"]
    elif node.target in (aten.matmul.default, aten.mm.default) or (
        node.target == aten.addmm.default and not node.kwargs
    ):
        x, right = node.args[-2], graph.value_of(node.args[-1])
        weight = right.T if right is not None and right.ndim == 2 else None
        bias_node = node.args[0] if node.target == aten.addmm.default else None
    else:
        return None
    bias, shape = graph.value_of(bias_node), shape_of(x)
    if weight is None or weight.ndim != 2 or not shape or 0 in shape:
        return None
    if weight.dtype not in (torch.float32, graph.dtype):
        return None
    if bias_node is not None and (bias is None or bias.shape != weight.shape[:1]):
        return None
    return _Layer(x, weight.detach(), bias, [node])


def _merged(layers: list[_Layer]) -> _Layer:
    if len(layers) == 1:
        return layers[0]
    weights, bias = [layer.weight for layer in layers], None
    if any(layer.bias is not None for layer in layers):
        zeros = partial(torch.zeros, dtype=torch.float32)
        bias = torch.cat([zeros(len(each.weight)) if each.bias is None else each.bias for each in layers])
    return _Layer(layers[0].x, torch.cat(weights), bias, [layer.nodes[0] for layer in layers])


def _activation_after(node: fx.Node) -> tuple[fx.Node, str] | None:
    if len(node.users) != 1:
        return None
    (user,) = node.users
    if user.target == aten.gelu.default:
        return user, "gelu_tanh" if arguments_of(user)["approximate"] == "tanh" else "gelu"
    return (user, "relu") if user.target in (aten.relu.default, aten.relu_.default) else None


def _is_exact_gelu(node: fx.Node | None) -> bool:
    return node is not None and arguments_of(node)["approximate"] != "tanh"
