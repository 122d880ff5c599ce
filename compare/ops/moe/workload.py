"""Expert layers as a workload of the engine."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import product
from typing import Any, ClassVar

from compare.devices.machine import Machine
from compare.errors import InputError, Unsupported
from compare.files.limits import refuse_too_many
from compare.files.memory import free_memory_bytes
from compare.measure.context import Context
from compare.measure.run_files import RunFiles
from compare.measure.spec import Spec
from compare.ops.moe.problem import PRECISIONS, MoeProblem
from compare.ops.moe.shapes import Shape
from compare.ops.moe.worker.routing import routes_of
from compare.ops.workload import OpWorkload
from compare.records import Case, CaseResult, Json

# Fields of MoeProblem, and the values that flags gave each. They multiply out, and override a shape's own.
Choices = Mapping[str, Sequence[Any]]


def problems_of(shapes: Sequence[Shape], choices: Choices, usual_precision: str) -> list[MoeProblem]:
    """Without repeats. Those of one layer come together, so that its weights are made once."""
    given = {name: list(dict.fromkeys(values)) for name, values in choices.items() if values}
    layers: dict[MoeProblem, dict[MoeProblem, None]] = {}
    refuse_too_many(len(shapes) * math.prod(map(len, given.values())))
    for shape, *values in product(shapes, *given.values()):
        problem = MoeProblem(
            **{"precision": usual_precision, **shape, **dict(zip(given, values, strict=True))}
        )
        if problem.mistake:
            raise InputError(problem.mistake)
        layers.setdefault(problem.layer, {})[problem] = None
    return [problem for problems in layers.values() for problem in problems]


def memory_refusal(problem: MoeProblem, room_bytes: int | None, on_gpu: bool) -> str:
    """Why it does not fit; empty if it does."""
    needed = problem.memory_bytes(on_gpu)
    if room_bytes is None or needed <= room_bytes:
        return ""
    room = f"{'the GPU has' if on_gpu else 'this machine has free'} {room_bytes / 1e9:,.1f} GB"
    return f"it needs about {needed / 1e9:,.1f} GB of memory, and {room}"


def room_bytes(machine: Machine, on_gpu: bool) -> int | None:
    """None where only a worker can tell."""
    if not on_gpu:
        return free_memory_bytes()
    sizes = [re.match(r"(\d+) MiB", gpu["memory"]) for gpu in machine.nvidia_gpus]
    return max((int(size[1]) << 20 for size in sizes if size), default=None)


class MoeWorkload(OpWorkload[MoeProblem]):
    kind = name = "moe"
    backends: ClassVar[Mapping[str, str]] = {
        "torch": "compare.ops.moe.providers:TorchMoe",
        "triton": "compare.ops.moe.providers:TritonMoe",
        "ort": "compare.ops.moe.providers:OrtMoe",
        "aiter": "compare.ops.moe.providers:AiterMoe",
        "ck": "compare.ops.moe.ck:CkMoe",
        "tuned": "compare.tuning.provider:TunedMoe",
    }

    def __init__(self, shapes: Sequence[Shape], choices: Choices, must_fit: bool = False) -> None:
        """With `must_fit`, it is bad input if no case fits in memory. Otherwise such a case is skipped."""
        self._shapes, self._choices, self._must_fit = shapes, choices, must_fit
        super().__init__(len(problems_of(shapes, choices, "bf16")))
        self._on_gpu = False
        self._room: int | None = None

    def recipe(self, run_files: RunFiles, backends: Sequence[str]) -> Json:
        return {"shapes": self._shapes, "choices": self._choices, "must_fit": self._must_fit}

    @classmethod
    def from_recipe(cls, recipe: Json, machine: Machine) -> "MoeWorkload":
        return cls(**recipe)

    def op_cases(self, precisions: Sequence[str], on_gpu: bool) -> list[Case]:
        for spec in self.specs:
            if spec.precision not in (None, *PRECISIONS):
                raise InputError(
                    f"-b {spec.text}: 8-bit layers are chosen with --quant-type. Remove precision=."
                )
        choices = {"precision": precisions, **self._choices}
        problems = problems_of(self._shapes, choices, "bf16" if on_gpu else "fp32")
        # Asked once, as later the workers hold the last case's weights.
        self._on_gpu, self._room = on_gpu, room_bytes(Machine(), on_gpu)
        if self._must_fit and all(map(self._refusal, problems)):
            raise InputError(
                f"{problems[0].case().name} cannot run: {self._refusal(problems[0])}. Change its sizes."
            )
        return [problem.case() for problem in problems]

    def _refusal(self, problem: MoeProblem) -> str:
        return problem.refusal or memory_refusal(problem, self._room, self._on_gpu)

    def problem(self, case: Case, spec: Spec, context: Context) -> MoeProblem:
        problem = replace(MoeProblem.of(case), precision=self.side_precision(case, spec))
        if refusal := self._refusal(problem):
            raise Unsupported(refusal)
        return problem

    def annotate(self, result: CaseResult, context: Context) -> None:
        problem = MoeProblem.of(result.case)
        if not self._refusal(problem):
            super().annotate(result, context)
            for measurement in result.measurements:
                measurement.columns["experts_touched"] = len(routes_of(problem).touched)

    def work(self, case: Case, precision: str) -> tuple[int, int]:
        problem = replace(MoeProblem.of(case), precision=precision)
        return problem.flops, problem.bytes(len(routes_of(problem).touched))

    def error_floor(self, case: Case, precision: str) -> float:
        return replace(MoeProblem.of(case), precision=precision).error_floor
