"""The history as one static page: changes first, then each series' trend."""

from collections.abc import Sequence
from pathlib import Path

from compare.history.database import History
from compare.history.detection.findings import SeriesReview, by_urgency
from compare.history.output.explanation import Explanation, calls_text, explain, run_text
from compare.history.output.trend_chart import FRAME, chart_of
from compare.history.records import RunRecord, Series
from compare.render.html import write_page

_MOST_KERNELS = 30


def write_dashboard(
    path: Path, reviews: Sequence[SeriesReview], history: History, min_change_pct: float
) -> None:
    explanations = {id(finding): explain(finding, history) for finding in by_urgency(reviews)}
    current: list[Explanation] = []
    others: list[Explanation] = []
    for explanation in explanations.values():
        finding = explanation.finding
        is_current = finding.needs_attention or not (finding.confirmed or finding.acknowledged)
        (current if is_current else others).append(explanation)
    latest = max((one.series.runs[-1] for one in reviews), key=lambda run: run.started, default=None)
    shown_first = {explanation.finding.series.id for explanation in current}
    numbers: dict[RunRecord, int] = {}

    def run_numbers(series: Series) -> str:
        """Series share their runs, so the page holds each run's label once."""
        return " ".join(
            [str(numbers.setdefault(series.runs[at], len(numbers))) for at in series.timed.tolist()]
        )

    write_page(
        path.resolve(),
        "history.html",
        Path(__file__).with_name("templates"),
        series_count=len(reviews),
        latest=latest and run_text(latest),
        min_change_pct=min_change_pct,
        current=current,
        others=others,
        trends=(
            (one.series, chart_of(one), [explanations[id(finding)] for finding in one.findings])
            for one in sorted(reviews, key=lambda one: one.series.id not in shown_first)
        ),
        frame=FRAME,
        most_kernels=_MOST_KERNELS,
        calls_text=calls_text,
        run_numbers=run_numbers,
        run_labels=lambda: [(run.started, run_text(run)) for run in numbers],
    )
