"""A GEMM's operands, and the check of its output. Worker side."""

import math
from functools import lru_cache, partial

import numpy as np

from compare.ops.gemm.problem import GemmProblem
from compare.ops.worker.arrays import INT8_LIMIT, Array, Arrays
from compare.ops.worker.check import against_reference
from compare.ops.worker.operands import Operands
from compare.worker.runner import Check


class Matrices(Operands):
    """`a`, `b` and `out` have one entry for each copy: a matrix, or a stack of them if there is a batch."""

    positional = 2

    def __init__(self, arrays: Arrays, problem: GemmProblem, layout: str, copies: int) -> None:
        self._arrays = arrays
        self._problem = problem
        self._copies = copies
        self.layout = layout
        a, b = self.stored("a", problem.precision), self.stored("b", problem.precision)
        self.a = a.swapaxes(-1, -2) if layout[0] == "t" else a
        self.b = b.swapaxes(-1, -2) if layout[1] == "t" else b
        self.out = self.stored("out", problem.output_type)
        # The usual size of an output. The bias is as large, so that leaving it out shows.
        self._typical = math.sqrt(problem.k) / 3
        self.bias = self.scale = None
        generator = np.random.default_rng(0)
        if problem.has_bias:
            bias = self._typical * generator.uniform(-1, 1, problem.n)
            self.bias = arrays.from_numpy(bias, problem.output_type)
        if problem.is_scaled:
            self.scale = arrays.from_numpy(generator.uniform(0.5, 1.5, problem.n) / INT8_LIMIT**2, "fp32")

    def arguments(self, copy: int) -> dict[str, Array]:
        return {"a": self.a[copy], "b": self.b[copy], "bias": self.bias, "scale": self.scale}

    def inputs(self, copy: int) -> dict[str, Array]:
        return {name: array for name, array in self.arguments(copy).items() if array is not None}

    def outputs(self, copy: int) -> dict[str, Array]:
        return {"out": self.out[copy]}

    def stored(self, role: str, dtype: str) -> Array:
        """The copies of "a", "b" or "out" as they lie in memory."""
        b, m, n, k = self._problem.b, self._problem.m, self._problem.n, self._problem.k
        sizes, order = {"a": ([m, k], self.layout[0]), "b": ([k, n], self.layout[1]), "out": ([m, n], "n")}[
            role
        ]
        shape = [b] * (b > 1) + (sizes[::-1] if order == "t" else sizes)
        return self._arrays.rotated(role, dtype, shape, self._copies)

    def judge(self, output: Array) -> Check:
        """Every value of the first copy's output, against the product in a wider type."""
        arrays, problem = self._arrays, self._problem
        wide = partial(arrays.wide, precision=problem.output_type)
        a, b, output = (each if problem.b > 1 else each[None] for each in (self.a[0], self.b[0], output))
        b = wide(b)

        def reference(matrices: slice, rows: slice) -> Array:
            product = wide(a[matrices, rows]) @ b[matrices]
            if self.scale is not None:
                product *= self.scale
            if self.bias is not None:
                product += self.bias
            return arrays.gelu(product, problem.approximates_gelu) if problem.has_gelu else product

        return against_reference(arrays, output, reference, problem.error_floor, self._typical / 4, problem.k)


@lru_cache(maxsize=1)
def shared_operands(arrays: Arrays, problem: GemmProblem, layout: str, copies: int) -> Matrices:
    """The back ends of a case come one after another, so keeping the last makes its operands once."""
    return Matrices(arrays, problem, layout, copies)


def plain_operands(arrays: Arrays, problem: GemmProblem, copies: int) -> Matrices:
    """Row-major unless a layout is asked for, but for 8-bit types, whose tensor cores need k to be contiguous."""
    return Matrices(arrays, problem, problem.layout_or("nt" if "8" in problem.precision else "nn"), copies)
