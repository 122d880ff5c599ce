"""Times, speed-ups, their intervals and verdicts. docs/method.md gives the reasoning."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from statistics import NormalDist, fmean, median

from scipy.special import stdtrit

from compare.records import Round

CONFIDENCE = 0.95
MIN_ROUNDS = 4
MIN_PROCESSES = 3
# The standard deviation assumed for a process's own offset when too few processes ran to measure it.
PROCESS_OFFSET = 0.01


@dataclass(frozen=True)
class Estimate:
    """A positive quantity with its interval. One round gives no interval."""

    value: float
    log_half_width: float | None
    rounds: int
    processes: int
    widened: bool = False  # the interval includes the allowance for unmeasured process offsets

    @property
    def low(self) -> float | None:
        return None if self.log_half_width is None else self.value * math.exp(-self.log_half_width)

    @property
    def high(self) -> float | None:
        return None if self.log_half_width is None else self.value * math.exp(min(self.log_half_width, 700))


def time_ms(rounds: Sequence[Round], confidence: float = CONFIDENCE) -> Estimate:
    """The geometric mean of the rounds' medians."""
    return _estimate([(round_.process, _log_median(round_)) for round_ in rounds], PROCESS_OFFSET, confidence)


def speedup(
    baseline: Sequence[Round], candidate: Sequence[Round], design: str, confidence: float = CONFIDENCE
) -> Estimate:
    """Baseline time over candidate time, for rounds taken under `design` (see CaseResult)."""
    if design == "independent":
        return _unpaired_speedup(baseline, candidate, confidence)
    partners = {(round_.process, round_.index): _log_median(round_) for round_ in candidate}
    log_ratios = [
        (round_.process, _log_median(round_) - partners[round_.process, round_.index])
        for round_ in baseline
        if (round_.process, round_.index) in partners
    ]
    offset = 0.0 if design == "shared" else PROCESS_OFFSET * math.sqrt(2)
    return _estimate(log_ratios, offset, confidence)


def verdict(estimate: Estimate, tolerance_pct: float) -> str:
    if estimate.log_half_width is None or estimate.rounds < MIN_ROUNDS:
        return "undecided"
    return judge(math.log(estimate.value), estimate.log_half_width, math.log1p(tolerance_pct / 100))


def judge(gain: float, half_width: float, tolerance: float) -> str:
    """The verdict on a gain, positive when the candidate is faster. All three share one unit."""
    if abs(gain) > half_width and abs(gain) > tolerance:
        return "faster" if gain > 0 else "slower"
    return "same" if abs(gain) + half_width <= tolerance else "undecided"


def effort_to_decide(estimate: Estimate, tolerance_pct: float) -> float | None:
    """How many times more timing would settle an undecided speed-up, if it stayed where it is."""
    if estimate.log_half_width is None:
        return None
    change, tolerance = abs(math.log(estimate.value)), math.log1p(tolerance_pct / 100)
    # A change right at the tolerance needs no width of zero: it soon falls to one side or the other.
    wanted = change if change > tolerance else max(tolerance - change, tolerance / 2)
    return (estimate.log_half_width / wanted) ** 2 if wanted else None


def half_width(
    values: Sequence[tuple[int, float]], offset: float = 0.0, confidence: float = CONFIDENCE
) -> float | None:
    """Half the interval for the mean of (process, value) pairs.

    With enough processes their means are the sample, so that per-process offsets are covered. Three means can
    agree by luck, so the result is never less than the scatter of rounds within the processes implies. With
    fewer processes, `offset`, the assumed standard deviation between them, is added instead.
    """
    groups = _by_process(values)
    freedom = len(values) - len(groups)
    squares = sum(_sum_of_squares(group) for group in groups)
    within = _t(confidence, freedom) * math.sqrt(squares / freedom / len(values)) if freedom else 0.0
    if len(groups) >= MIN_PROCESSES or (len(groups) > 1 and not freedom):
        means = [fmean(group) for group in groups]
        between = _t(confidence, len(means) - 1) * math.sqrt(_variance_of_mean(means))
        return max(within, between)
    if not freedom:
        return None
    pooled = _t(confidence, len(values) - 1) * math.sqrt(_variance_of_mean([value for _, value in values]))
    allowance = NormalDist().inv_cdf(0.5 + confidence / 2) * offset / math.sqrt(len(groups))
    return math.hypot(pooled, allowance)


