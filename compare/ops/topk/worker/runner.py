"""What the runners of top-k share, whatever their runtime. Worker side."""

from abc import abstractmethod
from collections.abc import Callable
from typing import ClassVar

from compare.ops.topk.problem import TopkProblem
from compare.ops.topk.worker.check import judge
from compare.ops.topk.worker.inputs import Inputs, shared_inputs
from compare.ops.worker.arrays import Array
from compare.ops.worker.runner import OpRunner
from compare.records import Json
from compare.worker.runner import Check

Call = Callable[[], object]


class TopkRunner(OpRunner):
    inputs_kind: ClassVar[type[Inputs]]
    index_type: ClassVar[object]

    def __init__(self, config: Json) -> None:
        super().__init__(config)
        self.problem = TopkProblem(**config["problem"])

    @abstractmethod
    def call(self, x: Array, values: Array, indices: Array) -> Call: ...

    def prepare(self) -> None:
        problem = self.problem
        self.rotate(problem.input_bytes)
        self.inputs = inputs = shared_inputs(self.inputs_kind, self.arrays, problem, self.copies)
        self.results = [
            [inputs.empty(problem.rows, problem.k, dtype) for dtype in (x.dtype, self.index_type)]
            for x in inputs.copies
        ]
        self.calls = [self.call(x, *result) for x, result in zip(inputs.copies, self.results, strict=True)]

    def check(self) -> Check:
        values, indices = self.results[0]
        self.arrays.poison(indices)
        return self.check_into(values, lambda _: judge(self.inputs, self.problem, values, indices))
