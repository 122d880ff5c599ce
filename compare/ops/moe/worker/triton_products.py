"""The two products of the expert layer. One program multiplies a tile of one expert's rows by a tile of its weights.

`FORM` holds what is fixed when the kernel is compiled; see `Form`.
"""

from dataclasses import dataclass

import triton
import triton.language as tl

from compare.ops.moe.worker.triton_unpack import unpack_plane
from compare.triton_kernels.chaining import follow
from compare.triton_kernels.gemm_template import activate


@dataclass(frozen=True)
class Form:
    first: bool  # gate and up, which read tokens; or else down, which writes pairs
    outputs: int  # of the stage, so not doubled
    inputs: int
    experts: int
    topk: int
    gated: bool
    activation: str
    weighted: bool  # this stage applies the routes' weights
    planes: int  # weights in one stored word
    scale_n: int  # the outputs that share a weight scale
    scale_k: int  # and the inputs; 0: all of them
    block_scaled: bool  # the activations have a scale for each scale_k inputs too, not one for the row
    search: int  # 0: routes are sorted. Or else a power of two, from topk up
    rows: int
    columns: int  # rows of weights in a tile, the gate's and the up projection's together
    step: int  # inputs in one product
    unroll: int
    stages: int
    swap: bool  # weights are the left operand, which tensor cores want large and can take from registers
    descriptor: bool
    halves: bool  # a tile that is at most half full is computed at half the height
    ptx: bool  # NVIDIA's assembly may be used


@triton.jit
def _dot(rows: tl.tensor, weights: tl.tensor, total: tl.tensor, F: tl.constexpr) -> tl.tensor:
    if F.swap:
        left, right = weights, rows.T
    else:
        left, right = rows, weights.T
    if rows.dtype.is_fp8() and not F.block_scaled:
        # Hopper sums fp8 products in fewer bits than fp32, so they are moved to fp32 as they go, as scaled blocks are.
        total = tl.dot(left, right, total, max_num_imprecise_acc=rows.shape[1])
    elif rows.dtype.is_fp32():
        total = tl.dot(left, right, total, input_precision="ieee")
    else:
        total = tl.dot(left, right, total, out_dtype=total.dtype)
    return total


@triton.jit
def _load_inputs(
    starts: tl.tensor, valid: tl.tensor, k: tl.tensor, COUNT: tl.constexpr, F: tl.constexpr
) -> tl.tensor:
    """COUNT inputs from each of the rows at `starts`, with zeros beyond the edges."""
    across = (k + tl.arange(0, COUNT))[None, :]
    if F.inputs % F.step:
        valid = valid & (across < F.inputs)
    return tl.load(starts[:, None] + across, mask=valid, other=0.0)


