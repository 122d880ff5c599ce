"""Compile and tune each configuration once, and keep the program."""

import json
import time
from collections import Counter
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import asdict, dataclass
from pathlib import Path

from compare import cache
from compare.backends.migraphx import problem_cache
from compare.backends.migraphx.driver import ROCM_6_3, ROCM_7_0, Driver
from compare.backends.migraphx.worker.commands import Commands
from compare.devices.device import Device
from compare.devices.machine import Machine
from compare.errors import StepFailed, StepTimeout
from compare.records import Json

_CANNOT_LOAD = "Operator not found"  # as for the int8 GEMM of the ref target
_PROGRAM, _FINDINGS = "program.mxr", "findings.json"
_NO_MATTER = ("model", "log", "timeout_s", "perf_flags", "arguments", "calibration", "quantized")
_SAVE_EACH_WINNER = "MIGRAPHX_TRACE_BENCHMARKING"  # without it, the driver saves them only as it ends


@dataclass(frozen=True)
class Program:
    path: str | None  # None where the driver cannot load what it saved
    unused_switches: list[str]  # NAME=value; only drivers from ROCm 7.0 say
    kernel_calls: dict[str, float]
    rough_ms: float  # from a single call: good only for choosing how many to time
    cold_build_s: float | None = None  # if it was compiled just now, with nothing tuned before


@dataclass(frozen=True)
class Compiler:
    driver: Driver
    gpu: list[str] | str  # its arch and name. An unknown GPU may be any, so then the host's name.
    say: Callable[[str], None]

    @classmethod
    def on(
        cls, driver: Driver, gpu: Device | None, machine: Machine, say: Callable[[str], None]
    ) -> "Compiler":
        return cls(driver, [gpu.arch, gpu.name] if gpu else machine.host, say)

    def configuration(self, commands: Commands, content: str) -> Json:
        """All that decides what gets compiled. `content` stands for the model, and for what it is calibrated on."""
        chosen = {key: value for key, value in asdict(commands).items() if key not in _NO_MATTER}
        return (
            self.setting | chosen | {"content": content, "environment": cache.key_hash(commands.environment)}
        )

    @property
    def setting(self) -> Json:
        return {"version": self.driver.version_text, "build": self.driver.build, "gpu": self.gpu}

    def compiled(self, commands: Commands, content: str, what: str, announce: bool) -> Program:
        step = f"{'Compiling and tuning' if commands.tune else 'Compiling'} {what}"
        cold_build_s = None

        def build(folder: Path) -> None:
            nonlocal cold_build_s
            if announce:
                self.say(f"{step}. The program is kept for later runs.")
            unused, cold_build_s = self._compile(commands, folder / _PROGRAM, step)
            _try_out(commands, folder, unused)

        entry = cache.cached("migraphx", self.configuration(commands, content), build)
        return Program(
            str(entry / _PROGRAM) if _PROGRAM in entry.hashes else None,
            **json.loads((entry / _FINDINGS).read_text(encoding="utf-8")),
            cold_build_s=cold_build_s,
        )

    def _compile(self, commands: Commands, program: Path, step: str) -> tuple[list[str], float | None]:
        """The switches that the driver never used, and how long it took if it started from nothing."""
        version = self.driver.version
        keeps = version >= ROCM_6_3 and problem_cache.VARIABLE not in commands.switches
        # A winner skips the search, so it serves only where the same search would have been made.
        search = [commands.switches, commands.tune, cache.key_hash(commands.environment)]
        with (
            problem_cache.lent(self.setting | {"search": search}) if keeps else nullcontext() as file,
            problem_cache.reporting(step, file, self.say),
        ):
            variables = {problem_cache.VARIABLE: str(file)} if file else {}
            if file and version >= ROCM_7_0:
                variables[_SAVE_EACH_WINNER] = "1"
            is_cold = not (
                problem_cache.winners(file) if file else problem_cache.VARIABLE in commands.switches
            )
            try:
                started = time.perf_counter()
                return commands.compile(
                    program, variables
                ), time.perf_counter() - started if is_cold else None
            except StepTimeout as error:
                if file and (count := len(problem_cache.winners(file))):
                    raise StepTimeout(
                        f"{error}. The next run goes on from the {count} tuned so far"
                    ) from None
                raise


def _try_out(commands: Commands, folder: Path, unused: list[str]) -> None:
    # A trial run keeps a program that cannot run, or has other shapes, out of the cache.
    try:
        trial = commands.perf(str(folder / _PROGRAM), iterations=1)
    except StepFailed as error:
        if _CANNOT_LOAD not in str(error):
            raise
        (folder / _PROGRAM).unlink()
        trial = commands.perf(None, iterations=1)
    # Some switches are read only when a program runs.
    unused = [switch for switch in unused if switch in trial.facts.get("unused_switches", ())]
    calls: Counter[str] = Counter()
    for kernel in trial.kernels:
        calls[kernel.name] += round(kernel.calls or 1)
    findings = {"unused_switches": unused, "kernel_calls": calls, "rough_ms": trial.total_ms}
    (folder / _FINDINGS).write_text(json.dumps(findings), encoding="utf-8")
