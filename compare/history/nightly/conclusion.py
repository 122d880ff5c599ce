"""A night's exit status. Each entry answers for itself, and an acknowledgement excuses only its own series."""

from collections.abc import Sequence
from typing import NamedTuple

from compare.analysis.gates import Exit
from compare.history.detection.findings import SeriesReview
from compare.history.nightly.night import EntryResult
from compare.history.output.explanation import run_text

_MOST_DETAILS = 20


class Conclusion(NamedTuple):
    status: Exit
    summary: str
    details: list[str]  # a line for whatever else bears on it


def conclude(results: Sequence[EntryResult], reviews: Sequence[SeriesReview]) -> Conclusion:
    """`reviews` are those of the series that got a point tonight."""
    findings = [finding for one in reviews for finding in one.findings]
    excused = {
        (found.series.key, found.series.statuses[-1])
        for found in findings
        if found.acknowledged and not found.change
    }
    failing = {
        reading.series: f"{result.entry.name}: {reading.series.backend} on {reading.series.case} has the status "
        f"{reading.status}{', in a run that timed nothing' * (reading.status == 'skipped')}: {reading.note}"
        for result in results
        for reading in result.failures
        if (reading.series, reading.status) not in excused
    }
    faults = {result.entry.key: f"{result.entry.name}: {result.fault}" for result in results if result.fault}
    standing = [finding for finding in findings if finding.needs_attention]
    alerts = sum(finding.is_news for finding in standing)
    gates = [result.gate.status for result in results]
    counts = {
        "earlier, not yet acknowledged": len(standing) - alerts,
        "suspected": sum(not finding.confirmed for finding in findings),
        "failing or wrong": len(failing),
        "of the suite's entries did not finish": len(faults),
        "did not pass their own gates": sum(map(bool, gates)),
    }
    parts = [f"{alerts or 'no'} new alert{'s' * (alerts != 1)}"]
    parts += [f"{count} {what}" for what, count in counts.items() if count]
    reasons = {
        Exit.MEASUREMENT_FAILED: failing or faults,
        Exit.GATE_TRIPPED: alerts or Exit.GATE_TRIPPED in gates,
        Exit.UNDECIDED: Exit.UNDECIDED in gates,
    }
    details = [
        *faults.values(),
        *list(failing.values())[:_MOST_DETAILS],
        *(f"{result.entry.name}: {result.gate.reason}" for result in results if result.gate.reason),
        *_remarks(reviews),
    ]
    status = next((status for status, reason in reasons.items() if reason), Exit.DONE)
    return Conclusion(status, "; ".join(parts), details)


def _remarks(reviews: Sequence[SeriesReview]) -> list[str]:
    """On what tonight was not compared with."""
    misdated = sorted({run for one in reviews for run in one.series.misdated}, key=lambda run: run.started)
    lines = [f"The run of {run_text(run)} lies in the future, and is left out." for run in misdated[:3]]
    if restarted := sum(len(set(one.series.methods[-2:])) > 1 for one in reviews):
        lines.append(
            f"This version of compare measures in another way than the last, so {restarted:,} series "
            "start from new levels."
        )
    return lines
