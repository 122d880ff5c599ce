"""Replaces softmax(scale * Q K + masks) V by ONNX Runtime's MultiHeadAttention.

The projections stay outside it, so that both presets quantize the same GEMMs. onnxscript 0.7 has such a fusion,
but it misses boolean masks, writes a GPT-2 that does not load, and packs ViT's projections out of int8's reach.
"""

from dataclasses import dataclass, field

import numpy as np
import onnx_ir as ir

from compare.model.worker.rewrite.editing import (
    CONTRIB,
    Builder,
    constant_of,
    made_by,
    only_reader,
    operand,
    scalar_of,
    size_of,
    take_over,
)

# The order of axes that turns [batch, heads, tokens, size] into [batch, tokens, heads, size], and back.
_SWAP = (0, 2, 1, 3)
_KEYS_TO_TOKENS_FIRST = (0, 3, 1, 2)
_UNCHANGED = (0, 1, 2, 3)
# Adding a fill this low gives what putting it in the score's place does.
_ABSORBING_FILL = -1e9


@dataclass
class _Operand:
    """Q, K or V: `value`, transposed by `order`, is [batch, tokens, heads, size]."""

    value: ir.Value
    order: tuple[int, ...]
    scale: float = 1.0

    def size(self, axis: int) -> int | str | None:
        known = size_of(self.value, self.order[axis])
        return known if isinstance(known, int) else _requested_size(self.value, self.order[axis]) or known


@dataclass
class _Scores:
    product: ir.Node
    scale: float
    masks: list[tuple[ir.Node, int]] = field(default_factory=list)  # an Add or Where; its input with scores


def fuse_attention(model: ir.Model) -> None:
    biases: dict[object, ir.Value] = {}
    for node in list(model.graph.all_nodes()):
        if node.domain == "" and node.op_type == "Softmax" and _fuse(node, biases, model.opset_imports[""]):
            model.opset_imports.setdefault(CONTRIB, 1)


def _fuse(softmax: ir.Node, biases: dict[object, ir.Value], opset: int) -> bool:
    over_keys = softmax.attributes.get_int("axis", -1 if opset >= 13 else 1) in (-1, 3)
    scores, mix = _scores(operand(softmax, 0)), _weighted_sum(softmax)
    if not over_keys or scores is None or mix is None:
        return False
    query = _trace(operand(scores.product, 0), _SWAP)
    key = _trace(operand(scores.product, 1), _KEYS_TO_TOKENS_FIRST)
    value = _trace(operand(mix, 1), _SWAP, scaled=False)
    if query is None or key is None or value is None or not _are_alike([query, key, value]):
        return False
    scale, heads = scores.scale * query.scale * key.scale, query.size(2)
    if scale == 0:  # which the operator reads as "use the usual scale"
        return False
    assert isinstance(heads, int)
    build = Builder(mix, "attention")
    inputs: list[ir.Value | None] = [_merge_heads(build, part) for part in (query, key, value)]
    if scores.masks:
        lengths = (query.size(1), key.size(1))
        # Layers share one bias when their masks and lengths are known to be the same.
        masks = tuple(tuple(v for i, v in enumerate(n.inputs) if i != at) for n, at in scores.masks)
        shared = (masks, lengths, mix.graph) if None not in lengths else object()
        if shared not in biases:
            biases[shared] = _bias(build, scores.masks, inputs[0], inputs[1])
        inputs += [None, None, biases[shared]]
    merged = build.add("MultiHeadAttention", *inputs, domain=CONTRIB, num_heads=heads, scale=scale)
    merged.type = mix.outputs[0].type  # shape inference does not know the operator
    _replace_result(build, mix.outputs[0], merged, heads)
    return True


def _scores(value: ir.Value, scale: float = 1.0, depth: int = 0) -> _Scores | None:
    """Walks up from the softmax, through masks and then scales, to the product of Q and K."""
    node = made_by(value, "MatMul", "Add", "Where", "Mul", "Div", "Cast", "Identity")
    if node is None or depth > 8 or len(value.consumers()) != 1 or value.is_graph_output():
        return None
    if node.op_type == "MatMul":
        return _Scores(node, scale)
    if _changes_nothing(node):
        return _scores(operand(node, 0), scale, depth + 1)
    if scaling := _scaling(node):
        return _scores(scaling[0], scale * scaling[1], depth + 1)
    if scale != 1 or node.op_type not in ("Add", "Where"):
        return None
    for index in (0, 1) if node.op_type == "Add" else (1, 2):
        if node.op_type == "Where":
            fill = scalar_of(node.inputs[3 - index])
            if fill is None or fill > _ABSORBING_FILL:
                continue
        if found := _scores(operand(node, index), scale, depth + 1):
            found.masks.append((node, index))
            return found
    return None


def _weighted_sum(softmax: ir.Node) -> ir.Node | None:
    """The product with V, if nothing else needs the probabilities."""
    weights = _without_nan_guard(softmax.outputs[0])
    while (copy := only_reader(weights, "Cast", "Identity", "Dropout")) and _changes_nothing(copy):
        weights = copy.outputs[0]
    mix = only_reader(weights, "MatMul")
    return mix if mix is not None and mix.inputs[0] is weights and mix.inputs[1] is not weights else None


