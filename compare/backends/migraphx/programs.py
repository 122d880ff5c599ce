"""Compile and tune each configuration once, and keep the program."""

import json
from collections import Counter
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path

from compare import cache
from compare.backends.migraphx.worker.commands import Commands
from compare.errors import StepFailed
from compare.records import Json

_CANNOT_LOAD = "Operator not found"  # as for the int8 GEMM of the ref target
_PROGRAM, _FINDINGS = "program.mxr", "findings.json"


@dataclass(frozen=True)
class Program:
    path: str | None  # None where the driver cannot load what it saved
    unused_switches: list[str]  # NAME=value; only drivers from ROCm 7.0 say
    kernel_calls: dict[str, float]
    rough_ms: float  # from a single call: good only for choosing how many to time


def configuration(commands: Commands, setting: Json) -> Json:
    """All that decides what gets compiled. `setting` names the model's content, the driver and the GPU."""
    chosen = {
        key: value for key, value in asdict(commands).items() if key not in ("model", "log", "timeout_s")
    }
    return setting | chosen | {"perf_flags": None, "environment": cache.key_hash(commands.environment)}


def compiled(commands: Commands, setting: Json, announce: Callable[[], None]) -> Program:
    def build(folder: Path) -> None:
        announce()
        unused = commands.compile(folder / _PROGRAM)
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

    entry = cache.cached("migraphx", configuration(commands, setting), build)
    return Program(
        str(entry / _PROGRAM) if _PROGRAM in entry.hashes else None,
        **json.loads((entry / _FINDINGS).read_text(encoding="utf-8")),
    )
