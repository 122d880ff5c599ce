"""The top-k sweep as a workload of the engine, and its back ends."""

from functools import partial
from typing import TYPE_CHECKING, ClassVar

from compare.errors import InputError, Unsupported
from compare.measure.registry import Backends
from compare.ops.backends import AmdBackend, OrtGraph, TorchFunction, TritonBackend
from compare.ops.onnx_graph import Graph
from compare.ops.shape_files import Shape
from compare.ops.topk.problem import CPU_ROWS, GPU_ROWS, TopkProblem
from compare.ops.topk.worker.operands import Selection
from compare.ops.topk.worker.triton_plan import MAX_K
from compare.ops.workload import Choices, OpWorkload
from compare.plugins import WorkerModule
from compare.records import Json

if TYPE_CHECKING:
    from compare.ops.topk.worker import torch_runners
    from compare.render.views import View
else:
    torch_runners = WorkerModule("compare.ops.topk.worker.torch_runners")

_AITER_MAX_K = 2048  # above it, aiter aborts the process


def ort_graph(problem: TopkProblem) -> Graph:
    if problem.precision == "bf16":
        raise Unsupported("ONNX Runtime has no bf16 top-k on a CPU")
    graph = Graph("topk")
    inputs = graph.input("x", problem.precision, ["rows", "cols"]), graph.input("k", "int64", [1])
    values, indices = graph.many("TopK", inputs, 2, largest=int(problem.largest), sorted=int(problem.sorted))
    graph.output(values, "values", problem.precision, ["rows", "kept"])
    graph.output(indices, "indices", "int64", ["rows", "kept"])
    return graph


class TritonTopk(TritonBackend[TopkProblem]):
    runner = torch_runners.TritonTopkRunner

    def refusal(self, problem: TopkProblem) -> str:
        return f"our kernel takes k up to {MAX_K}" if problem.k > MAX_K else ""


class AiterTopk(AmdBackend[TopkProblem]):
    runner = torch_runners.AiterTopkRunner

    def refusal(self, problem: TopkProblem) -> str:
        if problem.k > _AITER_MAX_K:
            return f"aiter takes k up to {_AITER_MAX_K}"
        return "aiter's topk_plain cannot be asked to sort" if problem.sorted else ""


class TopkWorkload(OpWorkload[TopkProblem]):
    """Sweep row-wise top-k, with an exact check of values and indices."""

    problem_type = TopkProblem
    operands = torch_runners.TorchSelection
    backends: ClassVar[Backends] = {
        "torch": partial(TorchFunction, torch_runners.TorchSelection, torch_runners.torch_topk),
        "triton": TritonTopk,
        "ort": partial(OrtGraph, Selection, ort_graph),
        "aiter": AiterTopk,
    }

    @classmethod
    def grid(cls, given: Choices) -> list[Shape]:
        """Defaults that do not fit the sizes given are left out."""
        limit = min(given.get("cols") or [max(TopkProblem.grid_sizes()["cols"])])
        if (most := max(given.get("k") or [1])) > limit:
            raise InputError(f"k = {most} is above the row length, {limit}. Lower --k or raise --cols.")
        return [shape for shape in super().grid(given) if shape["k"] <= shape["cols"]]

    @classmethod
    def defaults(cls, on_gpu: bool) -> Shape:
        return super().defaults(on_gpu) | {"rows": GPU_ROWS if on_gpu else CPU_ROWS}

    @classmethod
    def view(cls) -> "View":
        from compare.ops.topk.view import TopkView

        return TopkView(("cols", "k", "rows"), ("largest", "sorted", "data"))

    def shape_count(self) -> int:
        return len(self.shapes)

    def precision_advice(self) -> str:
        return super().precision_advice().replace("topk", "top-k")

    def settings(self) -> Json:
        has_fewer_rows = not self.on_gpu and any("rows" not in shape for shape in self.shapes)
        return {"cpu_rows": CPU_ROWS} if has_fewer_rows else {}
