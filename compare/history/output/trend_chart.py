"""The geometry of one series' chart. It is SVG of our own because a plotting library takes minutes for 1,000."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import NamedTuple

import numpy as np

from compare.analysis.quantities import TIME, Quantity
from compare.history.detection.findings import Finding, SeriesReview, Track
from compare.history.detection.noise import Floats
from compare.render.text import time_unit

# Paths are drawn in a box of this size, which the page stretches. Text is placed in percent, and keeps its shape.
WIDTH, HEIGHT = 1000, 100
_MOST_DOTS = 200  # more runs than this are drawn as a line alone
_LABEL_PCT = 18  # of a phone's width
_DAY = 86400


class Mark(NamedTuple):
    finding: Finding
    x: float  # these three in percent
    left: float
    width: float
    labelled: bool


@dataclass
class Chart:
    quantity: Quantity
    date_ticks: list[tuple[float, str, str]]
    marks: list[Mark]
    paths: defaultdict[str, str]  # by CSS class, bottom layer first
    new_methods: list[float] = field(default_factory=list)  # in percent: where a method of ours took over
    value_ticks: list[tuple[float, str]] = field(default_factory=list)
    places: list[int] = field(default_factory=list)  # the runs that have a value
    values: str = ""


def charts_of(review: SeriesReview) -> list[Chart]:
    """The time's, and one for each other quantity that has changed."""
    quantities = dict.fromkeys([TIME, *(finding.quantity for finding in review.findings)])
    return [_chart(review, quantity) for quantity in quantities]


def _chart(review: SeriesReview, quantity: Quantity) -> Chart:
    series, tracks = review.series, [track for track in review.tracks if track.quantity is quantity]
    started = np.array([run.started for run in series.runs])
    period = started[-1] - started[0]
    across = (started - started[0]) / period if period else np.full(len(started), 0.5)
    marks = _marks([finding for finding in review.findings if finding.quantity is quantity], 100 * across)
    chart = Chart(quantity, _date_ticks(started[0], period), marks, defaultdict(str))
    all_x, values = WIDTH * across, series.values[quantity.name]
    if tracks:
        lowest, highest = _value_range(tracks, values)

        def y(figures: Floats) -> Floats:
            return np.interp(figures, (lowest, highest), (HEIGHT, 0))

        for track in tracks:
            _draw(chart, track, all_x[track.places], y, values[track.places])
            if quantity is TIME and len(series.timed) <= _MOST_DOTS:
                known = track.places[~track.trend.one_off]
                known = known[(series.low_ms[known] > 0) & (series.high_ms[known] > 0)]
                bars = zip(all_x[known], y(series.low_ms[known]), y(series.high_ms[known]), strict=True)
                chart.paths["intervals"] += "".join("M{:.1f},{:.1f}V{:.1f}".format(*bar) for bar in bars)
        ticks, labels = _value_ticks(quantity, lowest, highest)
        chart.value_ticks = list(zip(y(ticks).round(1).tolist(), labels, strict=True))
        chart.new_methods = [round(100 * float(across[track.places[0]]), 1) for track in tracks[:-1]]
        chart.places = np.concatenate([track.places for track in tracks]).tolist()
        chart.values = " ".join(map("{:.5g}".format, values[chart.places].tolist()))
    failed_x = np.delete(all_x, series.timed)
    chart.paths["failures"] = "".join(f"M{x:.0f},{HEIGHT - 3}v6" for x in failed_x)
    return chart


def _band(track: Track) -> tuple[Floats, Floats]:
    spread = math.exp(2 * track.trend.noise)
    return track.quantity.value(track.trend.level * spread), track.quantity.value(track.trend.level / spread)


def _value_range(tracks: Sequence[Track], values: Floats) -> tuple[float, float]:
    usual = [values[track.places[~track.trend.one_off]] for track in tracks]
    levels = [track.quantity.value(track.trend.level) * factor for track in tracks for factor in (0.99, 1.01)]
    shown = np.concatenate([*usual, *levels, *(edge for track in tracks for edge in _band(track))])
    margin = np.ptp(shown) / 10
    return max(shown.min() - margin, 0), shown.max() + margin


def _draw(chart: Chart, track: Track, x: Floats, y: Callable[[Floats], Floats], values: Floats) -> None:
    usual, bends = ~track.trend.one_off, _bends(track.trend.level)
    upper, lower = (y(edge[bends]) for edge in _band(track))
    chart.paths["band"] += (
        _line(np.concatenate([x[bends], x[bends][::-1]]), np.concatenate([upper, lower[::-1]])) + "Z"
    )
    chart.paths["level"] += _line(x[bends], y(track.quantity.value(track.trend.level[bends])))
    chart.paths["times"] += _line(x[usual], y(values[usual]))
    chart.paths["one-offs"] += _dots(x[~usual], y(values[~usual]))
    chart.paths["dots"] += _dots(x[usual], y(values[usual])) if len(x) <= _MOST_DOTS else ""


def _line(x: Floats, y: Floats) -> str:
    return "M" + " ".join(map("{:.1f},{:.1f}".format, x.tolist(), y.tolist()))


def _dots(x: Floats, y: Floats) -> str:
    return "".join(map("M{:.1f},{:.1f}h0".format, x.tolist(), y.tolist()))


def _bends(level: Floats) -> list[int]:
    """The runs at either end of a plateau, and those on a ramp."""
    moves = np.flatnonzero(np.abs(np.diff(np.log(level))) > 1e-9)
    return sorted({0, len(level) - 1, *moves.tolist(), *(moves + 1).tolist()})


def _marks(findings: Sequence[Finding], x: Floats) -> list[Mark]:
    marks, free_from = [], math.inf
    for finding in reversed(findings):  # where labels would collide, the newest keeps its own
        at, end = float(x[finding.first]), float(x[finding.settled])
        labelled = at <= free_from
        free_from = at - _LABEL_PCT if labelled else free_from
        marks.append(Mark(finding, round(at, 2), round(at - 0.6, 2), round(end - at + 1.2, 2), labelled))
    return marks[::-1]


def _value_ticks(quantity: Quantity, lowest: float, highest: float) -> tuple[Floats, list[str]]:
    unit, scale = time_unit(highest) if quantity.unit == "ms" else (quantity.unit, 1.0)
    rough = (highest - lowest) * scale / 5
    power = 10.0 ** math.floor(math.log10(rough))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough)
    ticks = step * np.arange(math.ceil(lowest * scale / step), math.floor(highest * scale / step) + 1)
    decimals = max(-math.floor(math.log10(step) + 1e-9), 0)
    return ticks / scale, [f"{tick:.{decimals}f} {unit}" for tick in ticks]


def _date_ticks(first: float, period: float) -> list[tuple[float, str, str]]:
    """At the first run and whole days after it, so that a label stands under its own night."""
    by_day = period >= 4 * _DAY or not (first % _DAY or period % _DAY)
    offsets = [period * quarter / 4 for quarter in range(4)]
    ticks: dict[str, tuple[float, str, str]] = {}
    for offset in (period, *(offset // _DAY * _DAY if by_day else offset for offset in offsets)):
        label = datetime.fromtimestamp(first + offset, UTC).strftime(
            "%Y-%m-%d" if by_day else "%Y-%m-%d %H:%M"
        )
        share = offset / period if period else 0.5
        anchor = "middle" if 0 < share < 1 else "end" if share else "start"
        ticks.setdefault(label, (round(100 * share, 1), label, anchor))
    return list(ticks.values())
