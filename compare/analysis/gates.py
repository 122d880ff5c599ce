"""What a run means for the exit status."""

from dataclasses import dataclass
from enum import IntEnum

from compare.analysis import statistics
from compare.analysis.results import FAILURES, Analysis, Comparison


class Exit(IntEnum):
    DONE = 0
    GATE_TRIPPED = 1
    BAD_INPUT = 2
    MEASUREMENT_FAILED = 3
    UNDECIDED = 4


@dataclass(frozen=True)
class Outcome:
    status: Exit
    reason: str = ""


def outcome(analysis: Analysis, fail_slower_pct: float | None, require_decision: bool) -> Outcome:
    statuses = [summary.measurement.status for case in analysis.cases for summary in case.summaries]
    if bad := [status for status in statuses if status in FAILURES]:
        return Outcome(
            Exit.MEASUREMENT_FAILED, f"{len(bad)} of {len(statuses)} measurements failed or were wrong."
        )
    if "ok" not in statuses:
        return Outcome(Exit.MEASUREMENT_FAILED, "Nothing was measured: every back end was skipped.")
    if fail_slower_pct is not None and (slower := shown_slower(analysis.comparisons, fail_slower_pct)):
        first = slower[0]
        others = f", as are {len(slower) - 1} more" if len(slower) > 1 else ""
        return Outcome(
            Exit.GATE_TRIPPED,
            f"{first.candidate.backend} is more than {fail_slower_pct:g}% slower on {first.result.case.name}{others}.",
        )
    if require_decision:
        # A skipped side decides nothing either, and must not let a gate pass.
        open_verdicts = [c for c in analysis.comparisons if c.verdict in ("undecided", "skipped")]
        if open_verdicts:
            return Outcome(
                Exit.UNDECIDED,
                f"{len(open_verdicts)} of {len(analysis.comparisons)} comparisons have no decision.",
            )
    return Outcome(Exit.DONE)


def shown_slower(comparisons: list[Comparison], limit_pct: float) -> list[Comparison]:
    """Those whose whole interval is past the limit, with the intervals widened for their number."""
    confidence = statistics.corrected_confidence(sum(c.speedup is not None for c in comparisons))
    return [
        comparison
        for comparison in comparisons
        if (speedup := comparison.speedup_at(confidence)) is not None
        and speedup.rounds >= statistics.MIN_ROUNDS
        and speedup.high is not None
        and speedup.high < 1 / (1 + limit_pct / 100)
    ]
