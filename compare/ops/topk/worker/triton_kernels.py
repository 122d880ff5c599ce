"""Our top-k for rows that fit in a program's registers, and by groups for longer ones. Worker side.

Cut a row into groups: its k best values lie in the k groups with the best maxima, whatever the data. So one pass
finds the maxima, and two small selections follow, among the maxima and then among the chosen groups' values.
"""

import triton
import triton.language as tl

from compare.ops.topk.worker.triton_selection import (
    TOP_KEY,
    keep_best,
    load_keys,
    store_result,
    store_slots,
    to_float,
    to_key,
    widened,
)
from compare.triton_kernels.chaining import follow


@triton.jit
def _larger_of_pairs(values: tl.tensor) -> tl.tensor:
    """NaN wins, which `tl.max` cannot be asked for."""
    left, right = tl.split(tl.reshape(values, [values.shape[0], values.shape[1] // 2, 2]))
    return tl.maximum(left, right, propagate_nan=tl.PropagateNan.ALL)


@triton.jit
def _store_maxima(
    row: tl.tensor, maxima: tl.tensor, start: tl.tensor, cols: tl.tensor, LARGEST: tl.constexpr,
    GROUP: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    """The best value of each group in row[start : start + BLOCK], in fp32."""
    groups = start // GROUP + tl.arange(0, BLOCK // GROUP)
    places = groups[:, None] * GROUP + tl.arange(0, GROUP)[None, :]
    values = widened(tl.load(row + places, places < cols, other=float("-inf") if LARGEST else float("nan")))
    if LARGEST:
        # A key costs four instructions, so a thread first reduces the four values that it loaded together.
        best = to_float(tl.max(to_key(_larger_of_pairs(_larger_of_pairs(values)), True), axis=1))
    else:
        best = to_float(~tl.max(to_key(values, False), axis=1))
    tl.store(maxima + groups, best, groups * GROUP < cols)


@triton.jit
def _select_in_row(
    row: tl.tensor, slots: tl.tensor, cols: tl.tensor, k: tl.tensor, LARGEST: tl.constexpr,
    SIZE: tl.constexpr,
) -> None:  # fmt: skip
    places = tl.arange(0, SIZE)
    keys = load_keys(row + places, places < cols, LARGEST)
    low = tl.min(tl.where(places < cols, keys, TOP_KEY))
    store_slots(slots, keep_best(keys, k, low, tl.full((), 0, tl.int32) + cols)[0])


@triton.jit
def _select_in_groups(
    row: tl.tensor, maxima: tl.tensor, chosen: tl.tensor, slots: tl.tensor, cols: tl.tensor, k: tl.tensor,
    LARGEST: tl.constexpr, GROUP: tl.constexpr, K: tl.constexpr, INDEX: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """Returns places in the row."""
    ranks = tl.arange(0, K)
    wanted = ranks < k
    groups = tl.load(chosen + ranks, wanted, other=0).to(INDEX)
    # Each chosen group has a value that reaches the least of their maxima, and seldom a second.
    low = tl.min(tl.where(wanted, to_key(tl.load(maxima + groups), LARGEST), TOP_KEY))
    places = groups[:, None] * GROUP + tl.arange(0, GROUP)[None, :]
    keys = tl.reshape(load_keys(row + places, wanted[:, None] & (places < cols), LARGEST), [K * GROUP])
    store_slots(slots, keep_best(keys, k, low, tl.sum((keys >= low).to(tl.int32)))[0])
    found = tl.load(slots + ranks, wanted, other=0)
    return tl.load(chosen + found // GROUP).to(INDEX) * GROUP + found % GROUP


@triton.jit(do_not_specialize=["k"])
def triton_topk_short(
    x: tl.tensor, values: tl.tensor, indices: tl.tensor, slots: tl.tensor, stride: tl.tensor, cols: tl.tensor,
    k: tl.tensor, LARGEST: tl.constexpr, SIZE: tl.constexpr, K: tl.constexpr, CHAINED: tl.constexpr,
) -> None:  # fmt: skip
    """One program for each row, which fits in its registers."""
    follow(CHAINED)
    number = tl.program_id(0).to(tl.int64)
    row, slots = x + number * stride, slots + number * k
    _select_in_row(row, slots, cols, k, LARGEST, SIZE)
    ranks = tl.arange(0, K)
    store_result(row, values + number * k, indices + number * k, tl.load(slots + ranks, ranks < k), k)


@triton.jit(do_not_specialize=["k"])
def triton_topk_grouped(
    x: tl.tensor, values: tl.tensor, indices: tl.tensor, maxima: tl.tensor, slots: tl.tensor,
    stride: tl.tensor, cols: tl.tensor, groups: tl.tensor, k: tl.tensor, LARGEST: tl.constexpr,
    GROUP: tl.constexpr, SIZE: tl.constexpr, K: tl.constexpr, BLOCK: tl.constexpr, CHAINED: tl.constexpr,
) -> None:  # fmt: skip
    """One program for each row does all three steps, so that some rows are read while others are selected."""
    follow(CHAINED)
    number = tl.program_id(0).to(tl.int64)
    row, maxima, chosen = x + number * stride, maxima + number * groups, slots + number * 2 * k
    start = 0
    while start < cols:
        _store_maxima(row, maxima, tl.multiple_of(start, BLOCK), cols, LARGEST, GROUP, BLOCK)
        start += BLOCK
    tl.debug_barrier()
    _select_in_row(maxima, chosen, groups, k, LARGEST, SIZE)
    places = _select_in_groups(row, maxima, chosen, chosen + k, cols, k, LARGEST, GROUP, K, tl.int32)
    store_result(row, values + number * k, indices + number * k, places, k)


@triton.jit
def triton_topk_maxima(
    x: tl.tensor, maxima: tl.tensor, stride: tl.tensor, cols: tl.tensor, groups: tl.tensor,
    LARGEST: tl.constexpr, GROUP: tl.constexpr, BLOCK: tl.constexpr, INDEX: tl.constexpr, CHAINED: tl.constexpr,
) -> None:  # fmt: skip
    """One program for each block of each row, so that a single row can fill the GPU."""
    follow(CHAINED)
    program, blocks = tl.program_id(0), tl.cdiv(cols, BLOCK)
    number, start = (program // blocks).to(tl.int64), (program % blocks).to(INDEX) * BLOCK
    _store_maxima(x + number * stride, maxima + number * groups, start, cols, LARGEST, GROUP, BLOCK)


@triton.jit(do_not_specialize=["k"])
def triton_topk_refine(
    x: tl.tensor, values: tl.tensor, indices: tl.tensor, maxima: tl.tensor, chosen: tl.tensor,
    slots: tl.tensor, stride: tl.tensor, cols: tl.tensor, groups: tl.tensor, k: tl.tensor,
    LARGEST: tl.constexpr, GROUP: tl.constexpr, K: tl.constexpr, INDEX: tl.constexpr, CHAINED: tl.constexpr,
) -> None:  # fmt: skip
    """From the k best groups of each row to its k best values."""
    follow(CHAINED)
    number = tl.program_id(0).to(tl.int64)
    row, maxima, chosen = x + number * stride, maxima + number * groups, chosen + number * k
    places = _select_in_groups(row, maxima, chosen, slots + number * k, cols, k, LARGEST, GROUP, K, INDEX)
    store_result(row, values + number * k, indices + number * k, places, k)
