"""The history as one static page: changes first, then each series' trend."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from compare.analysis.quantities import QUANTITIES, TIME
from compare.history.database import History
from compare.history.detection.findings import Finding, SeriesReview, by_urgency
from compare.history.output import trend_chart
from compare.history.output.explanation import Explanation, amount, calls_text, explain, run_text
from compare.history.records import RunRecord, Series
from compare.render.html import write_page
from compare.render.text import command_line, duration, significant

_MOST_KERNELS = 30
_DAY = 86400


def write_dashboard(
    path: Path, reviews: Sequence[SeriesReview], history: History, min_change_pct: float, db: Path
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

    def run_numbers(series: Series, places: list[int]) -> str:
        """Series share their runs, so the page holds each run's label once."""
        return " ".join([str(numbers.setdefault(series.runs[at], len(numbers))) for at in places])

    def ack_command(finding: Finding) -> str:
        """It works from any folder. Which changes there are, and so their ids, depends on --min-change."""
        flags = ["--db", str(db.absolute()), "--min-change", f"{min_change_pct:g}"]
        return command_line(["compare", "history", "ack", finding.id, *flags])

    write_page(
        path.resolve(),
        "history.html",
        Path(__file__).with_name("templates"),
        series_count=len(reviews),
        latest=latest and run_text(latest),
        min_change_pct=min_change_pct,
        current=current,
        others=others,
        stopped={one.series.id: one.series for one in reviews if latest and _has_stopped(one.series, latest)},
        trends=(
            (one.series, _caption(one), trend_chart.charts_of(one), one.findings)
            for one in sorted(reviews, key=lambda one: one.series.id not in shown_first)
        ),
        explained=lambda finding: explanations[id(finding)],
        box=f"0 0 {trend_chart.WIDTH} {trend_chart.HEIGHT}",
        most_kernels=_MOST_KERNELS,
        calls_text=calls_text,
        ack_command=ack_command,
        run_numbers=run_numbers,
        run_labels=lambda: [(run.started, run_text(run)) for run in numbers],
    )


def _has_stopped(series: Series, latest: RunRecord) -> bool:
    """Whether the history has gone on for three of its usual gaps without it."""
    gaps = np.diff([run.started for run in series.runs[-20:]])
    usual = max(float(np.median(gaps)), _DAY) if len(gaps) else 7 * _DAY / 3
    return latest.started - series.runs[-1].started > 3 * usual


def _caption(review: SeriesReview) -> str:
    series = review.series
    parts = [f"latest {duration(series.times_ms[-1]) if series.times_ms[-1] > 0 else series.statuses[-1]}"]
    parts += [
        f"{quantity.title} {amount(quantity, series.values[name][-1])}"
        for name, quantity in QUANTITIES.items()
        if name in series.values and series.values[name][-1] >= 0
    ]
    if noise := next((track.trend.noise for track in review.tracks if track.quantity is TIME), 0):
        parts.append(f"noise {significant(100 * math.expm1(noise), 2)}%")
    parts.append(f"{len(series.runs):,} run{'s' if len(series.runs) > 1 else ''}")
    if series.misdated:
        parts.append(f"{len(series.misdated):,} more from the future left out")
    return " · ".join(parts)
