"""Expert layers as a workload of the engine."""

import re
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, ClassVar

from compare.devices.machine import Machine
from compare.errors import InputError
from compare.files.memory import free_memory_bytes
from compare.files.table import Row
from compare.measure.context import Context
from compare.measure.registry import Backends
from compare.measure.run_files import RunFiles
from compare.ops.moe import backends, shapes
from compare.ops.moe.problem import MoeProblem
from compare.ops.moe.worker.operands import plain_operands
from compare.ops.moe.worker.routing import routes_of
from compare.ops.shape_files import Shape
from compare.ops.tuned.backend import Tuned
from compare.ops.workload import Choices, OpRecipe, OpWorkload
from compare.records import Case, CaseResult

if TYPE_CHECKING:
    from compare.render.views import View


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


class MoeRecipe(OpRecipe):
    must_fit: bool


class MoeWorkload(OpWorkload[MoeProblem]):
    """Time a whole expert layer from finished routes: sort, gate and up, activation, down, weighted sum."""

    problem_type = MoeProblem
    operands = plain_operands
    tuned_format = shapes.TUNED
    loops = (
        "shapes", "precision", "hidden_size", "inter_size", "experts", "topk", "quant_type", "activation",
        "routing", "tokens",
    )  # fmt: skip
    backends: ClassVar[Backends] = {
        "torch": backends.TorchMoe,
        "triton": backends.TritonMoe,
        "ort": backends.OrtMoe,
        "aiter": backends.AiterMoe,
        "ck": backends.CkMoe,
        "tuned": partial(Tuned, "moe"),
    }

    def __init__(
        self, shapes: Sequence[Shape], choices: Choices | None = None, must_fit: bool = False
    ) -> None:
        """With `must_fit`, it is bad input if no case fits in memory. Otherwise such a case is skipped."""
        super().__init__(shapes, choices)
        self._must_fit = must_fit
        self._room: int | None = None

    @classmethod
    def shape_of(cls, row: Row, read_precision: bool) -> Shape:
        return shapes.shape_of(row)

    @classmethod
    def view(cls) -> "View":
        from compare.ops.moe.view import MoeView

        return MoeView()

    def recipe(self, run_files: RunFiles, backends: Sequence[str]) -> MoeRecipe:
        return MoeRecipe(shapes=self.shapes, choices=self.choices, must_fit=self._must_fit)

    def shape_count(self) -> int:
        return len(self.problems((), on_gpu=True))

    def precision_advice(self) -> str:
        return "8-bit layers are chosen with --quant-type. Remove precision=."

    def op_cases(self, precisions: Sequence[str]) -> list[Case]:
        layers: dict[MoeProblem, list[MoeProblem]] = {}  # together, so that each one's weights are made once
        for problem in self.problems(precisions, self.on_gpu):
            layers.setdefault(problem.layer, []).append(problem)
        problems = [problem for layer in layers.values() for problem in layer]
        # Asked once, as later the workers hold the last case's weights.
        self._room = room_bytes(Machine(), self.on_gpu)
        if self._must_fit and all(map(self.refusal, problems)):
            raise InputError(
                f"{problems[0].case().name} cannot run: {self.refusal(problems[0])}. Change its sizes."
            )
        return [problem.case() for problem in problems]

    def refusal(self, problem: MoeProblem) -> str:
        return problem.refusal or memory_refusal(problem, self._room, self.on_gpu)

    def annotate(self, result: CaseResult, context: Context) -> None:
        problem = MoeProblem.of(result.case)
        if not self.refusal(problem):
            super().annotate(result, context)
            for measurement in result.measurements:
                measurement.columns["experts_touched"] = len(routes_of(problem).touched)
