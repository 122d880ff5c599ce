"""The main loop of a worker: one JSON request a line in, one JSON reply a line out."""

import contextlib
import ctypes
import faulthandler
import gc
import json
import math
import os
import platform
import signal
import sys
import traceback
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

from compare.errors import InputError, StepFailed, StepTimeout, Unsupported, is_full_disk
from compare.plugins import resolve
from compare.records import Kernel
from compare.worker.costs import Costs, forget_peak, peak_resident_bytes, unhindered_s
from compare.worker.messages import Message, News, Service, answer
from compare.worker.runner import Check, Description, Runner, TimerName
from compare.worker.timers import Timer, timer_for

_PR_SET_PDEATHSIG = 1
# Most specific first. Their messages are written for users; any other error is shown with its type.
EXPECTED_ERRORS = (InputError, Unsupported, StepTimeout, StepFailed)


@dataclass
class Prepared:
    """These become facts of the measurement."""

    device: str
    timer: TimerName
    cache: str


@dataclass
class WarmedUp:
    call_s: float
    device_memory: tuple[int, int] | None


class Requests(Service):
    """A side's label names its runner, as op providers share a worker."""

    role = "worker"

    def __init__(self, tell: Callable[[News], None]) -> None:
        super().__init__(tell)
        self._runners: dict[str, Runner] = {}
        self._timers: dict[str, Timer] = {}
        self._costs: dict[str, Costs] = {}

    def call(self, entry: str, arguments: Mapping[str, Any]) -> Any:
        return resolve(entry)(**arguments)

    def load(self, label: str, runner: str, config: Mapping[str, Any]) -> None:
        kind = resolve(runner)  # importing a runtime is no part of the build
        started = unhindered_s()
        self._runners[label] = kind(config)
        self._costs[label] = Costs(cold_build_s=unhindered_s() - started)

    def prepare(self, label: str) -> Prepared:
        runner, costs = self._runners[label], self._costs[label]
        is_cold = not any(folder.is_dir() and any(folder.iterdir()) for folder in runner.build_caches())
        started = unhindered_s()
        runner.prepare()
        plain_call_s = 0 if runner.first_call_builds else runner.first_call_s or 0
        prepared_s = max(unhindered_s() - started - plain_call_s, 0)
        costs.cold_build_s = (costs.cold_build_s or 0) + prepared_s if is_cold else None
        self._timers[label] = timer_for(runner)
        return Prepared(runner.device_name(), runner.timer, runner.cache)

    def check(self, label: str) -> Check:
        """The memory of its references is ours, and not the back end's."""
        self._costs[label].peak_bytes = peak_resident_bytes()
        check = self._runners[label].check()
        forget_peak()
        return check

    def recheck(self, label: str) -> Check | None:
        return self._runners[label].recheck()

    def warm_up(
        self, label: str, call_s: float | None = None, is_unused: bool = False, keeps_calls: bool = False
    ) -> WarmedUp:
        """With `call_s`, the checked call was the warm-up. `is_unused`: nothing has run since `prepare`."""
        timer, runner = self._timers[label], self._runners[label]
        timer.calls_ms = self._costs[label].calls_ms if keeps_calls else None
        if is_unused and runner.first_call_s is None and runner.timer != "external":
            runner.time_first_call()
            timer.call_s = runner.first_call_s or 0.0
        if call_s is None:
            timer.warm_up()
        else:
            timer.call_s = call_s
        return WarmedUp(timer.call_s, runner.device_memory())

    def costs(self, label: str, is_first_process: bool) -> Costs:
        """They are the side's only in a process that runs nothing else. The first fills the caches for the others."""
        costs, runner = self._costs[label], self._runners[label]
        first_call_s = None if runner.first_call_builds and is_first_process else runner.first_call_s
        peak_bytes = max(costs.peak_bytes or 0, peak_resident_bytes())
        return replace(costs, first_call_s=first_call_s, peak_bytes=peak_bytes)

    def round(self, label: str, seconds: float) -> list[float]:
        gc.disable()
        try:
            samples = self._timers[label].round(seconds)
        finally:
            gc.enable()
        if not samples or not all(0 < sample < math.inf for sample in samples):
            raise StepFailed(f"its timer gave no usable time: {samples[:3]}")
        return [float(f"{sample:.6g}") for sample in samples]

    def start_profiling(self, label: str) -> None:
        self._runners[label].start_profiling()

    def profile(self, label: str, calls: int) -> list[Kernel]:
        return self._runners[label].profile(calls)

    def deferred_profiles(self, label: str) -> list[list[Kernel]]:
        return self._runners[label].deferred_profiles()

    def describe(self, label: str) -> Description:
        description = self._runners[label].describe()
        description.facts.setdefault("versions", {})["python"] = platform.python_version()
        return description

    def unload(self, label: str) -> None:
        self._timers.pop(label, None)
        if runner := self._runners.pop(label, None):
            runner.close()


def serve(service: str, request_fd: int, reply_fd: int, parent_pid: int) -> None:
    die_with_parent(parent_pid)
    faulthandler.enable()
    for descriptor in (request_fd, reply_fd):
        os.set_inheritable(descriptor, False)
    with os.fdopen(request_fd, "rb") as incoming, os.fdopen(reply_fd, "wb") as outgoing:

        def write(message: Message) -> None:
            sys.stdout.flush()
            sys.stderr.flush()
            outgoing.write(json.dumps(message).encode() + b"\n")
            outgoing.flush()

        requests = resolve(service)(lambda news: write({"news": asdict(news)}))
        for line in incoming:
            try:
                write(answer(requests, json.loads(line)))
            except Exception as error:
                write(_failure(error))


def _failure(error: Exception) -> Message:
    traceback.print_exc()
    if isinstance(error, OSError) and is_full_disk(error):
        return {"full_disk": (error.errno, error.strerror, str(error.filename or ""))}
    for kind in EXPECTED_ERRORS:
        if isinstance(error, kind):
            return {"failure": {"kind": kind.__name__, "message": str(error), "fatal": _gpu_is_lost()}}
    lines = [line.strip() for line in str(error).splitlines() if line.strip()]
    message = f"{type(error).__name__}: {lines[0][:400]}" if lines else type(error).__name__
    return {"failure": {"kind": "unexpected", "message": message, "fatal": _gpu_is_lost()}}


def _gpu_is_lost() -> bool:
    """After an illegal access every later GPU call in the process fails, whoever makes it."""
    torch = sys.modules.get("torch")
    try:
        if torch is not None and torch.cuda.is_initialized():
            torch.cuda.synchronize()
    except Exception:
        return True
    return False


def die_with_parent(parent_pid: int) -> None:
    """SIGKILL, because a paused or hung worker would not see the closed pipe or a gentler signal."""
    with contextlib.suppress(OSError, AttributeError):  # not Linux
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != parent_pid:
        sys.exit(1)
