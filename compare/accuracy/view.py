"""How the findings of `compare accuracy` are shown."""

import math
from pathlib import Path

from rich.console import Console

from compare.accuracy.findings import FACT, NodeRow, sentences
from compare.analysis.results import Analysis
from compare.render.csv_files import write_csv
from compare.render.terminal import say
from compare.render.text import error_text, signed_duration
from compare.render.trade_off import Point, print_table, write_plot
from compare.render.views import PageTable, View

FILE = "accuracy.csv"
_COLUMNS = ("node", "op", "error_alone", "saved_ms", "keep_float", "group_size", "cause", "module")
_PRINTED_NODES = 12


class AccuracyView(View):
    def write_files(self, analysis: Analysis, folder: Path) -> list[Path]:
        rows = [
            {**row, "error_alone": _error(row), "keep_float": "yes" if row["keep_float"] else "no"}
            for row in _nodes(analysis)
        ]
        write_csv(folder / FILE, _COLUMNS, rows)  # type: ignore[arg-type]
        kinds = "kept in float", "lowered", "lowered; its group's error"
        points = [
            Point(
                row["node"],
                row["saved_ms"],
                error,
                kinds[0 if row["keep_float"] else 1 + (row["group_size"] > 1)],
            )
            for row in _nodes(analysis)
            if (error := row["error_alone"]) is not None
        ]
        title = f"Each node of {analysis.cases[0].result.case.name}, lowered alone"
        own = write_plot(points, kinds, title, "time saved, in ms", folder / "accuracy.png")
        return [*own, *super().write_files(analysis, folder)]

    def findings(self, analysis: Analysis) -> list[str]:
        return sentences(analysis.cases[0])

    def page_tables(self, analysis: Analysis) -> list[PageTable]:
        headings = [
            ("Node", False),
            ("Error alone", True),
            ("Saves", True),
            ("In float", False),
            ("Op", False),
        ]
        rows = [
            [
                (None, row["node"]),
                (min(_error(row), 1e300), _error_text(row)),
                (row["saved_ms"], signed_duration(row["saved_ms"]).removeprefix("+")),
                (None, "yes" if row["keep_float"] else "no"),
                (None, " in ".join(filter(None, (row["op"], row["module"])))),
                (None, row["cause"]),
            ]
            for row in _nodes(analysis)
        ]
        return (
            [PageTable("Nodes, the most harmful first", [*headings, ("Cause", False)], rows)] if rows else []
        )

    def print(self, console: Console, analysis: Analysis) -> None:
        if not (tables := self.page_tables(analysis)):
            super().print(console, analysis)
        for table in tables:
            print_table(console, table, _PRINTED_NODES, FILE)
        for sentence in self.findings(analysis):
            say(console, sentence)


def _nodes(analysis: Analysis) -> list[NodeRow]:
    return analysis.cases[0].result.facts[FACT]["nodes"]


def _error(row: NodeRow) -> float:
    return math.inf if row["error_alone"] is None else row["error_alone"]


def _error_text(row: NodeRow) -> str:
    text = "lost" if row["error_alone"] is None else error_text(row["error_alone"])
    return text + f" for {row['group_size']:,}" * (row["group_size"] > 1)
