"""Seeded rows to select from, and the right answer for them. Worker side."""

import copy
from collections.abc import Callable
from functools import lru_cache
from typing import Any, Self

import numpy as np

from compare.ops.topk.problem import TopkProblem
from compare.ops.worker.arrays import Array, Arrays

TIED_VALUES = 16

_EXACT_INTEGERS = 1 << 24  # in fp32
# The bits of the least normal number, and of infinity.
_NORMAL_BITS = {"fp16": (0x0400, 0x7C00), "bf16": (0x0080, 0x7F80)}
_CHUNK_VALUES = 1 << 25  # drawing and sorting take several times the memory of their rows
_USUAL_MAX_K = 2048


def ladder(cols: int, precision: str) -> np.ndarray:
    """Ascending finite values that `precision` holds exactly, as distinct as it can make them. In fp32."""
    steps = np.arange(cols)
    if precision == "fp32":
        exact = np.minimum(steps, _EXACT_INTEGERS)
        return (exact.astype(np.float32).view(np.int32) + (steps - exact).astype(np.int32)).view(np.float32)
    # Whole numbers would collapse, so these are spread over all of the type's normal values.
    bits = np.arange(*_NORMAL_BITS[precision], dtype=np.uint32)
    positive = (
        bits.astype(np.uint16).view(np.float16) if precision == "fp16" else (bits << 16).view(np.float32)
    )
    every = np.concatenate([-positive[::-1], positive]).astype(np.float32)
    return every[steps * len(every) // cols]


class Inputs:
    """`copies` of the matrix, in numpy. Only the first is checked."""

    def __init__(self, arrays: Arrays, rows: int, cols: int, precision: str, data: str, copies: int) -> None:
        self.arrays = arrays
        self._cols = cols
        self._best: dict[bool, Array] = {}
        step = max(_CHUNK_VALUES // cols, 1)
        self._chunks = [slice(start, min(start + step, rows)) for start in range(0, rows, step)]
        self._generator = np.random.default_rng(0)
        rungs = arrays.from_numpy(ladder(cols, precision), precision)
        self.copies = [self.empty(rows, cols, rungs.dtype) for _ in range(copies)]
        for matrix in self.copies:
            for chunk in self._chunks:
                matrix[chunk] = self._draw(data, rungs, chunk.stop - chunk.start)

    def _draw(self, data: str, rungs: Array, rows: int) -> Array:
        if data == "shuffled":
            return rungs[self.permutations(rows, self._cols)]
        if data == "normal":
            return self.normal(rows, self._cols)
        if data == "ties":
            return self.integers(rows, self._cols)
        return {"ascending": rungs, "descending": self.flip(rungs), "equal": 1}[data]

    def best(self, k: int, largest: bool) -> Array:
        """The k values that each row should give, ascending. From a full sort, which no back end is."""
        if largest not in self._best or self._best[largest].shape[1] < k:
            matrix, count = (
                self.copies[0],
                min(max(k, _USUAL_MAX_K), self._cols),
            )  # one sort serves a sweep of k
            self._best[largest] = best = self.empty(len(matrix), count, matrix.dtype)
            for chunk in self._chunks:
                best[chunk] = _end(self.sort(matrix[chunk]), count, largest)
        return _end(self._best[largest], k, largest)

    def anew(self) -> Self:
        """The same rows, with no answer remembered."""
        other = copy.copy(self)
        other._best = {}
        return other

    def permutations(self, rows: int, cols: int) -> Array:
        return self._generator.permuted(np.tile(np.arange(cols), (rows, 1)), axis=1)

    def normal(self, rows: int, cols: int) -> Array:
        return self._generator.standard_normal((rows, cols), np.float32)

    def integers(self, rows: int, cols: int) -> Array:
        return self._generator.integers(TIED_VALUES, size=(rows, cols))

    def empty(self, rows: int, cols: int, dtype: Any) -> Array:
        return np.empty((rows, cols), dtype)

    def flip(self, vector: Array) -> Array:
        return vector[::-1]

    def sort(self, matrix: Array) -> Array:
        return np.sort(matrix, axis=1)

    def at(self, indices: Array) -> Array:
        return np.take_along_axis(self.copies[0], indices, axis=1)


def _end(ascending: Array, count: int, largest: bool) -> Array:
    return ascending[:, -count:] if largest else ascending[:, :count]


def shared_inputs(kind: Callable[..., Inputs], arrays: Arrays, problem: TopkProblem, copies: int) -> Inputs:
    """A sweep goes through every k and back end before it changes the matrix, so the last one is kept."""
    return _last_inputs(kind, arrays, problem.rows, problem.cols, problem.precision, problem.data, copies)


@lru_cache(maxsize=1)
def _last_inputs(
    kind: Callable[..., Inputs], arrays: Arrays, rows: int, cols: int, precision: str, data: str, copies: int
) -> Inputs:
    return kind(arrays, rows, cols, precision, data, copies)
