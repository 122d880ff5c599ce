"""Run an external program: no shell, everything logged, and nothing of it left after a time-out."""

import contextlib
import math
import os
import shlex
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from compare.errors import StepFailed, StepTimeout

TIMEOUT_SHARE = 0.95  # of --timeout: just before the engine's, so that the message names the program's log
# On newer GPUs rocBLAS hands GEMMs on to hipBLASLt, unless it is told not to.
ONLY_ROCBLAS = {"ROCBLAS_USE_HIPBLASLT": "0"}
_LEAST_TIMING_S = 0.1
_MOST_ITERATIONS = 5000
# Leads the program's process group, and ends that group if we die first: our death closes its stdin.
_GUARD = f"import posix; posix.read(0, 1); posix.killpg(0, {signal.SIGKILL:d})"


@dataclass(frozen=True)
class Launch:
    command: str  # as one would type it, with its variables in front
    status: int  # negative for a signal
    output: str  # stdout and stderr, in the order written
    seconds: float
    log: Path

    def failure(self, reason: str) -> StepFailed:
        return StepFailed(f"{reason.rstrip('.')}; see {_short(self.log)}")

    @property
    def ending(self) -> str:
        """How it ended, to follow the program's name in a message."""
        if self.status >= 0:
            return f"exited with status {self.status}"
        with contextlib.suppress(ValueError):
            return f"was killed by {signal.Signals(-self.status).name}"
        return f"was killed by signal {-self.status}"


def run_program(
    arguments: Sequence[str | Path],
    log: Path,
    timeout_s: float | None,
    variables: Mapping[str, str] | None = None,
    inherited: Mapping[str, str] | None = None,
) -> Launch:
    """Append the command and its output to `log`. `variables` are set on top of `inherited` (by default this
    process's environment) and are logged; inherited ones are not, since they may hold secrets."""
    words, variables = [str(word) for word in arguments], variables or {}
    command = command_line(words, variables)
    environment = {**(os.environ if inherited is None else inherited), **variables}
    log.parent.mkdir(parents=True, exist_ok=True)
    # The program writes straight to the log, so what it said survives even if this process is killed.
    with log.open("a+b", buffering=0) as file:
        file.write(f"$ {command}\n".encode(errors="replace"))
        start, started = file.tell(), time.monotonic()
        try:
            status = _run_in_own_group(words, environment, file.fileno(), timeout_s)
        except OSError as error:
            raise StepFailed(f"{words[0]} cannot be started: {error.strerror}") from None
        seconds = time.monotonic() - started
        file.seek(start)
        output = file.read().decode(errors="replace")
        file.write(f"\n[{'timed out' if status is None else f'exit status {status}'}]\n\n".encode())
    if status is None:
        raise StepTimeout(
            f"{Path(words[0]).name} was stopped after {timeout_s:.4g} s; raise --timeout, or see {_short(log)}"
        )
    return Launch(command, status, output, seconds, log)


def timed_iterations(seconds: float, call_s: float) -> int:
    """How many calls to ask a benchmark program for. It starts on an idle GPU, so a launch is never very short."""
    return min(math.ceil(max(seconds, _LEAST_TIMING_S) / call_s), _MOST_ITERATIONS)


def split_flags(text: str) -> list[str]:
    """The parser of an `args=` key."""
    try:
        return shlex.split(text)
    except ValueError:
        raise ValueError("flags with balanced quotes") from None


def command_line(words: Sequence[str], variables: Mapping[str, str]) -> str:
    return " ".join(
        [*(f"{name}={shlex.quote(value)}" for name, value in variables.items()), shlex.join(words)]
    )


def _run_in_own_group(
    words: list[str], environment: dict[str, str], output: int, timeout_s: float | None
) -> int | None:
    """The exit status, or None after a time-out."""
    with (
        ThreadPoolExecutor(1) as waiter,  # Popen's own time-out polls, which adds up to 50 ms to every launch
        subprocess.Popen([sys.executable, "-ISc", _GUARD], stdin=subprocess.PIPE, process_group=0) as guard,
    ):
        process = subprocess.Popen(
            words,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            process_group=guard.pid,
        )
        try:
            return waiter.submit(process.wait).result(timeout_s and min(timeout_s, threading.TIMEOUT_MAX))
        except TimeoutError:
            return None
        finally:
            os.killpg(guard.pid, signal.SIGKILL)
            process.kill()  # in case it left the group


def _short(log: Path) -> str:
    return f"{log.parent.name}/{log.name}"
