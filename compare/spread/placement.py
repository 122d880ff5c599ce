"""`--mp`, `--devices` and `--ray`: where the user wants a run's cases measured."""

from collections.abc import Sequence
from dataclasses import dataclass

from compare.devices.device import Device
from compare.devices.machine import Machine
from compare.devices.visibility import VISIBILITY_VARIABLES
from compare.errors import InputError
from compare.measure.run import PlannedRun


@dataclass(frozen=True)
class Demand:
    """What a command tells `compare nightly`, which shares the devices out."""

    cases: int = 1
    on_gpu: bool = False
    slots: Sequence[int] = (0,)  # every device that it could use


@dataclass(frozen=True)
class Placement:
    most: int | None = None  # devices; 0 for all
    numbers: Sequence[int] = ()
    ray: str | None = None

    @property
    def flags(self) -> list[str]:
        """As a command takes them."""
        values = {"mp": self.most, "devices": ",".join(map(str, self.numbers)) or None, "ray": self.ray}
        return [f"--{name}={value}" for name, value in values.items() if value is not None]

    def narrowed_to(self, slots: Sequence[int]) -> "Placement":
        """Ray chooses its own devices, so there only their number counts."""
        return Placement(numbers=slots) if self.ray is None else Placement(len(slots), ray=self.ray)

    @property
    def is_asked_for(self) -> bool:
        return bool(self.numbers) or self.ray is not None or self.most not in (None, 1)

    def local_gpus(self, machine: Machine) -> tuple[list[Device], str]:
        """The GPUs to spread over, and a remark if they are fewer than was asked for."""
        gpus = machine.visible_gpus()
        if self.numbers:
            gpus = _numbered(self.numbers, gpus)
        if not gpus:
            return [], "Neither nvidia-smi nor rocminfo lists a GPU, so one is used."
        alike = [gpu for gpu in gpus if gpu.full_name == gpus[0].full_name][: self.most or None]
        is_short = len(alike) < (self.most or len(gpus))
        return (
            alike,
            f"Using {len(alike)} x {gpus[0].full_name}: no more of that kind are visible." * is_short,
        )


def why_not_spreadable(run: PlannedRun) -> str:
    """All sides of a case must follow it to whichever GPU it gets."""
    for side, device in zip(run.backends, run.devices, strict=True):
        pinned = side.backend.gpu_index(side.spec) or side.spec.env.keys() & {*VISIBILITY_VARIABLES}
        if pinned and device.kind != "cpu":
            return f"-b {side.spec.text} chooses its own GPU, so its cases cannot be spread."
    return ""


def _numbered(numbers: Sequence[int], gpus: list[Device]) -> list[Device]:
    if missing := [number for number in numbers if number >= len(gpus)]:
        seen = ", ".join(f"{gpu.number} ({gpu.full_name})" for gpu in gpus)
        fix = f"Choose from: {seen}." if gpus else "No GPU is visible here: leave --devices out."
        raise InputError(f"--devices: there is no GPU {missing[0]}. {fix}")
    chosen = [gpus[number] for number in dict.fromkeys(numbers)]
    if other := next((gpu for gpu in chosen if gpu.full_name != chosen[0].full_name), None):
        raise InputError(
            f"--devices: {chosen[0].title} is a {chosen[0].full_name} and {other.title} a {other.full_name}, "
            "whose times do not belong in one run. Choose GPUs of one kind."
        )
    return chosen
