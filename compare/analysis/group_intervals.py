"""Intervals that hold together for a whole table of groups. docs/alignment.md gives the reasoning.

A round that runs slowly slows all its kernels. That error is one number, whatever the count of rows, so it needs
no correction for them; only what is left, each group's own scatter, does.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri, stdtrit

from compare.analysis import statistics

# A group's variance from three processes can be small by luck, so it is never taken to be less than is usual
# among this many groups of about its size. That is worth some degrees of freedom.
_NEIGHBOURS = 9
_BORROWED_FREEDOM = 4


@dataclass
class GroupTimes:
    """One side: a row for each profiled round, a column for each group."""

    times_ms: np.ndarray
    totals_ms: np.ndarray  # of all its kernels, in each round
    rounds: list[tuple[int, int]]  # process and index

    @property
    def means_ms(self) -> np.ndarray:
        return self.times_ms.mean(axis=0)

    @property
    def paces(self) -> np.ndarray:
        """How long each round took, against the mean."""
        mean = self.totals_ms.mean()
        return self.totals_ms / mean if mean > 0 else np.ones(len(self.rounds))


def half_widths(
    baseline: GroupTimes, candidate: GroupTimes, design: str, alphas: np.ndarray
) -> np.ndarray | None:
    """For the difference in each column. `alphas` is each one's share of the chance of a false alarm."""
    sides = baseline, candidate
    if min(len(side.rounds) for side in sides) < 2:
        return None
    offset = 0.0 if design == "shared" else statistics.PROCESS_OFFSET
    if len(alphas) == 1:
        return _common_widths(baseline, candidate, design, offset, statistics.CONFIDENCE)
    common = _common_widths(baseline, candidate, design, offset, statistics.corrected_confidence(2))
    (first, first_freedom), (second, second_freedom) = (_own_variances(side) for side in sides)
    variance = first + second
    share = np.divide(first, variance, out=np.full_like(variance, 0.5), where=variance > 0)
    freedom = 1 / (share**2 / first_freedom + (1 - share) ** 2 / second_freedom)
    sizes = np.hypot(baseline.means_ms, candidate.means_ms)
    if len(sizes) >= _NEIGHBOURS:
        variance, freedom = np.maximum(variance, _usual(variance, sizes)), freedom + _BORROWED_FREEDOM
    tails = 1 - alphas / 4  # two tails, and half of the chance went to the common part
    own = stdtrit(freedom, tails) * np.sqrt(variance)
    if (
        processes := min(len({process for process, _ in side.rounds}) for side in sides)
    ) < statistics.MIN_PROCESSES:
        own = np.hypot(own, ndtri(tails) * offset * sizes / math.sqrt(processes))
    return np.hypot(common, own)


def _common_widths(
    baseline: GroupTimes, candidate: GroupTimes, design: str, offset: float, confidence: float
) -> np.ndarray:
    """What the rounds' paces do to each difference. Side by side, they cancel in the time that both sides spend."""

    def width(values: list[tuple[int, float]], allowance: float) -> float:
        return statistics.half_width(values, allowance, confidence) or 0.0

    paces = [dict(zip(side.rounds, side.paces.tolist(), strict=True)) for side in (baseline, candidate)]
    alone = [width([(key[0], pace) for key, pace in side.items()], offset) for side in paces]
    before, after = baseline.means_ms, candidate.means_ms
    unpaired = np.hypot(alone[0] * before, alone[1] * after)
    pairs = [(key[0], paces[1][key] - pace) for key, pace in paces[0].items() if key in paces[1]]
    if design == "independent" or len(pairs) < 2:
        return unpaired
    excess = np.where(after > before, alone[1], alone[0]) * np.abs(after - before)
    return np.hypot(width(pairs, offset * math.sqrt(2)) * np.minimum(before, after), excess)


def _own_variances(side: GroupTimes) -> tuple[np.ndarray, int]:
    """Of each column's mean once the paces are taken out, and its degrees of freedom."""
    residuals = side.times_ms - np.outer(side.paces, side.means_ms)
    processes = np.array([process for process, _ in side.rounds])
    blocks = [residuals[processes == process] for process in np.unique(processes)]
    over_rounds = residuals.var(axis=0, ddof=1) / len(residuals)
    if len(blocks) < statistics.MIN_PROCESSES:
        return over_rounds, len(residuals) - 1
    over_processes = np.var([block.mean(axis=0) for block in blocks], axis=0, ddof=1) / len(blocks)
    return np.maximum(over_processes, over_rounds), len(blocks) - 1


def _usual(variances: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """The variance that each column would have with the median relative scatter of its neighbours in size."""
    order = np.argsort(sizes)
    relative = np.divide(variances, sizes**2, out=np.zeros_like(variances), where=sizes > 0)[order]
    medians = np.median(np.lib.stride_tricks.sliding_window_view(relative, _NEIGHBOURS), axis=1)
    usual = np.empty_like(variances)
    usual[order] = np.pad(medians, _NEIGHBOURS // 2, mode="edge")
    return usual * sizes**2
