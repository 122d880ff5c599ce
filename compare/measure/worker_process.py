"""The parent's handle on one worker process."""

import contextlib
import fcntl
import json
import os
import select
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Concatenate

import psutil

from compare import privacy
from compare.errors import StepFailed, StepTimeout, naming_file
from compare.files.scratch import ScratchFolder
from compare.files.shipped import PACKAGE
from compare.plugins import entry_of
from compare.worker.messages import Arguments, Message, Reply, Request, Service, reply_in, request_for
from compare.worker.runner import SCRATCH_VARIABLE, scratch_folder
from compare.worker.serve import EXPECTED_ERRORS, Requests

MAX_LOG_BYTES = 16 << 20
_TAIL_BYTES = 16 << 10
_LOGGED_STEP_S = 1.0
SLOW_STEP_S, _REMIND_EVERY_S = 10.0, 30.0

# Loads compare/ alone, by path: the interpreter may be another one, which must not see our site-packages.
# The working folder is taken off the path, where a user's onnx.py or kernels/ would shadow a library.
_BOOTSTRAP = """
import importlib.util, sys
sys.path[:] = [entry for entry in sys.path if entry]
spec = importlib.util.spec_from_file_location("compare", sys.argv[1] + "/__init__.py")
sys.modules["compare"] = importlib.util.module_from_spec(spec)
spec.loader.exec_module(sys.modules["compare"])
from compare.worker.serve import serve
serve(sys.argv[2], *map(int, sys.argv[3:]))
"""
# No telemetry, and no kernel code from the hub. Each is read when its library loads.
NO_CALLS_HOME = {"HF_HUB_DISABLE_TELEMETRY": "1", "ORT_DISABLE_TELEMETRY": "1", "USE_HUB_KERNELS": "NO"}
# After a reference is multiplied, numpy's threads would spin for a tenth of a second beside what is timed next.
_QUIET_BLAS = {"OPENBLAS_THREAD_TIMEOUT": "20"}  # 2**20 cycles


