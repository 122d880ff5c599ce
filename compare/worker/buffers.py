"""Gives a call's inputs fresh values where they lie, and tells whether it changed them. In numpy or in torch."""

import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from compare.worker.runner import Check

Array = Any  # numpy's or torch's
Buffers = Sequence[tuple[str, Array]]  # several of one name are forms of one input


class Snapshot:
    """The values that buffers hold when it is made."""

    def __init__(self, buffers: Buffers) -> None:
        self._kept = [(name, bits, copy_of(bits)) for name, array in buffers for bits in [_bits(array)]]

    def changed(self) -> str:
        """The name of the first that holds other values now; empty if none does."""
        return next((name for name, bits, kept in self._kept if not are_same(bits, kept)), "")

    def restore(self) -> None:
        for _, bits, kept in self._kept:
            bits[...] = kept

    def write_fresh(self, seed: int = 0) -> None:
        """Each buffer gets its own values in other places, so they suit it whatever its type and range."""
        for name, bits, kept in self._kept:
            drawn = zlib.crc32(f"{name} {seed}".encode())
            if axes := [axis for axis, size in enumerate(kept.shape) if size > 1]:
                shifts = [1 + drawn % (kept.shape[axis] - 1) for axis in axes]
                is_numpy = isinstance(kept, np.ndarray)
                bits[...] = np.roll(kept, shifts, axes) if is_numpy else kept.roll(shifts, axes)


@contextmanager
def fresh_values(buffers: Buffers) -> Iterator[None]:
    """The old ones are put back, since other sides and cases may share the memory."""
    old = Snapshot(buffers)
    try:
        old.write_fresh()
        yield
    finally:
        old.restore()


def changed_inputs(before: Snapshot) -> Check | None:
    name = before.changed()
    return Check(fault=f"it changed its input {name}") if name else None


def are_same(array: Array, other: Array) -> bool:
    """Bit for bit."""
    bits, others = _bits(array), _bits(other)
    return np.array_equal(bits, others) if isinstance(bits, np.ndarray) else bits.equal(others)


def _bits(array: Array) -> Array:
    """The same memory as integers: NaN then equals itself, and PyTorch's count of a tensor's writes stays."""
    if isinstance(array, np.ndarray):
        return array.view(f"i{min(array.itemsize, 8)}")
    import torch

    return array.data.view(getattr(torch, f"int{8 * min(array.itemsize, 8)}"))


def copy_of(array: Array) -> Array:
    return array.copy() if isinstance(array, np.ndarray) else array.clone()
