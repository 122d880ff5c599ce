"""Our top-k for a large k on long rows: a filter in front of one selection. Worker side.

A sample of the row gives a threshold that a few more than k values should reach. One pass flags them, and the
selection is among copies of those. The sample only guides the work. If too many pass, the best k so far raise the
threshold for the rest of the row; if too few do, the row is read again under a lower one.
"""

import triton
import triton.language as tl

from compare.ops.topk.worker.triton_selection import (
    NO_KEY,
    TOP_KEY,
    count_bits,
    keep_best,
    load_keys,
    store_slots,
    threshold,
    to_float,
    widened,
)
from compare.triton_kernels.chaining import follow

_RUN = tl.constexpr(16)  # neighbours that are sampled together, as memory gives no fewer at a time


@triton.jit
def _plain_condition(holds: tl.tensor, disable_licm: tl.constexpr) -> tl.tensor:
    return holds


# The interpreter takes any `tl.condition` for true, and Triton 3.4 has none.
_condition = (
    _plain_condition if triton.knobs.runtime.interpret else getattr(tl, "condition", _plain_condition)
)


@triton.jit
def _sampled_threshold(
    row: tl.tensor, cols: tl.tensor, rank: tl.tensor, LARGEST: tl.constexpr, SAMPLE: tl.constexpr
) -> tl.tensor:
    low = tl.full((), NO_KEY, tl.int32)
    if rank < SAMPLE:
        RUNS: tl.constexpr = SAMPLE // _RUN
        starts = tl.arange(0, RUNS) * (cols // SAMPLE) * _RUN
        keys = tl.reshape(
            load_keys(row + starts[:, None] + tl.arange(0, _RUN)[None, :], True, LARGEST), [SAMPLE]
        )
        low = threshold(keys, rank, rank + rank // 8, tl.min(keys), tl.full((), SAMPLE, tl.int32))[0]
    return low


@triton.jit
def _store_flags(
    row: tl.tensor, flags: tl.tensor, start: tl.tensor, cols: tl.tensor, least: tl.tensor, LARGEST: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    """A bit for each value of row[start : start + BLOCK]. A `least` that is no number lets all through."""
    words, bits = tl.arange(0, BLOCK // 32), tl.arange(0, 32)[None, :]
    places = start + words[:, None] * 32 + bits
    values = widened(tl.load(row + places, places < cols))
    if LARGEST:
        passes = ~(values < to_float(least))
    else:  # NaN is the worst, and must not pass for being incomparable
        most = tl.broadcast_to(to_float(~least), values.shape)
        passes = (values <= most) | (most != most)
    tl.store(flags + words, tl.sum(tl.where(passes, 1 << bits, 0), axis=1))


@triton.jit
def _bits_below(count: tl.tensor) -> tl.tensor:
    return tl.where(count >= 32, -1, (1 << tl.minimum(tl.maximum(count, 0), 31)) - 1)


@triton.jit
def _list_flagged(
    flags: tl.tensor, listed: tl.tensor, count: tl.tensor, start: tl.tensor, cursor: tl.tensor, cols: tl.tensor,
    STRETCH: tl.constexpr, SIZE: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """Appends the flagged places from `cursor` on, as far as SIZE allows. Returns the length with all of them."""
    # Told that they are no neighbours, the compiler loads the words into the threads that store their places.
    numbers = tl.max_contiguous(tl.arange(0, STRETCH // 32), 1)
    firsts = start + numbers * 32
    words = tl.load(flags + numbers) & _bits_below(cols - firsts) & ~_bits_below(cursor - firsts)
    counts = count_bits(words.to(tl.uint32))
    ends = count + tl.cumsum(counts)
    slot = ends - counts
    turns = tl.max(counts)
    while turns > 0:
        place = firsts + count_bits((~words & (words - 1)).to(tl.uint32))
        tl.store(listed + slot, place, (words != 0) & (slot < SIZE))
        words, slot, turns = words & (words - 1), slot + 1, turns - 1
    return tl.max(ends)


@triton.jit
def _copy_listed(
    row: tl.tensor,
    listed: tl.tensor,
    copies: tl.tensor,
    first: tl.tensor,
    end: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    """While the cache still holds them. From memory, each value would cost as much as its 15 neighbours too."""
    while first < end:
        slots = first + tl.arange(0, BLOCK)
        is_new = slots < end
        tl.store(copies + slots, tl.load(row + tl.load(listed + slots, is_new), is_new), is_new)
        first += BLOCK


@triton.jit
def _best_listed(
    listed: tl.tensor, copies: tl.tensor, count: tl.tensor, k: tl.tensor, LARGEST: tl.constexpr, SIZE: tl.constexpr,
    K: tl.constexpr,
) -> tuple:  # fmt: skip
    """The places and values of the best k, and a key that they all reach."""
    held, ranks, slots = tl.arange(0, SIZE), tl.arange(0, K), listed + SIZE
    # Whole runs, as a mask that parts neighbours would have them loaded one by one.
    keys = load_keys(copies + held, held < tl.cdiv(count, _RUN) * _RUN, LARGEST)
    low = tl.min(tl.where(held < count, keys, TOP_KEY))
    kept, low = keep_best(tl.where(held < count, keys, NO_KEY), k, low, count)
    store_slots(slots, kept)
    found = tl.load(slots + ranks, ranks < k, other=0)
    return tl.load(listed + found), tl.load(copies + found), low


@triton.jit
def _store_best(indices: tl.tensor, values: tl.tensor, best: tl.tuple, k: tl.tensor) -> None:
    ranks = tl.arange(0, best[0].shape[0])
    tl.store(indices + ranks, best[0], ranks < k)
    tl.store(values + ranks, best[1], ranks < k)


@triton.jit(do_not_specialize=["k", "rank"])
def triton_topk_filtered(
    x: tl.tensor, values: tl.tensor, indices: tl.tensor, scratch: tl.tensor, copies: tl.tensor, counts: tl.tensor,
    stride: tl.tensor, cols: tl.tensor, k: tl.tensor, rank: tl.tensor, LARGEST: tl.constexpr, SAMPLE: tl.constexpr,
    SIZE: tl.constexpr, K: tl.constexpr, BLOCK: tl.constexpr, STRETCH: tl.constexpr, CHAINED: tl.constexpr,
) -> None:  # fmt: skip
    """One program for each row. `rank` is that of the threshold in the sample, and SIZE is at least 2 * K.

    Given `counts`, it leaves the last selection to `triton_topk_listed`.
    """
    follow(CHAINED)
    number = tl.program_id(0).to(tl.int64)
    row, listed = x + number * stride, scratch + number * (SIZE + K + STRETCH // 32)
    flags, copies = listed + SIZE + K, copies + number * SIZE
    COPIED: tl.constexpr = SIZE if counts is None else BLOCK // 16
    cursor, count, least = 0, 0, 0
    # What the compiler would hoist out of these loops takes more registers than the work itself.
    while _condition(cursor < cols, disable_licm=True):
        if cursor == 0:
            least = _sampled_threshold(row, cols, rank, LARGEST, SAMPLE)
        while _condition((cursor < cols) & (count < SIZE), disable_licm=True):
            start, done = cursor // BLOCK * BLOCK, 0
            while (done < STRETCH) & (start + done < cols):
                first = tl.multiple_of(start + done, BLOCK)
                _store_flags(row, flags + done // 32, first, cols, least, LARGEST, BLOCK)
                done += BLOCK
            tl.debug_barrier()
            before, count = count, _list_flagged(flags, listed, count, start, cursor, cols, STRETCH, SIZE)
            tl.debug_barrier()
            _copy_listed(row, listed, copies, before, tl.minimum(count, SIZE), COPIED)
            cursor = start + STRETCH
        if count > SIZE:
            cursor, count = tl.load(listed + SIZE - 1) + 1, SIZE
        tl.debug_barrier()
        if count < k:
            cursor, count, rank = 0, 0, 4 * rank
        elif counts is None or cursor < cols:
            best = _best_listed(listed, copies, count, k, LARGEST, SIZE, K)
            tl.debug_barrier()
            if counts is not None or cursor < cols:
                _store_best(listed, copies, best, k)
                count, least = k, best[2] + 1  # a later value loses a tie
            else:
                _store_best(indices + number * k, values + number * k, best, k)
    if counts is not None:
        tl.store(counts + number, count)


@triton.jit(do_not_specialize=["k"])
def triton_topk_listed(
    values: tl.tensor, indices: tl.tensor, scratch: tl.tensor, copies: tl.tensor, counts: tl.tensor, k: tl.tensor,
    LARGEST: tl.constexpr, SIZE: tl.constexpr, K: tl.constexpr, STRETCH: tl.constexpr, CHAINED: tl.constexpr,
) -> None:  # fmt: skip
    """A selection wants few warps with many registers, and the filter the opposite."""
    follow(CHAINED)
    number = (tl.num_programs(0) - 1 - tl.program_id(0)).to(tl.int64)  # the cache holds the last rows
    listed = scratch + number * (SIZE + K + STRETCH // 32)
    best = _best_listed(listed, copies + number * SIZE, tl.load(counts + number), k, LARGEST, SIZE, K)
    _store_best(indices + number * k, values + number * k, best, k)
