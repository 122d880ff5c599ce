"""Find ROCm's programs, and the GPU that they would use."""

import os
import shutil
import subprocess
from collections.abc import Mapping
from functools import cache
from pathlib import Path

from compare.devices.visibility import chosen_indices
from compare.logs import rocminfo

_DEFAULT_PREFIX = Path("/opt/rocm")


def find_tool(name: str, environment: Mapping[str, str] = os.environ) -> str | None:
    """On PATH, or else under the ROCm prefix."""
    prefixes = [Path(environment[key]) for key in ("ROCM_PATH", "ROCM_HOME") if environment.get(key)]
    folders = [
        environment.get("PATH", os.defpath),
        *(str(prefix / "bin") for prefix in (*prefixes, _DEFAULT_PREFIX)),
    ]
    found = shutil.which(name, path=os.pathsep.join(folders))
    return str(Path(found).absolute()) if found else None


def listed_gpus(environment: Mapping[str, str] = os.environ) -> list[rocminfo.Gpu]:
    """Empty where `rocminfo` is missing or fails."""
    tool = find_tool("rocminfo", environment)
    return rocminfo.gpus(_output_of(tool, frozenset(environment.items()))) if tool else []


def current_gpu(environment: Mapping[str, str] = os.environ) -> rocminfo.Gpu | None:
    return first_visible(listed_gpus(environment), environment)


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


def visible(listed: list[rocminfo.Gpu], environment: Mapping[str, str]) -> list[int]:
    """In HIP's order. `rocminfo`, run in the same environment, has already applied ROCR_VISIBLE_DEVICES."""
    wanted = environment.get("HIP_VISIBLE_DEVICES") or environment.get("CUDA_VISIBLE_DEVICES") or None
    return chosen_indices(wanted, [gpu.uuid for gpu in listed])


def first_visible(listed: list[rocminfo.Gpu], environment: Mapping[str, str]) -> rocminfo.Gpu | None:
    return next((listed[index] for index in visible(listed, environment)), None)
