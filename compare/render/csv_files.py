"""The CSV files of every run. Their columns are a public contract: add to them, never rename."""

import csv
import io
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TextIO

from compare.analysis.metrics import metric_values
from compare.analysis.results import Analysis, CaseAnalysis, Comparison, Summary, samples_per_s, tokens_per_s
from compare.files.whole import write_whole
from compare.records import CHECK_FACT, REGIME_FACT, Cell

Row = dict[str, Cell]

SUMMARY_COLUMNS = (
    "backend", "status", "time_ms", "time_low_ms", "time_high_ms", "gemm_ms", "checked", "rel_error", "note",
    "rounds", "processes", "device", "timer", "cache", "host", "device_id", "regime", "threads",
    "agreement_pct", "cosine", "error_limit", "rows_checked", "rows_total", "worst_output",
)  # fmt: skip
DIFF_COLUMNS = (
    "baseline", "candidate", "baseline_ms", "candidate_ms", "diff_ms", "speedup", "speedup_low", "speedup_high",
    "verdict",
)  # fmt: skip
METRIC_COLUMNS = (
    "baseline", "candidate", "metric", "unit", "baseline_value", "candidate_value", "ratio", "ratio_low",
    "ratio_high", "verdict",
)  # fmt: skip
KERNEL_COLUMNS = ("backend", "kernel", "category", "provider", "calls", "time_ms")

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def summary_row(case: CaseAnalysis, summary: Summary) -> Row:
    measurement, time = summary.measurement, summary.shown_time
    facts = measurement.facts
    check = facts.get(CHECK_FACT, {})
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
        "agreement_pct": measurement.agreement_pct,
        "cosine": measurement.cosine,
        "error_limit": check.get("limit"),
        **dict(zip(("rows_checked", "rows_total"), check.get("rows") or (None, None), strict=True)),
        "worst_output": check.get("worst") or None,
        "note": "; ".join([*summary.notes, *case.result.notes]),
        "rounds": time.rounds if time else None,
        "processes": time.processes if time else None,
        **{
            key: facts[key]
            for key in ("device", "timer", "cache", REGIME_FACT, "threads", "quantization", "int8_gemms")
            if key in facts
        },
        "host": case.result.host or None,
        "device_id": case.result.device_id or None,
        **measurement.columns,
        **({"samples_per_s": rate} if (rate := samples_per_s(case.result.case, summary)) else {}),
        **({"tokens_per_s": rate} if (rate := tokens_per_s(case.result.case, summary)) else {}),
        **({"ttft_ms": time.value} if time and case.result.case.columns.get("phase") == "prefill" else {}),
        **{name: found.value for name, found in metric_values(measurement).items()},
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


def metric_rows(analysis: Analysis) -> Iterator[Row]:
    for comparison in analysis.comparisons:
        for diff in comparison.metrics:
            sides, ratio = (comparison.baseline.backend, comparison.candidate.backend), diff.ratio()
            cells = (diff.metric.name, diff.metric.unit, *diff.values, ratio.value, ratio.low, ratio.high)
            yield case_cells(comparison) | dict(
                zip(METRIC_COLUMNS, (*sides, *cells, diff.verdict), strict=True)
            )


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


def case_cells(case: CaseAnalysis | Comparison) -> Row:
    return {"case": case.result.case.name, **case.result.case.columns}


def case_columns(analysis: Analysis) -> list[str]:
    return list(
        dict.fromkeys(["case", *(column for case in analysis.cases for column in case.result.case.columns)])
    )


def write_csv(path: Path, columns: Sequence[str], rows: Iterable[Mapping[str, Cell]]) -> None:
    write_whole(path, [_table_text(columns, rows)])


def print_csv(file: TextIO, columns: Sequence[str], rows: Iterable[Mapping[str, Cell]]) -> None:
    file.write(_table_text(columns, rows))


def _table_text(columns: Sequence[str], rows: Iterable[Mapping[str, Cell]]) -> str:
    """Keys of the rows that are not in `columns` become further columns, in the order first seen."""
    table = list(rows)
    header = list(dict.fromkeys([*columns, *(key for row in table for key in row)]))
    return csv_text([header]) + csv_text(map(row.get, header) for row in table)


def csv_text(rows: Iterable[Iterable[Cell]], line_end: str = "\n") -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator=line_end).writerows(map(cell_text, row) for row in rows)
    return text.getvalue()


def cell_text(value: Cell) -> str:
    """What was not measured stays empty. Text that a spreadsheet would run as a formula gets its quote mark."""
    if value is None:
        return ""
    if isinstance(value, float):
        return f"{value:.9g}"
    if isinstance(value, str):
        return ("'" + value if value.startswith(_FORMULA_STARTS) else value).replace("\r", " ")
    return str(value)
