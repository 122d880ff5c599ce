"""Which AMD GPU a HIP program gets, from the output of `rocminfo`."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from compare.readers.logged import plain

_AGENT = re.compile(r"^\W*Agent \d+\s*$", re.MULTILINE)
_FIELD = re.compile(
    r"^\s*(Name|Uuid|Marketing Name|Device Type|Memory Properties):[ \t]*(.*?)\s*$", re.MULTILINE
)


@dataclass(frozen=True)
class Gpu:
    arch: str
    name: str
    uuid: str
    integrated: bool


def gpus(output: str) -> list[Gpu]:
    found = []
    for block in _AGENT.split(plain(output))[1:]:
        # The agent's own `Name` comes first; later ones belong to its ISAs, generic ones included.
        fields = dict(reversed(_FIELD.findall(block)))
        if fields.get("Device Type") == "GPU" and "Name" in fields:
            integrated = "APU" in fields.get("Memory Properties", "")
            found.append(
                Gpu(fields["Name"], fields.get("Marketing Name", ""), fields.get("Uuid", ""), integrated)
            )
    return found


def first_visible(listed: list[Gpu], environment: Mapping[str, str]) -> Gpu | None:
    """HIP's device 0. `rocminfo`, run in the same environment, has already applied ROCR_VISIBLE_DEVICES."""
    chosen = environment.get("HIP_VISIBLE_DEVICES") or environment.get("CUDA_VISIBLE_DEVICES") or "0"
    first = chosen.split(",")[0].strip()
    if first.isdecimal():
        return listed[int(first)] if int(first) < len(listed) else None
    return next((gpu for gpu in listed if first.startswith("GPU-") and gpu.uuid.startswith(first)), None)
