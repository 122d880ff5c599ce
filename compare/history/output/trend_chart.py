"""The geometry of one series' chart. It is SVG of our own because a plotting library takes minutes for 1,000."""

import math
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import NamedTuple

import numpy as np

from compare.history.detection.findings import SeriesReview
from compare.history.detection.noise import Floats
from compare.render.text import duration, error_text, significant, time_unit

_MOST_DOTS = 200  # more runs than this are drawn as a line alone
_LABEL_WIDTH = 46
_DAY = 86400


class Frame(NamedTuple):
    width: int = 1000
    height: int = 180
    left: int = 72
    right: int = 964
    top: int = 20
    bottom: int = 158


FRAME = Frame()


class Mark(NamedTuple):
    x: float
    left: float
    width: float
    labelled: bool


@dataclass
class Chart:
    caption: str
    date_ticks: list[tuple[float, str, str]]
    marks: list[Mark]  # one for each finding
    paths: dict[str, str]  # by CSS class, bottom layer first
    time_ticks: list[tuple[float, str]] = field(default_factory=list)
    values: str = ""


def chart_of(review: SeriesReview) -> Chart:
    series, trend = review.series, review.trend
    started = np.array([run.started for run in series.runs])
    period = started[-1] - started[0]
    across = (started - started[0]) / period if period else np.full(len(started), 0.5)
    all_x = FRAME.left + across * (FRAME.right - FRAME.left)
    failed_x = np.delete(all_x, series.timed)
    crosses = "".join(f"M{x - 3:.0f},{FRAME.bottom - 3}l6,6m0,-6l-6,6" for x in failed_x)
    chart = Chart(
        _caption(review), _date_ticks(started[0], period), _marks(review, all_x), {"failures": crosses}
    )
    if not len(series.timed):
        return chart

    x, times, usual = all_x[series.timed], series.times_ms[series.timed], ~trend.one_off
    spread = math.exp(2 * trend.noise)
    lowest = min(times[usual].min(), trend.level_ms.min() / spread, trend.level_ms.min() * 0.99)
    highest = max(times[usual].max(), trend.level_ms.max() * spread, trend.level_ms.max() * 1.01)
    margin = (highest - lowest) / 10
    lowest, highest = max(lowest - margin, 0), highest + margin

    def y(values: Floats) -> Floats:
        return np.interp(values, (lowest, highest), (FRAME.bottom, FRAME.top))

    bends = _bends(trend.level_ms)
    level_x, level = x[bends], trend.level_ms[bends]
    band = np.concatenate([level_x, level_x[::-1]]), y(np.concatenate([level * spread, level[::-1] / spread]))
    chart.paths |= {
        "band": _line(*band) + "Z",
        "level": _line(level_x, y(level)),
        "times": _line(x[usual], y(times[usual])),
        "one-offs": _dots(x[~usual], y(times[~usual])),
    }
    if len(times) <= _MOST_DOTS:
        low, high = series.low_ms[series.timed], series.high_ms[series.timed]
        known = usual & (low > 0) & (high > 0)
        bars = zip(x[known], y(low[known]), y(high[known]), strict=True)
        chart.paths["intervals"] = "".join("M{:.1f},{:.1f}V{:.1f}".format(*bar) for bar in bars)
        chart.paths["dots"] = _dots(x[usual], y(times[usual]))
    ticks, labels = _time_ticks(lowest, highest)
    chart.time_ticks = list(zip(y(ticks).round(1).tolist(), labels, strict=True))
    chart.values = " ".join(map("{:.5g}".format, times.tolist()))
    return chart


def _caption(review: SeriesReview) -> str:
    series = review.series
    is_timed = series.times_ms[-1] > 0
    parts = [f"latest {duration(series.times_ms[-1]) if is_timed else series.statuses[-1]}"]
    if series.rel_errors[-1] >= 0:
        parts.append(f"output error {error_text(series.rel_errors[-1])}")
    if review.trend.noise:
        parts.append(f"noise {significant(100 * math.expm1(review.trend.noise), 2)}%")
    parts.append(f"{len(series.runs):,} run{'s' if len(series.runs) > 1 else ''}")
    return " · ".join(parts)


def _line(x: Floats, y: Floats) -> str:
    return "M" + " ".join(map("{:.1f},{:.1f}".format, x.tolist(), y.tolist()))


def _dots(x: Floats, y: Floats) -> str:
    return "".join(map("M{:.1f},{:.1f}h0".format, x.tolist(), y.tolist()))


def _bends(level: Floats) -> list[int]:
    """The runs at either end of a plateau, and those on a ramp."""
    moves = np.flatnonzero(np.abs(np.diff(np.log(level))) > 1e-9)
    return sorted({0, len(level) - 1, *moves.tolist(), *(moves + 1).tolist()})


def _marks(review: SeriesReview, x: Floats) -> list[Mark]:
    marks, free_from = [], math.inf
    for finding in reversed(review.findings):  # where labels would collide, the newest keeps its own
        at, end = float(x[finding.first]), float(x[finding.settled])
        labelled = at <= free_from
        free_from = at - _LABEL_WIDTH if labelled else free_from
        marks.append(Mark(round(at, 1), round(at - 5, 1), round(end - at + 10, 1), labelled))
    return marks[::-1]


def _time_ticks(lowest: float, highest: float) -> tuple[Floats, list[str]]:
    unit, per_ms = time_unit(highest)
    rough = (highest - lowest) * per_ms / 5
    power = 10.0 ** math.floor(math.log10(rough))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough)
    ticks = step * np.arange(math.ceil(lowest * per_ms / step), math.floor(highest * per_ms / step) + 1)
    decimals = max(-math.floor(math.log10(step) + 1e-9), 0)
    return ticks / per_ms, [f"{tick:.{decimals}f} {unit}" for tick in ticks]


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
        anchor = "middle" if by_day or 0 < share < 1 else "end" if share else "start"
        ticks.setdefault(label, (round(FRAME.left + share * (FRAME.right - FRAME.left), 1), label, anchor))
    return list(ticks.values())
