"""The attention layers of a model, from its config or its ONNX graph."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from compare.graphs.table import Layer
from compare.model.configs import find_config, names_config
from compare.model.dimensions import Dimensions
from compare.model.phases import PREFILL, Step
from compare.ops.attention.problem import AttentionProblem
from compare.ops.from_model import ModelQuery, SizedGraph, counted
from compare.ops.shape_files import Shape

_FUSED = ("Attention", "MultiHeadAttention", "GroupQueryAttention")
_MASKING = ("Add", "Where")
# What may stand between attention's products and its softmax, and between the keys and their repetition.
_BETWEEN = (
    *_MASKING, "Mul", "Div", "Sub", "Max", "Tanh", "Cast", "Reshape", "Transpose", "Identity", "Dropout",
    "QuantizeLinear", "DequantizeLinear",
)  # fmt: skip
_MOST_BETWEEN = 8


def model_shapes(query: ModelQuery) -> list[Shape]:
    if query.is_phased or _has_plain_config(query):
        return [shape for step in query.steps() for shape in _step_shapes(query, *step)]
    return [shape for graph in query.graphs("attention layers") for shape in _graph_shapes(query, graph)]


def _has_plain_config(query: ModelQuery) -> bool:
    """Its layers are all alike, so that no export is needed."""
    if query.options.dims or query.options.shapes:
        return False
    if not names_config(query.name):
        return Path(query.name).suffix.lower() in ("", ".toml") and not Path(query.name).parent.name
    config = find_config(query.name).config
    return type(config.get("num_attention_heads")) is int and not config.get("is_encoder_decoder")


def _step_shapes(query: ModelQuery, sizes: Dimensions, step: Step, batch: int) -> list[Shape]:
    if step.phase == PREFILL and sizes.window_layers and (sizes.window or 0) < step.context:
        query.say(
            f"note: {sizes.window_layers} layers of {sizes.name} see only {sizes.window} keys, but its prefill of "
            f"{step.context} is run without that window"
        )
    heads, widths = (sizes.heads, sizes.kv_heads), (sizes.head_size, sizes.value_size)
    problems = [
        AttentionProblem(batch, *heads, step.queries, keys, *widths, "", sizes.is_decoder)
        for keys, layers in sizes.attended(step).items()
        for _ in range(layers)
    ]
    return counted(problems, sizes.name)


def _graph_shapes(query: ModelQuery, graph: SizedGraph) -> list[Shape]:
    found = list(attention_in(graph.layers))
    known = [
        replace(problem, precision=graph.precision) for problem, _ in found if problem and not problem.mistake
    ]
    query.require_sizes(len(known), len(found), "attention layers", "attention", "of unknown size")
    if masked := sum(has_mask for _, has_mask in found):
        query.say(
            f"note: {masked} attention layers of {query.name} take a mask, whose values the graph computes. "
            "Say what it hides with --causal or --padded."
        )
    return counted(known, graph.source)


def attention_in(layers: list[Layer]) -> Iterator[tuple[AttentionProblem | None, bool]]:
    """Each one's problem, if its sizes are known, and whether it takes a mask."""
    makers = {name: layer for layer in layers for name in layer.outputs if name}

    def way_back(name: str, is_wanted: Callable[[Layer], bool]) -> list[Layer]:
        """The shortest way from a value to a wanted layer that it comes from; empty if there is none."""
        ways = [[makers[name]]] if name in makers else []
        for way in ways:
            if is_wanted(way[-1]):
                return way
            if way[-1].op in _BETWEEN and len(way) <= _MOST_BETWEEN:
                ways += [[*way, makers[each]] for each in way[-1].inputs if each in makers]
        return []

    for layer in layers:
        if layer.op in _FUSED:
            yield _fused(layer)
        elif (
            layer.op == "MatMul"
            and (to_softmax := way_back(layer.inputs[0], lambda each: each.op == "Softmax"))
            and (to_scores := way_back(to_softmax[-1].inputs[0], lambda each: each.op == "MatMul"))
        ):
            repeated = way_back(layer.inputs[1], lambda each: each.op == "Expand" and len(each.shape(0)) == 5)
            problem = _spelled_out(to_scores[-1], to_softmax[-1], layer, repeated[-1] if repeated else None)
            yield problem, any(each.op in _MASKING for each in to_scores)


def _spelled_out(
    first: Layer, softmax: Layer, second: Layer, repeat: Layer | None
) -> AttentionProblem | None:
    if min(len(first.shape(0)), len(second.shape(1)), len(softmax.shape(0))) < 2:
        return None
    *stack, seq, kv_seq = softmax.shape(0)
    batch, heads = math.prod(stack[:-1]), math.prod(stack[-1:])  # some exports have merged the two
    group = math.prod(repeat.output_shape) // math.prod(repeat.shape(0)) if repeat else 1
    if not group or heads % group:
        return None
    return AttentionProblem(
        batch, heads, heads // group, seq, kv_seq, first.shape(0)[-1], second.shape(1)[-1]
    )


def _fused(layer: Layer) -> tuple[AttentionProblem | None, bool]:
    """ONNX's own operator, and those of ONNX Runtime's optimizer."""
    said, (q, k, v) = layer.attributes.get, map(layer.shape, range(3))
    is_grouped, has_weights = (
        layer.op == "GroupQueryAttention",
        layer.op == "Attention" and bool(layer.domain),
    )
    masks, past_at = {"MultiHeadAttention": ((4, 5), 6), "GroupQueryAttention": ((), 3)}.get(
        layer.op, ((3,), 4)
    )
    has_mask, past = any(map(layer.has, masks)), layer.shape(past_at)
    heads: int = q[1] if len(q) == 4 else said("q_num_heads") or said("num_heads", 0)
    kv_heads = k[1] if len(k) == 4 else said("kv_num_heads") or heads
    if len(q) not in (3, 4) or not heads or (layer.has(past_at) and not past):
        return None, has_mask
    batch, seq = q[0], q[-2]
    if has_weights and k:
        widths = said("qkv_hidden_sizes") or [k[-1] // 3] * 3
        keys, size, value_size = seq, widths[0] // heads, widths[2] // heads
    elif is_grouped and not layer.has(1):  # queries, keys and values side by side
        keys, size, value_size = seq, *[q[2] // (heads + 2 * kv_heads)] * 2
    elif {len(k), len(v)} <= {3, 4}:
        keys = k[-2]
        size, value_size = (each[-1] // (kv_heads if len(each) == 3 else 1) for each in (k, v))
    else:
        return None, has_mask
    keys += past[-2] if past else 0
    causal = is_grouped or bool(said("is_causal") or said("unidirectional"))
    layout = "bshd" if len(q) == 3 and not past else "bhsd"
    return AttentionProblem(
        batch, heads, kv_heads, seq, keys, size, value_size, causal=causal, layout=layout
    ), has_mask
