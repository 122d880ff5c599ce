"""One launch of `migraphx-driver`: what its log said, and the run that this amounts to."""

import math
import re
from dataclasses import dataclass, field
from functools import lru_cache

from compare.files.value_types import is_duration, is_time
from compare.logs.logged import LoggedRun, model_name
from compare.logs.migraphx_listing import Row, summarised, told_apart
from compare.logs.migraphx_names import CONTAINERS, classify
from compare.logs.provider_times import PROVIDER_NAMES
from compare.records import Cell, Kernel

_PARAMETER = re.compile(r"@param:(.+?) -> \w+, \{([\d, ]*)\}")
_MODEL_FILE = re.compile(r"\.(onnx|mxr|pb|json|py)$")
_PRECISION_FLAGS = {
    "--int4-weights": "int4",
    "--fp8": "fp8",
    "--int8": "int8",
    "--bf16": "bf16",
    "--fp16": "fp16",
}
_PRINTED_PRECISION = 1e-3  # times have six digits, so a larger gap means missing or foreign rows


@dataclass(slots=True)
class Report:
    arguments: str = ""  # the command line after the driver's path
    version: str = ""
    model: str = ""
    arch: str = ""
    switches: dict[str, str] = field(default_factory=dict)
    unused_switches: list[str] = field(default_factory=list)
    parameters: dict[str, str] = field(default_factory=dict)  # name -> "2x8"
    listing: list[str] = field(default_factory=list)  # the timed instructions, unparsed
    rows: list[Row] = field(default_factory=list)
    row_names: set[str] = field(default_factory=set)
    batch: int | None = None
    rate: float | None = None
    total_ms: float | None = None
    instructions_ms: float | None = None
    error: str = ""
    precompiled: bool = False
    has_program: bool = False
    has_summary: bool = False
    has_footer: bool = False
    has_results: bool = False  # any part of a Summary or a footer
    has_spread: bool = False  # `perf` follows its total with Min and Max; `time` does not
    complete: bool = False

    @property
    def subcommand(self) -> str:
        return self.arguments.partition(" ")[0]

    @property
    def has_output(self) -> bool:
        return self.has_results or self.has_program or self.complete or bool(self.model)

    def add_parameter(self, line: str) -> None:
        match = _PARAMETER.search(line)
        if match and "#output" not in match[1]:
            self.parameters[match[1]] = match[2].replace(", ", "x")


def _kernels(report: Report, notes: list[str]) -> list[Kernel]:
    rows = [row for row in report.rows if is_duration(row.time_ms)]
    if len(rows) < len(report.rows):
        notes.append("Summary rows without a valid time are left out")
    if rows and (expected_ms := report.instructions_ms):
        found_ms = sum(row.time_ms for row in rows)
        if abs(found_ms / expected_ms - 1) > _PRINTED_PRECISION:
            notes.append(
                f"the Summary adds up to {found_ms:.6g} ms, but the log's instruction total is "
                f"{expected_ms:.6g} ms: rows are missing, or come from another run"
            )
    if not rows:
        rows = summarised(report.listing)
    elif report.listing:
        rows = told_apart(rows, report.listing)
    kernels = []
    for name, time_ms, count, shape, nodes in rows:
        if name.partition("<")[0] in CONTAINERS:
            notes.append(f"'{name}' is left out of the kernels: its time repeats that of its body")
        else:
            kernels.append(Kernel(name, *classify(name), count, time_ms, list(nodes), shape))
    return kernels


@dataclass(frozen=True)
class _Command:
    model: str
    precision: str
    batch: int | None
    sized_inputs: tuple[str, ...]
    named_sizes: tuple[tuple[str, str], ...]  # from --dim-param
    identity: str


@lru_cache(maxsize=256)
def _command(arguments: str) -> _Command:
    words = arguments.split()
    batch = re.search(r"--batch (\d+)", arguments)
    sized = re.findall(r"--input-dim((?: [^-\s]\S*)+)", arguments)
    return _Command(
        model=next((word for word in words if _MODEL_FILE.search(word)), ""),
        precision=next((name for flag, name in _PRECISION_FLAGS.items() if flag in words), ""),
        batch=int(batch[1]) if batch else None,
        sized_inputs=tuple(word[1:] for group in sized for word in group.split() if word.startswith("@")),
        named_sizes=tuple(
            re.findall(r"@(\S+) (\d+)", " ".join(re.findall(r"--dim-param((?: [^-\s]\S*)+)", arguments)))
        ),
        identity=" ".join(words),
    )


