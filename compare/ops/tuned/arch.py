"""The `arch` of a tuned row: the device that its time holds for."""

import os
import re
from contextlib import closing
from typing import TYPE_CHECKING

from compare.devices import rocm
from compare.devices.machine import Machine
from compare.errors import InputError, StepFailed
from compare.files.scratch import ScratchFolder
from compare.measure.context import Context
from compare.measure.spec import Spec
from compare.plugins import WorkerModule
from compare.worker.runner import cpu_name

if TYPE_CHECKING:
    from compare.ops.worker import torch_device
else:
    torch_device = WorkerModule("compare.ops.worker.torch_device")

_ASKING_S = 300.0


def arch_of(machine: Machine, on_gpu: bool, spec: Spec | None = None) -> str:
    """ROCm's own name, such as gfx942. Elsewhere the model's, since an H20 and an H200 are both sm_90."""
    name = _gpu_arch(machine, spec) if on_gpu else cpu_name()
    return "_".join(re.findall(r"[A-Za-z0-9.-]+", re.sub(r"\((R|TM)\)", "", name))) or "unknown"


def compute_units_of(arch: str, spec: Spec | None = None) -> int | None:
    """Of an AMD GPU. gfx942 comes with 80 and with 304, and with fewer in a partition."""
    gpu = rocm.current_gpu({**os.environ, **(spec.env if spec else {})})
    return gpu.compute_units if gpu and gpu.arch == arch else None


def _gpu_arch(machine: Machine, spec: Spec | None) -> str:
    if machine.nvidia_model and not machine.has_amd_gpu:
        return machine.nvidia_model
    environment = {**os.environ, **(spec.env if spec else {})}
    if not machine.listed_nvidia_gpus and (gpu := rocm.current_gpu(environment)):
        return gpu.arch
    # Among unlike GPUs, only the runtime knows which one it takes.
    with (
        ScratchFolder() as logs,
        closing(Context(machine, logs, _ASKING_S, print)) as context,
    ):
        try:
            return context.task(torch_device.gpu_arch, spec)()
        except StepFailed as error:
            raise InputError(
                "cannot tell which GPU this is. Put rocminfo on PATH, or install a PyTorch built for the GPU."
            ) from error
