"""How a tuning run is shown: each problem's winner, and what became of the other solutions."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from statistics import geometric_mean

from rich.console import Console

from compare.analysis.results import Analysis, CaseAnalysis, Summary
from compare.records import Json
from compare.render import csv_files
from compare.render.sweep_view import plain_table
from compare.render.terminal import say
from compare.render.text import duration, plus_minus, ratio
from compare.render.views import View
from compare.tuning.aiter_table import FILE as AITER_FILE
from compare.tuning.aiter_table import aiter_table, write_aiter_table
from compare.tuning.winners import solution_of, was_skipped, why_untuned, winner_of

_SEARCH_COLUMNS = ("backend", "sol_type", "sol_id", "status", "time_ms", "rel_error", "note", "finalist")
_MAX_NOTES = 8
_MAX_LISTED = 60


class TuningView(View):
    def summary_row(self, case: CaseAnalysis, summary: Summary) -> csv_files.Row:
        marks = {"arch": case.result.facts["arch"], "winner": int(summary is winner_of(case))}
        return super().summary_row(case, summary) | marks

    def write_files(self, analysis: Analysis, folder: Path) -> list[Path]:
        rows = (
            csv_files.case_cells(case) | trial | {"finalist": int(_is_finalist(case, trial))}
            for case in analysis.cases
            for trial in case.result.facts["trials"]
        )
        csv_files.write_csv(
            folder / "search.csv", [*csv_files.case_columns(analysis), *_SEARCH_COLUMNS], rows
        )
        write_aiter_table(analysis, folder)
        return []

    def findings(self, analysis: Analysis) -> list[str]:
        won = [(case, winner) for case in analysis.cases if (winner := winner_of(case))]
        tried = [trial for case in analysis.cases for trial in case.result.facts["trials"] if trial["sol_id"]]
        offered = sum(case.result.facts["solutions"] for case in analysis.cases)
        discarded = Counter(trial["status"] for trial in tried if trial["status"] != "ok")
        text = f"Problems tuned: {len(won):,} of {len(analysis.cases):,}."
        text += f" Solutions tried: {len(tried):,} of {offered:,}."
        if discarded:
            text += f" Discarded: {', '.join(f'{count:,} {status}' for status, count in discarded.items())}."
        sentences = [text]
        if gains := [gain for case, winner in won if (gain := _gain(case, winner))]:
            wins = Counter(solution_of(winner)[0] for _, winner in won).most_common()
            sentences.append(
                f"Wins: {', '.join(f'{name} {count:,}' for name, count in wins)}. "
                f"Geometric mean speed-up over each problem's baseline: {ratio(geometric_mean(gains))}."
            )
        if rows := aiter_table(analysis):
            sentences.append(
                f"Rows that aiter loads through AITER_CONFIG_FMOE: {len(rows):,}, in {AITER_FILE}."
            )
        return sentences

    def print(self, console: Console, analysis: Analysis) -> None:
        rows = [row for case in analysis.cases if (row := _winner_cells(case))]
        if rows:
            console.print()
            print_solutions(console, rows, ["time", "95%", "speed-up", "lead"])
        console.print()
        for note in _notes(analysis):
            say(console, note, "yellow")
        for sentence in self.findings(analysis):
            say(console, sentence)


def print_solutions(console: Console, rows: Sequence[Sequence[str]], figures: Sequence[str]) -> None:
    """A row starts with the case's name, sol_type and sol_id. The words that all names share go above the table."""
    names = [row[0].split() for row in rows]
    shared = [word for word in names[0] if all(word in name for name in names)]
    say(console, " ".join(shared), "bold")
    listed = [
        [" ".join(w for w in row[0].split() if w not in shared), *row[1:]] for row in rows[:_MAX_LISTED]
    ]
    table = plain_table(["problem", "sol_type", "sol_id", *figures], listed, 3)
    console.print(table)
    if len(rows) > _MAX_LISTED:
        say(console, f"and {len(rows) - _MAX_LISTED:,} more in the tuned file")


def _winner_cells(case: CaseAnalysis) -> list[str]:
    winner = winner_of(case)
    if winner is None or winner.time is None:
        return []
    gain = _gain(case, winner)
    figures = (
        duration(winner.time.value),
        plus_minus(winner.time),
        ratio(gain) if gain else "",
        _lead(case, winner),
    )
    return [case.result.case.name, *solution_of(winner), *figures]


def _is_finalist(case: CaseAnalysis, trial: Json) -> bool:
    return trial["status"] == "ok" and any(summary.backend == trial["backend"] for summary in case.summaries)


def _gain(case: CaseAnalysis, winner: Summary) -> float | None:
    baseline = case.summaries[0].time
    return baseline.value / winner.time.value if baseline and winner.time else None


def _lead(case: CaseAnalysis, winner: Summary) -> str:
    """How much longer the best of its rivals takes."""
    rivals = [summary.time.value for summary in case.summaries if summary.time and summary is not winner]
    return f"{min(rivals) / winner.time.value - 1:+.1%}" if rivals and winner.time else ""


def _notes(analysis: Analysis) -> list[str]:
    """Problems without a winner come first. Notes that differ only in their numbers are one line."""
    untuned, others = [], []
    for case in analysis.cases:
        name = case.result.case.name
        if (winner := winner_of(case)) is None:
            untuned.append((name, "skipped" if was_skipped(case) else "not tuned", why_untuned(case)))
            continue
        lost = [
            (t["backend"], t["status"], t["note"]) for t in case.result.facts["trials"] if t["status"] != "ok"
        ]
        lost += [(s.backend, s.measurement.status, s.notes[0]) for s in case.summaries if s.time is None]
        others += [(f"{backend} on {name}", status, note) for backend, status, note in lost]
        others += [(f"{winner.backend} on {name}", "note", note) for note in winner.notes]
    kinds: dict[tuple[str, str], list[str]] = {}
    for subject, word, reason in untuned + others:
        kinds.setdefault((word, re.sub(r"\b\d[\d.,e+-]*", "", reason)), []).append(f"{subject}: {reason}")
    lines = [
        f"{word}: {texts[0]}" + f" (and {len(texts) - 1:,} like it)" * (len(texts) > 1)
        for (word, _), texts in kinds.items()
    ]
    rest = len(lines) - _MAX_NOTES
    return lines[:_MAX_NOTES] + [f"{rest} more kinds are in search.csv and summary.csv"] * (rest > 0)
