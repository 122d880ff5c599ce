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
def _ascending(items: tl.tensor, BITS: tl.constexpr, OWN: tl.constexpr) -> tl.tensor:
    """A thread holds OWN neighbours."""
    cube = tl.reshape(items, [2] * BITS)
    for level in tl.static_range(1, BITS + 1):
        # Runs that should descend are inverted, so that every exchange goes the same way.
        if level < BITS:
            cube ^= -_bit_of_place(level, BITS).to(cube.dtype)
        for bit in tl.static_range(level - 1, -1, -1):
            both = tl.xor_sum(cube, BITS - 1 - bit, keep_dims=True)
            is_upper = _bit_of_place(bit, BITS) == 1
            if 1 << bit < OWN:  # one comparison serves the pair
                lesser = tl.min(cube, BITS - 1 - bit, keep_dims=True)
                cube = tl.where(is_upper, both ^ lesser, lesser)
            else:
                cube = tl.where((cube > cube ^ both) != is_upper, cube ^ both, cube)
        if level < BITS:
            cube ^= -_bit_of_place(level, BITS).to(cube.dtype)
    return tl.reshape(cube, items.shape)


@triton.jit(do_not_specialize=["k"])
def triton_topk_sort(
    values: tl.tensor, indices: tl.tensor, k: tl.tensor, LARGEST: tl.constexpr, BITS: tl.constexpr,
    THREADS: tl.constexpr, CHAINED: tl.constexpr,
) -> None:  # fmt: skip
    """In place. Equal values keep their order."""
    follow(CHAINED)
    K: tl.constexpr = 1 << BITS
    offset = tl.program_id(0).to(tl.int64) * k
    values, indices, ranks = values + offset, indices + offset, tl.arange(0, K)
    wanted = ranks < k
    items = (~load_keys(values + ranks, wanted, LARGEST)).to(tl.int64) << 32 | ranks
    by_thread = tl.reshape(tl.reshape(items, [K // THREADS, THREADS]).T, [K])
    order = _ascending(by_thread, BITS, K // THREADS).to(tl.int32)
    sorted_values, sorted_indices = tl.load(values + order, wanted), tl.load(indices + order, wanted)
    tl.debug_barrier()
    tl.store(values + ranks, sorted_values, wanted)
    tl.store(indices + ranks, sorted_indices, wanted)
