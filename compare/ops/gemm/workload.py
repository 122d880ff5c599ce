"""The GEMM sweep as a workload of the engine."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import ClassVar

from compare.backends.spec import Spec
from compare.measure.context import Context
from compare.measure.machine import Machine
from compare.ops.gemm.problem import BEST_LAYOUT, GemmProblem
from compare.ops.gemm.shapes import Shape
from compare.ops.workload import OpWorkload
from compare.plugins import resolve
from compare.store.records import Case


@dataclass(frozen=True)
class GemmOptions:
    """Flags that multiply out into cases. Each overrides what a shape file says."""

    batches: Sequence[int] = ()
    layouts: Sequence[str] = ()
    epilogues: Sequence[str] = ()
    profile: bool = False


class GemmWorkload(OpWorkload[GemmProblem]):
    kind = name = "gemm"
    backends: ClassVar[Mapping[str, str]] = {
        "torch": "compare.ops.gemm.providers:TorchGemm",
        "triton": "compare.ops.gemm.providers:TritonGemm",
        "ort": "compare.ops.gemm.providers:OrtGemm",
        "migraphx": "compare.backends.migraphx.gemm:MigraphxGemm",
        "aiter": "compare.ops.gemm.providers:AiterGemm",
        "ckprofiler": "compare.ops.gemm.tools:CkProfiler",
        "rocblas-bench": "compare.ops.gemm.tools:RocblasBench",
        "hipblaslt-bench": "compare.ops.gemm.tools:HipblasltBench",
    }

    def __init__(self, shapes: Sequence[Shape], options: GemmOptions) -> None:
        super().__init__(len(set(shapes)))
        self._shapes = shapes
        self._options = options

    def default_backends(self, machine: Machine) -> list[str]:
        if machine.has_amd_gpu and resolve("compare.backends.migraphx.driver:driver_path")():
            return ["migraphx:rocblas", "migraphx:ck"]
        return ["torch", "triton" if machine.torch_has_gpu else "ort"]

    def op_cases(self, precisions: Sequence[str], on_gpu: bool) -> list[Case]:
        options, usual_precision = self._options, "fp16" if on_gpu else "fp32"
        counts: dict[GemmProblem, int] = {}
        for precision, layout, epilogue, b, shape in product(
            *(
                list(dict.fromkeys(given)) or [None]
                for given in (precisions, options.layouts, options.epilogues, options.batches)
            ),
            self._shapes,
        ):
            problem = GemmProblem(
                b or shape.b or 1, shape.m, shape.n, shape.k, precision or shape.precision or usual_precision,
                layout or shape.layout or BEST_LAYOUT, epilogue or shape.epilogue or "none",
            )  # fmt: skip
            counts[problem] = counts.get(problem, 0) + (shape.count or 0)
        return [problem.case(count=count) if count else problem.case() for problem, count in counts.items()]

    def problem(self, case: Case, spec: Spec, context: Context) -> GemmProblem:
        problem = GemmProblem.of(case)
        return replace(problem, precision=spec.precision or problem.precision, profile=self._options.profile)

    def work(self, case: Case, precision: str) -> tuple[int, int]:
        problem = replace(GemmProblem.of(case), precision=precision)
        return problem.flops, problem.bytes

    def error_floor(self, case: Case, precision: str) -> float:
        return replace(GemmProblem.of(case), precision=precision).error_floor
