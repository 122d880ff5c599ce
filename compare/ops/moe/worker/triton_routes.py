"""The small kernels around the two products: sorting routes, rounding activations and summing a token's experts."""

import triton
import triton.language as tl

from compare.triton_kernels.chaining import follow

# Between two experts' counts, as atomics on one sector of the cache take turns.
COUNT_STRIDE = tl.constexpr(8)


@triton.jit(do_not_specialize=["pairs"])
def triton_moe_sort(
    ids: tl.tensor, counts: tl.tensor, ranks: tl.tensor, order: tl.tensor, slots: tl.tensor, pairs: tl.tensor,
    EXPERTS: tl.constexpr, LANES: tl.constexpr, ROWS: tl.constexpr, BLOCK: tl.constexpr,
    FIRST_STEP: tl.constexpr, LAST_STEP: tl.constexpr, CHAINED: tl.constexpr,
) -> None:  # fmt: skip
    """Lists the pairs by expert in `order`, and fills each expert's slots with (expert, start, end).

    A slot is a tile of ROWS rows, and an expert's first is start // ROWS + expert, so a few slots stay idle.
    The steps are to clear, to count and to place. One program can do all three; several need a launch for each.
    """
    follow(CHAINED)
    experts, pair = tl.arange(0, LANES), tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    if FIRST_STEP == 0:
        tl.store(counts + experts * COUNT_STRIDE, 0)
        tl.debug_barrier()
    if LAST_STEP > 0:
        own = tl.load(ids + pair, pair < pairs, other=-1)
        is_routed = (own >= 0) & (own < EXPERTS)
        if FIRST_STEP < 2:
            rank = tl.atomic_add(counts + own * COUNT_STRIDE, 1, is_routed, sem="relaxed")
            tl.store(ranks + pair, rank, is_routed)
            tl.debug_barrier()
    if LAST_STEP == 2:
        count = tl.load(counts + experts * COUNT_STRIDE, volatile=True)
        end = tl.cumsum(count)
        start = end - count
        place = tl.gather(start, tl.where(is_routed, own, 0), 0) + tl.load(ranks + pair, is_routed, other=0)
        tl.store(order + place, pair, is_routed)
        # The last expert also takes the slots of any ids that are out of range.
        first = start // ROWS + experts
        last = tl.where(experts < EXPERTS, tl.where(experts == EXPERTS - 1, pairs, end) // ROWS + experts, -1)
        field = tl.arange(0, 4)[None, :]
        entry = tl.where(field == 0, experts[:, None], tl.where(field == 1, start[:, None], end[:, None]))
        for turn in range(tl.program_id(0), tl.max(last - first) + 1, tl.num_programs(0)):
            tl.store(slots + 4 * (first + turn)[:, None] + field, entry, (first + turn <= last)[:, None])


@triton.jit(do_not_specialize=["rows"])
def triton_moe_quantize(
    source: tl.tensor, rounded: tl.tensor, scales: tl.tensor, rows: tl.tensor,
    WIDTH: tl.constexpr, GROUP: tl.constexpr, LARGEST: tl.constexpr, RUNS: tl.constexpr, BLOCK: tl.constexpr,
    CHAINED: tl.constexpr,
) -> None:  # fmt: skip
    """Each run of GROUP values in a row gets a scale that takes its peak to LARGEST."""
    follow(CHAINED)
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
    CHAINED: tl.constexpr,
) -> None:  # fmt: skip
    follow(CHAINED)
    blocks: tl.constexpr = (WIDTH + BLOCK - 1) // BLOCK
    token = (tl.program_id(0) // blocks).to(tl.int64)
    column = tl.program_id(0) % blocks * BLOCK + tl.arange(0, BLOCK)
    total = tl.zeros((BLOCK,), tl.float32)
    for slot in tl.range(TOPK, loop_unroll_factor=min(TOPK, 16)):
        pair = token * TOPK + slot
        expert, row = tl.load(ids + pair), tl.load(by_pair + pair * WIDTH + column, mask=column < WIDTH)
        total += tl.where((expert >= 0) & (expert < EXPERTS), row.to(tl.float32), 0.0)
    tl.store(out + token * WIDTH + column, total.to(out.dtype.element_ty), mask=column < WIDTH)
