"""The GEMM back ends that run inside a worker, from the parent's side."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, ClassVar

from compare.devices.machine import Machine
from compare.errors import InputError
from compare.measure.backend import Job
from compare.measure.context import Context
from compare.measure.spec import KeyParser, Spec, one_of
from compare.ops.backends import SOLUTION_KEY, AmdBackend, OrtBackend, TorchBackend, TritonBackend
from compare.ops.gemm.onnx_graph import ort_graph
from compare.ops.gemm.problem import ROCM_LIBRARIES, GemmProblem
from compare.ops.gemm.worker.runner import OrtGemmConfig
from compare.ops.worker.runner import OpConfig
from compare.plugins import WorkerModule

if TYPE_CHECKING:
    from compare.ops.gemm.worker import aiter_runner, ort_runner, torch_runners
else:
    aiter_runner = WorkerModule("compare.ops.gemm.worker.aiter_runner")
    ort_runner = WorkerModule("compare.ops.gemm.worker.ort_runner")
    torch_runners = WorkerModule("compare.ops.gemm.worker.torch_runners")


class TorchGemm(TorchBackend[GemmProblem]):
    runner = torch_runners.TorchGemmRunner
    keys: ClassVar[Mapping[str, KeyParser]] = {
        **TorchBackend.keys,
        "blas": one_of(*ROCM_LIBRARIES),
        "sol": one_of("default", *ROCM_LIBRARIES),  # the tuner's word for the same choice
    }

    def validate(self, spec: Spec, all_specs: Sequence[Spec], machine: Machine) -> None:
        super().validate(spec, all_specs, machine)
        if _blas(spec) and not (machine.has_amd_gpu and self.uses_gpu(spec, machine)):
            raise InputError(
                f"-b {spec.text}: blas= chooses among ROCm's libraries, so it needs an AMD GPU. Remove it."
            )

    def solution(self, spec: Spec, problem: GemmProblem, machine: Machine) -> str | None:
        return _blas(spec)

    def needs_own_worker(self, spec: Spec) -> bool:
        return super().needs_own_worker(spec) or bool(_blas(spec))  # the choice holds for a whole process


class TritonGemm(TritonBackend[GemmProblem]):
    runner = torch_runners.TritonGemmRunner
    keys = SOLUTION_KEY


class AiterGemm(AmdBackend[GemmProblem]):
    runner = aiter_runner.AiterGemmRunner
    keys: ClassVar[Mapping[str, KeyParser]] = {"sol": one_of("default")}  # so the tuner asks if it has one

    def job(self, spec: Spec, problem: GemmProblem, context: Context) -> Job:
        job = super().job(spec, problem, context)
        if problem.output_type == "int32":
            job.notes.append("it writes bf16, half the bytes of the others' int32")
            job.error_floor = problem.in_precision("bf16").error_floor
        return job


class OrtGemm(OrtBackend[GemmProblem]):
    def runner_job(self, problem: GemmProblem, config: OpConfig) -> Job:
        return Job.of(
            ort_runner.OrtGemmRunner,
            OrtGemmConfig(**config, model=ort_graph(problem, config["on_gpu"]).encoded()),
        )


def _blas(spec: Spec) -> str | None:
    return next((name for key in ("sol", "blas") if (name := spec.options.get(key)) in ROCM_LIBRARIES), None)
