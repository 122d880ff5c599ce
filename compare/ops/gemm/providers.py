"""The GEMM providers that run inside a worker, from the parent's side."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from typing import ClassVar

from compare.devices.machine import Machine
from compare.errors import InputError
from compare.measure.backend import Job
from compare.measure.context import Context
from compare.measure.spec import KeyParser, Spec, nonempty, one_of
from compare.ops.gemm.problem import ROCM_LIBRARIES, GemmProblem
from compare.ops.providers import AmdProvider, OrtProvider, TorchProvider, TritonProvider
from compare.records import Json

_RUNNERS = "compare.ops.gemm.worker.torch_runners"


class TorchGemm(TorchProvider[GemmProblem]):
    keys: ClassVar[Mapping[str, KeyParser]] = {
        **TorchProvider.keys,
        "blas": one_of(*ROCM_LIBRARIES),
        "sol": one_of("default", *ROCM_LIBRARIES),  # the tuner's word for the same choice
    }

    def validate(self, spec: Spec, all_specs: Sequence[Spec], machine: Machine) -> None:
        super().validate(spec, all_specs, machine)
        if _blas(spec) and not (machine.has_amd_gpu and self.uses_gpu(spec, machine)):
            raise InputError(
                f"-b {spec.text}: blas= chooses among ROCm's libraries, so it needs an AMD GPU. Remove it."
            )

    def job(self, spec: Spec, problem: GemmProblem, context: Context) -> Job:
        config = _config(problem) | {"blas": _blas(spec)}
        job = self.torch_job(f"{_RUNNERS}:TorchGemmRunner", spec, context.machine, config, problem.bytes)
        job.own_worker |= bool(_blas(spec))  # the choice holds for a whole process
        return job


class TritonGemm(TritonProvider[GemmProblem]):
    keys: ClassVar[Mapping[str, KeyParser]] = {"sol": nonempty}

    def job(self, spec: Spec, problem: GemmProblem, context: Context) -> Job:
        config = _config(problem) | {"sol": spec.options.get("sol")}
        return self.torch_job(f"{_RUNNERS}:TritonGemmRunner", spec, context.machine, config, problem.bytes)


class AiterGemm(AmdProvider[GemmProblem]):
    def job(self, spec: Spec, problem: GemmProblem, context: Context) -> Job:
        runner = "compare.ops.gemm.worker.aiter_runner:AiterGemmRunner"
        job = self.torch_job(runner, spec, context.machine, _config(problem), problem.bytes)
        if problem.output_type == "int32":
            job.notes.append("it writes bf16, half the bytes of the others' int32")
            job.error_floor = replace(problem, precision="bf16").error_floor
        return job


class OrtGemm(OrtProvider[GemmProblem]):
    def job(self, spec: Spec, problem: GemmProblem, context: Context) -> Job:
        from compare.ops.gemm.onnx_graph import encoded_model  # onnx is slow to import

        runner = "compare.ops.gemm.worker.ort_runner:OrtGemmRunner"
        config = _config(problem) | {"model": encoded_model(problem)}
        return self.ort_job(runner, spec, context.machine, config, problem.bytes)


def _blas(spec: Spec) -> str | None:
    return next((name for key in ("sol", "blas") if (name := spec.options.get(key)) in ROCM_LIBRARIES), None)


def _config(problem: GemmProblem) -> Json:
    return {"problem": asdict(problem), "profile": problem.profile}
