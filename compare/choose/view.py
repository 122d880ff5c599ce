"""What `compare choose` keeps among its case's facts, and how that is shown: one table and one sentence."""

import math
from pathlib import Path
from typing import TypedDict

from rich.console import Console

from compare.analysis.results import Analysis, CaseAnalysis
from compare.choose.trials import Trial
from compare.records import Json
from compare.render.csv_files import write_csv
from compare.render.sentences import speed_text
from compare.render.terminal import say
from compare.render.text import duration, error_text, ratio, shortened
from compare.render.trade_off import Point, print_table, write_plot
from compare.render.views import PageTable, View

FACT, FILE = "choice", "choices.csv"
_COLUMNS = (
    "spec",
    "status",
    "time_ms",
    "rel_error",
    "agreement_pct",
    "peak_memory_mb",
    "chosen",
    "why",
    "stage",
)
_STAGES = ("final", "playoff", "trial")
_PRINTED_ROWS = 20
_LONGEST_SPEC = 160


class Choice(TypedDict):
    trials: list[Json]  # the fields of each configuration's latest Trial
    chosen: str | None
    level_with: str | None
    limits: str
    max_error: float | None
    was_short_of_time: bool
    held_out: str
    shipped: str  # what became of ship/


class ChoiceView(View):
    def write_files(self, analysis: Analysis, folder: Path) -> list[Path]:
        choice, ranked = _choice(analysis.cases[0]), _ranked(analysis.cases[0])
        rows = [
            {name: getattr(trial, name, None) for name in _COLUMNS}
            | {
                "time_ms": _time_ms(trial),
                "chosen": "yes" if trial.spec == choice["chosen"] else "no",
                "why": why,
            }
            for trial, why in ranked
        ]
        write_csv(folder / FILE, _COLUMNS, rows)
        kinds = "chosen", "meets the limits", "does not"
        points = [
            Point(t.spec, 1e3 / t.pace, t.rel_error, kinds[(t.spec != choice["chosen"]) + bool(t.objection)])
            for t, _ in ranked
            if _time_ms(t) and t.rel_error is not None
        ]
        title = f"What was tried on {analysis.cases[0].result.case.name}"
        own = write_plot(points, kinds, title, "calls a second", folder / "choices.png", choice["max_error"])
        return [*own, *super().write_files(analysis, folder)]

    def findings(self, analysis: Analysis) -> list[str]:
        return [sentence(analysis.cases[0])]

    def page_tables(self, analysis: Analysis) -> list[PageTable]:
        numbers = [(heading, True) for heading in ("Time", "Error", "Agreement", "Memory")]
        forms = duration, error_text, "{:.4g}%".format, "{:,.0f} MB".format
        rows = []
        for trial, why in _ranked(analysis.cases[0]):
            figures = _time_ms(trial), trial.rel_error, trial.agreement_pct, trial.peak_memory_mb
            cells = [(x, "" if x is None else form(x)) for x, form in zip(figures, forms, strict=True)]
            rows.append([(None, shortened(trial.spec, _LONGEST_SPEC)), *cells, (None, why)])
        return [
            PageTable(
                "What was tried, the best first", [("Configuration", False), *numbers, ("Why", False)], rows
            )
        ]

    def print(self, console: Console, analysis: Analysis) -> None:
        print_table(console, self.page_tables(analysis)[0], _PRINTED_ROWS, FILE)
        say(console, sentence(analysis.cases[0]), "bold")


def sentence(case: CaseAnalysis) -> str:
    choice, (first, _) = _choice(case), _ranked(case)[0]
    name = shortened(first.spec, _LONGEST_SPEC)
    hurried = " --time-limit left some configurations untried." * choice["was_short_of_time"]
    if choice["chosen"] is None:
        return f"Nothing meets {choice['limits']}. The closest is {name}: {first.objection or 'unconfirmed'}.{hurried}"
    parts = [f"Ship {name}: it takes {duration(first.pace)}"]
    if comparison := next(
        (c for c in case.comparisons if c.candidate.backend == first.spec and c.speedup), None
    ):
        parts.append(f"is {speed_text(comparison).replace(': ', ' at ', 1)}")
    figures = f"error {error_text(first.rel_error or 0)}"
    figures += f", agreement {first.agreement_pct:.4g}%" if first.agreement_pct is not None else ""
    parts.append(f"and meets {choice['limits']} on {choice['held_out'] or 'held-out inputs'}, with {figures}")
    tie = ""
    if rival := choice["level_with"]:
        tie = f" It cannot be told from {shortened(rival, _LONGEST_SPEC)}, and is at least as simple."
    if doubt := next((comparison.doubt for comparison in case.comparisons if comparison.doubt), ""):
        tie += f" In the final, {doubt}, so a faster one may have been missed."
    return f"{', '.join(parts)}.{tie}{hurried} {choice['shipped']}".strip()


def _choice(case: CaseAnalysis) -> Choice:
    return case.result.facts[FACT]


def _time_ms(trial: Trial) -> float | None:
    """A wrong side never shows one."""
    return trial.time_ms if trial.status == "ok" else None


def _ranked(case: CaseAnalysis) -> list[tuple[Trial, str]]:
    """With the reason for each one's place. Those that miss the limits follow, the nearest first."""
    choice = _choice(case)

    def rank(trial: Trial) -> tuple[bool, float, float, float]:
        miss = (trial.excess or math.inf) if trial.objection else 0
        error = math.inf if trial.rel_error is None else trial.rel_error  # parts those that are wrong
        return trial.spec != choice["chosen"], miss, error if miss else _STAGES.index(trial.stage), trial.pace

    trials = sorted((Trial(**stored) for stored in choice["trials"]), key=rank)

    def why(trial: Trial) -> str:
        if trial.objection or trial is trials[0]:
            return trial.objection or "chosen"
        if trial.spec == choice["level_with"]:
            return "cannot be told from the chosen one, and is no simpler"
        return f"{ratio(trial.pace / trials[0].pace)} the time, in the {trial.stage}"

    return [(trial, why(trial)) for trial in trials]
