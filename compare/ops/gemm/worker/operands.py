"""A GEMM's operands, and the check of its output. Worker side."""

import math
from functools import cached_property, lru_cache

import numpy as np

from compare.ops.gemm.problem import GemmProblem
from compare.ops.worker.arrays import INT8_LIMIT, Array, Arrays
from compare.ops.worker.check import against_reference
from compare.worker.runner import Check

_PROBES = 4
_SAMPLED_ROWS = 32
_MAX_WHOLE_OUTPUTS = 1 << 25


class Operands:
    """`a`, `b` and `out` have one entry for each copy: a matrix, or a stack of them if there is a batch."""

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

    def inputs(self, copy: int) -> dict[str, Array]:
        every = {"a": self.a[copy], "b": self.b[copy], "bias": self.bias, "scale": self.scale}
        return {name: array for name, array in every.items() if array is not None}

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
        """The first copy's output against fp64: all of it where that is cheap, or else a digest of it."""
        arrays, least_rms = self._arrays, self._typical / 4
        if self._probes is None:
            return against_reference(arrays.wide(output[..., self._rows, :]), self._reference, least_rms)
        projected = arrays.matmul(arrays.wide(output), self._probes)
        return against_reference(projected, self._reference, least_rms * math.sqrt(self._problem.n))

    @cached_property
    def _is_cheap(self) -> bool:
        problem = self._problem
        outputs = problem.b * problem.m * problem.n
        return problem.flops <= self._arrays.cheap_flops and outputs <= _MAX_WHOLE_OUTPUTS

    @cached_property
    def _probes(self) -> Array | None:
        """Freivalds' check: (A B) R = A (B R) for random signs R tests every output, without the product."""
        if self._is_cheap or self._problem.has_gelu:
            return None
        return self._arrays.from_numpy(
            np.random.default_rng(0).choice([-1.0, 1.0], (self._problem.n, _PROBES))
        )

    @cached_property
    def _rows(self) -> slice | list[int]:
        """An activation rules out the projection, so rows are sampled, from the first to the last."""
        if self._is_cheap or self._probes is not None:
            return slice(None)
        return sorted({round(row) for row in np.linspace(0, self._problem.m - 1, _SAMPLED_ROWS).tolist()})

    @cached_property
    def _reference(self) -> Array:
        arrays = self._arrays
        a, b = arrays.wide(self.a[0])[..., self._rows, :], arrays.wide(self.b[0])
        bias = None if self.bias is None else arrays.wide(self.bias)[None]
        if self.scale is not None:
            b = b * arrays.wide(self.scale)
        if self._probes is not None:
            b = arrays.matmul(b, self._probes)
            bias = None if bias is None else arrays.matmul(bias, self._probes)
        product = arrays.matmul(a, b)
        if bias is not None:
            product = product + bias
        return arrays.gelu(product, self._problem.approximates_gelu) if self._problem.has_gelu else product


@lru_cache(maxsize=1)
def shared_operands(arrays: Arrays, problem: GemmProblem, layout: str, copies: int) -> Operands:
    """The back ends of a case come one after another, so keeping the last makes its reference once."""
    return Operands(arrays, problem, layout, copies)
