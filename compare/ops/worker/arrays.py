"""Seeded operands for ops, in enough copies to outgrow the cache. Worker side.

A sweep has hundreds of cases, so operands are not made for each one: they are views of a few long-lived pools
of random numbers. Views of one role share memory, in all the back ends of a worker.
"""

import contextlib
import math
import zlib
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from compare.errors import Unsupported
from compare.ops.problem import ITEM_BYTES

Array = Any  # a numpy array or a torch tensor

HALVES = ("fp16", "bf16")
INT8_LIMIT = 127
POISON_INT = -(2**31) + 1

_ALIGN_ITEMS = 256  # libraries choose slower kernels for operands that are less aligned than an allocation
_NUMPY_TYPES = {"fp32": np.float32, "fp16": np.float16, "int8": np.int8, "uint8": np.uint8, "int32": np.int32}
_USUAL_CACHE_BYTES = 32 << 20
# Drawing a whole pool takes seconds, so its values repeat. A prime, which no stride or tile falls in step with.
_PERIOD = 1_048_573


class Arrays:
    """Arrays in numpy, on the CPU. Floats are uniform in [-1, 1): zeros would draw less power than real data."""

    max_copies = 2048
    block_values = 1 << 22  # of a reference, at a time

    def __init__(self) -> None:
        self.cache_bytes = cpu_cache_bytes()
        self._pools: dict[tuple[str, str], Array] = {}

    def copies_for(self, call_bytes: int) -> int:
        """Enough that twice the cache's size passes between two visits to one copy, up to `max_copies`."""
        return min(math.ceil(2 * self.cache_bytes / call_bytes), self.max_copies)

    def rotated(self, role: str, dtype: str, shape: Sequence[int], copies: int, gain: int = 1) -> Array:
        """[copies, *shape], each copy contiguous. `uint8` holds the `int8` values plus 128. A role has one gain."""
        size = math.prod(shape)
        stride = -(-size // _ALIGN_ITEMS) * _ALIGN_ITEMS
        key, needed = (role, dtype), copies * stride
        if len(self._pools.get(key, ())) < needed:
            self._pools.pop(key, None)  # first, so that its memory can be used again
            count = max(needed, 2 * self.cache_bytes // ITEM_BYTES[dtype])
            self._pools[key] = self.random(count, dtype, zlib.crc32(role.encode()))
            if gain != 1:
                self._pools[key] *= gain
        return self._pools[key][:needed].reshape(copies, stride)[:, :size].reshape(copies, *shape)

    def random(self, count: int, dtype: str, seed: int) -> Array:
        if dtype not in _NUMPY_TYPES:
            raise Unsupported(f"numpy has no {dtype}")
        generator = np.random.default_rng(seed)
        # Aligned as a runtime's own allocator would do it; numpy promises only 16 bytes.
        spare = np.empty(count + _ALIGN_ITEMS, _NUMPY_TYPES[dtype])
        start = -spare.ctypes.data % 64 // spare.itemsize
        values = spare[start : start + count]
        uniform = 2 * generator.random(min(count, _PERIOD), np.float32) - 1
        drawn = np.rint(INT8_LIMIT * uniform) + 128 * (dtype == "uint8") if "int" in dtype else uniform
        drawn = drawn.astype(values.dtype)
        for block in np.split(values, range(_PERIOD, count, _PERIOD)):
            block[:] = drawn[: len(block)]
        return values

    def from_numpy(self, values: np.ndarray, dtype: str | None = None) -> Array:
        return values.astype(_NUMPY_TYPES[dtype]) if dtype else values

    def wide(self, array: Array, precision: str = "fp32") -> Array:
        """In a type that is exact beside `precision`: fp32 for floats of 16 bits, and else fp64."""
        return array.astype(np.float32 if precision in HALVES else np.float64)

    def like(self, array: Array, other: Array) -> Array:
        """In the other's type."""
        return array.astype(other.dtype, copy=False)

    def is_float(self, array: Array) -> bool:
        return array.dtype.kind == "f"

    def gelu(self, array: Array, tanh_form: bool = False) -> Array:
        if tanh_form:
            return array * (1 + np.tanh(math.sqrt(2 / math.pi) * (array + 0.044715 * array**3))) / 2
        knots, shares = _normal_distribution()
        return array * self.like(np.interp(array, knots, shares), array)

    def poison(self, output: Array) -> None:
        """Fill with what no right answer holds, so that an element that is never written shows."""
        output[...] = np.nan if output.dtype.kind == "f" else POISON_INT

    def count_poisoned(self, output: Array) -> int:
        """Infinities count too."""
        return int((~np.isfinite(output) if output.dtype.kind == "f" else output == POISON_INT).sum())


@cache
def _normal_distribution() -> tuple[np.ndarray, np.ndarray]:
    """numpy has no erf, and Python's is slow. Between these knots a straight line errs by under 1e-8."""
    knots = np.linspace(-8, 8, 1 << 15)
    return knots, np.array([math.erfc(-knot / math.sqrt(2)) / 2 for knot in knots.tolist()])


@cache
def numpy_arrays() -> Arrays:
    return Arrays()


def cpu_cache_bytes() -> int:
    """All the last-level caches together."""
    caches: dict[tuple[int, str], int] = {}
    for index in Path("/sys/devices/system/cpu").glob("cpu[0-9]*/cache/index[2-9]"):
        with contextlib.suppress(OSError, ValueError):
            level, sharers, size = ((index / n).read_text() for n in ("level", "shared_cpu_list", "size"))
            caches[int(level), sharers] = int(size.strip().removesuffix("K")) << 10
    last = max((level for level, _ in caches), default=0)
    return sum(size for (level, _), size in caches.items() if level == last) or _USUAL_CACHE_BYTES
