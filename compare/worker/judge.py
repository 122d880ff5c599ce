"""The one judge of values against their reference, in numpy or in torch. docs/checks.md gives the rules.

One norm over a whole output hides a dead row, so its parts are judged too. A part scatters more than the whole, and
so each finding is stated as the limit that it needs: the engine, which knows the limit, then has one number to test.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from compare.worker.runner import Check

Array = Any  # numpy's or torch's

# A part that errs by this much is hardly better than zeros, which no precision excuses.
LOST = 0.75
_LOST_ALLOWANCE = 1.5
# How many times the limit a part may err. A row of a few values, such as two logits, can flip in a sound model.
_ROW_ALLOWANCE, _NARROW_ROW_ALLOWANCE = 2, 5
_NARROW, _WIDE = 8, 32
_STANDS_OUT = 10  # times the error of the median slice
_TAIL = 2  # times as many slices are half lost as lost
_DEAD = 0.25  # the least error of a part that is all zeros, for it not to be one that was near zero anyway


@dataclass(frozen=True)
class Leeway:
    """For the parts that are smaller than a row."""

    slice: float = 10  # times the limit
    value: float = 15
    # One bad value among millions moves no norm. No rounding is as large as this share of a value.
    stray: float = 0.25


_IN_A_MODEL = Leeway()


@dataclass(frozen=True)
class Finding:
    needs: float  # the least limit under which it passes
    text: str


@dataclass(frozen=True)
class Errors:
    whole: float  # the norm of the difference over the norm of the reference
    parts: list[Finding]
    worst_row: int
    worst_row_error: float


def judge(output: Array, reference: Array, floor: float, least_rms: float = 0.0, first_row: int = 0) -> Check:
    """For a block of an op's output, whose usual limit is `floor`.

    `least_rms` keeps a few values that cancel from inflating the error.
    """
    rows = range(first_row, first_row + len(reference))
    # One op rounds evenly, while a model's layers amplify the errors of a few values.
    leeway = Leeway(slice=4, value=8, stray=min(_IN_A_MODEL.stray, 8 * floor))
    found = errors(output, reference, least_rms, rows, leeway=leeway)
    if not math.isfinite(found.whole):
        return Check(fault="its output is not finite")
    worst = worst_of(found.parts)
    return Check(found.whole, needs=worst.needs, finding=worst.text)


def merged(checks: Sequence[Check]) -> Check:
    """Of the blocks of one output, or the outputs of one call: the worst in each respect."""
    if faulty := [check for check in checks if check.fault]:
        return faulty[0]
    worst = max(checks, key=lambda check: check.needs)
    return Check(max(check.rel_error or 0.0 for check in checks), needs=worst.needs, finding=worst.finding)


def worst_of(findings: Iterable[Finding]) -> Finding:
    return max(findings, key=lambda finding: finding.needs, default=Finding(0.0, ""))


def errors(
    output: Array,
    reference: Array,
    least_rms: float,
    rows: Sequence[int],
    rows_may_flip: bool = False,
    leeway: Leeway = _IN_A_MODEL,
) -> Errors:
    """`rows` are the numbers by which the user knows those of the first axis."""
    if reference.ndim < 2:
        output, reference = output.reshape(-1, 1), reference.reshape(-1, 1)
    difference = output - reference
    squares = _Squares(difference, reference, output)
    count = math.prod(reference.shape)
    usual = max(float(squares.vectors[1].sum()) / count, least_rms**2) or 1.0
    whole = math.sqrt(float(squares.vectors[0].sum()) / count / usual)
    if not math.isfinite(whole):
        return Errors(whole, [], rows[0], whole)

    width = count // len(reference)
    wrong, sizes, given = squares.along(0) / width
    row_errors = np.sqrt(wrong / sizes.clip(max(np.median(sizes) / 2, usual / 64, least_rms**2)))
    worst = int(row_errors.argmax())
    needs = row_errors / _NARROW_ROW_ALLOWANCE
    if width >= _NARROW and not rows_may_flip:
        needs = row_errors / np.where(row_errors > LOST, _LOST_ALLOWANCE, _ROW_ALLOWANCE)
    parts = [Finding(float(needs.max()), f"row {rows[worst]} errs by {row_errors[worst]:.3g}")]
    if width > 1 and (dead := np.flatnonzero((given == 0) & (row_errors > _DEAD))).size:
        parts.append(Finding(1.0, f"row {rows[dead[0]]} is all zeros"))

    for axis, size in enumerate(reference.shape):
        if axis and size > 1 and count // size >= _NARROW:
            (index,), error, needed = _worst_slice(squares.along(axis) / (count // size), usual, leeway)
            parts.append(Finding(needed, f"index {index} of axis {axis} errs by {error:.3g}"))
    if reference.ndim > 2 and reference.shape[-1] >= _WIDE:
        (row, *others), error, needed = _worst_slice(squares.vectors / reference.shape[-1], usual, leeway)
        parts.append(Finding(needed, f"the vector at {[rows[row], *others]} errs by {error:.3g}"))
    # No value errs by more than its vector does in all, which spares most outputs this pass.
    if squares.vectors[0].max() > leeway.stray**2 * usual and count >= _WIDE:
        parts += _strays(difference, reference, usual, rows, leeway)
    return Errors(whole, parts, rows[worst], float(row_errors[worst]))


class _Squares:
    """Sums of the squared differences, references and outputs, in that order, on the host."""

    def __init__(self, *arrays: Array) -> None:
        by_vector, by_column = zip(*map(_sums_of_squares, arrays), strict=True)
        sums, count = _on_host([*by_vector, *by_column]), 3 * len(by_vector[0])
        self.vectors = sums[:count].reshape(3, *arrays[0].shape[:-1])
        self.columns = sums[count:].reshape(3, -1)

    def along(self, axis: int) -> np.ndarray:
        """One for each index of the axis."""
        if axis == self.vectors.ndim - 1:
            return self.columns
        return np.moveaxis(self.vectors, axis + 1, 1).reshape(3, self.vectors.shape[axis + 1], -1).sum(2)


def _sums_of_squares(array: Array) -> tuple[Array, Array]:
    """By vector and by column."""
    vectors = array.reshape(-1, array.shape[-1])
    if isinstance(vectors, np.ndarray):
        return dots(vectors, vectors), dots(vectors.T, vectors.T)
    squares = vectors * vectors
    return squares.sum(1), squares.sum(0)


def dots(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Along the last axis. The products are not stored, since fresh memory costs more than the arithmetic."""
    return np.einsum("...i,...i->...", a, b, dtype=np.float64)


