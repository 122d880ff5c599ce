"""Notices what slows a GPU during a case's timed rounds: a lowered clock, or another process."""

import contextlib
import os
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from pathlib import Path

import psutil

from compare.devices.repeating import repeating
from compare.devices.sensors import POWER, ClockReading, Sensors
from compare.records import Json

_EVERY_S = 0.05


class GpuWatch:
    def __init__(self, sensors: Sensors) -> None:
        self._sensors = sensors
        self._readings: list[ClockReading] = []
        self._other_count = 0
        self._other_names: set[str] = set()

    @contextlib.contextmanager
    def watching(self, own_pids: Callable[[], Collection[int]]) -> Iterator[None]:
        """Clocks are read on a thread, since between two rounds the GPU may already have recovered."""
        self._look_for_others(own_pids())
        with repeating(self._read_clock, _EVERY_S):
            yield
        self._read_clock()
        self._look_for_others(own_pids())

    def facts(self) -> Json:
        clocks = [reading.mhz for reading in self._readings]
        return {
            "readings": len(clocks),
            "clock_mhz": [min(clocks), max(clocks)] if clocks else None,
            "throttled": dict(Counter(r.held_back_by for r in self._readings if r.held_back_by)),
            "other_processes": self._other_count,
        }

    def warnings(self, expects_power_limit: bool = False) -> list[str]:
        found = []
        if count := self._other_count:
            names = f" ({', '.join(sorted(self._other_names))})" if self._other_names else ""
            subject = "another process was" if count == 1 else f"{count} other processes were"
            found.append(f"{subject} on the GPU during timing{names}; measure again once it is free")
        expected = ("", POWER) if expects_power_limit else ("",)
        if throttled := [reading for reading in self._readings if reading.held_back_by not in expected]:
            causes = " and ".join(sorted({reading.held_back_by for reading in throttled}))
            found.append(
                f"the GPU was throttled by {causes} in {len(throttled) / len(self._readings):.0%} of the timing, "
                f"down to {min(reading.mhz for reading in throttled)} MHz"
            )
        return found

    def _read_clock(self) -> None:
        if reading := self._sensors.clock():
            self._readings.append(reading)

    def _look_for_others(self, own_pids: Collection[int]) -> None:
        listed = self._sensors.processes()
        others = [pid for pid in listed if pid not in own_pids]
        count = len(others)
        if count == len(listed):  # the ids may be those outside our container, so only their number tells
            count -= sum(_has_open(pid, self._sensors.device_file) for pid in own_pids)
        else:
            self._other_names |= set(map(_name_of, others))
        self._other_count = max(self._other_count, count)


@contextlib.contextmanager
def power_readings(sensors: Sensors | None) -> Iterator[list[float]]:
    """Watts, taken while the block runs."""
    watts: list[float] = []
    with repeating(lambda: watts.extend(filter(None, [sensors.power_w() if sensors else None])), _EVERY_S):
        yield watts


def _has_open(pid: int, file: str) -> bool:
    with contextlib.suppress(OSError):
        return any(os.path.realpath(link) == file for link in Path(f"/proc/{pid}/fd").iterdir())
    return True  # in doubt, raise no false alarm


def _name_of(pid: int) -> str:
    """Not its command line, which may hold secrets."""
    try:
        return f"{psutil.Process(pid).name()} {pid}"
    except psutil.Error:
        return str(pid)
