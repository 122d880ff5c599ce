"""What this machine is and what it can run, found without loading a runtime."""

import importlib.metadata
import importlib.util
import os
import platform
import re
import shutil
import subprocess
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path

import psutil

from compare import __version__
from compare.records import Json
from compare.worker.runner import cpu_name

_LIBRARIES = ("numpy", "onnx", "onnxruntime", "onnxscript", "openvino", "torch", "transformers", "triton")


class Machine:
    def __init__(self, moved: Mapping[str, str] = {}, lanes: int = 1) -> None:
        self.moved = moved  # where the user's files are on this machine, by the names that the user gave
        self.cases_at_once = self.lanes = (
            lanes  # that share its cores and memory; `lanes` is the released name
        )

    @cached_property
    def host(self) -> str:
        return platform.node()

    @cached_property
    def cores(self) -> int:
        return usable_cores()

    @cached_property
    def nvidia_gpus(self) -> list[Json]:
        if not shutil.which("nvidia-smi"):
            return []
        query = ["nvidia-smi", "--query-gpu=name,memory.total,driver_version,uuid", "--format=csv,noheader"]
        try:
            listing = subprocess.run(query, capture_output=True, text=True, timeout=30, check=True).stdout
        except (OSError, subprocess.SubprocessError):
            return []
        rows = [[cell.strip() for cell in line.rsplit(",", 3)] for line in listing.splitlines()]
        return [
            dict(zip(("name", "memory", "driver", "uuid"), row, strict=True)) for row in rows if len(row) == 4
        ]

    @cached_property
    def has_nvidia_gpu(self) -> bool:
        return not _hidden_by("CUDA_VISIBLE_DEVICES") and bool(self.nvidia_gpus)

    @cached_property
    def has_amd_gpu(self) -> bool:
        hidden = _hidden_by("HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES")
        return not hidden and Path("/dev/kfd").exists()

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
        from compare.devices.rocm import listed_gpus

        return {
            "host": self.host,
            "system": platform.platform(),
            "cpu": cpu_name(),
            "cores": self.cores,
            "memory_gb": round(psutil.virtual_memory().total / 2**30, 1),
            "gpus": self.nvidia_gpus + ([vars(gpu) for gpu in listed_gpus()] if self.has_amd_gpu else []),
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
