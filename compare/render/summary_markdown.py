"""summary.md: the verdict and its main reasons, short enough for a comment on a pull request."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from compare.analysis.results import Analysis, CaseAnalysis, Comparison
from compare.files.whole import write_whole
from compare.render import report_content as content
from compare.render.check_text import check_lines, output_error
from compare.render.kernel_diff import has_group_verdicts, kernels_shown, top_groups
from compare.render.markdown import (
    LONGEST_CELL,
    LONGEST_PARAGRAPH,
    bullets,
    comment,
    folded,
    literal,
    shell_block,
    table,
)
from compare.render.metric_text import metric_changes
from compare.render.text import duration, plus_minus, ratio, ratio_range, shortened, signed_duration

_LISTED_CASES = 10
_LISTED_NOTES = 12


def write_summary(analysis: Analysis, own_findings: Sequence[str], path: Path) -> None:
    command = shell_block(shortened(content.reproduction(analysis.info.command), 2 * LONGEST_PARAGRAPH))
    write_whole(
        path, [comment(markdown_blocks(analysis, own_findings), "The rest is in `report.html`.", [command])]
    )


def largest_changes(comparison: Comparison, count: int) -> list[str]:
    """A table, unless no kernel changed."""
    first = f"Largest changes in {comparison.candidate.backend}"
    headings = [first, "Before", "After", "Change", *["95%", "Verdict"] * has_group_verdicts(comparison)]
    rows = [
        [
            group.group,
            duration(group.baseline_ms),
            duration(group.candidate_ms),
            signed_duration(group.diff_ms),
            "" if group.half_width_ms is None else f"±{duration(group.half_width_ms)}",
            group.verdict,
        ][: len(headings)]
        for group in top_groups(comparison, count)
    ]
    return [table(headings, rows, range(1, 5))] if rows else []


def markdown_blocks(analysis: Analysis, own_findings: Sequence[str]) -> Iterator[str]:
    yield f"### compare: {literal(content.title(analysis), LONGEST_CELL)}"
    if warning := content.unfinished(analysis):
        yield f"**{warning}**"
    for finding in content.findings(analysis):
        subject = f" {literal(finding.subject)}:" if finding.subject else ""
        yield f"**{finding.measured or finding.verdict}** ·{subject} {literal(finding.text)}"
    yield from map(literal, own_findings)
    if len(analysis.cases) > content.FEW_CASES:
        yield from _sweep(analysis)
    else:
        for case in analysis.cases:
            yield from _case(case, len(analysis.cases) > 1, kernels_shown(analysis))
    if environment := content.environment(analysis):
        yield folded("Environment", bullets(f"{name}: {value}" for name, value in environment.items()))


def _case(case: CaseAnalysis, with_heading: bool, kernel_count: int) -> Iterator[str]:
    if with_heading:
        yield f"#### {literal(case.result.case.name, LONGEST_CELL)}"
    yield _table(["Back end"], _SIDE_HEADINGS, _side_rows(case))
    if checks := check_lines(case):
        yield bullets(checks)
    for comparison in case.comparisons:
        if changes := metric_changes(comparison):
            yield literal(changes)
        yield from largest_changes(comparison, kernel_count)
    if differences := content.differences(case):
        headings = ["Condition", *(summary.backend for summary in case.summaries)]
        yield folded("What differed", table(headings, ([name, *row] for name, row in differences.items())))
    if notes := content.notes(case):
        yield _notes(notes)


def _sweep(analysis: Analysis) -> Iterator[str]:
    cases = content.by_concern(analysis.cases)[:_LISTED_CASES]
    if len(cases) < len(analysis.cases):
        yield f"The {len(cases)} worst cases. `diff.csv` has all of them."
    rows = ([case.result.case.name, *row] for case in cases for row in _side_rows(case))
    yield _table(["Case", "Back end"], _SIDE_HEADINGS, rows)
    if notes := content.common_notes(analysis):
        yield _notes(notes)


_SIDE_HEADINGS = ("Time", "Speed-up", "95% interval", "Output error")


def _side_rows(case: CaseAnalysis) -> Iterator[list[str]]:
    for summary, comparison, word in content.sides(case):
        time, speedup = summary.shown_time, comparison.speedup if comparison else None
        yield [
            summary.backend,
            f"{duration(time.value)} {plus_minus(time)}" if time else "",
            ratio(speedup.value) if speedup else "",
            ratio_range(speedup) if speedup else "",
            output_error(summary),
            word,
        ]


def _table(names: Sequence[str], numbers: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return table([*names, *numbers, "Verdict"], rows, range(len(names), len(names) + len(numbers)))


def _notes(notes: Sequence[str]) -> str:
    rest = len(notes) - _LISTED_NOTES
    return bullets(
        [*(f"Note: {note}" for note in notes[:_LISTED_NOTES]), *[f"and {rest:,} more notes"] * (rest > 0)]
    )