def _without_nan_guard(weights: ir.Value) -> ir.Value:
    """PyTorch exports zeros for rows that are wholly masked. Should there be any, the output check tells."""
    readers = {node.op_type: node for node in weights.consumers()}
    if len(weights.consumers()) != 2 or set(readers) != {"IsNaN", "Where"} or weights.is_graph_output():
        return weights
    test, zero, kept = readers["Where"].inputs
    is_guard = test is readers["IsNaN"].outputs[0] and scalar_of(zero) == 0 and kept is weights
    return readers["Where"].outputs[0] if is_guard else weights


def _changes_nothing(node: ir.Node) -> bool:
    if node.op_type == "Cast":
        return operand(node, 0).dtype == node.attributes.get_int("to")
    if node.op_type == "Dropout":
        is_training = len(node.inputs) > 2 and node.inputs[2] is not None and scalar_of(node.inputs[2]) != 0
        return not is_training and not any(mask.uses() for mask in node.outputs[1:])
    return node.op_type == "Identity"


def _scaling(node: ir.Node) -> tuple[ir.Value, float] | None:
    """What the node multiplies by a constant number, and that number."""
    if node.op_type in ("Mul", "Div") and (number := scalar_of(node.inputs[1])):
        return operand(node, 0), number if node.op_type == "Mul" else 1 / number
    if node.op_type == "Mul" and (number := scalar_of(node.inputs[0])):
        return operand(node, 1), number
    return None


def _trace(value: ir.Value, order: tuple[int, ...], scaled: bool = True) -> _Operand | None:
    """Looks behind transposes and scales, which the fused operator does itself."""
    found = _Operand(value, order)
    while node := made_by(found.value, "Transpose", "Mul", "Div"):
        if node.op_type == "Transpose":
            perm = node.attributes.get_ints("perm", ())
            if len(perm) != 4:
                return None
            found.value, found.order = operand(node, 0), tuple(perm[axis] for axis in found.order)
        elif scaled and (scaling := _scaling(node)):
            found.value, found.scale = scaling[0], found.scale * scaling[1]
        else:
            break
    shape, was_transposed = found.value.shape, found.order != order
    has_four_axes = was_transposed if shape is None else len(shape) == 4
    is_float = found.value.dtype in (None, ir.DataType.FLOAT, ir.DataType.FLOAT16)
    return found if has_four_axes and is_float else None


def _requested_size(value: ir.Value, axis: int) -> int | None:
    """Older exporters build a Reshape's target piece by piece, which shape inference may not follow."""
    reshape = made_by(value, "Reshape")
    target = made_by(reshape.inputs[1], "Concat") if reshape else None
    if target is None or len(target.inputs) != 4:
        return None
    piece = target.inputs[axis]
    wrapper = made_by(piece, "Unsqueeze")
    size = scalar_of(wrapper.inputs[0] if wrapper else piece)
    return int(size) if size is not None and size > 0 else None


def _are_alike(parts: list[_Operand]) -> bool:
    """MatMul broadcasts over batch and heads, and the fused operator does not."""
    heads = {part.size(2) for part in parts}
    is_single = {part.size(0) == 1 for part in parts}
    return len(heads) == 1 and isinstance(heads.pop(), int) and len(is_single) == 1


def _merge_heads(build: Builder, part: _Operand) -> ir.Value:
    """As [batch, tokens, heads * size]."""
    value = part.value
    if part.order != _UNCHANGED:
        value = build.add("Transpose", value, perm=part.order)
    elif split := made_by(value, "Reshape"):
        whole, heads, size = operand(split, 0), part.size(2), part.size(3)
        if isinstance(heads, int) and isinstance(size, int) and _is_merged(whole, value, heads * size):
            return whole
    return build.add("Reshape", value, build.integers(0, 0, -1))


def _is_merged(whole: ir.Value, split: ir.Value, width: int) -> bool:
    tokens = size_of(whole, 1)
    same_tokens = tokens is not None and tokens == size_of(split, 1)
    return whole.shape is not None and len(whole.shape) == 3 and same_tokens and size_of(whole, 2) == width


def _bias(
    build: Builder, masks: list[tuple[ir.Node, int]], query: ir.Value | None, key: ir.Value | None
) -> ir.Value:
    """The masks' sum. The operator broadcasts it over batch and heads, but not over tokens."""
    total = None
    for node, index in masks:
        if node.op_type == "Add":
            term = operand(node, 1 - index)
        else:
            fill = constant_of(node.inputs[3 - index])
            assert fill is not None
            inputs = list(node.inputs)
            inputs[index] = build.constant(np.zeros((), fill.dtype))
            term = build.add("Where", *inputs)
        total = term if total is None else build.add("Add", total, term)
    lengths = [build.add("Gather", build.add("Shape", part), build.integers(1)) for part in (query, key)]
    return build.add("Expand", total, build.add("Concat", build.integers(1, 1), *lengths, axis=0))


def _replace_result(build: Builder, result: ir.Value, merged: ir.Value, heads: int) -> None:
    def split_heads() -> ir.Value:
        return build.add("Reshape", merged, build.integers(0, 0, heads, -1))

    back = only_reader(result, "Transpose")
    if back is None or tuple(back.attributes.get_ints("perm", ())) != _SWAP:
        take_over(result, build.add("Transpose", split_heads(), perm=_SWAP))
        return
    split, join = back.outputs[0], only_reader(back.outputs[0], "Reshape")
    size = size_of(split, 3)
    if join is not None and isinstance(size, int) and _is_merged(join.outputs[0], split, heads * size):
        take_over(join.outputs[0], merged)
    else:
        take_over(split, split_heads())
