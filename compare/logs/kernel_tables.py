"""What the tables of GPU profilers have in common: totals for a whole process, one row or many for a kernel."""

import csv
from collections.abc import Iterable, Sequence

from compare.files.table import Aliases, Row, Table
from compare.files.value_types import is_duration
from compare.logs.kernel_names import classify
from compare.logs.logged import LoggedRun
from compare.records import Kernel

BARRIER = "<barrier packet>"  # a queue waiting for another
_SPREADSHEET_TOTALS = ("total", "grand total", "sum")
_WHOLE_RUN = 99.5  # per cent, since the shares are rounded

Tally = tuple[str, int, float]  # a name, its calls and their time in ms


def bare_name(name: str) -> str:
    """Without the mark of a kernel descriptor, which only some versions of ROCm print."""
    return name.removesuffix(" [clone .kd]").removesuffix(" (.kd)").removesuffix(".kd")


def whole_rows(
    lines: Sequence[str], source: str, columns: Sequence[str], aliases: Aliases | None = None
) -> tuple[list[Row], bool]:
    """The rows, and whether the file is cut off. Its last line may then have lost digits, and is left out."""
    table = Table(lines, source, columns, aliases)
    last = next(csv.reader(lines[-1:], delimiter=table.delimiter))
    is_cut = (
        not lines[-1].endswith("\n") and len(last) < len(table.header) and bool("".join(last).strip(" `"))
    )
    rows = Table(lines[:-1], source, columns, aliases) if is_cut else table
    return [row for row in rows if row.text("name").lower() not in _SPREADSHEET_TOTALS], is_cut


def tally(row: Row, calls: int, time_ms: float) -> Tally:
    if not row.text("name") or not is_duration(time_ms):
        raise row.error("a kernel needs a name and a duration of 0 or more.")
    return row.text("name"), calls, time_ms


def process_run(tool: str, tallies: Iterable[Tally], covered_pct: float = 100.0) -> LoggedRun:
    """`covered_pct` is the sum of the shares that the rows state."""
    sums: dict[str, tuple[int, float]] = {}
    for name, calls, time_ms in tallies:
        before = sums.get(name := bare_name(name), (0, 0.0))
        sums[name] = before[0] + calls, before[1] + time_ms
    notes = ["kernel times are totals for the whole profiled process, not for one inference"]
    if waits := sums.pop(BARRIER, None):
        notes.append(f"barrier packets ({waits[1]:.6g} ms) are waits, not kernels, and are left out")
    if not sums:
        return LoggedRun(tool, status="failed", notes=["it has a header but no kernels"])
    if covered_pct < _WHOLE_RUN:
        notes.append(f"its rows cover {covered_pct:.0f}% of the kernel time: the file is cut off")
    kernels = [Kernel(name, *classify(name), *figures) for name, figures in sums.items()]
    return LoggedRun(tool, kernels=kernels, notes=notes)
