"""report.html: one file that opens offline. docs/report-page.md describes it."""

import base64
from collections.abc import Iterator, Sequence
from pathlib import Path

from compare.analysis import sweeps
from compare.analysis.groups import UNATTRIBUTED
from compare.analysis.results import Analysis
from compare.render import check_text, kernel_diff, report_charts, report_content, text
from compare.render.html import write_page
from compare.render.views import PageTable

# These keep the page quick, and small enough to attach. Whatever they cut is in the CSV files, and the page says so.
_CHARTED_CASES = 24
_LISTED_CASES = 2000
_KERNEL_ROWS = 2000  # over the whole page
_FEWEST_KERNEL_ROWS = 10
_PLOT_BYTES = 6 << 20


def write_report_page(
    analysis: Analysis,
    plots: Sequence[Path],
    own_findings: Sequence[str],
    own_tables: Sequence[PageTable],
    path: Path,
) -> None:
    is_sweep = len(analysis.cases) > report_content.FEW_CASES
    cases = report_content.by_concern(analysis.cases) if is_sweep else analysis.cases
    listed = cases[:_LISTED_CASES]
    tables = sum(len(case.comparisons) or 1 for case in listed)
    embedded = list(_embedded(plots))
    write_page(
        path,
        "report.html",
        analysis=analysis,
        content=report_content,
        checks=check_text,
        charts=report_charts,
        text=text,
        unattributed=UNATTRIBUTED,
        own_findings=own_findings,
        is_sweep=is_sweep,
        own_tables=own_tables,
        listed=listed,
        charted_cases=_CHARTED_CASES,
        has_floors=any(sweeps.floor_ms(summary) for case in listed for summary in case.summaries),
        sweeps=sweeps,
        kernel_diff=kernel_diff,
        kernel_rows=max(_KERNEL_ROWS // max(tables, 1), _FEWEST_KERNEL_ROWS),
        plots=embedded,
        plots_left_out=[plot.name for plot in plots[len(embedded) :]],
    )


def _embedded(plots: Sequence[Path]) -> Iterator[tuple[str, str]]:
    room = _PLOT_BYTES
    for plot in plots:
        picture = plot.read_bytes()
        if (room := room - len(picture)) < 0:
            return
        yield plot.name, "data:image/png;base64," + base64.b64encode(picture).decode()
