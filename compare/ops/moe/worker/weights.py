"""The experts' seeded weights, in numpy or in torch. Worker side."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from compare.ops.moe.problem import MoeProblem
from compare.ops.worker.arrays import INT8_LIMIT, Array, Arrays

INT4_OFFSET = 8
_STORED_RANGE = {"int8": INT8_LIMIT, "int4": INT4_OFFSET, "fp8": 1}
# Drawing billions of numbers takes long, so each expert is a copy of another stretch of one pool.
_POOL_STEP = 61


def as_fp32(array: Array) -> Array:
    return array.astype(np.float32, copy=False) if isinstance(array, np.ndarray) else array.float()


def empty_like(array: Array, shape: Sequence[int]) -> Array:
    return np.empty(shape, array.dtype) if isinstance(array, np.ndarray) else array.new_empty(shape)


class PerExpert:
    """An array [experts, ...] that is written only where asked: on a CPU the rest then takes no memory."""

    def __init__(self, experts: int, make: Callable[[int], Array]) -> None:
        self._experts, self._make = experts, make
        self._written: set[int] = set()
        self.array: Array = None

    def holding(self, experts: Iterable[int]) -> Array:
        for expert in sorted(set(experts) - self._written):
            values = self._make(expert)
            if self.array is None:
                self.array = empty_like(values, (self._experts, *values.shape))
            self.array[expert] = values
            self._written.add(expert)
        return self.array


class Projection:
    """One matrix [outputs, inputs] for each expert. It keeps inputs that are uniform in [-1, 1) near unit size.

    4-bit values are stored plus 8, two in a byte, with the even input in the low half.
    """

    def __init__(self, arrays: Arrays, problem: MoeProblem, outputs: int, inputs: int, seed: int) -> None:
        self.outputs, self.inputs, self.stored = outputs, inputs, problem.quant.weights
        self.tile = problem.tile_of(inputs)
        width = inputs // 2 if self.stored == "int4" else inputs
        count, size = outputs * width + problem.experts * _POOL_STEP, 3 / math.sqrt(inputs)
        pool = arrays.random(
            count, "int8" if self.stored == "int4" else self.stored or problem.precision, seed
        )
        self.scales: Array = None
        if self.stored:
            shape = problem.experts, *problem.scales_of(outputs, inputs)
            spread = arrays.random(math.prod(shape), problem.scale_type, seed + 1).reshape(shape)
            self.scales = (1 + spread / 2) * (size / _STORED_RANGE[self.stored])
        else:
            pool *= size
        if self.stored == "int4":
            pool = pool.view(np.uint8) if isinstance(pool, np.ndarray) else pool.byte()
        self.values = PerExpert(
            problem.experts,
            lambda expert: pool[expert * _POOL_STEP :][: outputs * width].reshape(outputs, width),
        )

    def dense(self, expert: int) -> Array:
        """One expert's matrix in fp32."""
        values = self.values.holding([expert])[expert]
        if not self.stored:
            return as_fp32(values)
        scales = as_fp32(self.scales[expert])
        if self.stored == "int4":
            packed, values = values, empty_like(scales, (self.outputs, self.inputs))
            values[:, 0::2], values[:, 1::2] = packed & 15, packed >> 4
            values -= INT4_OFFSET
        for axis, (repeats, size) in enumerate(zip(self.tile, values.shape, strict=True)):
            if 1 < repeats < size:
                scales = _repeat(scales, repeats, axis)[: self.outputs, : self.inputs]
        return as_fp32(values) * scales


def _repeat(array: Array, repeats: int, axis: int) -> Array:
    return (
        array.repeat(repeats, axis)
        if isinstance(array, np.ndarray)
        else array.repeat_interleave(repeats, axis)
    )


class Layer:
    """The weights of all cases that differ only in their tokens and routes."""

    def __init__(self, arrays: Arrays, problem: MoeProblem) -> None:
        first, second = problem.matrices
        self.w1 = Projection(arrays, problem, *first, seed=1)
        self.w2 = Projection(arrays, problem, *second, seed=3)
        self._forms: dict[str, Any] = {}

    def form(self, name: str, make: Callable[[], Any]) -> Any:
        """A back end's own layout of the weights, made once, as it is when a model is loaded."""
        if name not in self._forms:
            self._forms[name] = make()
        return self._forms[name]