def _worst_slice(means: np.ndarray, usual: float, leeway: Leeway) -> tuple[list[int], float, float]:
    """Its index, its error and the limit that it needs."""
    wrong, sizes, _ = means
    found = np.sqrt(wrong / sizes.clip(usual / 2))
    index = np.unravel_index(found.argmax(), found.shape)
    error = float(found[index])
    is_lost = error > max(LOST, _STANDS_OUT * float(np.median(found[sizes > 0])) if sizes.any() else 0)
    is_lost = is_lost and not _is_end_of_a_tail(found)
    return list(map(int, index)), error, error / (_LOST_ALLOWANCE if is_lost else leeway.slice)


def _is_end_of_a_tail(found: np.ndarray) -> bool:
    """Behind a tanh or a sigmoid, most values are saturated and exact, and a few err much. A fault leaves a gap."""
    lost, half_lost = (int((found > least).sum()) for least in (LOST, LOST / 2))
    return float(found.max()) < 2 * LOST and half_lost > _TAIL * lost


def _strays(
    difference: Array, reference: Array, usual: float, rows: Sequence[int], leeway: Leeway
) -> list[Finding]:
    """A value may err as much as those of its vector and of its column are large."""
    by_vector, by_column = _sums_of_squares(reference)
    vector = by_vector.reshape(*reference.shape[:-1], 1) / len(by_column)
    column = by_column / len(by_vector)
    shares = abs(difference) / (abs(reference) + vector.clip(usual).clip(column) ** 0.5)
    share = float(shares.max())
    if share <= leeway.stray:
        return []
    row, *others = map(int, np.unravel_index(int(shares.argmax()), tuple(shares.shape)))
    return [Finding(share / leeway.value, f"the value at {[rows[row], *others]} is far from the reference")]


def _on_host(vectors: Sequence[Array]) -> np.ndarray:
    """End to end, so that a GPU is waited for once."""
    if isinstance(vectors[0], np.ndarray):
        return np.concatenate(vectors, dtype=np.float64)
    import torch

    return torch.cat(list(vectors)).cpu().numpy().astype(np.float64)
