"""Find where a series of times stepped or drifted, through one-off runs and correlated noise."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

from compare.history.detection.fit import Fit, fit_series, span
from compare.history.detection.noise import NOISE_FLOOR, Floats, OneOffs, correlation, find_one_offs

MIN_HISTORY = 3  # runs before a jump can be told from the series' noise
CONFIRMING_MEASUREMENTS = 3
_JUMP_DEVIATIONS = 3.5
_DRIFT_PAUSE = 20  # runs without movement, after which a drift is a new one
_RECENT = 60  # runs whose scatter a jump in the latest ones is judged by


@dataclass(frozen=True)
class Change:
    """Positions count the series' times from 0. Another quantity's costs can take the place of times."""

    kind: Literal["step", "drift"]
    first: int  # the first run off the old level
    settled: int  # the first run on the new level; `first`, for a step
    earliest: int  # with 95% confidence, `first` is no earlier than this
    latest: int  # and `settled` is no later than this
    before: float
    after: float
    low_pct: float  # the 95% interval of `pct`
    high_pct: float
    runs_before: int  # how long each level held
    runs_after: int
    confirmed: bool = True
    shown: int | None = None  # for a drift: the run from which the series is plainly off the old level

    @property
    def pct(self) -> float:
        return 100 * (self.after / self.before - 1)


@dataclass(frozen=True)
class Trend:
    changes: list[Change]
    level: Floats  # the fitted time at each run
    noise: float  # the standard deviation of log times around the level
    one_off: NDArray[np.bool_]


def find_trend(
    times_ms: Sequence[float] | Floats,
    min_change_pct: float,
    measurements: Mapping[int, Sequence[float]] | None = None,
) -> Trend:
    """`times_ms` are positive and oldest first. `measurements` has all times of each re-measured run."""
    values = np.log(np.asarray(times_ms, float))
    if len(values) <= MIN_HISTORY:
        level = np.full(len(values), np.median(values) if len(values) else 0)
        return Trend([], np.exp(level), 0.0, np.zeros(len(values), bool))
    smallest = math.log1p(min_change_pct / 100)
    series = _FittedSeries(values, find_one_offs(values), smallest)
    changes = series.settled_changes()
    level, one_off = series.level(changes), series.one_offs.mask.copy()
    if jump := series.latest_jump(changes, measurements or {}):
        changes.append(jump)
        level[jump.first :], one_off[jump.first :] = math.log(jump.after), False
    for change in changes:
        one_off[change.first] &= change.kind != "step"
    return Trend(changes, np.exp(level), series.noise, one_off)


def find_exact_trend(costs: Floats, min_change_pct: float) -> Trend:
    """For what has no noise. Each run is held against the first of its level, so that a creep adds up."""
    logs, starts = np.log(costs).tolist(), [0]
    for at, value in enumerate(logs):
        if abs(value - logs[starts[-1]]) >= math.log1p(min_change_pct / 100):
            starts.append(at)
    lengths = np.diff([*starts, len(costs)]).tolist()
    changes = [
        Change("step", new, new, new, new, before, after, pct, pct, *held)
        for (old, new), held in zip(pairwise(starts), pairwise(lengths), strict=True)
        for before, after in [costs[[old, new]].tolist()]
        for pct in [100 * (after / before - 1)]
    ]
    return Trend(changes, np.repeat(costs[starts], lengths), 0.0, np.zeros(len(costs), bool))


class _FittedSeries:
    def __init__(self, values: Floats, one_offs: OneOffs, smallest: float) -> None:
        self.values, self.one_offs, self.smallest = values, one_offs, smallest
        self.kept = np.flatnonzero(~one_offs.mask)
        self.fit: Fit = fit_series(values[self.kept], one_offs.scale[self.kept], smallest / 4)
        self.residuals = values[self.kept] - self.fit.curve
        self.freedom = max(len(self.kept) - len(self.fit.levels), 1)
        self.noise = max(math.sqrt(self.residuals @ self.residuals / self.freedom), NOISE_FLOOR)
        self.carried = correlation(self.residuals)

    def settled_changes(self) -> list[Change]:
        """Each large step alone. Ramps and small steps that carry on one way add up to one drift."""
        shifts, levels = self.fit.shifts, self.fit.levels
        sizes = np.diff(levels)
        large = np.abs(sizes) >= self.smallest

        def carries_on(index: int) -> bool:
            pair = (index - 1, index)
            if sizes[index - 1] * sizes[index] < 0:
                return False
            if any(large[one] and shifts[one].start == shifts[one].end for one in pair):
                return False
            pause = shifts[index].start - shifts[index - 1].end
            return pause <= _DRIFT_PAUSE or not any(large[one] for one in pair)

        starts = [index for index in range(len(shifts)) if not index or not carries_on(index)]
        return [
            self._change(first, stop - 1)
            for first, stop in pairwise([*starts, len(shifts)])
            if abs(levels[stop] - levels[first]) >= self.smallest
        ]

    def level(self, changes: list[Change]) -> Floats:
        level = np.interp(np.arange(len(self.values)), self.kept, self.fit.curve)
        for step in (change for change in changes if change.kind == "step"):
            level[max(step.earliest - 1, 0) : step.first] = math.log(step.before)
            level[step.first : step.latest + 1] = math.log(step.after)
        return level

    def _interval(self, size: float, before_runs: float, after_runs: float) -> tuple[float, float]:
        def variance(runs: float) -> float:
            return min((1 + self.carried) / (1 - self.carried) / runs, 1)

        error = self.noise * math.sqrt(variance(before_runs) + variance(after_runs))
        half_width = float(stdtrit(self.freedom, 0.975)) * error
        return 100 * math.expm1(size - half_width), 100 * math.expm1(size + half_width)

    def _change(self, first: int, last: int) -> Change:
        start, end = self.fit.shifts[first].start, self.fit.shifts[last].end
        left, right = span(self.fit.shifts, first, last, len(self.kept))
        before, after = float(self.fit.levels[first]), float(self.fit.levels[last + 1])
        ramp = (end - start) / 6  # what a straight line's runs are worth for the level at each of its ends
        interval = self._interval(after - before, start - left + ramp, right - end + ramp)
        sizes = (math.exp(before), math.exp(after), *interval)
        oldest, newest = int(self.kept[left]), int(self.kept[right - 1])
        if start == end:
            earliest, at, latest = self._locate(oldest, newest, before, after)
            return Change("step", at, at, earliest, latest, *sizes, at - oldest, newest - at + 1)
        # A drift's ends are hidden for as long as it takes to leave the noise.
        hidden = math.ceil((end - start) * min(2 * self.noise / abs(after - before), 1))
        places = (start, end, max(start - hidden, left + 1), min(end + hidden, right - 1))
        begins, settles, earliest, latest = (int(self.kept[place]) for place in places)
        moved = np.sign(after - before) * (self.values[self.kept[start : end + 1]] - before)
        unmoved = np.flatnonzero(moved < min(max(2 * self.noise, self.smallest), abs(after - before) / 2))
        shown = int(self.kept[min(start + unmoved[-1] + 1, end)]) if len(unmoved) else begins
        held = begins - oldest, newest - settles + 1
        return Change("drift", begins, settles, earliest, latest, *sizes, *held, shown=shown)

    def _locate(self, first: int, last: int, before: float, after: float) -> list[int]:
        """The 2.5th, 50th and 97.5th percentile of a step's place, with the one-offs put back in."""
        old, new = ((self.values[first : last + 1] - level) / self.noise for level in (before, after))
        rate = min(max(self.one_offs.rate, 0.01), 0.1)

        def cost(now: Floats, previous: Floats) -> Floats:
            shock = now - self.carried * np.where(np.abs(previous) < 3, previous, 0)
            usual = np.exp(-(shock**2) / (2 * (1 - self.carried**2)))
            return -np.log(usual + rate / 4 / (1 + (now / 8) ** 2))

        stays_old, moves, stays_new = (
            cost(old[1:], old[:-1]),
            cost(new[1:], old[:-1]),
            cost(new[1:], new[:-1]),
        )
        total = np.cumsum(stays_old) - stays_old + moves - np.cumsum(stays_new)
        chance = np.cumsum(np.exp(total.min() - total))
        return [first + 1 + int(at) for at in np.searchsorted(chance / chance[-1], (0.025, 0.5, 0.975))]

    def latest_jump(
        self, changes: list[Change], measurements: Mapping[int, Sequence[float]]
    ) -> Change | None:
        """The latest runs, if they have left the level but are too few to be a plateau."""
        count = len(self.values)
        oldest = max(
            MIN_HISTORY, changes[-1].settled + 1 if changes else 0, count - self.one_offs.longest - 3
        )
        for first in range(oldest, count):
            history = int(np.searchsorted(self.kept, first))
            if history < 2:
                continue
            recent = self.residuals[max(history - _RECENT, 0) : history]
            before = float(self.fit.curve[history - 1] + recent.mean())
            noise = max(float(recent.std(ddof=1)), NOISE_FLOOR) * math.sqrt(1 + 1 / len(recent))
            limit = max(noise * max(_JUMP_DEVIATIONS, stdtrit(len(recent) - 1, 0.995)), self.smallest)
            offsets = self.values[first:] - before
            direction = np.sign(offsets[-1])
            # A run that is off the level, but nearer to it than to the new one, is not part of the jump.
            if (direction * offsets).min() < max(limit, abs(float(np.median(offsets))) / 2):
                continue
            taken = [measurements.get(run, [math.exp(self.values[run])]) for run in range(first, count)]
            beyond = direction * (np.log(np.concatenate(taken)) - before) >= limit
            agreeing = int(beyond.sum() - (~beyond).sum())
            by_chance = self.one_offs.rate ** max(agreeing, 1)
            if by_chance > 0.15 and count > _RECENT / 2:
                return None
            size = float(np.median(offsets))
            interval = self._interval(size, len(recent), count - first)
            confirmed = agreeing >= CONFIRMING_MEASUREMENTS and (by_chance < 3e-4 or count <= _RECENT / 2)
            levels = math.exp(before), math.exp(before + size)
            held = first - (changes[-1].settled if changes else 0), count - first
            return Change("step", first, first, first, first, *levels, *interval, *held, confirmed)
        return None
