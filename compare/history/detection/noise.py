"""The noise in a series of log times: how large it is, how it carries over, and which runs are one-offs."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from scipy.special import bdtrc

Floats = NDArray[np.float64]

# No timer repeats better than this, and a series of rounded times would otherwise have no noise at all.
NOISE_FLOOR = 0.001
# Nearer to 1, correlation could explain any step away as one large shock.
_MAX_CORRELATION = 0.8
_ONE_OFF_DEVIATIONS = 3.0
_BLOCK = 30  # runs over which the noise is taken to be constant
# Above this share, far-off runs are a second mode of the series, and count as its noise.
_MAX_ONE_OFF_RATE = 0.17
_MEDIAN_GAP_PER_DEVIATION = 0.954  # the median of |a - b| for independent standard normal a and b


@dataclass(frozen=True)
class OneOffs:
    mask: NDArray[np.bool_]
    rate: float  # the chance that a run is far off, whatever its neighbours did
    longest: int  # this many in a row can still be chance
    scale: Floats  # each run's noise in multiples of `gap_deviation`; 1 or more


def gap_deviation(values: Floats, lag: int = 1) -> float:
    """The noise's standard deviation from gaps between runs `lag` apart, which steps barely disturb."""
    lag = min(lag, max(1, len(values) // 4))
    gaps = np.abs(values[lag:] - values[:-lag])
    deviation = float(np.median(gaps)) / _MEDIAN_GAP_PER_DEVIATION
    if not deviation and (moved := gaps[gaps > 0]).size > 1:
        # Coarsely rounded times mostly tie. Their noise shows in how often the last digit turns.
        deviation = float(moved.min()) * math.sqrt(moved.size / gaps.size / 2)
    return max(deviation, NOISE_FLOOR)


def correlation(residuals: Floats) -> float:
    """The correlation of each run with the one before."""
    power = float(residuals @ residuals) + len(residuals) * NOISE_FLOOR**2
    return min(max(float(residuals[1:] @ residuals[:-1]) / power, 0.0), _MAX_CORRELATION)


def evidence(worse: Floats, better: Floats) -> float:
    """Twice the log likelihood ratio of two fits' residuals, each with the correlation that suits it."""
    # A missed drift looks like correlation, so one fit may claim only so much more of it than the other.
    most = min(correlation(worse), correlation(better)) + 0.25

    def shock_power(residuals: Floats) -> float:
        carried = min(correlation(residuals), most)
        shocks = residuals[1:] - carried * residuals[:-1]
        first = (1 - carried**2) * float(residuals[0]) ** 2
        return float(shocks @ shocks) + first + len(residuals) * NOISE_FLOOR**2

    # Three are spent on the levels and the correlation, which matters in a short series.
    return max(len(better) - 3, 1) * math.log(shock_power(worse) / shock_power(better))


def find_one_offs(values: Floats) -> OneOffs:
    """Mark runs far from a running median. The more often a series has them, the wider the median."""
    count = len(values)
    gaps = np.abs(np.diff(values))
    usual = gap_deviation(values)
    scale = _local_scale(gaps, usual)
    if count >= _BLOCK // 2 and (rate := _second_mode_rate(gaps)) > _MAX_ONE_OFF_RATE:
        return OneOffs(np.zeros(count, bool), rate, 0, np.full(count, max(gaps.mean() / usual, 1)))
    rate = _leap_rate(gaps, _ONE_OFF_DEVIATIONS * math.sqrt(2) * usual * scale[1:])
    longest = 2
    while longest < count // 6 and count * bdtrc(longest, 2 * longest + 1, rate) > 0.01:
        longest += 1
    longest = min(longest, (count - 1) // 2)
    medians = np.sort(sliding_window_view(values, 2 * longest + 1), axis=1)[:, longest]
    distance = np.abs(values - np.pad(medians, longest, mode="edge"))
    limits = _ONE_OFF_DEVIATIONS * usual * scale
    mask = distance > limits
    # A lone run between the old level and a fresh jump is its own median, but it is no plateau.
    kept = np.flatnonzero(~mask)
    if len(kept) > 2 and mask[-1] and abs(values[kept[-1]] - values[kept[-2]]) > 2 * limits[-1]:
        mask[kept[-1]] = True
    return OneOffs(mask, rate, longest, scale)


def _leap_rate(gaps: Floats, limit: Floats | float) -> float:
    """The share of far-off runs that explains the gaps over `limit`. Each makes two; one may be a step."""
    leaps = max(int(np.count_nonzero(gaps > limit)) - 1, 0)
    return (1 - math.sqrt(max(1 - 2 * leaps / (len(gaps) + 1), 0))) / 2


def _second_mode_rate(gaps: Floats) -> float:
    """With two modes up to half of the gaps are leaps, so only the smaller gaps show the noise of one."""
    moved = gaps[gaps > 0]  # rounded times tie often
    if len(moved) < len(gaps) / 4:
        return 0.0
    small_gap = float(np.quantile(moved, 0.3))
    return _leap_rate(gaps, 10 * max(small_gap, NOISE_FLOOR))


def _local_scale(gaps: Floats, usual: float) -> Floats:
    scale = np.ones(len(gaps) + 1)
    if len(gaps) < 2 * _BLOCK:
        return scale
    starts = np.linspace(0, len(gaps) - _BLOCK, 2 * len(gaps) // _BLOCK).astype(int)
    local = np.median(sliding_window_view(gaps, _BLOCK)[starts], axis=1) / _MEDIAN_GAP_PER_DEVIATION / usual
    local[local < 1.6] = 1  # within the scatter of a median of so few
    # A noisy spell may begin anywhere in the block before the one that shows it.
    padded = np.pad(local, 1, mode="edge")
    local = np.maximum(local, np.maximum(padded[2:], padded[:-2]))
    return np.interp(np.arange(len(scale)), starts + _BLOCK / 2, local)
