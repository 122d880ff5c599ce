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
from collections.abc import Callable
from typing import Any

from compare.errors import InputError, StepFailed, StepTimeout, Unsupported, is_full_disk
from compare.plugins import resolve
from compare.records import Json
from compare.worker.runner import Runner
from compare.worker.timers import Timer, timer_for

_PR_SET_PDEATHSIG = 1
# Most specific first. Their messages are written for users; any other error is shown with its type.
EXPECTED_ERRORS = (InputError, Unsupported, StepTimeout, StepFailed)


class Service:
    """The parent calls its methods by name. `tell` sends the parent news before the reply."""

    def __init__(self, tell: Callable[[Json], None]) -> None:
        self.tell = tell


class Requests(Service):
    """A slot names one runner, as op providers share a worker."""

    def __init__(self, tell: Callable[[Json], None]) -> None:
        super().__init__(tell)
        self._runners: dict[str, Runner] = {}
        self._timers: dict[str, Timer] = {}

    def call(self, entry: str, arguments: Json) -> Any:
        return resolve(entry)(**arguments)

    def load(self, slot: str, runner: str, config: Json) -> None:
        self._runners[slot] = resolve(runner)(config)

    def prepare(self, slot: str) -> Json:
        runner = self._runners[slot]
        runner.prepare()
        self._timers[slot] = timer_for(runner)
        return {"device": runner.device_name(), "timer": runner.timer, "cache": runner.cache}

    def check(self, slot: str) -> Json:
        return vars(self._runners[slot].check())

    def warm_up(self, slot: str, call_s: float | None = None) -> Json:
        """With `call_s`, the checked call was the warm-up."""
        timer = self._timers[slot]
        if call_s is None:
            timer.warm_up()
        else:
            timer.call_s = call_s
        return {"call_s": timer.call_s, "device_memory": timer.runner.device_memory()}

    def round(self, slot: str, seconds: float) -> list[float]:
        gc.disable()
        try:
            samples = self._timers[slot].round(seconds)
        finally:
            gc.enable()
        if not samples or not all(0 < sample < math.inf for sample in samples):
            raise StepFailed(f"its timer gave no usable time: {samples[:3]}")
        return [float(f"{sample:.6g}") for sample in samples]

    def start_profiling(self, slot: str) -> None:
        self._runners[slot].start_profiling()

    def profile(self, slot: str, calls: int) -> list[Json]:
        return [vars(kernel) for kernel in self._runners[slot].profile(calls)]

    def deferred_profiles(self, slot: str) -> list[list[Json]]:
        return [[vars(kernel) for kernel in kernels] for kernels in self._runners[slot].deferred_profiles()]

    def describe(self, slot: str) -> Json:
        description = self._runners[slot].describe()
        description.facts.setdefault("versions", {})["python"] = platform.python_version()
        return vars(description)

    def unload(self, slot: str) -> None:
        self._timers.pop(slot, None)
        if runner := self._runners.pop(slot, None):
            runner.close()


def serve(service: str, request_fd: int, reply_fd: int, parent_pid: int) -> None:
    die_with_parent(parent_pid)
    faulthandler.enable()
    for descriptor in (request_fd, reply_fd):
        os.set_inheritable(descriptor, False)
    with os.fdopen(request_fd, "rb") as incoming, os.fdopen(reply_fd, "wb") as outgoing:

        def write(message: str) -> None:
            sys.stdout.flush()
            sys.stderr.flush()
            outgoing.write(message.encode() + b"\n")
            outgoing.flush()

        requests = resolve(service)(lambda news: write(json.dumps({"news": news})))
        for line in incoming:
            request = json.loads(line)
            try:
                reply = json.dumps({"value": getattr(requests, request["method"])(**request["arguments"])})
            except Exception as error:
                reply = json.dumps(_failure(error))
            write(reply)


def _failure(error: Exception) -> Json:
    traceback.print_exc()
    if isinstance(error, OSError) and is_full_disk(error):
        return {"error": "OSError", "arguments": [error.errno, error.strerror, str(error.filename or "")]}
    for kind in EXPECTED_ERRORS:
        if isinstance(error, kind):
            return {"error": kind.__name__, "message": str(error), "fatal": _gpu_is_lost()}
    lines = [line.strip() for line in str(error).splitlines() if line.strip()]
    message = f"{type(error).__name__}: {lines[0][:400]}" if lines else type(error).__name__
    return {"error": "unexpected", "message": message, "fatal": _gpu_is_lost()}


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
