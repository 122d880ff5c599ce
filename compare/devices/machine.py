"""What this machine is and what it can run, found without loading a runtime."""

import importlib.metadata
import importlib.util
import os
import platform
import re
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path

import psutil

from compare import __version__
from compare.devices import nvidia, rocm
from compare.devices.device import Device
from compare.devices.visibility import VISIBILITY_VARIABLES
from compare.files.cgroup import cpu_quota
from compare.records import Json
from compare.worker.runner import cpu_name

_LIBRARIES = ("numpy", "onnx", "onnxruntime", "onnxscript", "openvino", "torch", "transformers", "triton")


class Machine:
    def __init__(self, moved: Mapping[str, str] = {}, lanes: int = 1) -> None:
        self.moved = moved  # where the user's files are on this machine, by the names that the user gave
        self.cases_at_once = self.lanes = lanes  # on its cores and memory; `lanes` is the released name

    @cached_property
    def host(self) -> str:
        return platform.node()

    @cached_property
    def cores(self) -> int:
        return usable_cores()

    @cached_property
    def threads(self) -> int:
        """One for each physical core that we may use, within the quota: past it, Linux stops them all by turns."""
        return max(int(min(self.cores, psutil.cpu_count(logical=False) or self.cores, cpu_quota())), 1)

    @cached_property
    def listed_nvidia_gpus(self) -> list[Device]:
        return nvidia.listed_gpus()

    @property
    def nvidia_gpus(self) -> list[Json]:
        """The released form of `listed_nvidia_gpus`."""
        return [gpu.record() for gpu in self.listed_nvidia_gpus]

    @property
    def nvidia_model(self) -> str:
        """Empty unless all are alike: among unlike GPUs, only a runtime knows which one it takes."""
        names = {gpu.name for gpu in self.listed_nvidia_gpus}
        return names.pop() if len(names) == 1 else ""

    def visible_gpus(self, environment: Mapping[str, str] = os.environ) -> list[Device]:
        """Those that a process would see, numbered as its runtime numbers them."""
        if self.listed_nvidia_gpus:
            return nvidia.visible(self.listed_nvidia_gpus, environment)
        return rocm.visible(rocm.listed_gpus(environment), environment) if self.has_amd_gpu else []

    def gpu_at(self, index: int, environment: Mapping[str, str]) -> Device:
        """GPUs that no vendor's tool lists are all taken for one."""
        gpus = self.visible_gpus(environment)
        return gpus[index] if 0 <= index < len(gpus) else Device("unlisted", "gpu", "GPU", index)

    @cached_property
    def has_nvidia_gpu(self) -> bool:
        return not _hidden_by("CUDA_VISIBLE_DEVICES") and bool(self.listed_nvidia_gpus)

    @cached_property
    def has_amd_gpu(self) -> bool:
        return not _hidden_by(*VISIBILITY_VARIABLES) and Path("/dev/kfd").exists()

    @property
    def has_gpu(self) -> bool:
        return self.has_nvidia_gpu or self.has_amd_gpu

    @cached_property
    def torch_has_gpu(self) -> bool:
        """Whether our own PyTorch is a build for a GPU that is here."""
        package = importlib.util.find_spec("torch") if self.has_gpu else None
        if package is None or package.origin is None:
            return False
        build = Path(package.origin).with_name("version.py").read_text(encoding="utf-8")
        built_for = set(re.findall(r"^(cuda|hip)\b.*= *['\"]", build, re.MULTILINE))
        return ("cuda" in built_for and self.has_nvidia_gpu) or ("hip" in built_for and self.has_amd_gpu)

    def describe(self) -> Json:
        gpus = self.listed_nvidia_gpus + (rocm.listed_gpus() if self.has_amd_gpu else [])
        return {
            "host": self.host,
            "system": platform.platform(),
            "cpu": cpu_name(),
            "cores": self.cores,
            "memory_gb": round(psutil.virtual_memory().total / 2**30, 1),
            "gpus": [gpu.record() for gpu in gpus],
        }


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def library_version(name: str) -> str | None:
    try:
        return importlib.metadata.version(name)
    except importlib.metadata.PackageNotFoundError:
        return None


def library_versions() -> dict[str, str]:
    found = {name: version for name in _LIBRARIES if (version := library_version(name))}
    return {"compare": __version__, "python": platform.python_version(), **found}


def _hidden_by(*variables: str) -> bool:
    return any(os.environ.get(name) in ("", "-1") for name in variables)
