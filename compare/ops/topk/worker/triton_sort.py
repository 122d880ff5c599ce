"""Puts each row's top-k in order, with a bitonic network. Worker side.

`tl.sort` exchanges most often across the lowest bits of a place, which part threads. Here those exchanges are between
one thread's registers, and the rarest are between warps.
"""

import triton
import triton.language as tl

from compare.ops.topk.worker.triton_selection import load_keys
from compare.triton_kernels.chaining import follow


@triton.jit
def _bit_of_place(BIT: tl.constexpr, BITS: tl.constexpr) -> tl.tensor:
    return tl.reshape(tl.arange(0, 2), [1] * (BITS - 1 - BIT) + [2] + [1] * BIT)


@triton.jit
def _transposed(items: tl.tensor, ROWS: tl.constexpr) -> tl.tensor:
    """Between threads that hold neighbours and threads that interleave. No value leaves its register."""
    return tl.reshape(tl.reshape(items, [ROWS, items.shape[0] // ROWS]).T, items.shape)


@triton.jit
def _ascending(items: tl.tensor, BITS: tl.constexpr, OWN: tl.constexpr) -> tl.tensor:
    """A thread holds OWN neighbours."""
    cube = tl.reshape(items, [2] * BITS)
    for level in tl.static_range(1, BITS + 1):
        # Runs that should descend are inverted, so that every exchange goes the same way.
        inverted = _bit_of_place(level, BITS) if level < BITS else 0
        cube ^= -(inverted ^ _bit_of_place(level - 1, BITS) if level > 1 else inverted)
        for bit in tl.static_range(level - 1, -1, -1):
            is_upper = _bit_of_place(bit, BITS) == 1
            if 1 << bit < OWN:
                greater, lesser = (
                    tl.max(cube, BITS - 1 - bit, keep_dims=True),
                    tl.min(cube, BITS - 1 - bit, keep_dims=True),
                )
            else:
                other = cube ^ tl.xor_sum(cube, BITS - 1 - bit, keep_dims=True)
                greater, lesser = tl.maximum(cube, other), tl.minimum(cube, other)
            cube = tl.where(is_upper, greater, lesser)
    return tl.reshape(cube, items.shape)


@triton.jit(do_not_specialize=["k"])
def triton_topk_sort(
    values: tl.tensor, indices: tl.tensor, k: tl.tensor, LARGEST: tl.constexpr, BITS: tl.constexpr,
    THREADS: tl.constexpr, CHAINED: tl.constexpr,
) -> None:  # fmt: skip
    """In place, and equal values keep their order.

    A key and its place do not fit in 32 bits, but two such sorts are quicker than one of 64: by low bits, then by high.
    """
    follow(CHAINED)
    K: tl.constexpr = 1 << BITS
    OWN: tl.constexpr = K // THREADS
    offset = tl.program_id(0).to(tl.int64) * k
    values, indices, places = values + offset, indices + offset, tl.arange(0, K)
    wanted = places < k
    keys = ~load_keys(values + places, wanted, LARGEST)
    by_low = _ascending(_transposed((keys & K - 1) << BITS | places, OWN), BITS, OWN) & K - 1
    by_high = _ascending(tl.gather(keys, by_low, 0) & -K | places, BITS, OWN) & K - 1
    # Interleaved, the threads write to different banks of the shared memory.
    order = tl.gather(_transposed(by_low, THREADS), by_high % OWN * THREADS + by_high // OWN, 0)
    for column in tl.static_range(2):
        result = (values, indices)[column] + places
        tl.store(result, tl.gather(tl.load(result, wanted), order, 0), wanted)
