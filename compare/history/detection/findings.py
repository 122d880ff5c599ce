"""What a history has to say: which series changed or broke, and which of that is news."""

import hashlib
import math
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from compare.analysis.quantities import QUANTITIES, TIME, Quantity
from compare.analysis.results import FAILURES
from compare.history.detection.change_points import Change, Trend, find_exact_trend, find_trend
from compare.history.records import MISSING, REPLACED, Alert, RunRecord, Series

_SLACK = 3  # runs by which later data may move a change beyond its stated range
_WHOLE_DEVICE = 0.8  # this share of a device's series moving at once points at the device
_WORSE_ERROR = 1.5  # times the error of a wrong output that was acknowledged
_GROWTH_TO_REPEAT = 1.2  # an unacknowledged alert is raised again once its level is this much worse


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
    shown: int  # `first` is no later than this
    quantity: Quantity = TIME
    margin: float = 1.0  # the factor by which its level must worsen to count as another
    alert: Alert | None = None
    outgrown: bool = False  # it is no longer what its alert was about
    undone: bool = False  # a later change took it back
    moved_with: int = 0  # how many other series moved too, if so many did that the machine may be the cause
    along: list["Finding"] = field(default_factory=list)  # what merely followed the time

    @property
    def is_better(self) -> bool:
        return self.change is not None and self.change.pct < 0

    @property
    def direction(self) -> str:
        words = ("slower", "faster") if self.quantity is TIME else ("worse", "better")
        return words[self.is_better] if self.change else "broken"

    @property
    def confirmed(self) -> bool:
        return self.change is None or self.change.confirmed

    @property
    def status(self) -> str:
        return "confirmed" if self.confirmed else "suspected"

    @property
    def acknowledged(self) -> bool:
        return self.alert is not None and bool(self.alert.acknowledged) and not self.outgrown

    @property
    def needs_attention(self) -> bool:
        return self.confirmed and not (self.is_better or self.undone or self.acknowledged)

    @property
    def is_news(self) -> bool:
        return self.confirmed and (self.alert is None or self.outgrown) and not self.undone

    @property
    def first_run(self) -> RunRecord:
        return self.series.runs[self.first]

    @property
    def surely_good(self) -> int:
        """For a change: the last timed run before any that it may have begun in."""
        return int(self.series.timed[self.series.timed < self.earliest][-1])

    @property
    def id(self) -> str:
        """Once it has alerted, this stays the same even if later runs move the change."""
        began = self.alert.began if self.alert else self.first_run.started
        what = () if self.quantity is TIME else (self.quantity.name,)
        return hashlib.sha256(repr((*self.series.key, self.direction, began, *what)).encode()).hexdigest()[:8]

    def as_alert(self) -> Alert:
        """Unacknowledged, and about the finding as it stands now."""
        alert = self.alert or Alert(0, self.series.id, self.direction, self.first_run.started, 0, False, "")
        return alert._replace(
            seen=self.series.runs[-1].started,
            acknowledged=False,
            quantity=self.quantity.name,
            level=self.change.after if self.change else _latest_error(self.series),
        )


@dataclass
class Track:
    """One quantity of a series, over the runs that were measured by one method of ours."""

    quantity: Quantity
    places: NDArray[np.int64]  # the positions of those runs
    trend: Trend  # of its cost


@dataclass
class SeriesReview:
    series: Series
    tracks: list[Track]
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
    one = SeriesReview(series, [], [])
    for quantity in (TIME, *(each for name, each in QUANTITIES.items() if name in series.values)):
        # --min-change is about timing noise, and must not hide a worse output.
        least_pct = max(quantity.least_change_pct, 0 if quantity.exact else min_change_pct)
        for number, track in enumerate(_tracks(series, quantity, least_pct)):
            one.tracks.append(track)
            for finding in _changes(series, track, least_pct):
                # No later run will settle what was suspected under an earlier method.
                if finding.confirmed or not number:
                    leader = next((other for other in one.findings if _follows(finding, other)), None)
                    (leader.along if leader else one.findings).append(finding)
    first, last = int(series.timed[-1]) + 1 if len(series.timed) else 0, len(series.runs) - 1
    if first <= last and series.statuses[-1] != REPLACED and (first or series.statuses[-1] in FAILURES):
        one.findings.append(
            Finding(series, None, first - 1 if first else None, first, first, first, last, first)
        )
    one.findings.sort(key=lambda finding: finding.first)
    return one


