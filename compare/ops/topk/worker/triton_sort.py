"""Puts each row's top-k in order, with a bitonic network. Worker side.

`tl.sort` exchanges most often across the lowest bits of a place, which part threads. Here those exchanges are between
one thread's registers, and the rarest are between warps.
"""

import triton
import triton.language as tl

from compare.ops.topk.worker.triton_selection import load_keys
from compare.triton_kernels.chaining import follow

_WARP = tl.constexpr(32)


@triton.jit
def _bit_of_place(BIT: tl.constexpr, BITS: tl.constexpr) -> tl.tensor:
    return tl.reshape(tl.arange(0, 2), [1] * (BITS - 1 - BIT) + [2] + [1] * BIT)


@triton.jit
def _transposed(items: tl.tensor, ROWS: tl.constexpr) -> tl.tensor:
    """Between threads that hold neighbours and threads that interleave. No value leaves its register."""
    return tl.reshape(tl.reshape(items, [ROWS, items.shape[0] // ROWS]).T, items.shape)


@triton.jit
def _partners(cube: tl.tensor, BIT: tl.constexpr, OWN: tl.constexpr) -> tl.tensor:
    """What other threads hold at the places that differ in this bit."""
    if 1 << BIT < OWN * _WARP:
        others = cube ^ tl.xor_sum(cube, len(cube.shape) - 1 - BIT, keep_dims=True)
    else:  # interleaved, the threads use different banks of the shared memory
        items = _transposed(tl.reshape(cube, [cube.numel]), cube.numel // OWN)
        items = tl.gather(items, tl.arange(0, items.shape[0]) ^ (1 << BIT) // OWN, 0)
        others = tl.reshape(_transposed(items, OWN), cube.shape)
    return others


@triton.jit
def _ascending(items: tl.tensor, BITS: tl.constexpr, OWN: tl.constexpr) -> tl.tensor:
    """A thread ends with OWN neighbours."""
    cube = tl.reshape(_transposed(items, OWN), [2] * BITS)
    for level in tl.static_range(1, BITS + 1):
        # Runs that should descend are inverted, so that every exchange goes the same way.
        inverted = _bit_of_place(level, BITS) if level < BITS else 0
        cube ^= -(inverted ^ _bit_of_place(level - 1, BITS) if level > 1 else inverted)
        for bit in tl.static_range(level - 1, -1, -1):
            if 1 << bit < OWN:
                greater = tl.max(cube, BITS - 1 - bit, keep_dims=True)
                lesser = tl.min(cube, BITS - 1 - bit, keep_dims=True)
            else:
                others = _partners(cube, bit, OWN)
                greater, lesser = tl.maximum(cube, others), tl.minimum(cube, others)
            cube = tl.where(_bit_of_place(bit, BITS) == 1, greater, lesser)
    return tl.reshape(cube, items.shape)


@triton.jit(do_not_specialize=["k", "step"])
def triton_topk_sort(
    values: tl.tensor, indices: tl.tensor, k: tl.tensor, step: tl.tensor, LARGEST: tl.constexpr, BITS: tl.constexpr,
    THREADS: tl.constexpr, CHAINED: tl.constexpr,
) -> None:  # fmt: skip
    """In place and stable: by the keys' low BITS in step 0, and by all the others in step 1.

    A key and its place do not fit in 32 bits, but two such sorts are quicker than one of 64.
    """
    follow(CHAINED)
    K: tl.constexpr = 1 << BITS
    offset = tl.program_id(0).to(tl.int64) * k
    values, indices, places = values + offset, indices + offset, tl.arange(0, K)
    wanted = places < k
    keys = ~load_keys(values + places, wanted, LARGEST)
    digits = tl.where(step == 0, (keys & K - 1) << BITS, keys & -K)
    order = _ascending(digits | places, BITS, K // THREADS) & K - 1
    for column in tl.static_range(2):
        result = (values, indices)[column] + places
        tl.store(result, tl.gather(tl.load(result, wanted), order, 0), wanted)
