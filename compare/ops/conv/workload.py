"""The convolution sweep as a workload of the engine, and its back ends."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, ClassVar

from compare.backends.migraphx.driver import driver_path
from compare.devices.machine import Machine
from compare.errors import InputError, Unsupported
from compare.measure.backend import Job
from compare.measure.registry import Backends
from compare.measure.spec import Spec
from compare.ops.backends import ProvenOrtGraph, TorchBackend
from compare.ops.conv.problem import ConvProblem
from compare.ops.conv.worker.operands import GraphImages, Images, OrtImages
from compare.ops.migraphx_backend import MigraphxGraph
from compare.ops.onnx_graph import Graph
from compare.ops.worker.runner import OpConfig
from compare.ops.workload import OpWorkload
from compare.plugins import WorkerModule

if TYPE_CHECKING:
    from compare.ops.conv.worker import torch_runner
    from compare.render.views import View
else:
    torch_runner = WorkerModule("compare.ops.conv.worker.torch_runner")


def conv_graph(problem: ConvProblem, follow_layout: Sequence[str]) -> Graph:
    """ONNX knows only NCHW, so NHWC stands between transposes, as in a converted model."""
    graph = Graph("conv", opset=13, ir_version=7)  # old enough for every supported MIGraphX
    turned, inputs = follow_layout if problem.layout == "nhwc" else (), []
    for name in "xw":
        count, channels, *size = problem.shapes[name]
        graph.input(
            name, problem.precision, [count, *size, channels] if name in turned else problem.shapes[name]
        )
        inputs.append(graph.add("Transpose", name, perm=[0, 3, 1, 2]) if name in turned else name)
    if problem.bias:
        inputs.append(graph.input("bias", problem.precision, [problem.out_channels]))
    steps = {"strides": problem.strides, "pads": problem.paddings * 2, "dilations": [problem.dilation] * 2}
    out = graph.add("Conv", *inputs, kernel_shape=problem.filters, group=problem.groups, **steps)
    graph.output(graph.add("Transpose", out, perm=[0, 2, 3, 1]) if turned else out, "out", problem.precision)
    return graph


class TorchConv(TorchBackend[ConvProblem]):
    runner = torch_runner.Conv2dRunner
    presets = ("default", "heuristic")

    def validate(self, spec: Spec, all_specs: Sequence[Spec], machine: Machine) -> None:
        super().validate(spec, all_specs, machine)
        if spec.preset == "heuristic" and not self.uses_gpu(spec, machine):
            raise InputError(f"-b {spec.text} needs a GPU: on a CPU, PyTorch never searches. Use -b torch.")

    def solution(self, spec: Spec, problem: ConvProblem, machine: Machine) -> str | None:
        return spec.preset

    def needs_own_worker(self, spec: Spec) -> bool:
        return super().needs_own_worker(spec) or spec.preset == "heuristic"  # a process keeps each choice


class OrtConv(ProvenOrtGraph[ConvProblem]):
    def __init__(self) -> None:
        super().__init__(OrtImages, partial(conv_graph, follow_layout=OrtImages.follow_layout))

    def runner_job(self, problem: ConvProblem, config: OpConfig) -> Job:
        if problem.precision == "bf16":
            raise Unsupported("ONNX Runtime is given numpy's arrays, and numpy has no bf16")
        job = super().runner_job(problem, config)
        if not config["on_gpu"]:
            job.notes.append(
                "its filters are an input, so it lacks the blocked layout that a model's constants get"
            )
        return job


class MigraphxConv(MigraphxGraph[ConvProblem]):
    presets = ("default", "miopen", "mlir")
    contested = "convolution"

    def __init__(self) -> None:
        super().__init__(GraphImages, partial(conv_graph, follow_layout=GraphImages.follow_layout))


class ConvWorkload(OpWorkload[ConvProblem]):
    """Compare 2-D convolutions: strided, grouped and dilated, in NCHW and NHWC."""

    problem_type = ConvProblem
    operands = Images
    model_reader = "compare.ops.conv.from_model:model_shapes"
    backends: ClassVar[Backends] = {"torch": TorchConv, "ort": OrtConv, "migraphx": MigraphxConv}

    @classmethod
    def view(cls) -> "View":
        from compare.ops.kernel_view import KernelView

        axes = "in_channels", "out_channels", "height"
        return KernelView(axes, [name for name in ConvProblem.axes() if name not in (*axes, "precision")])

    def default_backends(self, machine: Machine) -> list[str]:
        if machine.has_amd_gpu and driver_path():
            return ["migraphx:miopen", "migraphx:mlir"]
        return ["torch:heuristic", "torch"] if machine.torch_has_gpu else ["torch", "ort"]
