"""The geometry of the page's two charts, in percent, so that they fit any width and their text stays text."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from statistics import median

from matplotlib.ticker import MaxNLocator

from compare.analysis.groups import UNATTRIBUTED
from compare.analysis.results import Comparison, Summary
from compare.render.text import duration, signed_duration, time_unit

_STEPS = 10
_SMALLEST_VISIBLE_SHARE = 0.25  # of the axis, for the steps; below it the axis does not start at zero
_HEADROOM = 1.25  # over the slowest round: one stall must not flatten the rest


@dataclass(frozen=True)
class Bar:
    label: str
    kind: str  # "total", or the verdict on a step
    text: str
    start_ms: float
    end_ms: float


@dataclass(frozen=True)
class Waterfall:
    bars: list[Bar]
    low_ms: float
    high_ms: float

    def at(self, ms: float) -> float:
        return round(100 * (max(ms, self.low_ms) - self.low_ms) / (self.high_ms - self.low_ms), 2)


@dataclass(frozen=True)
class Mark:
    side: int
    x: float
    y: float  # the round's median
    y_fastest: float
    y_slowest: float
    text: str


@dataclass(frozen=True)
class Samples:
    marks: list[Mark]
    ticks: list[tuple[float, str]]
    borders: list[float]  # between one set of processes and the next
    rounds: int


def waterfall(comparison: Comparison) -> Waterfall | None:
    """From the baseline to the candidate in steps that add up to the difference."""
    groups = [group for group in comparison.groups if group.group != UNATTRIBUTED]
    if not groups:
        return None
    steps = [(group.group, group.verdict, group.diff_ms) for group in groups]
    if len(steps) > _STEPS + 1:
        rest = steps[_STEPS:]
        steps[_STEPS:] = [(f"{len(rest):,} smaller groups", "rest", sum(step[2] for step in rest))]
    steps += [(g.group, "rest", g.diff_ms) for g in comparison.groups if g.group == UNATTRIBUTED]
    start_ms = sum(group.baseline_ms for group in comparison.groups)
    levels = list(accumulate((step[2] for step in steps), initial=start_ms))
    suffix = "" if comparison.totals_ms else " (sum of kernels)"
    first, last = (
        Bar(side.backend + suffix, "total", duration(ms), 0.0, ms)
        for side, ms in ((comparison.baseline, levels[0]), (comparison.candidate, levels[-1]))
    )
    middle = [
        Bar(label, kind, signed_duration(change), before, before + change)
        for (label, kind, change), before in zip(steps, levels, strict=False)
    ]
    low, high = min(levels), max(levels)
    is_cut = 0 < high - low < _SMALLEST_VISIBLE_SHARE * high
    low = low - (high - low) / 2 if is_cut else min(low, 0.0)
    return Waterfall([first, *middle, last], low, high if high > low else low + 1)


def samples(summaries: Sequence[Summary]) -> Samples | None:
    rounds = [
        (side, round_, median(round_.samples_ms))
        for side, summary in enumerate(summaries)
        if summary.time
        for round_ in summary.measurement.rounds
    ]
    places = sorted({(round_.process, round_.index) for _, round_, _ in rounds})
    if len(places) < 2:
        return None
    fastest = min(min(round_.samples_ms) for _, round_, _ in rounds)
    slowest = min(max(max(r.samples_ms) for _, r, _ in rounds), _HEADROOM * max(ms for _, _, ms in rounds))
    margin = 0.08 * (slowest - fastest) or 0.01 * slowest
    low, high = fastest - margin, slowest + margin
    columns = {place: column for column, place in enumerate(places)}

    def y(ms: float) -> float:
        return round(max(100 * (high - ms) / (high - low), 0), 2)

    def x(place: tuple[int, int], side: int) -> float:
        return round(100 * (columns[place] + 0.25 + 0.5 * (side + 0.5) / len(summaries)) / len(places), 2)

    marks = [
        Mark(
            side,
            x((round_.process, round_.index), side),
            y(ms),
            y(min(round_.samples_ms)),
            y(max(round_.samples_ms)),
            f"{summaries[side].backend}: {duration(ms)}, the median of {len(round_.samples_ms)}",
        )
        for side, round_, ms in rounds
    ]
    unit, per_ms = time_unit(slowest)
    values = MaxNLocator(4, steps=[1, 2, 5, 10]).tick_values(low * per_ms, high * per_ms)
    ticks = [(y(value / per_ms), f"{value:g} {unit}") for value in values if low <= value / per_ms <= high]
    starts = [column for column in range(1, len(places)) if places[column][0] != places[column - 1][0]]
    every_round_is_a_process = len(starts) == len(places) - 1
    borders = [] if every_round_is_a_process else [round(100 * start / len(places), 2) for start in starts]
    return Samples(marks, ticks, borders, len(places))
