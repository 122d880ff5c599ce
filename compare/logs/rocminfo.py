"""Which AMD GPU a HIP program gets, from the output of `rocminfo`."""

import re
from dataclasses import dataclass

from compare.logs.logged import plain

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
