"""A finding in words. The terminal, the dashboard and the exports all tell it from here."""

from dataclasses import dataclass

from rich.console import Console

from compare.analysis.quantities import TIME, Quantity
from compare.history.database import History
from compare.history.detection.causes import Causes, Difference, KernelMove, find_causes
from compare.history.detection.findings import Finding
from compare.history.records import RunRecord
from compare.render.terminal import say
from compare.render.text import duration, error_text, significant

_KERNELS_IN_TEXT = 5
_BROKEN = {
    "failed": "fails", "timeout": "times out", "wrong": "gives wrong output", "skipped": "is skipped",
    "missing": "is missing from its suite's runs",
}  # fmt: skip


@dataclass
class Explanation:
    finding: Finding
    causes: Causes

    @property
    def days(self) -> list[str]:
        """That of its first run, or the two between which that lies."""
        finding = self.finding
        return list(
            dict.fromkeys(finding.series.runs[at].date[:10] for at in (finding.earliest, finding.shown))
        )

    @property
    def size(self) -> str:
        change, quantity = self.finding.change, self.finding.quantity
        if change is None:
            return self.finding.series.statuses[-1]
        before, after = map(quantity.value, (change.before, change.after))
        return amount(quantity, after) if quantity.exact else f"{100 * (after / before - 1):+.1f}%"

    @property
    def state(self) -> str:
        finding = self.finding
        return "acknowledged" if finding.acknowledged else "undone" if finding.undone else finding.status

    @property
    def headline(self) -> str:
        finding, change = self.finding, self.finding.change
        if change is None:
            what = _BROKEN.get(self.size, "has no time")
            return (
                f"{what}, and has never worked"
                if finding.last_good is None
                else f"used to run and now {what}"
            )
        what = "" if finding.quantity is TIME else f"{finding.quantity.title} "
        moved = f"{what}{'drifted ' if change.kind == 'drift' else ''}{finding.direction}, {_levels(finding)}"
        if finding.quantity.exact or not finding.quantity.lower_is_better:
            return moved
        return f"{moved}: {self.size} (95% interval {change.low_pct:+.1f}% to {change.high_pct:+.1f}%)"

    @property
    def lead(self) -> str:
        """The likeliest causes, in a few words."""
        causes = self.causes
        parts = ["may be the machine" if self.finding.moved_with else "", causes.failure[:160]]
        parts += [f"{move.name[:80]} {move.how}" for move in (causes.kernels or [])[:1]]
        parts.append(", ".join(difference.name for difference in (causes.differences or [])[:4]))
        if self.finding.change and self.finding.change.kind == "drift":
            parts.append(f"a drift over {self.finding.settled - self.finding.first + 1} runs")
        return "; ".join(filter(None, parts))

    @property
    def context(self) -> list[str]:
        finding, change, runs = self.finding, self.finding.change, self.finding.series.runs
        before, first = (
            ("Last run before", f"First {finding.direction} run")
            if finding.is_better
            else ("Last good run", "First bad run")
        )
        earliest, shown = (run_text(runs[at]) for at in (finding.earliest, finding.shown))
        if change and change.kind == "drift":  # it begins inside the noise, so no one run can be named
            lines = [
                f"{before}: {_run_and_folder(runs[finding.surely_good])}",
                f"{first}: between {earliest} and {shown}" if earliest != shown else f"{first}: {shown}",
                f"At the new level by: {run_text(runs[finding.settled])}. A drift's ends are approximate.",
            ]
        else:
            lines = (
                [] if finding.last_good is None else [f"{before}: {_run_and_folder(runs[finding.last_good])}"]
            )
            lines.append(f"{first}: {_run_and_folder(runs[finding.first])}")
            if finding.earliest < finding.shown:
                lines.append(f"Noise blurs the step: it may be as early as {earliest} or as late as {shown}.")
        if taken := finding.series.measurements.get(finding.quantity.name, {}).get(finding.first):
            values = ", ".join(amount(finding.quantity, value) for value in taken)
            lines.append(f"That run was measured {len(taken)} times: {values}.")
        if finding.along:
            lines.append(
                f"With it: {'; '.join(f'{each.quantity.title} {_levels(each)}' for each in finding.along)}."
            )
        if finding.outgrown and finding.alert:
            was = "acknowledged" if finding.alert.acknowledged else "announced"
            lines.append(f"It has {'grown' if change else 'changed'} since it was {was}.")
        if self.causes.failure:
            lines.append(f"Reason: {self.causes.failure}")
        if finding.moved_with:
            lines.append(
                f"The machine, or something else that they share, may be the cause: "
                f"{finding.moved_with} other series moved with it."
            )
        if finding.alert and finding.alert.note:
            lines.append(f"Note: {finding.alert.note}")
        return lines

    @property
    def ruled_out(self) -> list[str]:
        return [
            *(["No kernel's time moved beyond its noise."] if self.causes.kernels == [] else []),
            *(["No version, switch or model hash differed."] if self.causes.differences == [] else []),
        ]

    @property
    def lines(self) -> list[str]:
        """All but the headline, as plain text."""
        kernels = self.causes.kernels or []
        left_out = len(kernels) - _KERNELS_IN_TEXT
        return [
            *self.context,
            *map(_kernel_text, kernels[:_KERNELS_IN_TEXT]),
            *([f"{left_out} smaller kernel moves are on the dashboard."] if left_out > 0 else []),
            *map(_difference_text, self.causes.differences or []),
            *self.ruled_out,
        ]


