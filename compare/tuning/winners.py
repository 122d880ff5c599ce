"""From screened solutions to finalists, and from a confirmed case to its winner. Pure functions."""

from collections.abc import Sequence

from compare.analysis.results import CaseAnalysis, Summary
from compare.tuning.trials import Trial

_FASTEST = 3


def finalists(trials: Sequence[Trial], recorded: tuple[str, str] | None) -> list[Trial]:
    """The baseline, the fastest few, and each back end's best. The baseline is the solution that the tuned file
    holds, or else the first back end's default."""
    working = [trial for trial in trials if trial.status == "ok"]
    ranked = sorted(working, key=lambda trial: trial.time_ms or 0.0)
    baseline = [trial for trial in working if (trial.sol_type, trial.sol_id) == recorded] or working
    best_of_each = {trial.sol_type: trial for trial in reversed(ranked)}
    chosen = [*baseline[:1], *ranked[:_FASTEST], *best_of_each.values()]
    return list({trial.backend: trial for trial in chosen}.values())


def winner_of(case: CaseAnalysis) -> Summary | None:
    """The fastest finalist. A recorded solution gives way only to one that is shown to be faster."""
    baseline, eligible = case.summaries[0], case.summaries
    if baseline.time and case.result.facts.get("recorded") == list(solution_of(baseline)):
        eligible = [baseline, *(c.candidate for c in case.comparisons if c.verdict == "faster")]
    timed = [(summary.time.value, position) for position, summary in enumerate(eligible) if summary.time]
    return eligible[min(timed)[1]] if timed else None


def solution_of(summary: Summary) -> tuple[str, str]:
    columns = summary.measurement.columns
    return str(columns["sol_type"]), str(columns["sol_id"])


def why_untuned(case: CaseAnalysis) -> str:
    reasons: dict[str, list[str]] = {}
    for summary in case.summaries:
        reasons.setdefault(summary.notes[0], []).append(summary.backend)
    if len(reasons) == 1:
        return next(iter(reasons))
    return "; ".join(f"{', '.join(backends)}: {reason}" for reason, backends in reasons.items())


def was_skipped(case: CaseAnalysis) -> bool:
    return all(summary.measurement.status == "skipped" for summary in case.summaries)
