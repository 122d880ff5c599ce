"""A top-k's rows and results. Worker side."""

from typing import Any, ClassVar, Self

import numpy as np

from compare.ops.topk.problem import TopkProblem
from compare.ops.topk.worker.check import judge
from compare.ops.topk.worker.inputs import Inputs, shared_inputs
from compare.ops.worker.arrays import Array, Arrays
from compare.ops.worker.operands import Operands
from compare.worker.buffers import Buffers
from compare.worker.runner import Check


class Selection(Operands):
    inputs_kind: ClassVar[type[Inputs]] = Inputs
    index_type: ClassVar[object] = np.int64

    def __init__(self, arrays: Arrays, problem: TopkProblem, copies: int) -> None:
        self._problem, self._k = problem, np.array([problem.k], np.int64)
        self.rows = rows = shared_inputs(self.inputs_kind, arrays, problem, copies)
        types = {"values": rows.copies[0].dtype, "indices": self.index_type}
        self._results = [
            {name: rows.empty(problem.rows, problem.k, dtype) for name, dtype in types.items()}
            for _ in rows.copies
        ]

    def inputs(self, copy: int) -> dict[str, Array]:
        """`k` is an input of ONNX's operator, so that one session serves every k."""
        return {"x": self.rows.copies[copy], "k": self._k}

    def outputs(self, copy: int) -> dict[str, Array]:
        return self._results[copy]

    def arguments(self, copy: int) -> dict[str, Any]:
        return {"x": self.rows.copies[copy], "k": self._problem.k}

    def buffers(self) -> Buffers:
        return [("x", self.rows.copies[0])]

    def anew(self) -> Self:
        other = super().anew()
        other.rows = self.rows.anew()
        return other

    def judge(self, values: Array, indices: Array) -> Check:
        return judge(self.rows, self._problem, values, indices)
