"""What the runners of GEMM share, whatever their runtime. Worker side."""

from compare.errors import Unsupported
from compare.ops.gemm.problem import GemmProblem
from compare.ops.gemm.worker.operands import Matrices, shared_operands
from compare.ops.worker.runner import OpConfig, OpRunner


class OrtGemmConfig(OpConfig):
    model: str


class GemmRunner(OpRunner[GemmProblem]):
    operands: Matrices

    def best_layout(self) -> str:
        """k is contiguous in both operands, as in a linear layer. Tensor cores need that for 8-bit types."""
        return "nt"

    def refusal(self, layout: str) -> str:
        """Why it cannot run the problem; empty if it can."""
        return ""

    def make_operands(self) -> Matrices:
        layout = self.problem.layout_or(self.best_layout())
        if reason := self.refusal(layout):
            raise Unsupported(reason)
        self.description.columns["layout_used"] = layout
        return shared_operands(self.arrays, self.problem, layout, self.copies)
