"""`compare report --format pr`: a table of rates with the columns that MIGraphX's pull requests have."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from compare.analysis.results import Analysis, CaseAnalysis, Comparison, Summary
from compare.analysis.statistics import Estimate
from compare.render import report_content as content
from compare.render.check_text import check_outcome
from compare.render.kernel_diff import kernels_shown
from compare.render.markdown import bullets, cell, comment, folded, html_code, literal, row
from compare.render.metric_text import metric_changes
from compare.render.sentences import conclusion, has_changed, why_undecided
from compare.render.summary_markdown import largest_changes
from compare.render.text import significant

_LISTED_CASES = 100
_LISTED_REMARKS = 20
_MARKS = {
    "same": ":white_check_mark:", "faster": ":high_brightness:", "slower": ":red_circle:",
    "undecided": ":grey_question:", "wrong": ":x:", "failed": ":x:", "timeout": ":x:",
}  # fmt: skip


def pull_request_table(analysis: Analysis, problems: Sequence[str] = ()) -> str:
    """`problems` are what the records cannot tell, such as a night's entry that never began."""
    return comment(_blocks(analysis, problems), "The rest is in each run's `report.html`.")


def _blocks(analysis: Analysis, problems: Sequence[str]) -> Iterator[str]:
    tags = [
        f"{name} {analysis.info.tags[name]}" for name in ("label", "commit") if name in analysis.info.tags
    ]
    yield f"### compare: {literal(', '.join([content.title(analysis), *tags]))}"
    for problem in filter(None, [content.unfinished(analysis), *problems]):
        yield f":x: {literal(problem)}"
    if counts := Counter(comparison.verdict for comparison in analysis.comparisons):
        yield f"**{content.verdict_tally(counts)}**"
    cases = analysis.cases
    if len(cases) > _LISTED_CASES:
        cases = content.by_concern(cases)[:_LISTED_CASES]
        yield f"The {len(cases)} worst cases. `diff.csv` has all of them."
    yield from _tables(cases)
    yield "A rate is the batch, or one call, over the time, per second. Diff is the change in the rate."
    if remarks := list(_remarks(cases)):
        yield _some(remarks)
    comparisons = [comparison for case in content.by_concern(cases) for comparison in case.comparisons]
    for comparison in filter(has_changed, comparisons):
        yield _change(comparison, kernels_shown(analysis))
    if notes := content.common_notes(analysis):
        yield folded("Notes", _some(notes))
    yield folded("Environment", _some([*_conditions(analysis)]))


def _tables(cases: Sequence[CaseAnalysis]) -> Iterator[str]:
    """One for each pair of back ends."""
    rows: dict[tuple[str, str], list[str]] = {}
    for case in cases:
        old = case.summaries[0]
        for new, comparison, _ in content.sides(case):
            if comparison or not case.comparisons:
                pair = new.backend, old.backend if comparison else "none"
                rows.setdefault(pair, []).append(_row(case, new, comparison))
    for (new_name, old_name), lines in rows.items():
        rates = f"New Rate ({cell(new_name)})", f"Old Rate ({cell(old_name)})"
        headings = row(["Test", "Batch", *rates, "Diff", "Status", "95% interval", "Output check"])
        yield "\n".join([headings, "|---|--:|--:|--:|--:|---|--:|---|", *lines])


def _row(case: CaseAnalysis, new: Summary, comparison: Comparison | None) -> str:
    stated = case.result.case.columns.get("batch")
    batch = stated if isinstance(stated, int) else None
    speedup = comparison.speedup if comparison else None
    word = comparison.verdict if comparison else new.measurement.status.replace("ok", "no baseline")
    check = check_outcome(new)
    if comparison and not (old_check := check_outcome(comparison.baseline)).startswith(check[:5]):
        check += f"; old {old_check}" * bool(old_check)
    if comparison and new.measurement.status == "ok" and comparison.baseline.measurement.status != "ok":
        status = f"{_MARKS.get(word, '')} old {word}"
    else:
        status = f"{_MARKS.get(word, '')} {word}"
    return row(
        [
            cell(_test_name(case, batch)),
            f"{batch}" if batch else "",
            _rate(new.time, batch),
            _rate(comparison.baseline.time, batch) if comparison else "",
            _percent(speedup.value) if speedup else "",
            status.strip(),
            f"{_percent(speedup.low)} to {_percent(speedup.high)}"
            if speedup and speedup.low and speedup.high
            else "",
            cell(check),
        ]
    )


def _test_name(case: CaseAnalysis, batch: int | None) -> str:
    name = case.result.case.name
    return re.sub(rf"(?<!\S)batch={batch}(?!\S)", "", name).strip() or name


def _rate(time: Estimate | None, batch: int | None) -> str:
    if time is None:
        return ""
    rate = 1e3 * (batch or 1) / time.value
    return f"{rate:,.2f}" if rate >= 10 else significant(rate, 4)


def _percent(speedup: float) -> str:
    return f"{100 * (speedup - 1):+,.2f}%"


def _remarks(cases: Sequence[CaseAnalysis]) -> Iterator[str]:
    """What a reader must not miss, and so is not folded: failures, unlike work, and how to get a verdict."""
    reasons: dict[str, list[str]] = {}
    for case in content.by_concern(cases):
        found = [why_undecided(comparison) for comparison in case.comparisons]
        for side in case.summaries:
            measurement = side.measurement
            if measurement.status != "ok":
                found.append(f"{side.backend} ({measurement.status}): {'; '.join(side.notes[:1])}")
            found += [
                f"{side.backend}: {text}" for text in (*measurement.variations, *measurement.incomplete)
            ]
        for reason in dict.fromkeys(filter(None, found)):
            reasons.setdefault(reason, []).append(case.result.case.name)
    for reason, (first, *others) in reasons.items():
        yield f"{first}{f' and {len(others):,} more' * bool(others)}: {reason}"


def _change(comparison: Comparison, kernel_count: int) -> str:
    name = html_code(f"{comparison.result.case.name}: {comparison.candidate.backend}")
    change = _percent(comparison.speedup.value) if comparison.speedup else ""
    parts = [literal(conclusion(comparison)), *largest_changes(comparison, kernel_count)]
    return folded(
        f"{name} {change}", "\n\n".join(filter(None, [*parts, literal(metric_changes(comparison))]))
    )


def _conditions(analysis: Analysis) -> Iterator[str]:
    yield from (
        f"{name}: {value}" for name, value in content.environment(analysis).items() if name != "entry"
    )
    yield from dict.fromkeys(
        f"{name}: "
        + ", ".join(f"{s.backend} has {v or 'none'}" for s, v in zip(case.summaries, values, strict=True))
        for case in analysis.cases
        for name, values in content.differences(case).items()
        if name.startswith(("version", "switch"))
    )


def _some(lines: Sequence[str]) -> str:
    rest = len(lines) - _LISTED_REMARKS
    return bullets([*lines[:_LISTED_REMARKS], *[f"and {rest:,} more"] * (rest > 0)])
