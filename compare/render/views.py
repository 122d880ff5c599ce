"""How each kind of case is shown. A sweep subclasses View, as hundreds of cases need other plots and words."""

from pathlib import Path
from typing import NamedTuple

from rich.console import Console

from compare.analysis.results import Analysis, CaseAnalysis, Summary
from compare.render import csv_files, terminal
from compare.render.kernel_diff import kernels_shown


class PageTable(NamedTuple):
    title: str
    headings: list[tuple[str, bool]]  # and whether the column holds numbers
    rows: list[list[tuple[float | None, str]]]  # each cell's value for sorting, and its text


class View:
    """A table, a conclusion and two plot panels for each case."""

    def summary_row(self, case: CaseAnalysis, summary: Summary) -> csv_files.Row:
        return csv_files.summary_row(case, summary)

    def write_files(self, analysis: Analysis, folder: Path) -> list[Path]:
        """Write the plots and any files of this kind's own; return the plots."""
        from compare.render.plots import write_case_plots  # matplotlib takes half a second to load

        return write_case_plots(analysis.cases, folder)

    def findings(self, analysis: Analysis) -> list[str]:
        """This kind's own sentences, for the top of the page and of summary.md."""
        return []

    def page_tables(self, analysis: Analysis) -> list[PageTable]:
        """This kind's own tables, which follow those sentences on the page."""
        return []

    def print(self, console: Console, analysis: Analysis) -> None:
        for case in analysis.cases:
            terminal.print_case(
                console, case, analysis.info.settings.get("budget_s"), kernels_shown(analysis)
            )