def explain(finding: Finding, history: History) -> Explanation:
    return Explanation(finding, find_causes(finding, history))


def print_explanation(console: Console, explanation: Explanation, prefix: str = "") -> None:
    finding = explanation.finding
    style = "bold red" if finding.needs_attention else "bold green" if finding.is_better else "bold"
    say(
        console,
        f"{prefix}{finding.series.name}: {explanation.headline} [{explanation.state}, id {finding.id}]",
        style,
    )
    for line in explanation.lines:
        say(console, f"  {line}")
    console.print()


def amount(quantity: Quantity, value: float) -> str:
    if quantity.unit == "ms":
        return duration(value)
    if quantity.unit == "%":
        return f"{round(value, 2) + 0:g}%"
    return f"{significant(value)} {quantity.unit}" if quantity.unit else error_text(value)


def _levels(finding: Finding) -> str:
    quantity, change = finding.quantity, finding.change
    assert change
    return " to ".join(amount(quantity, quantity.value(cost)) for cost in (change.before, change.after))


def run_text(run: RunRecord) -> str:
    tags = ", ".join(filter(None, [run.label, run.commit and f"commit {run.commit}"]))
    return run.date.replace("T", " ").removesuffix("Z") + (f" ({tags})" if tags else "")


def calls_text(move: KernelMove) -> str:
    counts = (f"{calls:.4g}" for calls in (move.before_calls, move.after_calls) if calls is not None)
    return " to ".join(dict.fromkeys(counts))


def _run_and_folder(run: RunRecord) -> str:
    return run_text(run) + (f", in {run.folder}" if run.folder else "")


def _kernel_text(move: KernelMove) -> str:
    name = move.name + (f" (at {', '.join(move.nodes)})" if move.nodes else "")
    if move.before_ms is None or move.after_ms is None:
        return f"Kernel {name} {move.how}: {duration(abs(move.diff_ms))}"
    calls = f", {calls} calls" if " to " in (calls := calls_text(move)) else ""
    return f"Kernel {name} is {move.how}: {duration(move.before_ms)} to {duration(move.after_ms)}{calls}"


def _difference_text(difference: Difference) -> str:
    shown = 12 if difference.name == "model_hash" else None
    before, after = ((value or "not set")[:shown] for value in (difference.before, difference.after))
    return f"{difference.name} differed: {before}, then {after}"
