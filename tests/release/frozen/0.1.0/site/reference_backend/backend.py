"""The parent's half: it says what a worker is to build, and imports no runtime."""

from compare.backends.base import Backend, Job
from compare.backends.spec import Spec
from compare.errors import Unsupported
from compare.measure.context import Context
from compare.workloads.model import ModelProblem


class ReferenceBackend(Backend[ModelProblem]):
    def job(self, spec: Spec, problem: ModelProblem, context: Context) -> Job:
        if problem.precision != problem.model.stored_precision:
            raise Unsupported(f"it runs a file as it is, and cannot convert it to {problem.precision}")
        config = problem.runner_config() | {"model": str(problem.model.onnx(context).path)}
        return Job("reference_backend.runner:ReferenceRunner", config)
