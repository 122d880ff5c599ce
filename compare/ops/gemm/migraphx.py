"""The `migraphx` back end of `compare gemm`: one MatMul, as a model of its own."""

from pathlib import Path

from compare import cache
from compare.backends.migraphx.driver_backend import DriverBackend, Source
from compare.backends.migraphx.switches import precision_flags
from compare.errors import Unsupported
from compare.measure.backend import Job
from compare.measure.context import Context
from compare.measure.spec import Spec
from compare.ops.gemm.onnx_graph import input_shapes, migraphx_graph
from compare.ops.gemm.problem import GemmProblem

_MODEL = "gemm.onnx"
_RECIPE = 2  # raise it when migraphx_graph changes
_MODEL_LAYOUT = "nn"  # how MIGraphX meets a MatMul in an exported model


class MigraphxGemm(DriverBackend[GemmProblem]):
    allows_fallback = False

    def job(self, spec: Spec, problem: GemmProblem, context: Context) -> Job:
        if problem.precision == "fp8":
            raise Unsupported("an ONNX MatMul has no fp8 operands")
        precision_flags(problem.precision, self.driver.version)  # the operands carry the type; this checks it
        layout = problem.layout_or(_MODEL_LAYOUT)
        shapes = input_shapes(problem, layout)
        key = {
            "recipe": _RECIPE,
            "shapes": shapes,
            "layout": layout,
            "precision": problem.precision,
            "epilogue": problem.epilogue,
        }
        model = cache.cached(
            "migraphx-gemm", key, lambda folder: write_model(problem, layout, folder / _MODEL)
        )
        source = Source(problem.case().name, str(model / _MODEL), model.hashes[_MODEL], shapes, {}, problem.b)
        job = self.driver_job(spec, source, context)
        job.facts |= {"layout": layout, "clock": "host", "on_gpu": self.uses_gpu(spec, context.machine)}
        return job

    def announce(self, context: Context, step: str) -> None:
        """A sweep compiles for every shape, and its progress bar says enough."""


def write_model(problem: GemmProblem, layout: str, path: Path) -> None:
    path.write_bytes(migraphx_graph(problem, layout).serialized())
