"""Split the output of `migraphx-driver`, of any version and however it was pasted, into launches."""

import re
from collections import Counter
from collections.abc import Callable
from functools import lru_cache

from compare.logs.logged import GFX_ARCH, MOST_PROFILES, NUMBER, LoggedRun, parse_text
from compare.logs.migraphx_listing import Row
from compare.logs.migraphx_names import DETAIL
from compare.logs.migraphx_report import Report, to_run

SIGNATURES = (
    "MIGraphX Version", "migraphx::", "driver perf", "driver time", "@param", "Total instructions time:", "ms (Min: ",
    " inferences/sec", "/sec\n", "gpu::", "ref::", "hip::", 'module: "main"', "<input file>",
)  # fmt: skip

# Lines are searched, never matched from their start, so any prefix that a CI system or a logger adds is
# passed over. Each branch starts with a literal, which lets `re` skip most characters without trying them.
_KEY_LINE = re.compile(
    rf"""Total\ time:\s*(?P<total>{NUMBER})\s*ms
    | Total\ instructions\ time:\s*(?P<instructions>{NUMBER})\s*ms
    | Batch\ size:\s*(?P<batch>\d+)
    | Rate:\s*(?P<rate>{NUMBER})(?:\ inferences)?/sec
    | Summary:(?P<summary>)\s*$
    | Running\ \[\ MIGraphX\ Version:\ (?P<banner>.*)
    | MIGraphX\ Version:\ (?P<complete>.*\]\ Complete.*)
    | Reading:\ (?P<reading>.*\S)
    | Unused\ environment\ variable:\ (?P<unused>\w+=\S*)
    | The\ program\ is\ already\ compiled(?P<precompiled>)
    | MIGRAPHX_(?P<switch>)""",
    re.VERBOSE,
)
_ROW = re.compile(rf":\s+({NUMBER})\s*ms\s*(?:/\s*(\d{{1,18}})\s*=|,\s*{NUMBER}%)")
_SHELL_COMMAND = re.compile(r"driver(?:\.exe)?['\"]? +((?:perf|time) .*?)\s*(?:$|\d?[|>]|&)")
_DRIVER_ARGUMENTS = re.compile(r" ((?:perf|time|verify|compile|params|read|run|roctx|op|onnx|tf)(?: .*|$))")
_SWITCH = re.compile(r"(MIGRAPHX_\w+)=['\"]?([^\s'\"\\]*)")
_FAILURE = re.compile(
    r"what\(\):\s*(?P<what>.*\S)|\berror: (?P<usage>.*\S)|FAILED: (?P<verify>.*\S)"
    r"|(?P<crash>Segmentation fault|Memory access fault.*|Aborted|Killed|HIP error.*)"
)
# Paths and scripts also mention MIGRAPHX_ names; these do not change what is compiled.
_NOT_SWITCHES = re.compile(r"MIGRAPHX_(DRIVER|PROBLEM_CACHE|\w*(PATH|DIR|ROOT|HOME|VERSION|BRANCH))$")
_FAILURE_WORDS = ("error", "what(", "fault", "Aborted", "FAILED", "Killed")
_FAILURE_WORD = re.compile("|".join(map(re.escape, _FAILURE_WORDS)))
_WORDS_OF_INTEREST = (
    " -> ", "ms,", "ms /", "ms/", "Total ", "Batch size", "Rate:", "Summary:", "MIGraphX", "MIGRAPHX_", "Reading:",
    "already compiled", "gfx", "driver", *_FAILURE_WORDS,
)  # fmt: skip
_RESULTS = frozenset({"summary", "batch", "rate", "total"})
# Every report has these and nothing is read from them, so they are spared the searches.
_SUMMARY_STATISTICS = ("Percentiles (", "Overhead time: ", "Overhead: ")
_PROGRESS = frozenset({"", "Compiling ... ", "Allocating params ... ", "Running performance report ... "})
_BATCH = 500
_MOST_LISTED = 200_000  # bounds memory; the Summary holds the same times, grouped


