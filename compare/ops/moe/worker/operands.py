"""An expert layer's operands, its reference, and the check of an output. Worker side."""

import math
from collections.abc import Callable
from functools import cached_property

import numpy as np

from compare.ops.moe.problem import MoeProblem
from compare.ops.moe.worker.routing import routes_of
from compare.ops.moe.worker.weights import Layer, as_fp32, empty_like
from compare.ops.worker.arrays import Array, Arrays
from compare.ops.worker.check import against_reference
from compare.ops.worker.operands import Operands
from compare.worker.buffers import Buffers
from compare.worker.runner import Check


class Tokens(Operands):
    """`ids` has one entry for each copy. The copies send the same tokens to other experts."""

    positional = 5

    def __init__(self, arrays: Arrays, problem: MoeProblem, layer: Layer) -> None:
        self.arrays, self.problem, self.layer = arrays, problem, layer
        self.routes = routes_of(problem)
        touched = len(self.routes.touched)
        copies = min(arrays.copies_for(problem.bytes(touched)), math.ceil(problem.experts / touched))
        shifted = [self.routes.shifted(turn, problem.experts) for turn in range(copies)]
        self.experts: list[int] = np.unique(shifted).tolist()  # that any copy uses
        self.rotation = copies, problem.bytes(len(self.experts))
        self.ids = [arrays.from_numpy(ids, "int32") for ids in shifted]
        self.route_weights = arrays.from_numpy(self.routes.weights, "fp32")
        shape = problem.tokens, problem.hidden_size
        self.x = arrays.random(math.prod(shape), problem.precision, problem.seed % 2**32 + 5).reshape(shape)
        self.out = empty_like(self.x, shape)

    @cached_property
    def reference(self) -> Array:
        """The first copy's output in fp32, from the same stored weights and activations that are not rounded."""
        problem, x = self.problem, as_fp32(self.x)
        total = x * 0
        for expert in self.routes.touched.tolist():
            tokens, slots = (
                self.arrays.from_numpy(index, "int32") for index in np.nonzero(self.routes.ids == expert)
            )
            weight = self.route_weights[tokens, slots][:, None]
            first = x[tokens] @ self.layer.w1.dense(expert).T
            if problem.weight_first:
                first, weight = first * weight, 1
            gate, up = first[:, : problem.inter_size], first[:, problem.inter_size :]
            hidden = self.arrays.gelu(gate) if problem.activation == "gelu" else gate / (1 + math.e**-gate)
            hidden = as_fp32(hidden if problem.gate_only else hidden * up)
            total[tokens] += weight * (hidden @ self.layer.w2.dense(expert).T)
        return total

    def inputs(self, copy: int) -> dict[str, Array]:
        w1, w2 = (each.values.holding(range(self.problem.experts)) for each in (self.layer.w1, self.layer.w2))
        return {"x": self.x, "w1": w1, "w2": w2, "ids": self.ids[copy], "route_weights": self.route_weights}

    def arguments(self, copy: int) -> dict[str, Array]:
        return self.inputs(copy) | {"w1_scale": self.layer.w1.scales, "w2_scale": self.layer.w2.scales}

    def buffers(self) -> Buffers:
        """A back end may keep the weights in a form of its own."""
        return [("x", self.x)]

    def outputs(self, copy: int) -> dict[str, Array]:
        return {"out": self.out}

    def judge(self, output: Array) -> Check:
        """A token is a row, so one dropped route among thousands shows."""
        return against_reference(
            self.arrays, output[None], lambda _, tokens: self.reference[tokens], self.problem.error_floor
        )


class _Latest:
    """Back ends of a case, and cases of a layer, come one after another, so the last of each is kept."""

    operands: Tokens | None = None

    def get(self, arrays: Arrays, problem: MoeProblem, before_new_layer: Callable[[], None]) -> Tokens:
        last, layer = self.operands, None
        if last and last.arrays is arrays and last.problem.layer == problem.layer:
            if last.problem == problem:
                return last
            layer = last.layer
        self.operands = last = None  # first, so that its memory can be used again
        if layer is None:
            before_new_layer()
        self.operands = Tokens(arrays, problem, layer or Layer(arrays, problem))
        return self.operands


shared_operands = _Latest().get


def plain_operands(arrays: Arrays, problem: MoeProblem, copies: int) -> Tokens:
    return shared_operands(arrays, problem, lambda: None)
