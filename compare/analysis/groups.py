"""Splits the difference between two back ends into groups of kernels."""

from dataclasses import dataclass
from statistics import fmean

from compare.analysis import statistics
from compare.store.records import CATEGORIES, CaseResult, Measurement

UNATTRIBUTED = "unattributed"


@dataclass(frozen=True)
class GroupDiff:
    """One row of kernel_diff.csv. A side with no profile has no time."""

    group: str
    category: str
    baseline_ms: float
    candidate_ms: float
    half_width_ms: float | None
    verdict: str
    nodes: tuple[str, ...] = ()
    baseline_kernels: tuple[str, ...] = ()
    candidate_kernels: tuple[str, ...] = ()
    matched_by: str = ""
    shape: str = ""
    baseline_tflops: float | None = None
    candidate_tflops: float | None = None
    members: tuple["GroupDiff", ...] = ()

    @property
    def diff_ms(self) -> float:
        return self.candidate_ms - self.baseline_ms


def group_diffs(
    result: CaseResult,
    baseline: Measurement,
    candidate: Measurement,
    totals_ms: tuple[float, float] | None,
    tolerance_pct: float,
) -> list[GroupDiff]:
    """The groups, largest change first. With `totals_ms`, a last row makes them add up to the totals."""
    rows = category_diffs(result, baseline, candidate, tolerance_pct)
    if totals_ms is not None:
        baseline_rest = totals_ms[0] - sum(row.baseline_ms for row in rows)
        candidate_rest = totals_ms[1] - sum(row.candidate_ms for row in rows)
        rows.append(GroupDiff(UNATTRIBUTED, "overhead", baseline_rest, candidate_rest, None, "undecided"))
    return rows


def category_diffs(
    result: CaseResult, baseline: Measurement, candidate: Measurement, tolerance_pct: float
) -> list[GroupDiff]:
    """One row for each kernel category, largest change first. Empty unless both sides were profiled."""
    if not (baseline.profiles and candidate.profiles):
        return []
    profiles = (*baseline.profiles, *candidate.profiles)
    present = {kernel.category for profile in profiles for kernel in profile.kernels}
    confidence = statistics.corrected_confidence(len(present))
    rows = []
    for category in (category for category in CATEGORIES if category in present):
        before, after = _category_times(baseline, category), _category_times(candidate, category)
        before_ms, after_ms = fmean(before.values()), fmean(after.values())
        if result.design == "independent":
            width = statistics.welch_half_width(list(before.values()), list(after.values()), confidence)
        else:
            diffs = [(key[0], after[key] - before[key]) for key in before if key in after]
            offset = statistics.PROCESS_OFFSET * (before_ms**2 + after_ms**2) ** 0.5
            width = statistics.half_width(diffs, offset, confidence) if diffs else None
        verdict = "undecided"
        if width is not None and min(len(before), len(after)) >= statistics.MIN_ROUNDS:
            verdict = statistics.judge(before_ms - after_ms, width, before_ms * tolerance_pct / 100)
        rows.append(GroupDiff(category, category, before_ms, after_ms, width, verdict))
    return sorted(rows, key=lambda row: -abs(row.diff_ms))


def _category_times(measurement: Measurement, category: str) -> dict[tuple[int, int], float]:
    return {
        (profile.process, profile.index): sum(k.time_ms for k in profile.kernels if k.category == category)
        for profile in measurement.profiles
    }
