"""output.csv, perf_summaries.txt and gemm_results.txt, in the layouts of the script that `compare` replaces."""

import os
import re
from datetime import datetime
from pathlib import Path
from statistics import median_low

from compare.analysis.results import Analysis, Summary
from compare.errors import InputError
from compare.logs.logged import plain
from compare.logs.migraphx_log import read_reports
from compare.records import Cell, Measurement
from compare.render.csv_files import cell_text, csv_text

OUTPUT_CSV, PERF_SUMMARIES, GEMM_RESULTS = (
    Path("output.csv"),
    Path("perf_summaries.txt"),
    Path("gemm_results.txt"),
)
CK, CK_AND_ROCBLAS, ROCBLAS = ROWS = ("CK", "CK + rocBLAS(k>2048)", "rocBLAS")

_HEADER = (
    "",
    "Total Time (ms)",
    "CK GEMM Time (ms)",
    "RB GEMM Time (ms)",
    "GEMM Pack Time (ms)",
    "Total GEMM Time (ms)",
)
_PRECISION_LABELS = {"int8": "Int8", "fp16": "FP16"}
_REPORT = re.compile(r"^Summary:.*?^Overhead: [^\n]*", re.MULTILINE | re.DOTALL)


def require_writable(bert: bool, gemm: bool) -> None:
    """Found out before the hours of measuring, not after."""
    for path in (OUTPUT_CSV, PERF_SUMMARIES) * bert + (GEMM_RESULTS,) * gemm:
        if path.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK):
            raise InputError(f"cannot write {path.absolute()}. Run from a folder where it can be written.")


def append_bert_files(analysis: Analysis, folder: Path) -> None:
    """Once for a run, although `--resume` comes here again after it was finished."""
    block = _output_csv_block(analysis)
    if not (OUTPUT_CSV.exists() and block.encode() in OUTPUT_CSV.read_bytes()):
        _append(PERF_SUMMARIES, _perf_summaries(analysis, folder / "logs"))
        _append(OUTPUT_CSV, block)


def _output_csv_block(analysis: Analysis) -> str:
    facts = [summary.measurement.facts for case in analysis.cases for summary in case.summaries]
    arch, model = (next((each[key] for each in facts if key in each), "") for key in ("arch", "model_file"))
    started = datetime.fromisoformat(analysis.info.started).astimezone()
    rows: list[list[Cell]] = [[f"{started:%Y-%m-%d %H:%M:%S}"], [arch], [model]]
    for case in analysis.cases:
        columns, by_label = case.result.case.columns, {summary.backend: summary for summary in case.summaries}
        rows += [
            [f"{_PRECISION_LABELS[str(columns['precision'])]} / BatchSize: {columns['batch']}"],
            [*_HEADER],
        ]
        rows += [[label, *_times(by_label[label])] for label in ROWS]
        rows.append([])
    return csv_text(rows, line_end="\r\n")


def _perf_summaries(analysis: Analysis, logs: Path) -> str:
    """For each configuration, the report of its median launch, under a command that repeats it in one step."""
    return "".join(
        f"{summary.measurement.facts['command']}\n{report}\n\n"
        for case in analysis.cases
        for summary in reversed(case.summaries)
        if summary.time and (report := _median_report(summary.measurement, logs))
    )


def write_gemm_results(analysis: Analysis, _folder: Path) -> None:
    """The difference is CK minus rocBLAS. It is empty where either has no time."""
    lines = []
    for case in analysis.cases:
        cells = [
            *(case.result.case.columns[size] for size in "bmnk"),
            case.comparisons[0].diff_ms,
        ]
        lines.append(", ".join(map(cell_text, cells)) + "\n")
    GEMM_RESULTS.write_text("".join(lines), encoding="utf-8")


def _times(summary: Summary) -> list[Cell]:
    """All from one configuration. A CK row in which CK ran nothing would be rocBLAS under another name."""
    is_rocblas_again = summary.backend != ROCBLAS and not any(
        kernel.provider == "ck" for kernel in summary.kernels
    )
    if summary.time is None or is_rocblas_again:
        return [None] * (len(_HEADER) - 1)
    columns = summary.measurement.columns
    return [summary.time.value, columns["ck_ms"], columns["rocblas_ms"], columns["pack_ms"], summary.gemm_ms]


def _median_report(measurement: Measurement, logs: Path) -> str:
    total_ms = median_low(round_.samples_ms[0] for round_ in measurement.rounds)
    log = logs / measurement.facts["driver_log"]
    text = plain(log.read_text(encoding="utf-8", errors="replace")) if log.is_file() else ""
    return next(
        (report for report in _REPORT.findall(text) if read_reports(report)[0].total_ms == total_ms), ""
    )


def _append(path: Path, text: str) -> None:
    """A file last saved by an editor may lack its final newline."""
    with path.open("a+b") as file:
        file.seek(max(file.tell() - 1, 0))
        if file.read() not in (b"", b"\n"):
            file.write(b"\n")
        file.write(text.encode())
