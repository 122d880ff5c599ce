"""A comparison in plain words, for the terminal and the pages."""

import math
from collections.abc import Sequence

from compare.analysis import statistics
from compare.analysis.results import Comparison, Summary
from compare.analysis.statistics import Estimate
from compare.render.check_text import check_sentence
from compare.render.kernel_diff import CATEGORY_NAMES, category_rows
from compare.render.text import duration, ratio, ratio_range

_NO_TIME = {
    "wrong": "gave a wrong result",
    "failed": "failed",
    "timeout": "timed out",
    "skipped": "was skipped",
}
_ROUNDING = 1.001  # a ratio that the printed digits do not show
_DISTORTED_PROFILE = 1.1
_PLAIN_CHANGE = 0.1  # worth explaining even without an interval
_WHEN_STARVED = "Measure again on an idle machine, or with fewer threads."


def conclusion(comparison: Comparison, budget_s: float | None = None) -> str:
    """Who wins, by how much and how surely; which kernels account for it; how right the outputs are."""
    baseline, candidate = comparison.baseline, comparison.candidate
    for side in (candidate, baseline):
        if side.measurement.status != "ok":
            what = _NO_TIME[side.measurement.status]
            if side.wrong_time:
                what += f", in {duration(side.wrong_time.value)}"
            return f"No comparison of {candidate.backend} with {baseline.backend}: {side.backend} {what}."
    if comparison.speedup is None:
        return f"No comparison of {candidate.backend} with {baseline.backend}: a total time is missing."
    parts = (
        _verdict(comparison, comparison.speedup, budget_s),
        _cause(comparison),
        check_sentence(candidate, baseline),
    )
    return " ".join(part for part in parts if part)


def speed_text(comparison: Comparison) -> str:
    """For two sides that were timed: a phrase that follows "is"."""
    assert comparison.speedup
    relation = {"faster": "faster than", "slower": "slower than", "same": "as fast as"}.get(
        comparison.verdict, "not shown to differ from"
    )
    doubt = f", but {comparison.doubt}" * bool(comparison.doubt)
    return (
        f"{relation} {comparison.baseline.backend}: {ratio(comparison.speedup.value)} the speed "
        f"(95% interval {ratio_range(comparison.speedup)}){doubt}"
    )


def lacks_repeats(comparison: Comparison) -> bool:
    """Whether saved logs of the same work give a ratio, but hold too few runs for a verdict."""
    return (
        comparison.result.design == "independent"
        and comparison.speedup is not None
        and comparison.speedup.rounds < statistics.MIN_ROUNDS
        and not comparison.doubt
    )


def has_changed(comparison: Comparison) -> bool:
    """Whether there is a difference to explain."""
    return comparison.verdict in ("faster", "slower") or (
        lacks_repeats(comparison)
        and abs(comparison.diff_ms or 0) > _PLAIN_CHANGE * min(comparison.totals_ms or (0,))
    )


def why_undecided(comparison: Comparison) -> str:
    """Empty unless the cause is another than noise."""
    if comparison.verdict != "undecided":
        return ""
    if comparison.speedup is None:
        return "a total time is missing"
    if lacks_repeats(comparison):
        return f"for a verdict, run each command {statistics.MIN_ROUNDS} times or more into its one log"
    return comparison.doubt


def profile_warning(summary: Summary) -> str:
    """Empty unless the kernels of one category, or all by a margin, took longer than a whole timed call."""
    by_category: dict[str, float] = {}
    for kernel in summary.kernels:
        by_category[kernel.category] = by_category.get(kernel.category, 0.0) + kernel.time_ms
    total_ms, largest_ms = sum(by_category.values()), max([summary.gemm_ms or 0.0, *by_category.values()])
    if (
        summary.time is None
        or max(total_ms / _DISTORTED_PROFILE, largest_ms / _ROUNDING) <= summary.time.value
    ):
        return ""
    return (
        f"its kernel times ({duration(total_ms)}) add up to {ratio(total_ms / summary.time.value)} its time: they "
        "come from rounds of their own, which profiling or other work on the machine slowed, or they overlap"
    )


def contention_warning(comparisons: Sequence[Comparison]) -> str:
    """For a tally, whose mean and extremes would otherwise pass for those of an idle machine."""
    starved = sum(comparison.is_starved for comparison in comparisons)
    if not starved:
        return ""
    return (
        f"Take care: threads waited for a core in {starved:,} of {len(comparisons):,} cases. {_WHEN_STARVED}"
    )