def _problem(report: Report, command: _Command) -> dict[str, Cell]:
    problem: dict[str, Cell] = {
        "model": model_name(report.model or command.model),
        "batch": report.batch or command.batch,
        # A compiled program keeps the precision that it was compiled with, whatever the flags say.
        "precision": "" if report.precompiled else command.precision,
    }
    return {key: value for key, value in problem.items() if value}


def _is_time_command(report: Report) -> bool:
    if report.arguments:
        return report.subcommand == "time"
    perf_only = report.has_summary or report.has_spread or report.batch or report.rate or report.listing
    return report.total_ms is not None and not perf_only and report.instructions_ms is None


def _set_out_to_time(report: Report) -> bool:
    if report.arguments:
        return report.subcommand in ("perf", "time") and (bool(report.error) or not report.complete)
    return bool(report.error and (report.model or report.has_program))


def _why_no_results(report: Report) -> str:
    if report.error:
        return f"the driver failed: {report.error}"
    if report.subcommand not in ("", "perf", "time") or "--help" in report.arguments:
        return f"`migraphx-driver {report.arguments}` times nothing. Save the output of `perf`"
    if report.complete:
        return "the driver finished, but its report is not here. It goes to stdout: save both streams (2>&1)"
    return (
        "it ends before any time is reported: the driver crashed or was stopped, the command was not `perf`, "
        "or the log is cut off. The driver gives its reason on stderr: save both streams (2>&1)"
    )


def _gaps(report: Report, run: LoggedRun, command: _Command) -> list[str]:
    notes = []
    if report.total_ms is None:
        cause = f" (the driver said: {report.error})" if report.error else ""
        notes.append(f"the log is cut off before its total, and may lack kernels too{cause}")
    elif run.total_ms is None:
        notes.append(f"the log's total is {report.total_ms} ms, which is not a time")
    if not run.kernels and run.tool.endswith("perf"):
        notes.append("the log has no Summary rows, so there are no kernel times")
    if report.unused_switches:
        notes.append(f"the driver ignored {', '.join(report.unused_switches)}")
    # The driver passes over a misspelt name in silence, and runs the model at its default size.
    sizes = (
        {size for shape in report.parameters.values() for size in shape.split("x")}
        if command.named_sizes
        else ()
    )
    unmatched = [name for name in command.sized_inputs if name not in report.parameters]
    unmatched += [name for name, size in command.named_sizes if size not in sizes]
    if unmatched and report.parameters:
        actual = ", ".join(f"{name}={sizes}" for name, sizes in sorted(report.parameters.items()))
        notes.append(f"its command sizes {', '.join(unmatched)}, which the model lacks; it ran with {actual}")
    return notes


@lru_cache(maxsize=256)
def _what_ran(names: frozenset[str]) -> tuple[str, tuple[str, ...]]:
    """The kind of device, and the GEMM providers."""
    kinds = set(map(classify, names))
    on_cpu = any(provider in ("ref", "cpu", "onednn") for _, provider in kinds)
    target = "cpu" if on_cpu else "gpu" if any("gpu::" in name for name in names) else ""
    return target, tuple(provider for provider in PROVIDER_NAMES if ("gemm", provider) in kinds)


def to_run(report: Report) -> LoggedRun:
    command = _command(report.arguments)
    run = LoggedRun(f"migraphx-driver {'time' if _is_time_command(report) else 'perf'}")
    run.problem = _problem(report, command)
    run.variant = " ".join(f"{name}={value}" for name, value in sorted(report.switches.items()))
    run.identity = command.identity
    run.kernels = _kernels(report, run.notes)
    if report.total_ms is None and not run.kernels:
        run.status, run.notes = "failed" if _set_out_to_time(report) else "skipped", [_why_no_results(report)]
        return run
    if report.total_ms is not None and is_time(report.total_ms):
        run.total_ms = report.total_ms
    run.notes += _gaps(report, run, command)
    if not run.identity and (report.model or report.parameters):
        run.identity = f"{report.model} {sorted(report.parameters.items())}"
    target, gemm_providers = _what_ran(frozenset([kernel.name for kernel in run.kernels]))
    facts = {
        "command": report.arguments,
        "versions": {"migraphx": report.version} if report.version else None,
        "switches": report.switches,
        "unused_switches": report.unused_switches,
        "target": target,
        "device": "" if target == "cpu" else report.arch,
        "inputs": report.parameters,
        "rate": report.rate if report.rate and math.isfinite(report.rate) else None,
        "gemm_providers": gemm_providers,
    }
    run.facts = {key: value for key, value in facts.items() if value}
    return run
