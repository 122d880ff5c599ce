"""Find ROCm's programs, and the GPU that they would use."""

import os
import re
import shutil
import subprocess
from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path

from compare.devices.device import Device
from compare.devices.visibility import chosen_indices
from compare.logs.logged import plain

_DEFAULT_PREFIX = Path("/opt/rocm")
_AGENT = re.compile(r"^\W*Agent \d+\s*$", re.MULTILINE)
_FIELD = re.compile(
    r"^\s*(Name|Uuid|Marketing Name|Device Type|BDFID|Compute Unit|Memory Properties):[ \t]*(.*?)\s*$",
    re.MULTILINE,
)
_HIP_CHOICES = ("HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES")


def find_tool(name: str, environment: Mapping[str, str] = os.environ) -> str | None:
    """On PATH, or else under the ROCm prefix."""
    prefixes = [Path(environment[key]) for key in ("ROCM_PATH", "ROCM_HOME") if environment.get(key)]
    folders = [
        environment.get("PATH", os.defpath),
        *(str(prefix / "bin") for prefix in (*prefixes, _DEFAULT_PREFIX)),
    ]
    found = shutil.which(name, path=os.pathsep.join(folders))
    return str(Path(found).absolute()) if found else None


def listed_gpus(environment: Mapping[str, str] = os.environ) -> list[Device]:
    """Empty where `rocminfo` is missing or fails."""
    tool = find_tool("rocminfo", environment)
    return gpus_in(_output_of(tool, frozenset(environment.items()))) if tool else []


def gpus_in(rocminfo_output: str) -> list[Device]:
    found = []
    for block in _AGENT.split(plain(rocminfo_output))[1:]:
        # The agent's own `Name` comes first; later ones belong to its ISAs, generic ones included.
        fields = dict(reversed(_FIELD.findall(block)))
        if fields.get("Device Type") == "GPU" and "Name" in fields:
            is_apu = "APU" in fields.get("Memory Properties", "")
            name, uuid, location = (fields.get(key, "") for key in ("Marketing Name", "Uuid", "BDFID"))
            gpu = Device("amd", uuid, name, arch=fields["Name"], integrated=is_apu, location=location)
            units = fields.get("Compute Unit", "")
            found.append(replace(gpu, compute_units=int(units)) if units.isdecimal() else gpu)
    return found


def visible(listed: list[Device], environment: Mapping[str, str]) -> list[Device]:
    """Numbered as HIP numbers them. `rocminfo` has already applied ROCR_VISIBLE_DEVICES."""
    wanted = next(filter(None, map(environment.get, _HIP_CHOICES)), None)
    return [
        replace(listed[index], number=number, only_this=dict.fromkeys(_HIP_CHOICES, str(index)))
        for number, index in enumerate(chosen_indices(wanted, [gpu.uuid for gpu in listed]))
    ]


def current_gpu(environment: Mapping[str, str] = os.environ) -> Device | None:
    return next(iter(visible(listed_gpus(environment), environment)), None)


def gpu_notes(environment: Mapping[str, str]) -> list[str]:
    """Reasons to doubt that the current GPU is the one meant, or the one recorded."""
    gpu, listed = current_gpu(environment), listed_gpus(environment)
    if gpu is None:
        return ["its GPU's arch is unknown: rocminfo is missing, or lists no visible GPU"]
    notes = []
    discrete = next((index for index, other in enumerate(listed) if not other.integrated), None)
    if gpu.integrated and discrete is not None:
        advice = f"HIP_VISIBLE_DEVICES={discrete} selects {listed[discrete].arch}"
        notes.append(f"it ran on the integrated GPU ({gpu.arch}); {advice}")
    if override := environment.get("HSA_OVERRIDE_GFX_VERSION"):
        notes.append(f"HSA_OVERRIDE_GFX_VERSION={override} is set, so {gpu.arch} may not be the real arch")
    return notes


@cache
def _output_of(tool: str, environment: frozenset[tuple[str, str]]) -> str:
    try:
        done = subprocess.run(
            [tool], env=dict(environment), stdin=subprocess.DEVNULL, capture_output=True, timeout=60
        )
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return done.stdout.decode(errors="replace")
