"""The `migraphx` back end of `compare gemm`: one MatMul, as a model of its own."""

from compare.measure.backend import Job
from compare.measure.context import Context
from compare.measure.spec import Spec
from compare.ops.gemm.onnx_graph import migraphx_graph
from compare.ops.gemm.problem import GemmProblem
from compare.ops.gemm.worker.stored_operands import StoredOperands, model_layout
from compare.ops.migraphx_backend import MigraphxGraph


class MigraphxGemm(MigraphxGraph[GemmProblem]):
    def __init__(self) -> None:
        super().__init__(StoredOperands, lambda problem: migraphx_graph(problem, model_layout(problem)))

    def job(self, spec: Spec, problem: GemmProblem, context: Context) -> Job:
        job = super().job(spec, problem, context)
        job.facts["layout"] = model_layout(problem)
        return job
