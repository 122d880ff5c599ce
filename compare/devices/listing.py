"""The GPUs that a process would see, numbered as its runtime numbers them."""

import ast
import os
import subprocess
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Literal

from compare.devices.machine import Machine
from compare.devices.rocm import listed_gpus, visible
from compare.devices.visibility import chosen_indices
from compare.worker.runner import cpu_name

_CUDA_ORDER = """
import ctypes, uuid
cuda, count, found = ctypes.CDLL("libcuda.so.1"), ctypes.c_int(), []
if cuda.cuInit(0) or cuda.cuDeviceGetCount(ctypes.byref(count)):
    raise SystemExit(1)
for number in range(count.value):
    device, name = ctypes.c_int(), ctypes.create_string_buffer(16)
    cuda.cuDeviceGet(ctypes.byref(device), number)
    cuda.cuDeviceGetUuid(name, device)
    found.append(f"GPU-{uuid.UUID(bytes=name.raw)}")
print(found)
"""


@dataclass(frozen=True)
class Device:
    kind: Literal["cpu", "nvidia", "amd", "unlisted"]
    id: str  # the same for every process of the machine
    name: str
    number: int = 0  # among the visible GPUs
    only_this: Mapping[str, str] = field(
        default_factory=dict, compare=False
    )  # variables that hide the others
    gpu_title: str = ""  # where its number would mislead

    @property
    def title(self) -> str:
        return "the CPU" if self.kind == "cpu" else self.gpu_title or f"GPU {self.number}"


def the_cpu() -> Device:
    return Device("cpu", "cpu", cpu_name())


def gpu_at(index: int, machine: Machine, environment: Mapping[str, str]) -> Device:
    """GPUs that no vendor's tool lists are all taken for one."""
    gpus = visible_gpus(machine, environment)
    return gpus[index] if 0 <= index < len(gpus) else Device("unlisted", "gpu", "GPU", index)


def visible_gpus(machine: Machine, environment: Mapping[str, str] = os.environ) -> list[Device]:
    if machine.nvidia_gpus:
        return _nvidia(machine, environment)
    return _amd(environment) if machine.has_amd_gpu else []


def _nvidia(machine: Machine, environment: Mapping[str, str]) -> list[Device]:
    names = {gpu["uuid"]: gpu["name"] for gpu in machine.nvidia_gpus}
    order = list(names)
    # nvidia-smi goes by PCI address. CUDA puts the fastest first, which is the same only if all are alike.
    if len(set(names.values())) > 1 and environment.get("CUDA_DEVICE_ORDER") != "PCI_BUS_ID":
        order = [uuid for uuid in cuda_order() if uuid in names] or order
    wanted = environment.get("CUDA_VISIBLE_DEVICES")
    if wanted is not None and wanted.startswith("MIG-"):
        chosen = [word.strip() for word in wanted.split(",")]
    else:
        chosen = [order[index] for index in chosen_indices(wanted, order)]
    return [
        Device("nvidia", uuid, names.get(uuid, "MIG instance"), number, {"CUDA_VISIBLE_DEVICES": uuid})
        for number, uuid in enumerate(chosen)
    ]


def _amd(environment: Mapping[str, str]) -> list[Device]:
    listed = listed_gpus(environment)
    return [
        Device(
            "amd",
            f"{gpu.uuid}@{gpu.location}",  # many cards have no UUID, and PCI domains repeat locations
            f"{gpu.name} {gpu.arch}".strip(),
            number,
            dict.fromkeys(("HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"), str(index)),
        )
        for number, index in enumerate(visible(listed, environment))
        for gpu in [listed[index]]
    ]


@cache
def cuda_order() -> list[str]:
    """All GPUs' UUIDs, from the driver itself. Empty if it does not answer."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("CUDA_")}
    command = [sys.executable, "-ISc", _CUDA_ORDER]
    try:
        done = subprocess.run(
            command, env=environment, capture_output=True, text=True, timeout=60, check=True
        )
    except (OSError, subprocess.SubprocessError):
        return []
    return ast.literal_eval(done.stdout)
