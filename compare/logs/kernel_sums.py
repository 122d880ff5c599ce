"""Adds up the entries that one kernel has for different places or inferences."""

from collections.abc import Iterable

from compare.records import Kernel


def add_up(kernels: Iterable[Kernel], by_shape: bool = False, share: float = 1.0) -> list[Kernel]:
    """One for each name, category and provider. A shape or count of calls stays only if all entries give it."""
    sums: dict[tuple[object, ...], Kernel] = {}
    for kernel in kernels:
        name = kernel.name, kernel.category, kernel.provider
        if (total := sums.get(key := (name, by_shape and kernel.shape))) is None:
            total = sums[key] = Kernel(*name, 0.0, 0.0, shape=kernel.shape)
        total.time_ms += kernel.time_ms * share
        total.calls = (
            None if total.calls is None or kernel.calls is None else total.calls + kernel.calls * share
        )
        if total.shape != kernel.shape:
            total.shape = ""
    return list(sums.values())