def _verdict(comparison: Comparison, speedup: Estimate, budget_s: float | None) -> str:
    baseline, candidate = comparison.baseline.backend, comparison.candidate.backend
    if comparison.verdict == "faster":
        return (
            f"{candidate} is faster than {baseline}: {ratio(speedup.value)} the speed ({_sureness(speedup)})."
        )
    if comparison.verdict == "slower":
        extra_pct = 100 * (1 / speedup.value - 1)
        return (
            f"{candidate} is slower than {baseline}: {ratio(speedup.value)} the speed, "
            f"or {extra_pct:.1f}% more time ({_sureness(speedup)})."
        )
    if comparison.verdict == "same":
        return f"{candidate} is as fast as {baseline}, to within {comparison.tolerance_pct:g}% ({_sureness(speedup)})."
    measured = f"{candidate} ran at {ratio(speedup.value)} the speed of {baseline}"
    if lacks_repeats(comparison):
        few = (
            "One run a side gives no interval"
            if speedup.rounds == 1
            else f"{speedup.rounds} runs are too few"
        )
        return (
            f"{measured}. {few}: for a verdict, run each command {statistics.MIN_ROUNDS} times or more "
            "into its one log."
        )
    opening = f"Undecided: {measured}"
    if comparison.doubt:
        return f"{opening}, but {comparison.doubt}." + f" {_WHEN_STARVED}" * comparison.is_starved
    if speedup.rounds < statistics.MIN_ROUNDS:
        return f"{opening}, but a verdict needs {statistics.MIN_ROUNDS} runs a side, not {speedup.rounds}."
    return f"{opening} ({_sureness(speedup)}). {_way_to_decide(comparison, speedup, budget_s)}".strip()


def _sureness(speedup: Estimate) -> str:
    basis = f"{speedup.rounds} rounds"
    if 1 < speedup.processes < speedup.rounds:
        basis += f" in {speedup.processes} processes a side"
    if speedup.widened:
        basis += f", widened by an assumed {statistics.PROCESS_OFFSET:.0%} offset for each process"
    return f"95% interval {ratio_range(speedup)}, from {basis}"


def _way_to_decide(comparison: Comparison, speedup: Estimate, budget_s: float | None) -> str:
    effort = statistics.effort_to_decide(speedup, comparison.tolerance_pct)
    if effort is None:
        return ""
    effort = max(effort, 2)
    if budget_s is None or comparison.result.design == "independent":
        return f"About {_rounded_up(speedup.rounds * effort):g} runs a side would decide."
    needed_s = _rounded_up(max(budget_s, comparison.result.timing_s) * effort)
    if needed_s > 3600:
        return f"Deciding would take about --budget {needed_s:.0f}: try a quieter machine or a wider --tolerance."
    return f"About --budget {needed_s:g} would decide."


def _cause(comparison: Comparison) -> str:
    diff_ms = comparison.diff_ms
    if not has_changed(comparison) or not comparison.categories or diff_ms is None:
        return ""
    changes = {row.category: row.diff_ms for row in category_rows(comparison)}
    category, largest_ms = max(changes.items(), key=lambda item: item[1] * math.copysign(1, diff_ms))
    if largest_ms * diff_ms <= 0:
        return "No kernel category accounts for it: the difference lies outside the kernels."
    name = CATEGORY_NAMES.get(category, category)
    change = "less" if diff_ms < 0 else "more"
    outside_ms = diff_ms - sum(changes.values())
    whole = f"the whole difference is {duration(abs(diff_ms))}"
    if largest_ms / diff_ms > _ROUNDING:
        others_ms = sum(changes.values()) - largest_ms
        whole += (
            ", as other kernels take some of that back"
            if others_ms / diff_ms < outside_ms / diff_ms
            else ", which is less because kernels are timed in rounds of their own"
        )
    part = f"take {duration(abs(largest_ms))} {change} ({whole})."
    if outside_ms / diff_ms > largest_ms / diff_ms:
        return f"The largest part lies outside the profiled kernels; {name} kernels {part}"
    return f"The largest part is in {name} kernels, which {part}"


def _rounded_up(value: float) -> float:
    """To one significant digit: these are estimates."""
    step = 10.0 ** math.floor(math.log10(value))
    return math.ceil(value / step) * step
