"""The kernel statistics that `rocprofv3 --stats` writes as CSV."""

import csv
import io
import re

from compare.files.table import Row, Table
from compare.files.value_types import is_duration
from compare.logs.kernel_names import classify
from compare.logs.logged import LoggedRun
from compare.records import Kernel

HEADER = re.compile(r"total\W?duration\W*ns", re.IGNORECASE)

_COLUMNS = ("name", "calls", "total_duration_ns")
_SPREADSHEET_TOTALS = ("total", "grand total", "sum")
# rocprofv3 writes its other statistics under the same header.
_NOT_A_KERNEL = re.compile(r"_*hip[A-Z]\w*|hsa_\w+|[A-Z_]+")
_WHOLE_RUN = 99.5  # per cent; the shares are printed with four digits


def read_stats(text: str, source: str) -> list[LoggedRun]:
    lines = io.StringIO(text).readlines()
    run = LoggedRun(
        "rocprofv3", notes=["kernel times are totals for the whole profiled process, not for one inference"]
    )
    table = Table(lines, source, _COLUMNS)
    rows = _whole_rows(table, lines)
    for row in rows:
        name, time_ms = row.text("name"), row.number("total_duration_ns") / 1e6
        if not name or not is_duration(time_ms):
            raise row.error("a kernel needs a name and a duration of 0 or more.")
        run.kernels.append(Kernel(name, *classify(name), row.integer("calls", minimum=0), time_ms))
    if (
        "percentage" in table
        and (share := sum(row.number("percentage", default=0, unit="%") for row in rows)) < _WHOLE_RUN
    ):
        run.notes.append(f"its rows cover {share:.0f}% of the kernel time: the file is cut off")
    if not rows:
        run.status, run.notes = "failed", ["it has a header but no kernels"]
    elif all(_NOT_A_KERNEL.fullmatch(kernel.name) for kernel in run.kernels):
        run.status, run.notes = (
            "failed",
            ["its rows are API calls or copies. Give the kernel_stats.csv beside it"],
        )
    return [run]


def _whole_rows(table: Table, lines: list[str]) -> list[Row]:
    """A file cut off inside its last line may have lost digits there, so that line is not trusted."""
    if not lines[-1].endswith("\n"):
        cells = next(csv.reader(lines[-1:], delimiter=table.delimiter))
        if len(cells) < len(table.header):
            table = Table(lines[:-1], table.source, _COLUMNS)
    return [row for row in table if row.text("name").lower() not in _SPREADSHEET_TOTALS]
