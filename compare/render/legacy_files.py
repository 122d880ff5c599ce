"""output.csv, perf_summaries.txt and gemm_results.txt, in the layouts of the script that `compare` replaces."""

import csv
import os
import re
from datetime import datetime
from pathlib import Path
from statistics import median_low

from compare.analysis.results import Analysis, Summary
from compare.errors import InputError
from compare.readers.logged import plain
from compare.readers.migraphx_log import read_reports
from compare.render.csv_files import cell_text
from compare.store.records import Cell, Measurement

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
    _append_output_csv(analysis, OUTPUT_CSV)
    _append_perf_summaries(analysis, folder / "logs", PERF_SUMMARIES)


def _append_output_csv(analysis: Analysis, path: Path) -> None:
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
    _end_last_line(path)
    with path.open("a", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([cell_text(cell) for cell in row] for row in rows)


def _append_perf_summaries(analysis: Analysis, logs: Path, path: Path) -> None:
    """For each configuration, the report of its median launch, under a command that repeats it in one step."""
    blocks = [
        f"{summary.measurement.facts['command']}\n{report}\n\n"
        for case in analysis.cases
        for summary in reversed(case.summaries)
        if summary.time and (report := _median_report(summary.measurement, logs))
    ]
    _end_last_line(path)
    with path.open("a", encoding="utf-8") as file:
        file.writelines(blocks)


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


def _end_last_line(path: Path) -> None:
    """A file last saved by an editor may lack its final newline."""
    with path.open("a+b") as file:
        if file.tell():
            file.seek(-1, 2)
            if file.read() != b"\n":
                file.write(b"\n")