@triton.jit
def _column_scales(scales: tl.tensor, output: tl.tensor, tile: tl.tensor, F: tl.constexpr) -> tl.tensor:
    """Where the gate's columns share one, and the others too, the compiler then multiplies by each only once."""
    width: tl.constexpr = F.columns // 2 if F.gated else F.columns
    if F.scale_n % width == 0 and F.outputs % F.scale_n == 0:
        own = scales + tile * width // F.scale_n
        second = own + (F.outputs // F.scale_n if F.gated else 0)
        values = tl.where(tl.arange(0, F.columns) & width == 0, tl.load(own), tl.load(second))
    else:
        values = tl.load(scales + output // F.scale_n)
    return tl.expand_dims(values, 1 if F.swap else 0)


@triton.jit
def _product(
    source: tl.tensor, source_scales: tl.tensor, weights: tl.tensor, scales: tl.tensor,
    expert: tl.tensor, row: tl.tensor, valid: tl.tensor, tile: tl.tensor, F: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """[rows, columns] in fp32, scaled. With gating, the gate's columns come first."""
    parts: tl.constexpr = 2 if F.gated else 1
    width: tl.constexpr = F.columns // parts
    height: tl.constexpr = parts * F.outputs
    steps: tl.constexpr = (F.inputs + F.step - 1) // F.step
    groups: tl.constexpr = (F.inputs + F.scale_k - 1) // max(F.scale_k, 1) if F.scale_k else 1
    scale_rows: tl.constexpr = (height + F.scale_n - 1) // F.scale_n
    TYPE: tl.constexpr = source.dtype.element_ty
    SUM: tl.constexpr = tl.int32 if tl.int8 == TYPE else tl.float32
    shape: tl.constexpr = (F.columns, row.shape[0]) if F.swap else (row.shape[0], F.columns)
    row_axis: tl.constexpr = 0 if F.swap else 1  # the axis along which one value for each row is repeated

    lane = tl.arange(0, F.columns)
    output = tile * width + lane % width
    if F.outputs % width:
        output = tl.minimum(output, F.outputs - 1)
    output += lane // width * F.outputs
    starts, wide_expert = source + row.to(tl.int64) * F.inputs, expert.to(tl.int64)
    if scales is not None:
        scales += wide_expert * (groups * scale_rows)

    planes: tl.constexpr = F.planes
    run: tl.constexpr = F.step // F.planes
    total = tl.zeros(shape, tl.float32 if F.scale_k else SUM)
    for step in tl.range(steps, num_stages=F.stages, loop_unroll_factor=F.unroll):
        if F.planes > 1:
            place = (wide_expert * steps + step) * (height * run)
            words = tl.load(weights + place + output[:, None] * run + tl.arange(0, run)[None, :])
        elif F.descriptor:
            words = weights.load([expert * parts, tile * width, step * F.step]).reshape(F.columns, F.step)
        else:
            words = _load_inputs(
                weights + (wide_expert * height + output) * F.inputs, True, step * F.step, run, F
            )
        partial = tl.zeros(shape, SUM) if F.scale_k else total
        for plane in tl.static_range(planes):
            k = step * F.step + plane * run
            values = words
            if F.planes > 1:
                values = unpack_plane(words, plane, words.dtype.primitive_bitwidth // F.planes, TYPE, F.ptx)
            partial = _dot(_load_inputs(starts, valid[:, None], k, run, F), values, partial, F)
            if not F.scale_k:
                total = partial
            elif plane == F.planes - 1 or (plane + 1) * run % F.scale_k == 0:
                group = tl.minimum(k // F.scale_k, groups - 1)
                factor = _column_scales(scales + group * scale_rows, output, tile, F)
                if F.block_scaled:
                    factor = factor * tl.expand_dims(tl.load(source_scales + row * groups + group), row_axis)
                total += partial.to(tl.float32) * factor
                partial = tl.zeros(shape, SUM)

    result = total.to(tl.float32)
    if scales is not None and not F.scale_k:
        result *= _column_scales(scales, output, tile, F)
    if source_scales is not None and not F.block_scaled:
        result *= tl.expand_dims(tl.load(source_scales + row) * (1 / 16 if F.planes > 1 else 1.0), row_axis)
    return result.T if F.swap else result


@triton.jit
def _tile(
    source: tl.tensor, source_scales: tl.tensor, weights: tl.tensor, scales: tl.tensor, route_weights: tl.tensor,
    out: tl.tensor, expert: tl.tensor, pair: tl.tensor, position: tl.tensor, valid: tl.tensor, tile: tl.tensor,
    F: tl.constexpr,
) -> None:  # fmt: skip
    """`position` is a pair's row between the two stages."""
    width: tl.constexpr = F.columns // 2 if F.gated else F.columns
    row = tl.where(valid, pair // F.topk if F.first else position, 0)
    value = _product(source, source_scales, weights, scales, expert, row, valid, tile, F)
    if F.weighted:
        value *= tl.load(route_weights + pair, mask=valid, other=0.0)[:, None]
    if F.gated:
        value, up = tl.split(tl.permute(tl.reshape(value, (pair.shape[0], 2, width)), (0, 2, 1)))
    if F.first:
        value = value * tl.sigmoid(value) if F.activation == "silu" else activate(value, "gelu", False)
    if F.gated:
        value *= up
    column = (tile * width + tl.arange(0, width))[None, :]
    inside = valid[:, None] & (column < F.outputs) if F.outputs % width else valid[:, None]
    place = (position if F.first else pair).to(tl.int64)[:, None] * F.outputs + column
    tl.store(out + place, value.to(out.dtype.element_ty), mask=inside)


@triton.jit
def _stage(
    source: tl.tensor, source_scales: tl.tensor, weights: tl.tensor, scales: tl.tensor, route_weights: tl.tensor,
    out: tl.tensor, routes: tl.tensor, slots: tl.tensor, tokens: tl.tensor, F: tl.constexpr,
    CHAINED: tl.constexpr,
) -> None:  # fmt: skip
    width: tl.constexpr = F.columns // 2 if F.gated else F.columns
    tiles: tl.constexpr = (F.outputs + width - 1) // width
    slot = tl.program_id(0) // tiles
    follow(CHAINED)
    if F.search:
        # So few tokens fit one tile, a row each, and every program can find its own among the unsorted routes.
        by_expert = tokens * F.topk >= F.experts
        expert = tl.where(by_expert, slot, tl.load(routes + slot))
        token, choice = tl.arange(0, F.rows)[:, None], tl.arange(0, F.search)[None, :]
        exists = (token < tokens) & (choice < F.topk)
        is_own = exists & (tl.load(routes + token * F.topk + choice, mask=exists) == expert)
        pair = tl.min(tl.where(is_own, token * F.topk + choice, tokens * F.topk), 1)
        leader = tl.min(pair)
        is_used = tl.where(
            by_expert, leader < tokens * F.topk, (leader == slot) & (expert >= 0) & (expert < F.experts)
        )
        if is_used:
            _tile(
                source, source_scales, weights, scales, route_weights, out,
                expert, pair, pair, pair < tokens * F.topk, tl.program_id(0) % tiles, F,
            )  # fmt: skip
    else:
        expert, start, end = (
            tl.load(slots + 4 * slot),
            tl.load(slots + 4 * slot + 1),
            tl.load(slots + 4 * slot + 2),
        )
        own = tl.program_id(0) - (start // F.rows + expert) * tiles
        row_tiles = tl.cdiv(end - start, F.rows)
        if (own >= 0) & (own < row_tiles * tiles):
            # Up to 16 tiles of rows pass each tile of weights together, while it is in the cache.
            band, within = own // (16 * tiles) * 16, own % (16 * tiles)
            height = tl.minimum(row_tiles - band, 16)
            start += (band + within % height) * F.rows
            if F.halves and end - start <= F.rows // 2:
                few = start + tl.arange(0, F.rows // 2)
                _tile(
                    source, source_scales, weights, scales, route_weights, out,
                    expert, tl.load(routes + few, mask=few < end, other=0), few, few < end, within // height, F,
                )  # fmt: skip
            else:
                full = start + tl.arange(0, F.rows)
                _tile(
                    source, source_scales, weights, scales, route_weights, out,
                    expert, tl.load(routes + full, mask=full < end, other=0), full, full < end, within // height, F,
                )  # fmt: skip


# Two names for one template, so that a profile tells the stages apart.
@triton.jit(do_not_specialize=["tokens"])
def triton_moe_gate_up(
    source: tl.tensor, source_scales: tl.tensor, weights: tl.tensor, scales: tl.tensor, route_weights: tl.tensor,
    out: tl.tensor, routes: tl.tensor, slots: tl.tensor, tokens: tl.tensor, FORM: tl.constexpr,
    CHAINED: tl.constexpr,
) -> None:  # fmt: skip
    _stage(source, source_scales, weights, scales, route_weights, out, routes, slots, tokens, FORM, CHAINED)


@triton.jit(do_not_specialize=["tokens"])
def triton_moe_down(
    source: tl.tensor, source_scales: tl.tensor, weights: tl.tensor, scales: tl.tensor, route_weights: tl.tensor,
    out: tl.tensor, routes: tl.tensor, slots: tl.tensor, tokens: tl.tensor, FORM: tl.constexpr,
    CHAINED: tl.constexpr,
) -> None:  # fmt: skip
    _stage(source, source_scales, weights, scales, route_weights, out, routes, slots, tokens, FORM, CHAINED)