def _tracks(series: Series, quantity: Quantity, least_pct: float) -> Iterator[Track]:
    """The latest method's first. A change of our own method is no change of the series."""
    values = series.values[quantity.name]
    places = series.timed[np.isfinite(values[series.timed]) & (values[series.timed] + quantity.offset > 0)]
    is_theirs = quantity is TIME and series.key.timer.startswith("external")  # no method of ours moves it
    methods = np.array([""] * len(values) if is_theirs else series.methods)[places]
    again = series.measurements.get(quantity.name, {})
    for method in dict.fromkeys(reversed(methods.tolist())):
        own = places[methods == method]
        costs = quantity.cost(values[own])
        repeats = {
            int(own.searchsorted(at)): list(map(quantity.cost, taken))
            for at, taken in again.items()
            if at in own
        }
        trend = (
            find_exact_trend(costs, least_pct) if quantity.exact else find_trend(costs, least_pct, repeats)
        )
        yield Track(quantity, own, trend)


def _changes(series: Series, track: Track, least_pct: float) -> Iterator[Finding]:
    changes, margin = track.trend.changes, max(1 + least_pct / 100, math.exp(3 * track.trend.noise))
    for number, change in enumerate(changes):
        shown = change.latest if change.shown is None else change.shown
        last_good, first, settled, earliest, latest, shown = track.places[
            [change.first - 1, change.first, change.settled, change.earliest, change.latest, shown]
        ].tolist()
        later = (other.after / change.before - 1 for other in changes[number + 1 :] if other.confirmed)
        undone = any(100 * left / change.pct < min(0.5, least_pct / abs(change.pct)) for left in later)
        places = first, settled, earliest, latest, shown
        yield Finding(series, change, last_good, *places, track.quantity, margin, undone=undone)


def _follows(finding: Finding, time: Finding) -> bool:
    """Whether a change of the time accounts for it, so that one cause gives one alert."""
    if not (finding.quantity.follows_time and time.quantity is TIME and finding.change and time.change):
        return False
    share = math.log1p(finding.change.pct / 100) / math.log1p(time.change.pct / 100)
    is_together = finding.earliest <= time.latest and time.earliest <= finding.latest
    is_as_live = (time.confirmed or not finding.confirmed) and (finding.undone or not time.undone)
    return is_together and is_as_live and 0 < share < 2


def _match_alerts(one: SeriesReview, alerts: list[Alert]) -> None:
    """Give each alert to at most one finding: the nearest that it could have been about."""
    runs = one.series.runs
    if one.series.misdated:  # an alert that saw such a run has not seen every night up to it
        alerts = [
            alert._replace(seen=alert.began) if alert.seen > runs[-1].started else alert for alert in alerts
        ]
    pairs = [
        (abs(alert.began - finding.first_run.started), number, alert)
        for number, finding in enumerate(one.findings)
        for alert in alerts
        if (alert.direction, alert.quantity) == (finding.direction, finding.quantity.name)
        and alert.seen >= runs[finding.earliest].started
        and alert.began <= runs[min(finding.latest + _SLACK, len(runs) - 1)].started
    ]
    used = set()
    for _, number, alert in sorted(pairs):
        if one.findings[number].alert is None and alert.id not in used:
            one.findings[number].alert = alert
            one.findings[number].outgrown = _has_outgrown(one.findings[number], alert)
            used.add(alert.id)


def _has_outgrown(finding: Finding, alert: Alert) -> bool:
    """An alert covers the level or the status that it saw, and nothing worse."""
    series = finding.series
    seen = max(bisect_right(series.runs, alert.seen, key=lambda run: run.started) - 1, finding.first)
    if finding.change is None:
        is_other = series.statuses[-1] not in (series.statuses[seen], MISSING)
        is_worse = (_latest_error(series) or 0) > _WORSE_ERROR * (alert.level or math.inf)
        return bool(alert.acknowledged) and (is_other or is_worse)
    level = alert.level
    if level is None:  # the first schema kept none
        times = series.times_ms[finding.first : min(seen, finding.latest + _SLACK) + 1]
        level = float(np.median(times[times > 0][-3:]))
    margin = finding.margin if alert.acknowledged else max(finding.margin, _GROWTH_TO_REPEAT)
    return not finding.is_better and finding.change.after > level * margin


def _latest_error(series: Series) -> float | None:
    """Of a series that is wrong now. Without a figure, as for a NaN, it is as wrong as can be."""
    if series.statuses[-1] != "wrong":
        return None
    error = float(series.values.get("rel_error", [math.nan])[-1])
    return math.inf if math.isnan(error) else error + QUANTITIES["rel_error"].offset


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

    findings = (finding for one in group for finding in one.findings if finding.quantity is TIME)
    moves = [(*period(finding), finding.change.pct, finding) for finding in findings if finding.change]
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
