"""What a history has to say: which series changed or broke, and which of that is news."""

import hashlib
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from compare.analysis.results import FAILURES
from compare.history.detection.change_points import Change, Trend, find_trend
from compare.history.records import Alert, RunRecord, Series

_SLACK = 3  # runs by which later data may move a change beyond its stated range
_WHOLE_DEVICE = 0.8  # this share of a device's series moving at once points at the device


@dataclass
class Finding:
    """Positions count the series' runs from 0."""

    series: Series
    change: Change | None  # None when the series' latest runs have no time
    last_good: int | None  # None for a series that has never worked
    first: int
    settled: int
    earliest: int
    latest: int
    alert: Alert | None = None
    undone: bool = False  # a later change took the time back
    moved_with: int = 0  # how many other series moved too, if so many did that the machine may be the cause

    @property
    def direction(self) -> Literal["slower", "faster", "broken"]:
        return "broken" if self.change is None else "slower" if self.change.pct > 0 else "faster"

    @property
    def confirmed(self) -> bool:
        return self.change is None or self.change.confirmed

    @property
    def status(self) -> str:
        return "confirmed" if self.confirmed else "suspected"

    @property
    def acknowledged(self) -> bool:
        return self.alert is not None and bool(self.alert.acknowledged)

    @property
    def needs_attention(self) -> bool:
        return self.direction != "faster" and self.confirmed and not (self.undone or self.acknowledged)

    @property
    def is_news(self) -> bool:
        return self.confirmed and self.alert is None and not self.undone

    @property
    def first_run(self) -> RunRecord:
        return self.series.runs[self.first]

    @property
    def id(self) -> str:
        """Once it has alerted, this stays the same even if later runs move the change."""
        began = self.alert.began if self.alert else self.first_run.started
        return hashlib.sha256(repr((*self.series.key, self.direction, began)).encode()).hexdigest()[:8]

    def as_alert(self) -> Alert:
        seen = self.series.runs[-1].started
        return self.alert or Alert(0, self.series.id, self.direction, self.first_run.started, seen, False, "")


@dataclass
class SeriesReview:
    series: Series
    trend: Trend  # over the series' timed runs
    findings: list[Finding]


def review(
    all_series: Sequence[Series], alerts: Iterable[Alert], min_change_pct: float
) -> list[SeriesReview]:
    alerts_of = defaultdict(list)
    for alert in alerts:
        alerts_of[alert.series_id].append(alert)
    reviews = [_review_series(series, min_change_pct) for series in all_series]
    for one in reviews:
        _match_alerts(one, alerts_of[one.series.id])
    _mark_joint_moves(reviews)
    return reviews


def by_urgency(reviews: Iterable[SeriesReview]) -> list[Finding]:
    """What needs attention, then what is suspected, then the rest; each newest and largest first."""
    return sorted(
        (finding for one in reviews for finding in one.findings),
        key=lambda finding: (
            not finding.needs_attention,
            finding.confirmed,
            -finding.series.runs[finding.settled].started,
            -abs(finding.change.pct) if finding.change else -float("inf"),
        ),
    )


def _review_series(series: Series, min_change_pct: float) -> SeriesReview:
    timed = series.timed
    measurements = {int(timed.searchsorted(at)): times for at, times in series.measurements.items()}
    trend = find_trend(series.times_ms[timed], min_change_pct, measurements)
    findings = []
    for number, change in enumerate(trend.changes):
        last_good, *places = timed[
            [change.first - 1, change.first, change.settled, change.earliest, change.latest]
        ].tolist()
        finding = Finding(series, change, last_good, *places)
        later = (
            other.after_ms / change.before_ms - 1 for other in trend.changes[number + 1 :] if other.confirmed
        )
        finding.undone = any(
            100 * left / change.pct < min(0.5, min_change_pct / abs(change.pct)) for left in later
        )
        findings.append(finding)
    first = int(timed[-1]) + 1 if len(timed) else 0
    if first < len(series.runs) and (first or series.statuses[-1] in FAILURES):
        last = len(series.runs) - 1
        findings.append(Finding(series, None, first - 1 if first else None, first, first, first, last))
    return SeriesReview(series, trend, findings)


def _match_alerts(one: SeriesReview, alerts: list[Alert]) -> None:
    """Give each alert to at most one finding: the nearest that it could have been about."""
    runs = one.series.runs
    pairs = [
        (abs(alert.began - finding.first_run.started), number, alert)
        for number, finding in enumerate(one.findings)
        for alert in alerts
        if alert.direction == finding.direction
        and alert.seen >= runs[finding.earliest].started
        and alert.began <= runs[min(finding.latest + _SLACK, len(runs) - 1)].started
    ]
    used = set()
    for _, number, alert in sorted(pairs):
        if one.findings[number].alert is None and alert.id not in used:
            one.findings[number].alert = alert
            used.add(alert.id)


def _mark_joint_moves(reviews: Sequence[SeriesReview]) -> None:
    """A change shared by all back ends of a case, or by most series of a device, may be the machine's."""
    cases, devices = defaultdict(list), defaultdict(list)
    for one in reviews:
        key = one.series.key
        if key.backend:
            cases[key.case, key.device].append(one)
        devices[key.device].append(one)
    for group in cases.values():
        _mark_group(group, share=1.0, fewest=1)
    for group in devices.values():
        _mark_group(group, share=_WHOLE_DEVICE, fewest=2)


def _mark_group(group: Sequence[SeriesReview], share: float, fewest: int) -> None:
    def period(finding: Finding) -> tuple[float, float]:
        runs = finding.series.runs
        return runs[max(finding.earliest - 1, 0)].started, runs[finding.latest].started

    moves = [(*period(f), f.change.pct, f) for one in group for f in one.findings if f.change]
    timed = [one.series for one in group if len(one.series.timed)]
    first_runs = sorted(series.runs[series.timed[0]].started for series in timed)
    last_runs = sorted(series.runs[series.timed[-1]].started for series in timed)
    begins, ends, sizes = (np.array([move[column] for move in moves]) for column in range(3))
    owners = np.array([move[3].series.id for move in moves])
    for begin, end, pct, finding in moves:
        # Periods run from the last good run to the first bad one, so a mere touch is no overlap.
        alike = (begins < end) & (ends > begin) & (sizes / pct > 0.5) & (sizes / pct < 2)
        partners = len(np.unique(owners[alike & (owners != finding.series.id)]))
        others = bisect_left(first_runs, end) - bisect_right(last_runs, begin) - 1
        if partners >= max(fewest, share * others):
            finding.moved_with = max(finding.moved_with, partners)
