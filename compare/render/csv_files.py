"""The four CSV files of every run. Their columns are a public contract: add to them, never rename."""

import csv
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TextIO

from compare.analysis.results import Analysis, CaseAnalysis, Summary
from compare.store.records import Cell

Row = dict[str, Cell]

SUMMARY_COLUMNS = (
    "backend", "status", "time_ms", "time_low_ms", "time_high_ms", "gemm_ms", "checked", "rel_error", "note",
    "rounds", "processes", "device", "timer", "cache",
)  # fmt: skip
DIFF_COLUMNS = (
    "baseline", "candidate", "baseline_ms", "candidate_ms", "diff_ms", "speedup", "speedup_low", "speedup_high",
    "verdict",
)  # fmt: skip
KERNEL_COLUMNS = ("backend", "kernel", "category", "provider", "calls", "time_ms")

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def summary_row(case: CaseAnalysis, summary: Summary) -> Row:
    measurement, time = summary.measurement, summary.time
    facts = measurement.facts
    return {
        **case_cells(case),
        "backend": summary.backend,
        "status": measurement.status,
        "time_ms": time.value if time else None,
        "time_low_ms": time.low if time else None,
        "time_high_ms": time.high if time else None,
        "gemm_ms": summary.gemm_ms,
        "checked": measurement.checked,
        "rel_error": measurement.rel_error,
        "note": "; ".join([*summary.notes, *case.result.notes]),
        "rounds": time.rounds if time else None,
        "processes": time.processes if time else None,
        **{
            key: facts[key]
            for key in ("device", "timer", "cache", "quantization", "int8_gemms")
            if key in facts
        },
        **measurement.columns,
    }


def diff_rows(analysis: Analysis) -> Iterator[Row]:
    for case in analysis.cases:
        for comparison in case.comparisons:
            baseline, candidate, speedup = comparison.baseline, comparison.candidate, comparison.speedup
            yield {
                **case_cells(case),
                "baseline": baseline.backend,
                "candidate": candidate.backend,
                "baseline_ms": baseline.time.value if baseline.time else None,
                "candidate_ms": candidate.time.value if candidate.time else None,
                "diff_ms": comparison.diff_ms,
                "speedup": speedup.value if speedup else None,
                "speedup_low": speedup.low if speedup else None,
                "speedup_high": speedup.high if speedup else None,
                "verdict": comparison.verdict,
            }


def kernel_rows(analysis: Analysis) -> Iterator[Row]:
    for case in analysis.cases:
        for summary in case.summaries:
            for kernel in summary.kernels:
                yield {
                    **case_cells(case),
                    "backend": summary.backend,
                    "kernel": kernel.name,
                    "category": kernel.category,
                    "provider": kernel.provider,
                    "calls": kernel.calls,
                    "time_ms": kernel.time_ms,
                }


def case_cells(case: CaseAnalysis) -> Row:
    return {"case": case.result.case.name, **case.result.case.columns}


def case_columns(analysis: Analysis) -> list[str]:
    return list(
        dict.fromkeys(["case", *(column for case in analysis.cases for column in case.result.case.columns)])
    )


def write_csv(path: Path, columns: Sequence[str], rows: Iterable[Mapping[str, Cell]]) -> None:
    """Replaces `path` in one step, so that a reader never sees half a table."""
    partial = path.with_name(path.name + ".partial")
    with partial.open("w", newline="", encoding="utf-8", errors="replace") as file:
        print_csv(file, columns, rows)
    partial.replace(path)


def print_csv(file: TextIO, columns: Sequence[str], rows: Iterable[Mapping[str, Cell]]) -> None:
    """Keys of the rows that are not in `columns` become further columns, in the order first seen."""
    table = list(rows)
    header = list(dict.fromkeys([*columns, *(key for row in table for key in row)]))
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(map(cell_text, header))
    writer.writerows([cell_text(row.get(column)) for column in header] for row in table)


def cell_text(value: Cell) -> str:
    """What was not measured stays empty. Text that a spreadsheet would run as a formula gets its quote mark."""
    if value is None:
        return ""
    if isinstance(value, float):
        return f"{value:.9g}"
    if isinstance(value, str):
        return ("'" + value if value.startswith(_FORMULA_STARTS) else value).replace("\r", " ")
    return str(value)