class Worker:
    """Linux ends a worker when the thread that started it ends. Without a `log`, its output is dropped."""

    def __init__(
        self,
        log: Path | None,
        timeout_s: float,
        python: str | None = None,
        env: Mapping[str, str] = {},
        service: type[Service] = Requests,
        tell_slow: Callable[[str], None] = lambda news: None,
    ) -> None:
        self._tell_slow = tell_slow
        self._scratch = ScratchFolder(scratch_folder())
        self._role = service.role
        self._see_log = f"see {log.parent.name}/{log.name}" if log else ""
        self._timeout_s = timeout_s
        self._step = ""
        self._sent_at = time.monotonic()
        self._pending = bytearray()
        self._tail = b""
        self._logged_bytes = 0
        self._paused = False
        self._tether: tuple[int, ...] = ()
        self.alive = True
        self._log = (log or Path(os.devnull)).open("ab", buffering=0)
        settings = " ".join(f"{name}={value}" for name, value in privacy.switches(env).items())
        self._write_log(f"# worker: {settings} {python or 'python'}\n".encode(errors="replace"))
        request_read, self._requests = os.pipe()
        self._replies, reply_write = os.pipe()
        self._output, output_write = os.pipe()
        arguments = [str(PACKAGE), entry_of(service), str(request_read), str(reply_write), str(os.getpid())]
        try:
            self._process = subprocess.Popen(
                [python or sys.executable, "-c", _BOOTSTRAP, *arguments],
                stdin=subprocess.DEVNULL,
                stdout=output_write,
                stderr=output_write,
                pass_fds=(request_read, reply_write),
                env={
                    **_QUIET_BLAS,
                    **privacy.inherited_variables(),
                    **NO_CALLS_HOME,
                    **env,
                    SCRATCH_VARIABLE: str(self._scratch.path),
                },
                start_new_session=True,  # its own group, so that one signal reaches all that it starts
            )
        except OSError as error:
            self._close_files()
            raise StepFailed(f"cannot start {python}: {error.strerror}") from error
        finally:
            for descriptor in (request_read, reply_write, output_write):
                os.close(descriptor)
        self._tether = _tie_to_this_process(self.pid)

    def ask(
        self,
        method: Callable[Concatenate[Any, Arguments], Reply],
        /,
        *args: Arguments.args,
        **kwargs: Arguments.kwargs,
    ) -> Reply:
        """Run a method of its service there, as in `ask(Requests.unload, label)`."""
        self.send(request_for(method, args, kwargs))
        return reply_in(self.next_message(), method)

    def send(self, request: Request) -> None:
        """Start a request without waiting, so that several workers can load at once."""
        self._step = request["arguments"].get("entry", request["method"]).rpartition(":")[2].replace("_", " ")
        self._sent_at = time.monotonic()
        if self._paused:
            self._signal(signal.SIGCONT)
            self._paused = False
        line = memoryview(json.dumps(request).encode() + b"\n")
        with contextlib.suppress(BrokenPipeError):  # `next_message` explains a dead worker
            while line and self.alive:
                line = line[os.write(self._requests, line) :]

    def next_message(self) -> Message:
        """The reply to the request, or news ahead of it. A failure is raised."""
        message: Message = json.loads(self._next_line())
        if (waited_s := time.monotonic() - self._sent_at) >= _LOGGED_STEP_S:
            self._write_log(f"# step '{self._step}' ended within {waited_s:.1f} s\n".encode())
        if "full_disk" in message:
            raise OSError(*message["full_disk"])
        if "failure" not in message:
            return message
        failure = message["failure"]
        if failure["fatal"]:
            self.close()
        for kind in EXPECTED_ERRORS:
            if kind.__name__ == failure["kind"]:
                raise kind(failure["message"])
        where = self._with_log(f"in step '{self._step}'")
        raise StepFailed(f"{failure['message']} ({where})")

    def pause(self) -> None:
        """Stop it until the next request: idle thread pools spin, and would slow the side being timed."""
        self._signal(signal.SIGSTOP)
        self._paused = True

    @property
    def pid(self) -> int:
        return self._process.pid

    def memory_bytes(self) -> int:
        try:
            return psutil.Process(self._process.pid).memory_info().rss
        except psutil.Error:
            return 0

    def kill(self) -> None:
        """Begin `close` without waiting for it."""
        self._signal(signal.SIGKILL)

    def close(self) -> None:
        if not self.alive:
            return
        self.kill()
        self.alive = False
        self._process.wait()
        with contextlib.suppress(OSError):
            self._drain_output()
            if self._logged_bytes > MAX_LOG_BYTES:
                self._log.write(b"\n# output cut here; its end follows\n" + self._tail)
        self._close_files()
        self._scratch.close()

    def _next_line(self) -> bytes:
        if not self.alive:
            raise StepFailed(self._with_log(f"its {self._role} had already ended"))
        deadline = time.monotonic() + self._timeout_s
        remind_at = time.monotonic() + SLOW_STEP_S
        watched = select.poll()
        for descriptor in (self._replies, self._output):
            watched.register(descriptor, select.POLLIN)
        searched = 0
        while (end := self._pending.find(b"\n", searched)) < 0:
            searched = len(self._pending)
            left_s = deadline - time.monotonic()
            if left_s <= 0:
                self.close()
                late = f"step '{self._step}' did not end within {self._timeout_s:g} s; raise --timeout"
                raise StepTimeout(self._with_log(late, ", or "))
            if (now := time.monotonic()) >= remind_at:
                self._tell_slow(f"{now - self._sent_at:.0f} s in step '{self._step}'")
                remind_at = now + _REMIND_EVERY_S
            ready = dict(watched.poll(min(left_s, remind_at - now) * 1e3))
            if self._output in ready and not self._copy_output():
                watched.unregister(self._output)
            if self._replies in ready:
                if not (chunk := os.read(self._replies, 1 << 20)):
                    raise StepFailed(self._explain_death())
                self._pending += chunk
        line = bytes(self._pending[:end])
        del self._pending[: end + 1]
        return line

    def _copy_output(self) -> bool:
        chunk = os.read(self._output, 1 << 16)
        if self._logged_bytes <= MAX_LOG_BYTES:
            self._write_log(chunk)
        self._logged_bytes += len(chunk)
        self._tail = (self._tail + chunk)[-_TAIL_BYTES:]
        return bool(chunk)

    def _write_log(self, text: bytes) -> None:
        with naming_file(self._log.name):
            self._log.write(text)

    def _drain_output(self) -> None:
        os.set_blocking(self._output, False)
        for _ in range(64):  # bounded, in case a process that left the group still writes
            if not self._copy_output():
                return

    def _explain_death(self) -> str:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(timeout=5)
        self.close()
        status = self._process.returncode
        if status == -signal.SIGKILL:
            cause = "was killed, most likely for lack of memory,"
        elif status < 0:
            cause = f"crashed ({signal.strsignal(-status)})"
        else:
            last_lines = self._tail.decode(errors="replace").strip().splitlines()[-1:]
            cause = f"exited with status {status}" + "".join(f" ({line[:300]})" for line in last_lines)
        return self._with_log(f"its {self._role} {cause} in step '{self._step}'")

    def _with_log(self, message: str, joint: str = "; ") -> str:
        return joint.join(filter(None, [message, self._see_log]))

    def _signal(self, number: int) -> None:
        if self.alive:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, number)

    def _close_files(self) -> None:
        for descriptor in (self._requests, self._replies, self._output, *self._tether):
            os.close(descriptor)
        self._log.close()


def _tie_to_this_process(group: int) -> tuple[int, int]:
    """A pipe that has Linux kill the group when either end closes, as both do when this process is killed.

    What a worker starts, such as a pool of compilers, is paused with it and could never end by itself.
    """
    ends = os.pipe()
    with contextlib.suppress(OSError, AttributeError):  # not Linux
        for end in ends:
            fcntl.fcntl(end, fcntl.F_SETSIG, signal.SIGKILL)
            fcntl.fcntl(end, fcntl.F_SETOWN, -group)
            fcntl.fcntl(end, fcntl.F_SETFL, os.O_ASYNC)
    return ends