def welch_half_width(
    first: Sequence[float], second: Sequence[float], confidence: float = CONFIDENCE
) -> float | None:
    """Half the interval for the difference between the means of two independent samples."""
    if min(len(first), len(second)) < 2:
        return None
    a, b = _variance_of_mean(first), _variance_of_mean(second)
    if a + b == 0:
        return 0.0
    share = a / (a + b)
    freedom = 1 / (share**2 / (len(first) - 1) + (1 - share) ** 2 / (len(second) - 1))
    return _t(confidence, freedom) * math.sqrt(a + b)


def corrected_confidence(comparisons: int) -> float:
    """The confidence for each of several intervals, so that all of them hold together 95% of the time."""
    return 1 - (1 - CONFIDENCE) / max(comparisons, 1)


def estimate(logs: Sequence[tuple[int, float]], offset: float, confidence: float = CONFIDENCE) -> Estimate:
    """From (process, logarithm) pairs. One or two samples say nothing of their scatter, so `offset` stands in."""
    found = _estimate(logs, offset, confidence)
    if len(logs) >= MIN_PROCESSES:
        return found
    apart = max(log for _, log in logs) - min(log for _, log in logs)
    width = NormalDist().inv_cdf(0.5 + confidence / 2) * max(offset, apart) / math.sqrt(len(logs))
    return replace(found, log_half_width=width, widened=True)


def _estimate(logs: Sequence[tuple[int, float]], offset: float, confidence: float) -> Estimate:
    processes = len({process for process, _ in logs})
    widened = offset > 0 and processes < min(MIN_PROCESSES, len(logs))
    value = math.exp(fmean(log for _, log in logs))
    return Estimate(value, half_width(logs, offset, confidence), len(logs), processes, widened)


def _unpaired_speedup(baseline: Sequence[Round], candidate: Sequence[Round], confidence: float) -> Estimate:
    sides = [[(round_.process, _log_median(round_)) for round_ in rounds] for rounds in (baseline, candidate)]
    value = math.exp(fmean(log for _, log in sides[0]) - fmean(log for _, log in sides[1]))
    processes = min(len(_by_process(side)) for side in sides)
    rounds = min(len(baseline), len(candidate))
    if processes >= MIN_PROCESSES:
        first, second = ([fmean(group) for group in _by_process(side)] for side in sides)
        return Estimate(value, welch_half_width(first, second, confidence), rounds, processes)
    widths = [half_width(side, PROCESS_OFFSET, confidence) for side in sides]
    width = None if widths[0] is None or widths[1] is None else math.hypot(widths[0], widths[1])
    return Estimate(value, width, rounds, processes, widened=rounds > processes)


def _by_process(values: Iterable[tuple[int, float]]) -> list[list[float]]:
    groups: dict[int, list[float]] = {}
    for process, value in values:
        groups.setdefault(process, []).append(value)
    return list(groups.values())


def _log_median(round_: Round) -> float:
    return math.log(median(round_.samples_ms))


def _sum_of_squares(values: Sequence[float]) -> float:
    mean = fmean(values)
    return sum((value - mean) ** 2 for value in values)


def _variance_of_mean(values: Sequence[float]) -> float:
    return _sum_of_squares(values) / (len(values) - 1) / len(values)


def _t(confidence: float, freedom: float) -> float:
    return float(stdtrit(freedom, 0.5 + confidence / 2))
