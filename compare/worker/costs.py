"""What a process spends besides the time of its calls. Worker side."""

import contextlib
import re
import time
from dataclasses import dataclass, field
from pathlib import Path


@dataclass
class Costs:
    """Of one side in one process. What could not be read is None."""

    cold_build_s: float | None = None
    first_call_s: float | None = None
    peak_bytes: int | None = None
    calls_ms: list[float] = field(default_factory=list)  # each timed call, where they were timed one by one


def unhindered_s() -> float:
    """A clock that stands still while this thread waits for a core, as it does when sides load together."""
    with contextlib.suppress(OSError, IndexError):
        return time.perf_counter() - int(Path("/proc/thread-self/schedstat").read_text().split()[1]) / 1e9
    return time.perf_counter()


def peak_resident_bytes() -> int:
    """Since the last `forget_peak`; 0 where the system does not tell."""
    with contextlib.suppress(OSError):
        if found := re.search(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text()):
            return int(found[1]) << 10
    return 0


def forget_peak() -> None:
    with contextlib.suppress(OSError):
        Path("/proc/self/clear_refs").write_text("5")
