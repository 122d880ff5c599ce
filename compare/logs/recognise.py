"""Tell by its content which tool wrote a file, and read it in one pass."""

import io
import json
import re
from collections.abc import Callable, Iterator
from itertools import chain
from pathlib import Path
from typing import TextIO

from compare.errors import InputError
from compare.files.json_items import JsonItems
from compare.files.limits import TABLE
from compare.files.text import open_text, require_unicode
from compare.files.value_types import Duration, ShapeText, Text, Time, type_check
from compare.logs import (
    benchmark_app,
    blas_bench,
    ck_profiler,
    migraphx_log,
    nsys_stats,
    ort_perf_test,
    ort_runs,
    rocprof_stats,
    rocprof_trace,
    torch_trace,
    trtexec,
    trtexec_exports,
)  # fmt: skip
from compare.logs.logged import LineParser, LoggedRun, plain

KNOWN_FILES = (
    "the output of migraphx-driver perf, rocblas-bench, hipblaslt-bench, ckProfiler, trtexec, onnxruntime_perf_test "
    "or benchmark_app, an ONNX Runtime or PyTorch profile, the kernels of rocprofv3 or nsys stats, or a run folder"
)

# A reader is one line here. JSON arrays and tables go to the first whose pattern is in the start of the file.
_JSON_ARRAYS: list[tuple[re.Pattern[str], Callable[[JsonItems], list[LoggedRun]]]] = [
    (re.compile(r'"averageMs"'), trtexec_exports.read_layers),
    (re.compile(r'"computeMs"'), trtexec_exports.read_times),
    (re.compile(r'"cat"\s*:\s*"(Session|Node)"'), ort_runs.read_profile),
    (re.compile(r'"(ph|traceEvents)"\s*:'), torch_trace.read_trace),
]
_TABLES: list[tuple[re.Pattern[str], Callable[[list[str], str], list[LoggedRun]]]] = [
    (rocprof_stats.HEADER, rocprof_stats.read_stats),
    (rocprof_trace.HEADER, rocprof_trace.read_launches),
    (nsys_stats.HEADER, nsys_stats.read_summary),
]
_TEXT_LOGS: list[tuple[tuple[str, ...], Callable[[], LineParser]]] = [
    (migraphx_log.SIGNATURES, migraphx_log.MigraphxLog),
    (blas_bench.SIGNATURES, blas_bench.BlasBenchLog),
    (ck_profiler.SIGNATURES, ck_profiler.CkProfilerLog),
    (trtexec.SIGNATURES, trtexec.TrtexecLog),
    (ort_perf_test.SIGNATURES, ort_perf_test.OrtPerfTestLog),
    (benchmark_app.SIGNATURES, benchmark_app.BenchmarkAppLog),
    (nsys_stats.SIGNATURES, nsys_stats.NsysColumns),
]

_BLOCK = 1 << 20
_HEADER_WITHIN = 50_000  # characters; nsys prints other reports first
_JSON_START = re.compile(r'^\s*(?:\{|(?P<array>\[)(?=\s*\{))(?=[\s{]*")', re.MULTILINE)
_LONGEST_PREAMBLE = 2000  # a comment or a code fence before a profile
_TRACE_EVENTS = re.compile(r'"traceEvents"\s*:\s*\[')
_TIMED_LINE = re.compile(r"\d\W?ms\b")
_ERROR_LINE = re.compile(
    r"\b(?:error|what\(\)):.*|^.*(?:command not found|No such file).*", re.IGNORECASE | re.MULTILINE
)
_check_figures = type_check(
    {"total_ms": Time | None, "name": Text, "provider": Text, "shape": ShapeText, "time_ms": Duration}
)


def read_runs(path: Path) -> Iterator[LoggedRun]:
    """The runs in a file, failed ones included. There is at least one."""
    with open_text(path) as file:
        blocks = _blocks(file)
        head = next(blocks, "")
        found = False
        try:
            for run in _structured(head, blocks, path) or _text_runs(chain([head], blocks), path):
                found = True
                _require_unicode_names(run, path)
                yield run
        except ValueError:  # the patterns let only digits through, but any number of them
            raise InputError(
                f"{path} holds a size over the limit of 18 digits. Save the log again."
            ) from None
    if not found:
        raise InputError(_why_unreadable(path, head))


def _require_unicode_names(run: LoggedRun, path: Path) -> None:
    kept = [run.problem, run.variant, run.identity, run.notes, run.facts, [k.name for k in run.kernels]]
    require_unicode(json.dumps(kept, ensure_ascii=False), path)


def _blocks(file: TextIO) -> Iterator[str]:
    """Whole lines, except that a line of many megabytes (a minified trace, a dumped program) is split."""
    while block := file.read(_BLOCK):
        yield block + file.readline(_BLOCK)


def _structured(head: str, blocks: Iterator[str], path: Path) -> list[LoggedRun]:
    try:
        runs = _json_runs(head, blocks, path)
        for run in runs:
            _require_unicode_names(run, path)  # or it would be reported as damage
            _check_figures({"total_ms": run.total_ms})
            for kernel in run.kernels:
                _check_figures(vars(kernel))
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
        raise InputError(
            f"{path} is a profile with a damaged entry ({type(error).__name__}: {error}). Export it again."
        ) from None
    for header, read in () if runs else _TABLES:
        if header.search(head, endpos=_HEADER_WITHIN):
            return read(io.StringIO(plain(_whole_table(chain([head], blocks), path))).readlines(), str(path))
    return runs


def _whole_table(blocks: Iterator[str], path: Path) -> str:
    held, size, lines = [], 0, 0
    for block in blocks:
        size, lines = size + len(block), lines + block.count("\n")
        TABLE.check_size(path, size)
        TABLE.check_lines(path, lines)
        held.append(block)
    return "".join(held)


def _json_runs(head: str, blocks: Iterator[str], path: Path) -> list[LoggedRun]:
    start = _JSON_START.search(head, endpos=_LONGEST_PREAMBLE)
    opening = start if start and start["array"] else start and _TRACE_EVENTS.search(head)
    if not opening:
        return []
    items = JsonItems(head[opening.end() :], blocks, str(path), before=head[: opening.start()])
    return next((read(items) for mark, read in _JSON_ARRAYS if mark.search(head)), [])


def _text_runs(blocks: Iterator[str], path: Path) -> Iterator[LoggedRun]:
    """A tool's parser joins in at the first sign of that tool, so a CI log may hold several, anywhere."""
    parsers: dict[int, LineParser] = {}
    previous = ""
    for block in map(plain, blocks):
        for index, (signatures, new_parser) in enumerate(_TEXT_LOGS):
            if index not in parsers and any(signature in block for signature in signatures):
                parsers[index] = new_parser()
                parsers[index].feed(previous.splitlines())
        lines = block.splitlines() if parsers else []
        if not block.isascii():  # with a foreign comma or space in it, a line's time would be passed over
            require_unicode("\n".join(filter(_TIMED_LINE.search, lines)), path)
        for parser in parsers.values():
            parser.feed(lines)
            yield from parser.runs[:-1]
            del parser.runs[:-1]
        previous = block
    for parser in parsers.values():
        parser.finish()
        yield from parser.runs


def _why_unreadable(path: Path, head: str) -> str:
    if not head.strip():
        return f"{path} is empty. A run that fails may write only to stderr: save both streams (2>&1)."
    error = _ERROR_LINE.search(plain(head[:20_000]))
    quoted = f" It says: {error[0].strip()[:300].rstrip('.')}." if error else ""
    return f"{path} holds no timings that compare can read.{quoted} Give {KNOWN_FILES}."
