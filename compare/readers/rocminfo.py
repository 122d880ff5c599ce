"""Which AMD GPU a HIP program gets, from the output of `rocminfo`."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from compare.devices.visibility import chosen_indices
from compare.readers.logged import plain

_AGENT = re.compile(r"^\W*Agent \d+\s*$", re.MULTILINE)
_FIELD = re.compile(
    r"^\s*(Name|Uuid|Marketing Name|Device Type|BDFID|Memory Properties):[ \t]*(.*?)\s*$", re.MULTILINE
)


@dataclass(frozen=True)
class Gpu:
    arch: str
    name: str
    uuid: str
    integrated: bool
    location: str = ""  # on its PCI bus


def gpus(output: str) -> list[Gpu]:
    found = []
    for block in _AGENT.split(plain(output))[1:]:
        # The agent's own `Name` comes first; later ones belong to its ISAs, generic ones included.
        fields = dict(reversed(_FIELD.findall(block)))
        if fields.get("Device Type") == "GPU" and "Name" in fields:
            integrated = "APU" in fields.get("Memory Properties", "")
            name, uuid, location = (fields.get(key, "") for key in ("Marketing Name", "Uuid", "BDFID"))
            found.append(Gpu(fields["Name"], name, uuid, integrated, location))
    return found


def visible(listed: list[Gpu], environment: Mapping[str, str]) -> list[int]:
    """In HIP's order. `rocminfo`, run in the same environment, has already applied ROCR_VISIBLE_DEVICES."""
    wanted = environment.get("HIP_VISIBLE_DEVICES") or environment.get("CUDA_VISIBLE_DEVICES") or None
    return chosen_indices(wanted, [gpu.uuid for gpu in listed])


def first_visible(listed: list[Gpu], environment: Mapping[str, str]) -> Gpu | None:
    return next((listed[index] for index in visible(listed, environment)), None)
