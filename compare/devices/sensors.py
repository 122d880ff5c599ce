"""What a GPU's driver tells about its clock and its users. Nothing here changes a setting."""

import contextlib
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path

from compare.devices.device import Device

SYSFS = Path("/sys/class")
POWER, HEAT, HARDWARE = "its power limit", "heat", "a hardware slowdown"

_NEAR_POWER_CAP = 0.98
_NEAR_TOP_CLOCK = 0.97


@dataclass(frozen=True)
class ClockReading:
    mhz: int
    held_back_by: str  # empty if nothing does


class Sensors(ABC):
    device_file: str  # open in each process that uses the GPU

    @abstractmethod
    def clock(self) -> ClockReading | None: ...

    def power_w(self) -> float | None:
        """Of the whole board, as near to now as the driver has it."""
        return None

    def held_bytes(self, pid: int) -> int | None:
        """All the device memory of that process, whichever library took it."""
        return None

    @abstractmethod
    def processes(self) -> list[int]:
        """Those that compute on it. In a container, their ids may be the host's."""


class NvidiaSensors(Sensors):
    device_file = "/dev/nvidia-uvm"

    def __init__(self, uuid: str) -> None:
        import pynvml

        self._nvml = pynvml
        try:
            pynvml.nvmlInit()
            self._handle = pynvml.nvmlDeviceGetHandleByUUID(uuid)
            self._top_mhz = pynvml.nvmlDeviceGetMaxClockInfo(self._handle, pynvml.NVML_CLOCK_SM)
        except pynvml.NVMLError as error:
            raise OSError(str(error)) from error

    def clock(self) -> ClockReading | None:
        nvml = self._nvml
        try:
            reasons = nvml.nvmlDeviceGetCurrentClocksEventReasons(self._handle)
            mhz = nvml.nvmlDeviceGetClockInfo(self._handle, nvml.NVML_CLOCK_SM)
        except nvml.NVMLError:
            return None
        causes = {
            HEAT: nvml.nvmlClocksEventReasonSwThermalSlowdown | nvml.nvmlClocksEventReasonHwThermalSlowdown,
            HARDWARE: nvml.nvmlClocksEventReasonHwSlowdown | nvml.nvmlClocksEventReasonHwPowerBrakeSlowdown,
            POWER: nvml.nvmlClocksEventReasonSwPowerCap,
        }
        cause = next((cause for cause, bits in causes.items() if reasons & bits), "")
        # The driver also reports the power limit for a single step below the top clock.
        return ClockReading(mhz, cause if mhz < _NEAR_TOP_CLOCK * self._top_mhz else "")

    def power_w(self) -> float | None:
        """The plain reading is an average over a second, which is longer than a round."""
        nvml = self._nvml
        try:
            (field,) = nvml.nvmlDeviceGetFieldValues(self._handle, [nvml.NVML_FI_DEV_POWER_INSTANT])
        except nvml.NVMLError:
            return None
        return field.value.uiVal / 1e3 if field.nvmlReturn == nvml.NVML_SUCCESS else None

    def held_bytes(self, pid: int) -> int | None:
        return self._users().get(pid)

    def processes(self) -> list[int]:
        return list(self._users())

    def _users(self) -> dict[int, int | None]:
        try:
            listed = self._nvml.nvmlDeviceGetComputeRunningProcesses(self._handle)
        except self._nvml.NVMLError:
            return {}
        return {process.pid: process.usedGpuMemory for process in listed}


class AmdSensors(Sensors):
    """From the amdgpu driver's files. They name no cause, so one is inferred from a reading at its limit."""

    device_file = "/dev/kfd"

    def __init__(self, device_id: str) -> None:
        uuid, _, location = device_id.partition("@")
        for node in (SYSFS / "kfd/kfd/topology/nodes").iterdir():
            with contextlib.suppress(OSError, ValueError, KeyError):  # a container may not read others' nodes
                facts = dict(line.split() for line in (node / "properties").read_text().splitlines())
                same_uuid = uuid in ("GPU-XX", f"GPU-{int(facts.get('unique_id', 0)):016x}")
                if int(facts["simd_count"]) and facts["location_id"] == location and same_uuid:
                    self._vram_file = f"vram_{(node / 'gpu_id').read_text().strip()}"
                    card = SYSFS / f"drm/renderD{facts['drm_render_minor']}/device"
                    self._monitor = next(card.glob("hwmon/hwmon*"), card)
                    return
        raise OSError(f"the driver does not list {device_id}")

    def clock(self) -> ClockReading | None:
        def read(name: str) -> int:
            return _number_in(self._monitor / name)

        if not (hertz := read("freq1_input")):
            return None
        cause = ""
        if any(0 < read(f"temp{sensor}_crit") <= read(f"temp{sensor}_input") for sensor in (1, 2, 3)):
            cause = HEAT
        elif 0 < _NEAR_POWER_CAP * read("power1_cap") <= (read("power1_input") or read("power1_average")):
            cause = POWER
        return ClockReading(round(hertz / 1e6), cause)

    def power_w(self) -> float | None:
        return (
            _number_in(self._monitor / "power1_input") or _number_in(self._monitor / "power1_average")
        ) / 1e6 or None

    def held_bytes(self, pid: int) -> int | None:
        return _number_in(SYSFS / f"kfd/kfd/proc/{pid}" / self._vram_file) or None

    def processes(self) -> list[int]:
        held = (SYSFS / "kfd/kfd/proc").glob(f"*/{self._vram_file}")
        return [int(file.parent.name) for file in held if _number_in(file)]


def sensors_of(device: Device) -> Sensors | None:
    """Raises OSError or ImportError for a GPU whose driver cannot be asked."""
    if device.kind == "nvidia":
        return NvidiaSensors(device.id)
    return AmdSensors(device.id) if device.kind == "amd" else None


def _number_in(file: Path) -> int:
    """0 for a sensor that this card lacks."""
    try:
        return int(file.read_text())
    except (OSError, ValueError):
        return 0
