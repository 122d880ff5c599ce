"""How a sweep of one op is shown: a few lines and plots, however many cases it has."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import median

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from compare.analysis.results import Analysis, CaseAnalysis, Comparison, Summary
from compare.analysis.sweeps import by_precision_and_candidate, floor_ms, floor_multiple, rates_of, tally
from compare.render import csv_files
from compare.render.report_content import kind_of_note, sides
from compare.render.terminal import say
from compare.render.text import duration, error_text, printable, ratio, significant
from compare.render.views import View

_MAX_LISTED_ROWS = 24
_MAX_NOTES = 6
_VERDICTS = ("faster", "slower", "same", "undecided")


class SweepView(View):
    has_scatter = True  # of a sweep that has three axes
    prints_findings = False  # at the end, where `print_group` has not said them

    def __init__(self, axes: Sequence[str] = (), variants: Sequence[str] = ()) -> None:
        self.axes = axes  # the case's columns for a heat map's rows, columns and panels; fewer will do
        self.variants = variants  # further columns, in which cases at one place may differ

    def summary_row(self, case: CaseAnalysis, summary: Summary) -> csv_files.Row:
        row, rates = super().summary_row(case, summary), rates_of(summary)
        share = rates.roofline_share if rates else None
        return row | {
            "note": "; ".join(filter(None, [str(row["note"]), rates.warning if rates else ""])),
            "tflops": rates.tflops if rates and rates.tflops else None,
            "gbps": rates.gbps if rates else None,
            "roofline_pct": None if share is None else 100 * share,
            "bound": rates.bound if rates else None,
            "floor_ms": floor_ms(summary),
            "floor_multiple": floor_multiple(summary),
        }

    def write_files(self, analysis: Analysis, folder: Path) -> list[Path]:
        from compare.render import sweep_plots  # matplotlib takes half a second to load

        plots: list[Path] = []
        labels = list(dict.fromkeys(comparison.candidate.backend for comparison in analysis.comparisons))
        for (precision, candidate), group in by_precision_and_candidate(analysis.comparisons).items():
            number = [f"candidate{labels.index(candidate) + 1}"] if len(labels) > 1 else []
            for variant, comparisons in self._by_variant(group).items():
                words = " ".join([precision, *variant])
                name = re.sub(r"[^\w.]+", "-", " ".join([words, *number]))
                title = f"{candidate} against {group[0].baseline.backend}, {words}{_where(analysis)}"
                plots += sweep_plots.write_heat_maps(
                    comparisons, self.axes, title, folder / f"speedup-{name}"
                )
                if self.has_scatter and len(self.axes) == 3:
                    path = folder / f"scatter-{name}.png"
                    plots.append(sweep_plots.write_scatter(comparisons, self.axes, title, path))
        for precision, summaries in _by_precision(analysis).items():
            title = f"Roofline, {precision}{_where(analysis)}"
            plots += sweep_plots.write_roofline(summaries, title, folder / f"roofline-{precision}.png")
        return plots

    def print(self, console: Console, analysis: Analysis) -> None:
        count = len(analysis.cases)
        console.print()
        say(console, f"{count:,} case{'s' * (count != 1)}{_where(analysis)}", "bold")
        if sum(len(case.summaries) for case in analysis.cases) <= _MAX_LISTED_ROWS:
            console.print(_case_table(analysis))
        else:
            console.print(_side_table(analysis))
        for note in _notes(analysis):
            say(console, f"note: {note}", "yellow")
        for (precision, _), comparisons in by_precision_and_candidate(analysis.comparisons).items():
            console.print()
            for line in tally_lines(precision, comparisons):
                say(console, line)
            self.print_group(console, analysis, comparisons)
        if self.prints_findings:
            console.print()
            for sentence in self.findings(analysis):
                say(console, sentence)

    def print_group(self, console: Console, analysis: Analysis, comparisons: list[Comparison]) -> None:
        """What a kind of op adds about one candidate in one precision."""

    def _by_variant(self, comparisons: list[Comparison]) -> dict[tuple[str, ...], list[Comparison]]:
        """Parted only by the columns that keep two cases from falling into one cell."""

        def cells(columns: Sequence[str]) -> int:
            return len(
                {
                    tuple(c.result.case.columns.get(name) for name in (*self.axes, *columns))
                    for c in comparisons
                }
            )

        needed = list(self.variants)
        for column in self.variants:
            if cells(others := [name for name in needed if name != column]) == cells(needed):
                needed = others
        groups: dict[tuple[str, ...], list[Comparison]] = {}
        for comparison in comparisons:
            variant = tuple(f"{name}={comparison.result.case.columns.get(name)}" for name in needed)
            groups.setdefault(variant, []).append(comparison)
        return groups


def tally_lines(precision: str, comparisons: Sequence[Comparison]) -> list[str]:
    counted, first = tally(comparisons), comparisons[0]
    counts = [f"{counted.verdicts[verdict]:,} {verdict}" for verdict in _VERDICTS]
    counts += [f"{count:,} {status}" for status, count in counted.verdicts.items() if status not in _VERDICTS]
    lines = [
        f"{first.candidate.backend} against {first.baseline.backend} in {precision}: {', '.join(counts)}."
    ]
    if counted.total_speedup and len(counted.speedups) > 1:
        (worst, worst_case), (best, best_case) = counted.speedups[0], counted.speedups[-1]
        lines += [
            f"Speed-up: geometric mean {ratio(counted.geometric_mean)} over {len(counted.speedups):,} cases, "
            f"{ratio(counted.total_speedup)} in their summed time.",
            f"Best {ratio(best)} ({best_case}); worst {ratio(worst)} ({worst_case}).",
        ]
    return lines


def plain_table(headings: Sequence[str], rows: Sequence[Sequence[str]], text_columns: int = 1) -> Table:
    """The first `text_columns` hold names, the rest numbers. A column with nothing in it is left out."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    filled = [position for position in range(len(headings)) if any(row[position] for row in rows)]
    for position in filled:
        heading, is_text = headings[position], position < text_columns
        table.add_column(
            Text(printable(heading)),
            justify="left" if is_text else "right",
            overflow="fold",
            no_wrap=not is_text,
        )
    for row in rows:
        table.add_row(*(Text(printable(row[position])) for position in filled))
    return table


