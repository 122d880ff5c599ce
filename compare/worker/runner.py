"""The worker's half of a back end or op provider.

Worker-side code may import only the standard library, numpy and its own runtime, because `python=` runs it in
another interpreter. A runner prepares, runs, checks and lists its kernels; it never times itself.
"""

import contextlib
import os
import platform
import re
import tempfile
import time
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from compare.records import Cell, Checked, Json, Kernel

# host: the wall clock around a call that returns when its work is done.
# graph: device events around replays of a captured graph, so without launch delay.
# events: device events around plain calls, so with any launch delay that the device waits for.
# external: another program's own figure; each round is one launch of it.
TimerName = Literal["host", "graph", "events", "external"]
SCRATCH_VARIABLE = "COMPARE_SCRATCH"


@dataclass
class Check:
    """How the output compares with the reference. The engine decides whether the error is too large."""

    rel_error: float | None = None
    fault: str = ""  # wrong whatever the error: another shape, non-finite values, a failed exact check
    checked: Checked = "checked"
    call_s: float | None = None  # how long the checked call took, where it can stand in for a warm-up
    needs: float = 0.0  # the least limit under which every part of the output passes
    finding: str = ""  # the part that needs it
    worst: str = ""  # where the error is largest
    agreement_pct: float | None = None  # of the top labels or tokens
    cosine: float | None = None
    rows: tuple[int, int] | None = None  # how many were compared, and how many there are
    note: str = ""


@dataclass
class Description:
    """What a runner adds to its Measurement."""

    notes: list[str] = field(default_factory=list)
    facts: Json = field(default_factory=dict)
    columns: dict[str, Cell] = field(default_factory=dict)

    def add_simulated_int8(self, on_integers: int, quantized: int) -> None:
        """For a QDQ graph, of whose layers so many ran on integers. `quantized` is 0 where it is not known."""
        if not on_integers:
            self.facts["quantization"] = "simulated: float kernels between Q and DQ"
            self.notes.append(
                "int8 is only simulated: no kernel computes on integers, so this is no int8 time"
            )
        elif on_integers < quantized:
            self.notes.append(
                f"int8 is partly simulated: {quantized - on_integers} of {quantized} quantized layers compute in float"
            )


class Runner(ABC):
    """Any method may raise Unsupported (the row is `skipped`) or StepFailed (`failed`, with that message)."""

    timer: TimerName = "host"
    # How many copies of its inputs `run` can be asked for. Ops keep enough of them to outgrow the cache.
    copies: int = 1
    cache: str = "warm"  # recorded, so that unlike modes are never compared silently; ops say "rotated"
    # A call this long is not repeated to warm caches after another side's turn: it warms them itself at once.
    long_call_s: float = 0.05
    # For a side that gets no fresh processes, in which each capture of a graph would be a new one anyway.
    graph_per_round = False
    stream: Any = None  # the `gpu_timers.GpuStream` on which `run` queues its work, unless that is PyTorch's
    first_call_s: float | None = None  # set by `time_first_call`
    first_call_builds = False  # it compiles or tunes whatever `build_caches` lack

    def __init__(self, config: Any) -> None:
        """Load what is needed. Runs beside other runners' constructors, so it must measure nothing.

        A subclass declares its own TypedDict as the type of `config`, here and as an attribute.
        """
        self.config = config

    def prepare(self) -> None:
        """Compile and tune. The first process of each side has the device to itself here."""

    @abstractmethod
    def run(self, copy: int) -> None:
        """One call, on that copy of the inputs."""

    def wait(self) -> None:
        """Until the device has done what `run` queued."""

    def time_first_call(self) -> None:
        """For a `prepare` that has to make a call."""
        started = time.perf_counter()
        self.run(0)
        self.wait()
        self.first_call_s = time.perf_counter() - started

    def build_caches(self) -> list[Path]:
        """The folders in which its build keeps work for the next. It counts as cold only if they are empty."""
        return []

    def launch(self, seconds: float) -> list[float]:
        """For the external timer: start the program once, aiming at `seconds` of timing; return its ms per call."""
        raise NotImplementedError

    def check(self) -> Check:
        return Check(checked="unchecked")

    def recheck(self) -> Check | None:
        """After timing: check again, on fresh values in the buffers that were timed. None if it cannot."""
        return None

    def start_profiling(self) -> None:
        """Slow set-up for `profile`, after this process's timed rounds are over."""

    def profile(self, calls: int) -> list[Kernel]:
        """The kernels of one call, averaged over `calls` of them."""
        return []

    def deferred_profiles(self) -> list[list[Kernel]]:
        """For a profiler that can be read only once: the kernels of each earlier `profile`, which gave none."""
        return []

    def describe(self) -> Description:
        """Asked last, so that it can use what the profile proved."""
        return Description()

    def device_name(self) -> str:
        return cpu_name()

    def device_memory(self) -> tuple[int, int] | None:
        """Bytes that it holds and bytes still free on its GPU; None on a CPU."""
        return None

    def close(self) -> None:
        """Give back what dropping the object would not."""


def scratch_folder() -> Path:
    """For temporary files. Workers are ended by SIGKILL and cannot tidy up, so the parent removes this one."""
    folder = Path(os.environ.get(SCRATCH_VARIABLE) or tempfile.gettempdir())
    folder.mkdir(mode=0o700, exist_ok=True)
    return folder


def cpu_name() -> str:
    with contextlib.suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()


def cpu_has_vnni() -> bool:
    with contextlib.suppress(OSError):
        return re.search(r"\bavx(512)?_vnni\b", Path("/proc/cpuinfo").read_text()) is not None
    return False
