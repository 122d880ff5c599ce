"""A row for each launch: `rocprofv3 --kernel-trace`, its counter files, and the older `rocprof`'s results.csv."""

import re

from compare.files.table import Row
from compare.logs.kernel_tables import process_run, tally, whole_rows
from compare.logs.logged import LoggedRun

HEADER = re.compile(r"^(?=.*kernel[_ ]?name).*(?:start[_ ]?timestamp|beginns)", re.IGNORECASE | re.MULTILINE)

_ALIASES = {"name": ["kernel_name"], "start_timestamp": ["begin_ns"], "end_timestamp": ["end_ns"]}
_ROUNDED = re.compile(r"[1-9](?:[.,]\d{0,8})?E\+?1\d", re.IGNORECASE)


def read_launches(lines: list[str], source: str) -> list[LoggedRun]:
    rows, is_cut = whole_rows(lines, source, list(_ALIASES), _ALIASES)
    if rows and "counter_name" in rows[0].table:  # a launch has a row for each counter
        rows = list({(row.text("dispatch_id"), row.text("start_timestamp")): row for row in rows}.values())
    run = process_run("rocprofv3", (tally(row, 1, _time_ms(row)) for row in rows))
    if is_cut:
        run.notes.append("the trace is cut off, so launches are missing")
    return [run]


def _time_ms(row: Row) -> float:
    if _ROUNDED.fullmatch(start := row.text("start_timestamp")):
        raise row.error(f"a spreadsheet has rounded the timestamp to {start}. Give the profiler's own file.")
    return (row.integer("end_timestamp", minimum=0) - row.integer("start_timestamp", minimum=0)) / 1e6
