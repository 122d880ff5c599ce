"""summary.md: the verdict and its main reasons, short enough for a comment on a pull request."""

import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from compare.analysis.results import Analysis, CaseAnalysis
from compare.files.whole import write_whole
from compare.render import report_content as content
from compare.render.check_text import check_lines, output_error
from compare.render.kernel_diff import kernels_shown, top_groups
from compare.render.metric_text import metric_changes
from compare.render.text import (
    duration,
    plus_minus,
    printable,
    ratio,
    ratio_range,
    shortened,
    signed_duration,
)

MAX_CHARACTERS = 60_000  # GitHub refuses a comment of over 65,536
_LISTED_CASES = 10
_LISTED_NOTES = 12
_LONGEST_CELL = 120
_LONGEST_PARAGRAPH = 1500
# A word that no renderer takes for markup, a mention, an issue, a link or an emoji.
_PLAIN_WORD = re.compile(
    r"(?!.*(?:://|www\.|:.*:|GH-\d))(?:[^\W_]|(?<=[^\W_])_(?=[^\W_])|[-+.,:;=/%()'±…?])*", re.I
)
_OPENS_A_BLOCK = re.compile(r"[-+=]+|\d+[.)]")


def write_summary(analysis: Analysis, own_findings: Sequence[str], path: Path) -> None:
    command = shortened(content.reproduction(analysis.info.command), 2 * _LONGEST_PARAGRAPH)
    fence = _fence(command, 3)
    closing = f"{fence}sh\n{command}\n{fence}\n"
    blocks, room = [], MAX_CHARACTERS - len(closing)
    for block in _blocks(analysis, own_findings):
        if (room := room - len(block) - 2) < 0:
            blocks.append("The rest is in `report.html`.")
            break
        blocks.append(block)
    write_whole(path, ["\n\n".join([*blocks, closing])])


def literal(text: str, length: int = _LONGEST_PARAGRAPH) -> str:
    """Risky words become code, since a backslash does not stop GitHub from notifying whoever is called @param."""
    words = shortened(printable(text), length).split()
    safe = [word if _PLAIN_WORD.fullmatch(word) else _code(word) for word in words]
    if safe and _OPENS_A_BLOCK.fullmatch(safe[0]):
        safe[0] = _code(safe[0])
    return " ".join(safe)


def _blocks(analysis: Analysis, own_findings: Sequence[str]) -> Iterator[str]:
    yield f"### compare: {literal(content.title(analysis), _LONGEST_CELL)}"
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
        yield _folded("Environment", _list(f"{name}: {value}" for name, value in environment.items()))


def _case(case: CaseAnalysis, with_heading: bool, kernel_count: int) -> Iterator[str]:
    if with_heading:
        yield f"#### {literal(case.result.case.name, _LONGEST_CELL)}"
    yield _table(["Back end"], _SIDE_HEADINGS, _side_rows(case))
    if checks := check_lines(case):
        yield _list(checks)
    for comparison in case.comparisons:
        if changes := metric_changes(comparison):
            yield literal(changes)
        if groups := top_groups(comparison, kernel_count):
            rows = (
                [
                    group.group,
                    duration(group.baseline_ms),
                    duration(group.candidate_ms),
                    signed_duration(group.diff_ms),
                    "" if group.half_width_ms is None else f"±{duration(group.half_width_ms)}",
                    group.verdict,
                ]
                for group in groups
            )
            first = f"Largest changes in {comparison.candidate.backend}"
            yield _table([first], ["Before", "After", "Change", "95%"], rows)
    if differences := content.differences(case):
        names = [summary.backend for summary in case.summaries]
        table = _rows([["Condition", *names], *([name, *values] for name, values in differences.items())])
        table.insert(1, "|" + "---|" * (len(names) + 1))
        yield _folded("What differed", "\n".join(table))
    if notes := content.notes(case):
        yield _notes(notes)


def _sweep(analysis: Analysis) -> Iterator[str]:
    cases = content.by_concern(analysis.cases)[:_LISTED_CASES]
    if len(cases) < len(analysis.cases):
        yield f"The first {len(cases)} cases: broken, then slower, then faster. `diff.csv` has all of them."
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
    heading, *body = _rows([[*names, *numbers, "Verdict"], *rows])
    return "\n".join([heading, "|" + "---|" * len(names) + "--:|" * len(numbers) + "---|", *body])


def _rows(rows: Iterable[Sequence[str]]) -> list[str]:
    return [
        "| " + " | ".join(literal(c, _LONGEST_CELL).replace("|", r"\|") for c in row) + " |" for row in rows
    ]


def _notes(notes: Sequence[str]) -> str:
    rest = len(notes) - _LISTED_NOTES
    return _list(
        [*(f"Note: {note}" for note in notes[:_LISTED_NOTES]), *[f"and {rest:,} more notes"] * (rest > 0)]
    )


def _list(items: Iterable[str]) -> str:
    return "\n".join(f"- {literal(item)}" for item in items)


def _folded(heading: str, block: str) -> str:
    return f"<details><summary>{heading}</summary>\n\n{block}\n\n</details>"


def _code(word: str) -> str:
    fence, space = _fence(word, 1), " " * ("`" in word)
    return f"{fence}{space}{word}{space}{fence}"


def _fence(text: str, shortest: int) -> str:
    return "`" * max([shortest, *(len(run) + 1 for run in re.findall("`+", text))])
