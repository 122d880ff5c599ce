"""Shows the judge an op's whole output, a block at a time, so that a reference of any size fits. Worker side."""

import math
from collections.abc import Callable, Iterator, Sequence

from compare.ops.worker.arrays import Array, Arrays
from compare.worker.judge import judge, merged
from compare.worker.runner import Check


def against_reference(
    arrays: Arrays,
    output: Array,
    reference: Callable[[slice, slice], Array],
    floor: float,
    least_rms: float = 0.0,
    row_cost: int = 0,
) -> Check:
    """`output` is [stack, rows, columns], and `reference` computes a block of its first two axes.

    `row_cost` is how many values the reference holds for each row, if that is more than the row itself.
    """
    stack, rows, columns = output.shape
    checks = []
    for matrices, part in _blocks(stack, rows, arrays.block_values // max(columns, row_cost)):
        wanted = reference(matrices, part).reshape(-1, columns)
        given = arrays.like(output[matrices, part], wanted).reshape(-1, columns)
        checks.append(judge(given, wanted, floor, least_rms, matrices.start * rows + part.start))
    return merged(checks)


def _blocks(stack: int, rows: int, rows_at_once: int) -> Iterator[tuple[slice, slice]]:
    step = max(rows_at_once, 1)
    matrices = max(step // rows, 1)
    for first in range(0, stack, matrices):
        for start in range(0, rows, step):
            yield slice(first, first + matrices), slice(start, min(start + step, rows))


def unlike(arrays: Arrays, outputs: Sequence[Array], wanted: Sequence[Array]) -> Check | None:
    """The fault of returned outputs whose shapes or kinds of number are not those wanted."""
    for output in outputs:
        if not isinstance(output, type(wanted[0])):
            return Check(fault=f"it returned {type(output).__name__}, not {type(wanted[0]).__name__}")
        if (device := getattr(output, "device", None)) != getattr(wanted[0], "device", None):
            return Check(fault=f"its output is on {device}, and its inputs are not")
    shapes, right = ([tuple(each.shape) for each in both] for both in (outputs, wanted))
    if shapes != right:
        given, due = (" and ".join(map(str, both)) for both in (shapes, right))
        return Check(fault=f"its output has the shape {given}, not {due}")
    for output, other in zip(outputs, wanted, strict=True):
        if arrays.is_float(output) != arrays.is_float(other):
            return Check(fault=f"its output is {output.dtype}, not {other.dtype}")
    return None


def unwritten(arrays: Arrays, output: Array) -> Check | None:
    """The fault of an output that still holds poison."""
    count, total = arrays.count_poisoned(output), math.prod(output.shape)
    if not count:
        return None
    return Check(fault=f"{count:,} of its {total:,} outputs were never written, or are not finite")
