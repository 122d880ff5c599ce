"""The top-k sweep as a workload of the engine."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import product
from typing import ClassVar

from compare.devices.machine import Machine
from compare.errors import InputError
from compare.files.limits import refuse_too_many
from compare.measure.context import Context
from compare.measure.run_files import RunFiles
from compare.measure.spec import Spec
from compare.ops.topk.problem import PRECISIONS, TopkProblem
from compare.ops.topk.shapes import Shape
from compare.ops.workload import OpWorkload
from compare.records import Case, Json

GPU_ROWS, CPU_ROWS = 3072, 64


class TopkWorkload(OpWorkload[TopkProblem]):
    """Each of `variants` is laid over every shape: flags override what a file says."""

    kind = name = "topk"
    backends: ClassVar[Mapping[str, str]] = {
        "torch": "compare.ops.topk.providers:TorchTopk",
        "triton": "compare.ops.topk.providers:TritonTopk",
        "ort": "compare.ops.topk.providers:OrtTopk",
        "aiter": "compare.ops.topk.providers:AiterTopk",
    }

    def __init__(self, shapes: Sequence[Shape], variants: Sequence[Shape]) -> None:
        super().__init__(len(shapes))
        self._shapes = shapes
        self._variants = variants
        self._has_fewer_rows = False

    def recipe(self, run_files: RunFiles, backends: Sequence[str]) -> Json:
        return {"shapes": self._shapes, "variants": self._variants}

    @classmethod
    def from_recipe(cls, recipe: Json, machine: Machine) -> "TopkWorkload":
        return cls(**recipe)

    def op_cases(self, precisions: Sequence[str], on_gpu: bool) -> list[Case]:
        for spec in self.specs:
            if spec.precision not in (None, *PRECISIONS):
                raise InputError(
                    f"-b {spec.text}: top-k runs in {', '.join(PRECISIONS)}. Choose one of them."
                )
        types: list[Shape] = [{"precision": precision} for precision in precisions] or [{}]
        refuse_too_many(len(types) * len(self._variants) * len(self._shapes))
        self._has_fewer_rows = not on_gpu and any("rows" not in shape for shape in self._shapes)
        defaults: Shape = {"rows": GPU_ROWS if on_gpu else CPU_ROWS}
        problems = dict.fromkeys(
            TopkProblem(**defaults | shape | variant | precision)
            for precision, variant, shape in product(types, self._variants, self._shapes)
        )
        return [problem.case() for problem in problems]

    def settings(self) -> Json:
        return {"cpu_rows": CPU_ROWS} if self._has_fewer_rows else {}

    def problem(self, case: Case, spec: Spec, context: Context) -> TopkProblem:
        return replace(TopkProblem.of(case), precision=self.side_precision(case, spec))

    def work(self, case: Case, precision: str) -> tuple[int, int]:
        return 0, replace(TopkProblem.of(case), precision=precision).input_bytes

    def error_floor(self, case: Case, precision: str) -> float:
        return 0.0
