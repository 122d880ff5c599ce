"""The `ort` GEMM back end. Worker side."""

from functools import cached_property

from compare.ops.gemm.problem import GemmProblem
from compare.ops.gemm.worker.runner import GemmRunner, OrtGemmConfig
from compare.ops.worker.arrays import Array
from compare.ops.worker.ort_runner import OrtRunner
from compare.ops.worker.runner import Call
from compare.worker.buffers import Buffers


class OrtGemmRunner(GemmRunner, OrtRunner[GemmProblem]):
    """Both operands are inputs, as they are for the other back ends, so B is packed in every call."""

    config: OrtGemmConfig

    def __init__(self, config: OrtGemmConfig) -> None:
        super().__init__(config)

    def best_layout(self) -> str:
        return "nn"

    @cached_property
    def _stored(self) -> dict[str, Array]:
        """A and B as the model takes them: as they lie in memory, and perhaps unsigned."""
        types = {each.name: each.type for each in self.session(self.config["model"]).get_inputs()}
        return {
            name: self.operands.stored(
                name, "uint8" if types[name] == "tensor(uint8)" else self.problem.precision
            )
            for name in "ab"
        }

    def buffers(self) -> Buffers:
        unsigned = [(name, copies[0]) for name, copies in self._stored.items() if copies.dtype == "uint8"]
        return [*super().buffers(), *unsigned]

    def call(self, copy: int) -> Call:
        inputs = self.operands.inputs(copy) | {name: copies[copy] for name, copies in self._stored.items()}
        return self.bound(self.config["model"], inputs, self.operands.outputs(copy))
