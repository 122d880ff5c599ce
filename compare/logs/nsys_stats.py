"""The kernel summary of Nsight Systems (`nsys stats`, report cuda_gpu_kern_sum), as CSV or in columns."""

import re
from itertools import takewhile

from compare.files.value_types import is_duration
from compare.logs.kernel_tables import Tally, process_run, tally, whole_rows
from compare.logs.logged import MS_PER, LoggedRun

# Its other reports count `Num Calls` or `Count`, or end in `Range` or `Operation`.
HEADER = re.compile(
    r"^(?!.*\) +Instances )(?=.*\binstances\b)(?=.*\bname\b).*?total[ _]?time[ _(]*(ns|[uµμ]s|ms|s)\b",
    re.IGNORECASE | re.MULTILINE,
)
SIGNATURES = (" Instances ",)

_TOOL = "nsys stats"
_NEXT_REPORT = re.compile(r"\s*(?:Processing \[|Running \[|\*\* |\[\d+/\d+\] |SKIPPED: )|\W*Time ?\(%\)")
_COLUMNS_HEADER = re.compile(r"Time ?\(%\) +Total Time \((ns|[uµμ]s|ms|s)\) +Instances .{0,200} Name\b")
_FIGURE = r"\d[\d,]{0,24}+(?:\.\d{1,12})?"
_ROW = re.compile(
    rf"\s*+(\d{{1,3}}\.\d)\s++({_FIGURE})\s++(\d[\d,]{{0,20}})(?:\s++{_FIGURE}){{3,}}+\s++(\S.*)"
)


def _covered_pct(shares: list[float]) -> float:
    """Each has one decimal, so many small kernels add up to less than they take."""
    return 100.0 if sum(shares) + 0.05 * len(shares) >= 100 else sum(shares)


def read_summary(lines: list[str], source: str) -> list[LoggedRun]:
    runs = []
    for at, line in enumerate(lines):
        if not (header := HEADER.search(line, endpos=1000)):
            continue
        below = (lines[index] for index in range(at + 1, len(lines)))
        own = takewhile(
            lambda line: not (_NEXT_REPORT.match(line) or HEADER.search(line, endpos=1000)), below
        )
        time_column, scale = f"total_time_{header[1]}", MS_PER[header[1].lower()]
        rows, is_cut = whole_rows([line, *own], _place(source, at), ("name", "instances", time_column))
        has_shares = bool(rows) and "time_%" in rows[0].table
        run = process_run(
            _TOOL,
            (
                tally(row, row.integer("instances", minimum=0), row.number(time_column) * scale)
                for row in rows
            ),
            _covered_pct([row.number("time_%", unit="%") for row in rows]) if has_shares else 100,
        )
        if is_cut:
            run.notes.append("its last row is cut off")
        runs.append(run)
    return runs


def _place(source: str, skipped: int) -> str:
    return f"{source}, in the table from line {skipped + 1}" if skipped else source


class NsysColumns:
    """A `LineParser`, for what `nsys stats` and `nsys profile --stats=true` print."""

    def __init__(self) -> None:
        self.runs: list[LoggedRun] = []
        self._header: re.Match[str] | None = None  # set while inside a table
        self._tallies: list[Tally] = []
        self._shares: list[float] = []

    def feed(self, lines: list[str]) -> None:
        for line in lines:
            if "Total Time (" in line:
                self.finish()
                self._header = _COLUMNS_HEADER.search(line)
            # What stands left of the header is a logger's prefix.
            elif self._header and (row := _ROW.match(line, self._header.start()) or _ROW.match(line)):
                time_ms = float(row[2].replace(",", "")) * MS_PER[self._header[1]]
                if is_duration(time_ms):
                    self._tallies.append((row[4].strip(), int(row[3].replace(",", "")), time_ms))
                    self._shares.append(float(row[1]))
            elif "Total (" in line:  # the table of copies' sizes
                self.finish()

    def finish(self) -> None:
        if self._header:
            self.runs.append(process_run(_TOOL, self._tallies, _covered_pct(self._shares)))
        self._header, self._tallies, self._shares = None, [], []
