"""Results on the terminal. Everything from outside is printed as Text, never as markup."""

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from compare.analysis.groups import GroupDiff
from compare.analysis.results import CaseAnalysis, Comparison, Summary, samples_per_s, tokens_per_s
from compare.render.check_text import check_lines, output_error
from compare.render.kernel_diff import KERNELS_SHOWN, kernels_only_in, top_groups
from compare.render.metric_text import metric_changes
from compare.render.report_content import notes, sides
from compare.render.sentences import conclusion
from compare.render.text import (
    duration,
    plus_minus,
    printable,
    ratio,
    signed_duration,
    significant,
)

_STYLES = {
    "faster": "green",
    "slower": "red",
    "wrong": "bold red",
    "failed": "bold red",
    "timeout": "bold red",
}
_KERNELS_NAMED = 8
_LONGEST_NAME = 100


def new_console(stderr: bool = False) -> Console:
    console = Console(stderr=stderr, highlight=False, markup=False, emoji=False)
    if not console.is_terminal:
        console.width = 200  # a log has no edge to fold a table at
    return console


def say(console: Console, text: str, style: str = "") -> None:
    """One line, left for the terminal to wrap, so that it can be searched for and copied whole."""
    console.print(Text(printable(text), style), soft_wrap=True)


def print_case(
    console: Console, case: CaseAnalysis, budget_s: float | None, kernel_count: int = KERNELS_SHOWN
) -> None:
    result = case.result
    console.print()
    say(console, result.case.name + (f" on {result.device}" if result.device else ""), "bold")
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    table.add_column("back end", overflow="fold")
    phase = result.case.columns.get("phase")
    rate_of, rate_name = (tokens_per_s, "tokens/s") if phase else (samples_per_s, "samples/s")
    rates = [rate_of(result.case, summary) for summary in case.summaries]
    time_name = "first token" if phase == "prefill" else "time"
    for heading in (time_name, "95%", *[rate_name] * any(rates), "GEMM", "error", "speed-up"):
        table.add_column(heading, justify="right", no_wrap=True)
    table.add_column("verdict", no_wrap=True)
    for side, rate in zip(sides(case), rates, strict=True):
        cells = _cells(*side)
        table.add_row(*cells[:3], *[significant(rate) if rate else ""] * any(rates), *cells[3:])
    console.print(table)
    for line in check_lines(case):
        say(console, f"check: {line}", "dim")
    for note in notes(case):
        say(console, f"note: {note}", "yellow")
    for comparison in case.comparisons:
        console.print()
        _print_groups(console, comparison, kernel_count)
        if result.design == "independent":
            _print_unshared_kernels(console, comparison)
        if changes := metric_changes(comparison):
            say(console, changes)
        say(console, conclusion(comparison, budget_s))


def _print_groups(console: Console, comparison: Comparison, count: int) -> None:
    """Two lines for each, as a table would leave a group's name no room in 80 columns."""
    groups = top_groups(comparison, count)
    if not groups:
        return
    say(console, f"Largest changes from {comparison.baseline.backend} to {comparison.candidate.backend}:")
    for group in groups:
        change = signed_duration(group.diff_ms)
        width = "" if group.half_width_ms is None else f" ±{duration(group.half_width_ms)}"
        verdict = (group.verdict, _STYLES.get(group.verdict, ""))
        console.print(Text.assemble((f"{change:>11}  ", "bold"), _shortened(group.group)), soft_wrap=True)
        console.print(
            Text.assemble(" " * 13, verdict, (f"{width}: {_before_and_after(group)}", "dim")), soft_wrap=True
        )
    console.print()


def _before_and_after(group: GroupDiff) -> str:
    before = duration(group.baseline_ms) if group.baseline_kernels else "no kernel"
    after = duration(group.candidate_ms) if group.candidate_kernels else "no kernel"
    rates = group.baseline_tflops, group.candidate_tflops
    if rates[0] and rates[1]:
        return f"{before} to {after}, {significant(rates[0])} to {significant(rates[1])} TFLOP/s"
    return f"{before} to {after}"


def _print_unshared_kernels(console: Console, comparison: Comparison) -> None:
    pair = comparison.baseline, comparison.candidate
    for side, other in (pair, pair[::-1]):
        if names := kernels_only_in(side, other):
            rest = len(names) - _KERNELS_NAMED
            more = f", and {rest} more in kernel_diff.csv" if rest > 0 else ""
            say(
                console, f"Only in {side.backend}: {', '.join(map(_shortened, names[:_KERNELS_NAMED]))}{more}"
            )


def _shortened(name: str) -> str:
    """A C++ template's name can fill a screen."""
    return printable(name if len(name) <= _LONGEST_NAME else name[: _LONGEST_NAME - 3] + "...")


def _cells(summary: Summary, comparison: Comparison | None, verdict: str) -> list[Text]:
    time, gemm_ms = summary.shown_time, summary.gemm_ms
    return [
        Text(printable(summary.backend)),
        Text(duration(time.value) if time else ""),
        Text(plus_minus(time) if time else "", "dim"),
        Text("" if gemm_ms is None else duration(gemm_ms)),
        Text(output_error(summary)),
        Text(ratio(comparison.speedup.value) if comparison and comparison.speedup else ""),
        Text(verdict, _STYLES.get(verdict, "")),
    ]
