"""Fit a series of log times with plateaus, joined by steps and ramps.

Splitting proposes too many steps. They are then merged into ramps, moved and pruned until each one that is
left explains more than correlated noise could.
"""

import math
from itertools import takewhile
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from compare.history.detection.noise import Floats, evidence, gap_deviation

Places = NDArray[np.int64]

_MIN_PLATEAU = 2
_MIN_RAMP = 12  # runs; anything quicker is a step
_CONTEXT = 40  # runs on either side whose residuals also show what the noise is like
_RAMP_EVIDENCE = 9.0  # a step names a run and a ramp does not, so a ramp must fit clearly better
_MERGE_EVIDENCE = 8.0  # two steps must fit this much better than one ramp to stay two


class Shift(NamedTuple):
    start: int  # the first run off the old level
    end: int  # the first run on the new one; the same run, for a step


class Fit(NamedTuple):
    shifts: list[Shift]
    levels: Floats  # of each plateau: one more than there are shifts
    curve: Floats  # at each run


def fit_levels(values: Floats, shifts: list[Shift]) -> Fit:
    """Least squares. Each run lies on a plateau or between two, so the normal equations are tridiagonal."""
    if not shifts:
        return Fit(shifts, np.array([values.mean()]), np.full(len(values), values.mean()))
    size = len(shifts) + 1
    knots = [at for shift in shifts for at in (shift.start - 1, shift.end)]
    place = np.interp(np.arange(len(values)), knots, np.arange(1, 2 * size - 1) // 2)
    plateau = np.minimum(place.astype(int), size - 2)
    upper = place - plateau
    lower = 1 - upper

    def per_plateau(from_lower: Floats, from_upper: Floats) -> Floats:
        return np.add(np.bincount(plateau, from_lower, size), np.bincount(plateau + 1, from_upper, size))

    shared = np.bincount(plateau, lower * upper, size - 1)
    normal = np.diag(per_plateau(lower**2, upper**2)) + np.diag(shared, 1) + np.diag(shared, -1)
    levels = np.linalg.solve(normal, per_plateau(lower * values, upper * values)).astype(float)
    return Fit(shifts, levels, lower * levels[plateau] + upper * levels[plateau + 1])


def span(shifts: list[Shift], first: int, last: int, count: int) -> tuple[int, int]:
    """The runs of shifts `first` to `last` and of the plateaus on both sides."""
    return shifts[first - 1].end if first else 0, shifts[last + 1].start if last + 1 < len(shifts) else count


def fit_series(values: Floats, scale: Floats, smallest: float) -> Fit:
    """`scale` is each run's relative noise. Steps under `smallest` are not looked for."""
    search = _Search(values, scale, [Shift(at, at) for at in _propose_steps(values, scale, smallest)])
    while count := len(search.fit.shifts):
        search.merge_into_ramps()
        search.reshape()
        search.prune()
        if len(search.fit.shifts) == count:
            break
    return search.fit


def _split_gains(sums: Floats, left: Places | int, at: Places, right: Places | int) -> tuple[Floats, Floats]:
    """The fall in squared error from a step at each `at` within [left, right), and that step's size."""
    before, after = at - left, right - at
    size = (sums[right] - sums[at]) / after - (sums[at] - sums[left]) / before
    return size**2 * before * after / (before + after), size


def _propose_steps(values: Floats, scale: Floats, smallest: float) -> list[int]:
    near, far = gap_deviation(values), gap_deviation(values, lag=4)
    carried = min(max(1 - (near / far) ** 2, 0), 0.5)
    needed = 8 * (min(far, 2 * near) * scale.min()) ** 2 * (1 + carried) / (1 - carried)
    sums = np.concatenate([[0], np.cumsum(values - values.mean())])
    found, pending = [], [(0, len(values))]
    while pending:
        left, right = pending.pop()
        at = np.arange(left + _MIN_PLATEAU, right - _MIN_PLATEAU + 1)
        if not len(at):
            continue
        # Narrow windows see a short plateau that would vanish in the mean of a long stretch.
        reach = 4 ** np.arange(1, math.ceil(math.log(right - left, 4)) + 1)[:, None]
        gains, sizes = _split_gains(sums, np.maximum(at - reach, left), at, np.minimum(at + reach, right))
        gains[np.abs(sizes) < smallest] = 0
        gains[:-1] /= 1.5  # there are many more narrow windows for noise to fill
        if gains.max() > needed:
            split = int(at[gains.argmax() % len(at)])
            found.append(split)
            pending += [(left, split), (split, right)]
    return sorted(found)


def _best_step(values: Floats, left: int, right: int) -> Shift:
    sums = np.concatenate([[0], np.cumsum(values[left:right] - values[left])])
    margin = min(_MIN_PLATEAU, (right - left) // 2)
    at = np.arange(margin, right - left - margin + 1)
    best = left + int(at[_split_gains(sums, 0, at, right - left)[0].argmax()])
    return Shift(best, best)


def _best_ramp(values: Floats, left: int, right: int) -> Shift | None:
    """Search a coarse grid of starts and ends, then finer ones around the best."""
    count = right - left
    if count < _MIN_RAMP + 2:
        return None
    centred = values[left:right] - values[left:right].mean()
    sums = np.concatenate([[0], np.cumsum(centred)])
    moments = np.concatenate([[0], np.cumsum(centred * np.arange(count))])
    best, stride, offsets = Shift(count // 2, count // 2), math.ceil(count / 20), np.arange(-10, 11)
    while True:
        start = np.minimum(np.maximum(best.start + stride * offsets, 1), count - 1 - _MIN_RAMP)[:, None]
        end = np.minimum(np.maximum(best.end + stride * offsets, start + _MIN_RAMP), count - 1)
        rising, rise, top = end - start, end - start + 1, count - end
        product = (moments[end] - moments[start] - (start - 1) * (sums[end] - sums[start])) / rise - sums[end]
        spread = rising * (2 * rising + 1) / (6 * rise) + top - (rising / 2 + top) ** 2 / count
        row, column = divmod(int((product**2 / spread).argmax()), len(offsets))
        best = Shift(int(start[row, 0]), int(end[row, column]))
        if stride == 1:
            return Shift(left + best.start, left + best.end)
        stride = math.ceil(stride / 8)


class _Search:
    """Improves a fit one edit at a time, judging each on the stretch that it touches and its context."""

    def __init__(self, values: Floats, scale: Floats, shifts: list[Shift]) -> None:
        self.values, self.scale = values, scale
        self.fit = fit_levels(values, shifts)

    def merge_into_ramps(self) -> None:
        index = 0
        while index < len(self.fit.shifts) - 1:
            rises = np.diff(self.fit.levels[index:]) > 0
            alike = len(list(takewhile(rises[0].__eq__, rises)))
            for count in sorted({alike, min(alike, 2)} - {1}, reverse=True):  # all that go one way, or two
                stretch = self._span(index, index + count - 1)
                if ramp := _best_ramp(self.values, *stretch):
                    merged = self._replaced(index, count, ramp)
                    if self._evidence(merged, self.fit, stretch) < _MERGE_EVIDENCE:
                        self.fit = merged
                        break
            index += 1

    def reshape(self) -> None:
        for index, current in enumerate(self.fit.shifts):
            stretch = self._span(index, index)
            options = {
                current,
                _best_step(self.values, *stretch),
                _best_ramp(self.values, *stretch) or current,
            }
            scored = [(0.0 if current.start == current.end else -_RAMP_EVIDENCE, self.fit)]
            for shift in sorted(options - {current}):
                fit = self._replaced(index, 1, shift)
                handicap = 0 if shift.start == shift.end else _RAMP_EVIDENCE
                scored.append((self._evidence(self.fit, fit, stretch) - handicap, fit))
            self.fit = max(scored, key=lambda option: option[0])[1]

    def prune(self) -> None:
        margins = [math.inf]
        for index, shift in enumerate(self.fit.shifts):
            left, right = stretch = self._span(index, index)
            middle = (shift.start + shift.end) // 2
            needed = _needed_evidence(len(self.values), max(min(middle - left, right - middle), 1))
            margins.append(self._evidence(self._replaced(index, 1), self.fit, stretch) - needed)
        margins.append(math.inf)
        # Removing a shift changes its neighbours' evidence, so only the weakest among neighbours goes.
        around = zip(self.fit.shifts, margins, margins[1:], margins[2:], strict=False)
        kept = [shift for shift, before, own, after in around if own >= 0 or own >= before or own > after]
        if len(kept) < len(self.fit.shifts):
            self.fit = fit_levels(self.values, kept)

    def _span(self, first: int, last: int) -> tuple[int, int]:
        return span(self.fit.shifts, first, last, len(self.values))

    def _replaced(self, index: int, count: int, *new: Shift) -> Fit:
        return fit_levels(self.values, [*self.fit.shifts[:index], *new, *self.fit.shifts[index + count :]])

    def _evidence(self, worse: Fit, better: Fit, stretch: tuple[int, int]) -> float:
        window = slice(max(stretch[0] - _CONTEXT, 0), stretch[1] + _CONTEXT)
        return evidence(
            *((self.values[window] - fit.curve[window]) / self.scale[window] for fit in (worse, better))
        )


def _needed_evidence(count: int, shorter_side: int) -> float:
    """A long series, and a short plateau in it, give noise more places to look like a change.

    A short series hides how correlated its noise is. The constants were set by simulation, and
    benchmarks/history_detection.py measures the false alarms that they leave.
    """
    return 9 + 120 / max(count, 20) + math.log(count) + 2 * math.log(count / shorter_side)
