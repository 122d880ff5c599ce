"""NVIDIA's GPUs, and those that CUDA would use."""

import os
import subprocess
import sys
from collections.abc import Mapping
from dataclasses import replace
from functools import cache

from compare.devices.device import Device
from compare.devices.visibility import chosen_indices

_QUERY = ["nvidia-smi", "--query-gpu=name,memory.total,driver_version,uuid", "--format=csv,noheader"]
_CUDA_ORDER = """
import ctypes, uuid
cuda, count = ctypes.CDLL("libcuda.so.1"), ctypes.c_int()
if cuda.cuInit(0) or cuda.cuDeviceGetCount(ctypes.byref(count)):
    raise SystemExit(1)
for number in range(count.value):
    device, name = ctypes.c_int(), ctypes.create_string_buffer(16)
    cuda.cuDeviceGet(ctypes.byref(device), number)
    cuda.cuDeviceGetUuid(name, device)
    print(f"GPU-{uuid.UUID(bytes=name.raw)}")
"""


def listed_gpus() -> list[Device]:
    """Empty where `nvidia-smi` is missing or fails."""
    rows = [[cell.strip() for cell in line.rsplit(",", 3)] for line in _output_of(_QUERY).splitlines()]
    return [
        Device("nvidia", uuid, name, memory=memory, driver=driver)
        for name, memory, driver, uuid in (row for row in rows if len(row) == 4)
    ]


def visible(listed: list[Device], environment: Mapping[str, str]) -> list[Device]:
    """Numbered as CUDA numbers them."""
    by_uuid = {gpu.uuid: gpu for gpu in listed}
    order = list(by_uuid)
    # nvidia-smi goes by PCI address. CUDA puts the fastest first, which is the same only if all are alike.
    if len({gpu.name for gpu in listed}) > 1 and environment.get("CUDA_DEVICE_ORDER") != "PCI_BUS_ID":
        order = [uuid for uuid in cuda_order() if uuid in by_uuid] or order
    wanted = environment.get("CUDA_VISIBLE_DEVICES")
    if wanted is not None and wanted.startswith("MIG-"):
        chosen = [Device("nvidia", word.strip(), "MIG instance") for word in wanted.split(",")]
    else:
        chosen = [by_uuid[order[index]] for index in chosen_indices(wanted, order)]
    return [
        replace(gpu, number=number, only_this={"CUDA_VISIBLE_DEVICES": gpu.uuid})
        for number, gpu in enumerate(chosen)
    ]


@cache
def cuda_order() -> list[str]:
    """All GPUs' UUIDs, from the driver itself. Empty if it does not answer."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("CUDA_")}
    return _output_of([sys.executable, "-ISc", _CUDA_ORDER], environment).split()


def _output_of(command: list[str], environment: Mapping[str, str] | None = None) -> str:
    try:
        return subprocess.check_output(
            command, env=environment, stderr=subprocess.DEVNULL, text=True, timeout=60
        )
    except (OSError, subprocess.SubprocessError):
        return ""
