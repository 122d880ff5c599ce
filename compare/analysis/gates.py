"""What a run means for the exit status. A gate passes only on evidence: see docs/checks.md."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, fields
from enum import IntEnum
from itertools import product
from typing import Any

from compare.analysis import statistics
from compare.analysis.metrics import METRICS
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
    reason: str = ""  # with DONE: what a gate let through without proof


@dataclass(frozen=True)
class Gates:
    """Each field is named as its flag, and has a function in `_GATES`."""

    fail_slower: float | None = None
    require_decision: bool = False
    min_agreement: float | None = None
    fail_worse: tuple[tuple[str, float], ...] = ()  # a metric's name, and its limit in percent

    @classmethod
    def of(cls, flags: Mapping[str, Any]) -> "Gates":
        return cls(
            **{gate.name: flags[gate.name] for gate in fields(cls) if flags.get(gate.name) is not None}
        )

    @property
    def unproven(self) -> Exit:
        """The status for what noise or a skipped side leaves open."""
        return Exit.UNDECIDED if self.require_decision else Exit.DONE


def outcome(analysis: Analysis, gates: Gates) -> Outcome:
    statuses = [summary.measurement.status for case in analysis.cases for summary in case.summaries]
    if bad := [status for status in statuses if status in FAILURES]:
        return Outcome(
            Exit.MEASUREMENT_FAILED, f"{len(bad)} of {len(statuses)} measurements failed or were wrong."
        )
    if "ok" not in statuses:
        why = "every back end was skipped" if statuses else "no case was finished"
        return Outcome(Exit.MEASUREMENT_FAILED, f"Nothing was measured: {why}.")
    return gate_outcome(analysis, gates)


def gate_outcome(analysis: Analysis, gates: Gates) -> Outcome:
    """What the gates alone say, whatever else has failed."""
    found = [objection for gate in _GATES for objection in gate(analysis, gates)] if gates != Gates() else []
    for status in (Exit.GATE_TRIPPED, Exit.UNDECIDED, Exit.DONE):
        if reasons := [objection.reason for objection in found if objection.status == status]:
            more = f" (and {len(reasons) - 1:,} more)" * (len(reasons) > 1)
            advice = " Add --require-decision to fail on that." * (status == Exit.DONE)
            return Outcome(status, f"{reasons[0]}{more}.{advice}")
    return Outcome(Exit.DONE)


def _whole_evidence(analysis: Analysis, gates: Gates) -> Iterator[Outcome]:
    """What more timing would not mend."""
    if analysis.unfinished:
        yield _no_decision(
            f"only {len(analysis.cases):,} of the run's {analysis.planned:,} cases are finished"
        )
    for case in analysis.cases:
        for side in case.summaries:
            for clause in (*side.measurement.unlike, *side.measurement.incomplete):
                yield _no_decision(f"{side.backend} on {case.result.case.name}: {clause}")
            for clause in side.measurement.variations:
                yield Outcome(
                    gates.unproven, f"{side.backend} on {case.result.case.name} may do other work: {clause}"
                )
    compares_times = gates.fail_slower is not None or gates.fail_worse or _wants_verdicts(gates)
    if compares_times and not any(comparison.speedup for comparison in analysis.comparisons):
        yield _no_decision("no candidate was timed beside its baseline, which takes two sides that run")


def _not_slower(analysis: Analysis, gates: Gates) -> Iterator[Outcome]:
    """To trip, one interval of many must lie past the limit, so they are widened for their number.

    To pass, all must lie short of it. Chance cannot help with that, so they stay as they are shown.
    """
    if (limit_pct := gates.fail_slower) is None:
        return
    least, comparisons = 1 / (1 + limit_pct / 100), analysis.comparisons
    confidence = statistics.corrected_confidence(sum(c.speedup is not None for c in comparisons))
    for comparison in comparisons:
        name, case = comparison.candidate.backend, comparison.result.case.name
        speedup, widened = comparison.speedup, comparison.speedup_at(confidence)
        is_sound = speedup is not None and speedup.rounds >= statistics.MIN_ROUNDS and not comparison.doubt
        if is_sound and widened and widened.high is not None and widened.high < least:
            yield Outcome(Exit.GATE_TRIPPED, f"{name} is more than {limit_pct:g}% slower on {case}")
        elif not (is_sound and speedup and speedup.low is not None and speedup.low > least):
            # A busy machine must not turn a regression into a pass.
            is_masked = comparison.doubt and speedup and speedup.value < least
            yield Outcome(
                Exit.UNDECIDED if is_masked else gates.unproven,
                f"{name} is not shown to be less than {limit_pct:g}% slower on {case}: {_lack(comparison)}",
            )


def _not_worse(analysis: Analysis, gates: Gates) -> Iterator[Outcome]:
    """As `_not_slower`, for each metric that has a limit."""
    confidence = statistics.corrected_confidence(len(gates.fail_worse) * len(analysis.comparisons))
    for comparison, (name, limit_pct) in product(analysis.comparisons, gates.fail_worse):
        subject, most = (
            f"{comparison.candidate.backend} on {comparison.result.case.name}",
            1 + limit_pct / 100,
        )
        diff = next((diff for diff in comparison.metrics if diff.metric.name == name), None)
        if diff is None and comparison.speedup is None:
            yield Outcome(gates.unproven, f"{subject} has no {name}: {_lack(comparison)}")
        elif diff is None:
            yield _no_decision(f"{subject} has no {name} on both sides, which takes {METRICS[name].needs}")
        elif not diff.doubt and diff.worsening(confidence)[0] > most:
            yield Outcome(Exit.GATE_TRIPPED, f"the {name} of {subject} is more than {limit_pct:g}% worse")
        elif diff.doubt or diff.worsening()[1] >= most:
            low, high = diff.worsening()
            yield Outcome(
                Exit.UNDECIDED if diff.doubt and low * high > most**2 else gates.unproven,
                f"the {name} of {subject} is not shown to be less than {limit_pct:g}% worse: "
                + (diff.doubt or f"it is {low:.3g} to {high:.3g} times as bad as the baseline's"),
            )


def _decided(analysis: Analysis, gates: Gates) -> Iterator[Outcome]:
    for comparison in analysis.comparisons if _wants_verdicts(gates) else ():
        if comparison.verdict not in ("faster", "slower", "same"):
            subject = f"{comparison.candidate.backend} on {comparison.result.case.name}"
            yield _no_decision(f"{subject}: {_lack(comparison)}")


def _agreeing(analysis: Analysis, gates: Gates) -> Iterator[Outcome]:
    if (least := gates.min_agreement) is None:
        return
    for case in analysis.cases:
        for side in case.summaries:
            subject, agreement = f"{side.backend} on {case.result.case.name}", side.measurement.agreement_pct
            if side.measurement.status != "ok":
                yield Outcome(gates.unproven, f"{subject} has the status {side.measurement.status}")
            elif agreement is None:
                why = (
                    "it has no labels or scores"
                    if side.measurement.rel_error is not None
                    else "it is unchecked"
                )
                yield _no_decision(f"{subject} has no agreement for --min-agreement: {why}")
            elif not agreement >= least:
                yield Outcome(
                    Exit.GATE_TRIPPED,
                    f"{subject} agrees with the reference on {agreement:.4g}% of its labels, under {least:g}%",
                )


_GATES: tuple[Callable[[Analysis, Gates], Iterator[Outcome]], ...] = (
    _whole_evidence,
    _not_slower,
    _not_worse,
    _decided,
    _agreeing,
)


def _wants_verdicts(gates: Gates) -> bool:
    """Beside --fail-slower or --fail-worse, the decision that is required is whether the limit is kept."""
    return gates.require_decision and gates.fail_slower is None and not gates.fail_worse


def _no_decision(why: str) -> Outcome:
    return Outcome(Exit.UNDECIDED, f"No decision: {why}")


def _lack(comparison: Comparison) -> str:
    speedup = comparison.speedup
    if speedup is None:
        untimed = comparison.candidate if comparison.candidate.time is None else comparison.baseline
        return f"{untimed.backend} has no time"
    if comparison.doubt:
        return comparison.doubt
    if speedup.rounds < statistics.MIN_ROUNDS or speedup.low is None:
        return f"that takes {statistics.MIN_ROUNDS} runs a side, not {speedup.rounds}"
    return f"its speed lies between {speedup.low:.3g}x and {speedup.high:.3g}x"
