"""The one description of a CPU or GPU."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from compare.records import Json
from compare.worker.runner import cpu_name


@dataclass(frozen=True)
class Device:
    kind: Literal["cpu", "nvidia", "amd", "unlisted"]
    uuid: str
    name: str  # of its model
    number: int = 0  # among the visible GPUs
    only_this: Mapping[str, str] = field(default_factory=dict, compare=False)  # variables that hide the rest
    gpu_title: str = ""  # where its number would mislead
    # From nvidia-smi, in its words.
    memory: str = ""
    driver: str = ""
    # From rocminfo.
    arch: str = ""
    compute_units: int | None = None
    integrated: bool = False
    location: str = ""  # on its PCI bus

    @property
    def id(self) -> str:
        """The same for every process of the machine. Many AMD cards have no UUID, and PCI domains repeat locations."""
        return f"{self.uuid}@{self.location}" if self.kind == "amd" else self.uuid

    @property
    def full_name(self) -> str:
        """Devices that share it are of one kind."""
        return f"{self.name} {self.arch}".strip()

    @property
    def title(self) -> str:
        return "the CPU" if self.kind == "cpu" else self.gpu_title or f"GPU {self.number}"

    def record(self) -> Json:
        """A GPU as run.json keeps it."""
        own = ("arch", "integrated", "location") if self.kind == "amd" else ("memory", "driver")
        return {key: vars(self)[key] for key in ("name", *own, "uuid")}


def the_cpu() -> Device:
    return Device("cpu", "cpu", cpu_name())
