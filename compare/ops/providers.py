"""What the providers of ops share, on the parent's side."""

import os
from collections.abc import Mapping, Sequence
from typing import ClassVar

import psutil

from compare.devices.machine import Machine
from compare.errors import InputError, Unsupported
from compare.files.memory import free_memory_bytes
from compare.measure.backend import Backend, Job, Problem, torch_may_use_gpu
from compare.measure.spec import KeyParser, Spec, one_of
from compare.measure.spec import thread_count as parse_threads
from compare.records import Json

_CHECK_OVERHEAD = 4  # the operands, and their copies in fp64


class TorchProvider(Backend[Problem]):
    """A provider whose runner is a TorchRunner."""

    runtimes: ClassVar[Sequence[str]] = ("torch",)
    keys: ClassVar[Mapping[str, KeyParser]] = {"device": one_of("cpu", "gpu"), "threads": parse_threads}

    def uses_gpu(self, spec: Spec, machine: Machine) -> bool:
        return spec.options.get("device", "gpu" if torch_may_use_gpu(spec, machine) else "cpu") == "gpu"

    def validate(self, spec: Spec, all_specs: Sequence[Spec], machine: Machine) -> None:
        if self.uses_gpu(spec, machine) and not torch_may_use_gpu(spec, machine):
            raise InputError(
                f"-b {spec.text} needs a GPU and a PyTorch built for it, and this machine has no such pair. "
                "On a CPU, compare `-b torch -b ort`."
            )

    def torch_job(self, runner: str, spec: Spec, machine: Machine, config: Json, call_bytes: int) -> Job:
        on_gpu = self.uses_gpu(spec, machine)
        if not on_gpu:
            _require_host_memory(call_bytes)
        config = {"on_gpu": on_gpu, "threads": thread_count(spec, machine), **config}
        # The thread count holds for a whole process.
        return Job(runner, config, facts={"on_gpu": on_gpu}, own_worker="threads" in spec.options)


class GpuProvider(TorchProvider[Problem]):
    """One that has no CPU form."""

    keys: ClassVar[Mapping[str, KeyParser]] = {}

    def uses_gpu(self, spec: Spec, machine: Machine) -> bool:
        return True


class TritonProvider(GpuProvider[Problem]):
    runtimes = ("torch", "triton")

    def validate(self, spec: Spec, all_specs: Sequence[Spec], machine: Machine) -> None:
        super().validate(spec, all_specs, machine)
        if {**os.environ, **spec.env}.get("TRITON_INTERPRET", "0").lower() in ("1", "true", "on", "yes", "y"):
            raise InputError(
                "TRITON_INTERPRET is set, and the interpreter's times are no measurements. Unset it."
            )


class AmdProvider(GpuProvider[Problem]):
    runtimes = ("torch", "aiter")

    def validate(self, spec: Spec, all_specs: Sequence[Spec], machine: Machine) -> None:
        if not machine.has_amd_gpu:
            raise InputError(
                f"-b {spec.text} needs an AMD GPU, and this machine has none. Choose another provider."
            )
        super().validate(spec, all_specs, machine)


class OrtProvider(Backend[Problem]):
    """A provider on ONNX Runtime's CPU kernels."""

    runtimes = ("onnxruntime",)
    keys: ClassVar[Mapping[str, KeyParser]] = {"threads": parse_threads}

    def ort_job(self, runner: str, spec: Spec, machine: Machine, config: Json, call_bytes: int) -> Job:
        _require_host_memory(call_bytes)
        config = {"threads": thread_count(spec, machine), **config}
        # Its idle threads spin, and only a process of its own can be paused while the others are timed.
        return Job(runner, config, facts={"on_gpu": False}, own_worker=True)


def thread_count(spec: Spec, machine: Machine) -> int:
    """The same for every runtime, whose own defaults differ: one for each physical core that we may use."""
    return spec.options.get("threads") or min(machine.cores, psutil.cpu_count(logical=False) or machine.cores)


def _require_host_memory(call_bytes: int) -> None:
    needed, free = _CHECK_OVERHEAD * call_bytes, free_memory_bytes()
    if needed > free:
        raise Unsupported(
            f"it needs about {needed / 1e9:,.1f} GB of memory, and {free / 1e9:,.1f} GB are free"
        )
