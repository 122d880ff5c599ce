"""The attention sweep as a workload of the engine, and its back ends."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, ClassVar

from compare.devices.machine import Machine
from compare.errors import InputError
from compare.measure.registry import Backends
from compare.measure.spec import Spec
from compare.ops.attention import graphs
from compare.ops.attention.problem import AttentionProblem
from compare.ops.attention.worker.operands import GraphHeads, Heads, OrtHeads
from compare.ops.backends import AmdBackend, ProvenOrtGraph, TorchBackend
from compare.ops.migraphx_backend import MigraphxGraph
from compare.ops.workload import OpWorkload
from compare.plugins import WorkerModule

if TYPE_CHECKING:
    from compare.ops.attention.worker import torch_runners
    from compare.render.views import View
else:
    torch_runners = WorkerModule("compare.ops.attention.worker.torch_runners")

_AITER_MAX_SIZE = 256


class TorchAttention(TorchBackend[AttentionProblem]):
    runner = torch_runners.SdpaRunner
    presets = ("default", "flash", "efficient", "cudnn", "math")

    def validate(self, spec: Spec, all_specs: Sequence[Spec], machine: Machine) -> None:
        super().validate(spec, all_specs, machine)
        if spec.preset in ("efficient", "cudnn") and not self.uses_gpu(spec, machine):
            raise InputError(f"-b {spec.text} needs a GPU. On a CPU, PyTorch has torch:flash and torch:math.")

    def solution(self, spec: Spec, problem: AttentionProblem, machine: Machine) -> str | None:
        return None if spec.preset == "default" else spec.preset

    def host_bytes(self, spec: Spec, problem: AttentionProblem) -> int:
        is_fused = spec.preset != "math" and problem.value_size == problem.head_size
        return problem.operand_bytes + (0 if is_fused else problem.score_bytes)


class OrtAttention(ProvenOrtGraph[AttentionProblem]):
    def __init__(self) -> None:
        super().__init__(OrtHeads, graphs.ort_graph)

    def host_bytes(self, spec: Spec, problem: AttentionProblem) -> int:
        return problem.operand_bytes + problem.score_bytes // 2


class MigraphxAttention(MigraphxGraph[AttentionProblem]):
    presets = ("default", "ck", "mlir")
    contested = "attention"

    def __init__(self) -> None:
        super().__init__(GraphHeads, graphs.migraphx_graph)


class AiterAttention(AmdBackend[AttentionProblem]):
    runner = torch_runners.AiterAttentionRunner

    def refusal(self, problem: AttentionProblem) -> str:
        if problem.precision == "fp32" or max(problem.head_size, problem.value_size) > _AITER_MAX_SIZE:
            return f"aiter takes fp16 and bf16, and head sizes up to {_AITER_MAX_SIZE}"
        if problem.padded and problem.hides_later_keys:
            return "aiter moves the causal mask to the end of each padded sequence, which is another problem"
        return ""


class AttentionWorkload(OpWorkload[AttentionProblem]):
    """Compare attention kernels: causal, padded and grouped-query, for prefill and decode."""

    problem_type = AttentionProblem
    operands = Heads
    model_reader = "compare.ops.attention.from_model:model_shapes"
    has_phases = True
    backends: ClassVar[Backends] = {
        "torch": TorchAttention,
        "ort": OrtAttention,
        "migraphx": MigraphxAttention,
        "aiter": AiterAttention,
    }

    @classmethod
    def view(cls) -> "View":
        from compare.ops.kernel_view import KernelView

        axes = "seq", "kv_seq", "batch"
        return KernelView(
            axes, [name for name in AttentionProblem.axes() if name not in (*axes, "precision")]
        )

    def default_backends(self, machine: Machine) -> list[str]:
        if machine.has_amd_gpu and machine.torch_has_gpu:
            return ["torch:flash", "torch:efficient"]
        return ["torch:flash", "torch:cudnn"] if machine.torch_has_gpu else ["torch", "ort"]