class MigraphxLog:
    """A `LineParser`. A launch that reported no time is `failed`, or `skipped` if it was not meant to."""

    def __init__(self, keep: Callable[[Report], None] | None = None) -> None:
        self.runs: list[LoggedRun] = []
        self._keep = keep or (lambda report: self.runs.append(to_run(report)))
        self._report = Report()
        self._exported: dict[str, str] = {}
        self._arch = ""
        self._repeats: Counter[tuple[str, ...]] = Counter()
        self._glued_prefix = 0  # length of a prefix that no space separates from the text
        self._usage_column: int | None = None

    def feed(self, lines: list[str]) -> None:
        # Build and tuning chatter can be most of a log, and is far quicker to rule out many lines at a time.
        for start in range(0, len(lines), _BATCH):
            batch = lines[start : start + _BATCH]
            text = "\n".join(batch)
            if self._usage_column is not None or any(word in text for word in _WORDS_OF_INTEREST):
                self._read(batch)

    def _read(self, lines: list[str]) -> None:
        for line in lines:
            if line in _PROGRESS and self._usage_column is None:
                continue
            if " -> " in line and " = " in line:
                self._instruction(line)
            elif line.startswith(_SUMMARY_STATISTICS):
                continue
            elif "ms" in line and ("%" in line or "=" in line) and (row := _ROW.search(line)):
                self._row(line[: row.start()], row[1], row[2])
            elif key_line := _KEY_LINE.search(line):
                self._key_line(key_line, line)
            else:
                self._other(line)

    def finish(self) -> None:
        self._next_launch()

    def _next_launch(self) -> Report:
        report = self._report
        if report.has_output or report.arguments or report.error:
            report.arch = self._arch
            launch = (report.arguments, *report.switches, *report.parameters.values())
            self._repeats[launch] += 1
            # Beside a Summary the listing only adds detail, and only a whole one can.
            if report.rows and (self._repeats[launch] > MOST_PROFILES or len(report.listing) == _MOST_LISTED):
                report.listing = []
            self._keep(report)
        self._report = Report(switches=dict(self._exported))
        return self._report

    def _launch(self, is_over: bool) -> Report:
        return self._next_launch() if is_over else self._report

    def _instruction(self, line: str) -> None:
        report = self._report
        if report.has_results:
            report = self._next_launch()
        report.has_program = True
        if "@param:" in line:
            report.add_parameter(line)
        if "ms, " in line and len(report.listing) < _MOST_LISTED:
            report.listing.append(line)

    def _row(self, head: str, time_ms: str, count: str | None) -> None:
        if count is None and not self._report.has_summary:
            return
        detail = DETAIL.search(head) if head.endswith(">") else None
        words = head[self._glued_prefix : detail.start() if detail else None].split()
        if words:
            name = words[-1] + (detail[0] if detail else "")
            report = self._launch(self._report.has_footer)
            if name in report.row_names:
                report = self._next_summary(name, float(time_ms))
            report.has_results = True
            report.row_names.add(name)
            report.rows.append(Row(name, float(time_ms), int(count) if count else None))

    def _next_summary(self, repeated: str, time_ms: float) -> Report:
        """A Summary never repeats a name, and is sorted slowest first: the next began where the times rose."""
        rows, has_summary = self._report.rows, self._report.has_summary
        times = [*(row.time_ms for row in rows), time_ms]
        earlier = next(at for at, row in enumerate(rows) if row.name == repeated)
        start = next((at for at in range(len(rows), earlier, -1) if times[at] > times[at - 1]), len(rows))
        self._report.rows = rows[:start]
        report = self._next_launch()
        report.rows, report.row_names = rows[start:], {row.name for row in rows[start:]}
        report.has_summary = has_summary
        return report

    def _key_line(self, match: re.Match[str], line: str) -> None:
        report, kind = self._report, match.lastgroup or ""
        value = match[kind]
        if kind == "total":
            report = self._launch(report.total_ms is not None)
            report.total_ms, report.has_spread = float(value), "(Min" in line
        elif kind == "instructions":
            report.instructions_ms = float(value)
        elif kind == "batch":
            self._launch(report.has_footer).batch = int(value)
        elif kind == "rate":
            self._launch(report.rate is not None or report.total_ms is not None).rate = float(value)
        elif kind == "summary":
            self._launch(report.has_results).has_summary = True
            self._glued_prefix = match.start() if line[: match.start()][-1:].strip() else 0
        elif kind == "banner":
            self._announce(self._launch(report.has_output or bool(report.version)), value)
        elif kind == "complete":
            self._announce(report, value)
            report.complete = True
        elif kind == "reading":
            self._launch(report.has_output).model = value
        elif kind == "unused":
            report.unused_switches.append(value)
            self._set_switches(report, value)
        elif kind == "precompiled":
            report.precompiled = True
        elif not self._shell_command(line):
            self._switch_line(line)
        if kind in _RESULTS:
            self._report.has_results = True
            self._report.has_footer |= kind != "summary"

    @staticmethod
    def _announce(report: Report, text: str) -> None:
        version, _, rest = text.partition("]")
        report.version = version.strip()
        report.arguments = _driver_arguments(rest.partition(":")[2]) or report.arguments

    @staticmethod
    def _set_switches(report: Report, line: str) -> None:
        report.switches.update(pair for pair in _SWITCH.findall(line) if not _NOT_SWITCHES.match(pair[0]))

    def _shell_command(self, line: str) -> bool:
        command = _SHELL_COMMAND.search(line) if "driver" in line else None
        if command:
            report = self._launch(self._report.has_output)
            report.arguments = command[1]
            self._set_switches(report, line)
        return command is not None

    def _switch_line(self, line: str) -> None:
        if "export " in line or "unset " in line:
            report = self._launch(self._report.has_output)
            for name in re.findall(r"MIGRAPHX_\w+", line):
                report.switches.pop(name, None)
                self._exported.pop(name, None)
            self._set_switches(report, line)
            self._exported.update((name, value) for name, value in report.switches.items() if name in line)
        elif "=" in line:
            # The audit after a report ends its lines in a backslash; any other setting precedes its launch.
            is_audit = line.rstrip().endswith("\\") and not self._report.complete
            self._set_switches(self._launch(self._report.has_results and not is_audit), line)

    def _other(self, line: str) -> None:
        report = self._report
        if self._usage_column is not None:
            # The second line of a usage error, indented under the first, holds the cause.
            report.error += f": {cause}" if (cause := line[self._usage_column :].strip()) else ""
            self._usage_column = None
        elif "gfx" in line and (arch := GFX_ARCH.search(line)):
            self._arch = self._arch or arch[0]
        elif "driver" in line and self._shell_command(line):
            return
        if report.total_ms is None and not report.complete and _FAILURE_WORD.search(line):
            self._failure(report, line)

    def _failure(self, report: Report, line: str) -> None:
        failure = _FAILURE.search(line)
        if failure and (not report.error or failure["what"]):
            cause = failure[failure.lastgroup or 0].rstrip(":")
            report.error = f"verify found the output of {cause} wrong" if failure["verify"] else cause
            self._usage_column = failure.start() if failure["usage"] else None


@lru_cache(maxsize=256)
def _driver_arguments(command: str) -> str:
    return arguments[1].strip() if (arguments := _DRIVER_ARGUMENTS.search(command)) else ""


def read_reports(output: str) -> list[Report]:
    """The launches in a driver's output, for callers that need more than a `LoggedRun` holds."""
    reports: list[Report] = []
    parse_text(MigraphxLog(reports.append), output)
    return reports
