"""A GEMM's operands as a model takes them: as they lie in memory, and always with a batch. Worker side."""

from compare.ops.gemm.problem import GemmProblem
from compare.ops.gemm.worker.operands import Matrices
from compare.ops.worker.arrays import Array, Arrays
from compare.ops.worker.operands import Operands
from compare.worker.runner import Check


def model_layout(problem: GemmProblem) -> str:
    """By default, how MIGraphX meets a MatMul in an exported model."""
    return problem.layout_or("nn")


class StoredOperands(Operands):
    def __init__(self, arrays: Arrays, problem: GemmProblem, copies: int) -> None:
        self._problem, self._operands = problem, Matrices(arrays, problem, model_layout(problem), copies)

    def inputs(self, copy: int) -> dict[str, Array]:
        stored = {name: self._operands.stored(name, self._problem.precision)[copy] for name in "ab"}
        return self._operands.inputs(copy) | self._batched(stored)

    def outputs(self, copy: int) -> dict[str, Array]:
        return self._batched(self._operands.outputs(copy))

    def judge(self, output: Array) -> Check:
        return self._operands.judge(output if self._problem.b > 1 else output[0])

    def _batched(self, arrays: dict[str, Array]) -> dict[str, Array]:
        return {name: array.reshape(self._problem.b, *array.shape[-2:]) for name, array in arrays.items()}
