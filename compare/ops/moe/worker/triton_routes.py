"""The small kernels around the two products: sorting routes, rounding activations and summing a token's experts."""

import triton
import triton.language as tl


@triton.jit(do_not_specialize=["pairs"])
def triton_moe_sort(
    ids: tl.tensor,
    order: tl.tensor,
    slots: tl.tensor,
    pairs: tl.tensor,
    ROWS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """One program for each expert lists its pairs in `order`, and fills its slots with (expert, start, end).

    A slot is a tile of ROWS rows. An expert's first is start // ROWS + expert, which it can work out without
    the others' padded sizes: that spares a second launch, at the price of a few slots that stay idle.
    """
    expert, lane = tl.program_id(0), tl.arange(0, BLOCK)
    earlier = tl.zeros((BLOCK,), tl.int32)
    for first in range(0, pairs, BLOCK):
        earlier += (tl.load(ids + first + lane, mask=first + lane < pairs, other=expert) < expert).to(
            tl.int32
        )
    start = tl.sum(earlier)
    end = start
    for first in range(0, pairs, BLOCK):
        is_own = tl.load(ids + first + lane, mask=first + lane < pairs, other=-1) == expert
        own = is_own.to(tl.int32)
        tl.store(order + end + tl.cumsum(own) - 1, first + lane, mask=is_own)
        end += tl.sum(own)
    field = tl.arange(0, 4)[None, :]
    entry = tl.where(field == 0, expert, tl.where(field == 1, start, end))
    # The first and the last expert also take the slots of any ids that are out of range.
    first_slot = tl.where(expert == 0, 0, start // ROWS + expert)
    last_slot = tl.where(expert == tl.num_programs(0) - 1, pairs, end) // ROWS + expert
    for first in range(first_slot, last_slot + 1, 64):
        slot = first + tl.arange(0, 64)[:, None]
        tl.store(slots + 4 * slot + field, entry, mask=slot <= last_slot)


@triton.jit(do_not_specialize=["rows"])
def triton_moe_quantize(
    source: tl.tensor, rounded: tl.tensor, scales: tl.tensor, rows: tl.tensor,
    WIDTH: tl.constexpr, GROUP: tl.constexpr, LARGEST: tl.constexpr, RUNS: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    """Each run of GROUP values in a row gets a scale that takes its peak to LARGEST."""
    per_row: tl.constexpr = (WIDTH + GROUP - 1) // GROUP
    run = tl.program_id(0).to(tl.int64) * RUNS + tl.arange(0, RUNS)[:, None]
    lane = tl.arange(0, BLOCK)[None, :]
    column = run % per_row * GROUP + lane
    place = run // per_row * WIDTH + column
    exists = run // per_row < rows
    inside = exists & (lane < GROUP) & (column < WIDTH)
    values = tl.load(source + place, mask=inside, other=0.0).to(tl.float32)
    scale = tl.maximum(tl.max(tl.abs(values), 1, keep_dims=True), 1e-20) / LARGEST
    values *= 1.0 / scale
    if rounded.dtype.element_ty == tl.int8:
        values = tl.floor(values + 0.5)
    tl.store(rounded + place, values.to(rounded.dtype.element_ty), mask=inside)
    tl.store(scales + run, scale, mask=exists)


@triton.jit
def triton_moe_sum(
    by_pair: tl.tensor, ids: tl.tensor, out: tl.tensor,
    WIDTH: tl.constexpr, EXPERTS: tl.constexpr, TOPK: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    blocks: tl.constexpr = (WIDTH + BLOCK - 1) // BLOCK
    token = (tl.program_id(0) // blocks).to(tl.int64)
    column = tl.program_id(0) % blocks * BLOCK + tl.arange(0, BLOCK)
    total = tl.zeros((BLOCK,), tl.float32)
    for slot in tl.range(TOPK, loop_unroll_factor=min(TOPK, 16)):
        pair = token * TOPK + slot
        expert, row = tl.load(ids + pair), tl.load(by_pair + pair * WIDTH + column, mask=column < WIDTH)
        total += tl.where((expert >= 0) & (expert < EXPERTS), row.to(tl.float32), 0.0)
    tl.store(out + token * WIDTH + column, total.to(out.dtype.element_ty), mask=column < WIDTH)