def _case_table(analysis: Analysis) -> Table:
    rows = []
    for case in analysis.cases:
        name = case.result.case.name.removeprefix(case.result.case.kind + " ")
        for summary, comparison, verdict in sides(case):
            time = duration(summary.shown_time.value) if summary.shown_time else ""
            speedup = ratio(comparison.speedup.value) if comparison and comparison.speedup else ""
            rows.append(
                ["" if comparison else name, summary.backend, time, *_rate_cells([summary]), speedup, verdict]
            )
    return plain_table(
        ["case", "back end", "time", "TFLOP/s", "GB/s", "roofline", "speed-up", "verdict"], rows, 2
    )


def _side_table(analysis: Analysis) -> Table:
    rows = []
    for precision, summaries in _by_precision(analysis).items():
        for backend in dict.fromkeys(summary.backend for summary in summaries):
            ran = [summary for summary in summaries if summary.backend == backend and summary.time]
            errors = [error for summary in ran if (error := summary.measurement.rel_error) is not None]
            worst = error_text(max(errors)) if errors else ran[0].measurement.checked if ran else ""
            rows.append([precision, backend, f"{len(ran):,}", *_rate_cells(ran), worst])
    return plain_table(
        ["", "back end", "timed", "peak TFLOP/s", "peak GB/s", "median roofline", "worst error"], rows, 2
    )


def _rate_cells(summaries: Sequence[Summary]) -> list[str]:
    every = [rates for summary in summaries if (rates := rates_of(summary))]
    if not every:
        return ["", "", ""]
    shares = [rates.roofline_share for rates in every if rates.roofline_share is not None]
    peaks = max(rates.tflops for rates in every), max(rates.gbps for rates in every)
    return [*(significant(peak) if peak else "" for peak in peaks), f"{median(shares):.0%}" if shares else ""]


def _notes(analysis: Analysis) -> list[str]:
    """Notes that differ only in their numbers are one line, with the first as the example. Failures come first."""
    counts: Counter[tuple[bool, str, str]] = Counter()
    examples: dict[tuple[bool, str, str], str] = {}
    for case in analysis.cases:
        for backend, status, note in _notes_of(case):
            key = status in ("ok", "skipped"), backend, kind_of_note(note)
            counts[key] += 1
            marked = "" if status == "ok" else f" ({status})"
            examples.setdefault(key, f"{case.result.case.name}{marked}: {note}")
    ordered, lines = sorted(counts, key=lambda key: (key[0], -counts[key])), []
    for key in ordered[:_MAX_NOTES]:
        several = f"{counts[key]:,} cases such as " if counts[key] > 1 else ""
        lines.append(", ".join(filter(None, [key[1], f"on {several}{examples[key]}"])))
    rest = len(ordered) - _MAX_NOTES
    return lines + [f"{rest} more kinds are in summary.csv"] * (rest > 0)


def _notes_of(case: CaseAnalysis) -> Iterator[tuple[str, str, str]]:
    """Each note with its back end and status. The case's own have no back end."""
    yield from (("", "ok", note) for note in case.result.notes)
    for summary in case.summaries:
        rates = rates_of(summary)
        for note in filter(None, [*summary.notes, rates.warning if rates else ""]):
            yield summary.backend, summary.measurement.status, note


def _by_precision(analysis: Analysis) -> dict[str, list[Summary]]:
    groups: dict[str, list[Summary]] = {}
    for case in analysis.cases:
        groups.setdefault(str(case.result.case.columns.get("precision", "")), []).extend(case.summaries)
    return groups


def _where(analysis: Analysis) -> str:
    return next((f" on {case.result.device}" for case in analysis.cases if case.result.device), "")
