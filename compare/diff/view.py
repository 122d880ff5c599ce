"""How saved files are shown. They may hold whole sweeps, whose cases are summed up and not each drawn."""

from dataclasses import replace
from pathlib import Path

from rich.console import Console

from compare.analysis.results import Analysis
from compare.render import report_content
from compare.render.terminal import say
from compare.render.views import View

_MOST_CASES = 12
_PRINTED_CASES = 3
_PRINTED_NOTES = 6


class LogView(View):
    def write_files(self, analysis: Analysis, folder: Path) -> list[Path]:
        return super().write_files(_of_most_concern(analysis, _MOST_CASES), folder)

    def findings(self, analysis: Analysis) -> list[str]:
        if len(analysis.cases) <= _MOST_CASES:
            return []
        return [f"The plots show {_selection(analysis, _MOST_CASES)}"]

    def print(self, console: Console, analysis: Analysis) -> None:
        super().print(console, _of_most_concern(analysis, _PRINTED_CASES))
        if len(analysis.cases) <= _MOST_CASES:
            return
        console.print()
        say(console, f"Above are {_selection(analysis, _PRINTED_CASES)}", "bold")
        for note in report_content.common_notes(analysis)[:_PRINTED_NOTES]:
            say(console, f"note: {note}", "yellow")
        for finding in report_content.findings(analysis):
            say(console, ": ".join(filter(None, [finding.subject, finding.text])))


def _of_most_concern(analysis: Analysis, count: int) -> Analysis:
    if len(analysis.cases) <= _MOST_CASES:
        return analysis
    return replace(analysis, cases=report_content.by_concern(analysis.cases)[:count])


def _selection(analysis: Analysis, count: int) -> str:
    return f"the {count} worst of {len(analysis.cases):,} cases. diff.csv has all."
