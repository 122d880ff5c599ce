"""Past times from CSV: `date,series,time_ms`, our own export, and the MIGraphX GEMM script's output.csv."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from functools import cache, lru_cache
from pathlib import PurePosixPath
from typing import get_args

from compare.analysis.quantities import QUANTITIES
from compare.files.dates import DateReader
from compare.files.table import MissingColumns, Row, Table, split_lines
from compare.files.value_types import is_time
from compare.history.records import MISSING, REPLACED, KernelTime, Reading, RunRecord, SeriesKey
from compare.logs.logged import plain
from compare.records import Status

_REQUIRED = ("date", "series", "time_ms")
_ALIASES = {"date": ("timestamp", "datetime"), "series": ("name", "benchmark"), "commit": ("revision", "sha")}
_ONLY_IN_OUR_EXPORT = ("run_id", "case", "backend", "timer", "status")
_STATUSES = (*get_args(Status), MISSING, REPLACED)
_INVISIBLE = re.compile(r"\x1b\[[\d;]*m|[\x00\u200b\ufeff]")
_NOT_MEASURED = {"", "-", "na", "n/a", "#n/a", "nan", "null", "none"}

_SCRIPT_TOTAL = "Total Time (ms)"
_SCRIPT_BLOCK = re.compile(r"\b(\w+) / BatchSize: (\d+)", re.IGNORECASE)
_SCRIPT_KERNELS = {
    "CK GEMM Time (ms)": ("CK GEMMs", "gemm", "ck"),
    "RB GEMM Time (ms)": ("rocBLAS GEMMs", "gemm", "rocblas"),
    "GEMM Pack Time (ms)": ("GEMM packing", "pack", ""),
}


def csv_readings(lines: Sequence[str], source: str, date_order: str | None) -> Iterator[Reading]:
    try:
        table = Table(lines, source, _REQUIRED, _ALIASES)
    except MissingColumns:
        if any(map(_SCRIPT_BLOCK.search, lines[:100])):
            return _script_readings(lines, source, date_order)
        raise
    return _table_readings(table, date_order)


def _table_readings(table: Table, date_order: str | None) -> Iterator[Reading]:
    dates = DateReader(lambda: (row.text("date") for row in table), date_order)
    is_export = all(column in table for column in _ONLY_IN_OUR_EXPORT)
    has_tags, has_device = "commit" in table or "label" in table, "device" in table

    @lru_cache(maxsize=1 << 16)
    def run_of(date: str, commit: str = "", label: str = "") -> RunRecord:
        started = dates.seconds(date)
        return RunRecord(f"csv {started} {commit} {label}".strip(), started, label, commit)

    @cache
    def series_of(name: str, device: str = "") -> SeriesKey:
        return SeriesKey(_as_it_looks(name), "", _as_it_looks(device))

    for row in table:
        name = _text(row, "series")
        if not name:
            raise row.error("series is empty. Fill it in or delete the row.")
        try:
            tags = (_text(row, "commit"), _text(row, "label")) if has_tags else ()
            run = run_of(row.text("date"), *tags)
        except ValueError as error:
            raise row.error(str(error)) from None
        time_ms = _time(row, "time_ms")
        if is_export:
            yield _exported(row, run, time_ms)
        elif time_ms is not None:
            yield Reading(run, series_of(name, _text(row, "device") if has_device else ""), "ok", time_ms)


def _text(row: Row, column: str) -> str:
    """Less the quote mark that keeps a spreadsheet from running it."""
    text = row.text(column)
    return text[1:] if text.startswith(("'=", "'+", "'-", "'@")) else text


def _as_it_looks(name: str) -> str:
    """Names that differ only invisibly are one series."""
    return " ".join(_INVISIBLE.sub("", unicodedata.normalize("NFC", name)).split())


def _optional(row: Row, column: str) -> float | None:
    return None if row.text(column).lower() in _NOT_MEASURED else row.number(column, unit="ms")


def _time(row: Row, column: str) -> float | None:
    time_ms = _optional(row, column)
    if time_ms is not None and not is_time(time_ms):
        raise row.error(
            f"{column} is {row.text(column)[:40]}, but a time is above 0 and under 30 years. "
            "Leave a failed run's cell empty."
        )
    return time_ms


def _exported(row: Row, run: RunRecord, time_ms: float | None) -> Reading:
    key = SeriesKey(*(_text(row, column) for column in SeriesKey._fields))
    if (status := row.text("status").lower()) not in _STATUSES:
        raise row.error(f"status is {row.text('status')!r}. Choose from: {', '.join(_STATUSES)}.")
    extras = {column: _optional(row, column) for column in ("time_low_ms", "time_high_ms", *QUANTITIES)}
    for column, figure in extras.items():
        if figure is not None and figure < 0:
            raise row.error(f"{column} is {row.text(column)}, but it cannot be below 0. Correct or empty it.")
    low_ms, high_ms = extras.pop("time_low_ms"), extras.pop("time_high_ms")
    values = {name: value for name, value in extras.items() if value is not None}
    run = run._replace(key=_text(row, "run_id"))
    return Reading(run, key, status, time_ms, low_ms, high_ms, values, method=_text(row, "method"))


def _script_time(row: Row, column: str) -> float:
    """The script writes 0 for what it did not measure."""
    return (row.number(column, default=0) > 0 and _time(row, column)) or 0.0


def _script_readings(lines: Sequence[str], source: str, date_order: str | None) -> Iterator[Reading]:
    """Each run is three one-cell rows (date, GPU, model), then blocks of a label, a header and rows."""
    lines = [plain(line) for line in lines]
    header = next((at for at, line in enumerate(lines) if _SCRIPT_TOTAL.lower() in line.lower()), None)
    if header is None:
        return
    table = Table(lines[header:], source, [_SCRIPT_TOTAL])
    rows = [Row(table, *found) for found in split_lines(lines, table.delimiter, source)]
    dates = DateReader(lambda: (row.cells[0] for row in rows), date_order)
    preamble: list[Row] = []
    run, device, model, case = None, "", "", ""
    for row in rows:
        if block := _SCRIPT_BLOCK.fullmatch(row.cells[0]):
            if preamble or run is None:
                run, device, model = _script_run(preamble[-3:], row, dates)
                preamble = []
            case = f"{model} batch={block[2]} {block[1].lower()}"
        elif not any(row.cells[1:]):
            preamble.append(row)
        elif row.cells[0] and run is not None and row.cells != table.header:
            total = _script_time(row, _SCRIPT_TOTAL)
            kernels = [
                KernelTime(*kernel, None, time_ms)
                for column, kernel in _SCRIPT_KERNELS.items()
                if (time_ms := _script_time(row, column))
            ]
            key = SeriesKey(case, row.cell(0), device, "migraphx-driver")
            if total > 0:
                yield Reading(run, key, "ok", total, kernels=kernels)
            else:
                yield Reading(run, key, "failed", None, note="the script recorded no time")


def _script_run(preamble: list[Row], label: Row, dates: DateReader) -> tuple[RunRecord, str, str]:
    if len(preamble) < 3:
        raise label.error("the rows with this run's date, GPU and model are missing above it. Restore them.")
    date, device, model = (row.cell(0) for row in preamble)
    try:
        started = dates.seconds(date)
    except ValueError as error:
        raise preamble[0].error(str(error)) from None
    return RunRecord(f"output.csv {started}", started), device, PurePosixPath(model).stem
