"""The kernel statistics that `rocprofv3 --stats` and the older `rocprof --stats` write as CSV."""

import re

from compare.logs.kernel_tables import process_run, tally, whole_rows
from compare.logs.logged import LoggedRun

HEADER = re.compile(r"total\W?duration\W*ns", re.IGNORECASE)

# rocprofv3 writes its other statistics under the same header.
_NOT_A_KERNEL = re.compile(r"_*hip[A-Z]\w*|hsa_\w+|[A-Z_]+")


def read_stats(lines: list[str], source: str) -> list[LoggedRun]:
    rows, _ = whole_rows(lines, source, ("name", "calls", "total_duration_ns"))
    has_shares = bool(rows) and "percentage" in rows[0].table
    run = process_run(
        "rocprofv3",
        (tally(row, row.integer("calls", minimum=0), row.number("total_duration_ns") / 1e6) for row in rows),
        sum(row.number("percentage", default=0, unit="%") for row in rows) if has_shares else 100,
    )
    if run.kernels and all(_NOT_A_KERNEL.fullmatch(kernel.name) for kernel in run.kernels):
        run.status = "failed"
        run.notes = ["its rows are API calls or copies. Give the kernel_stats.csv beside it"]
    return [run]
