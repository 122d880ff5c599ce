"""Writes everything that is derived from a run's records, with the view of its kind."""

from pathlib import Path

from compare.accuracy.view import AccuracyView
from compare.analysis.results import Analysis, analyse
from compare.choose.view import ChoiceView
from compare.diff.view import LogView
from compare.ops.registry import OPS, workload_of
from compare.records import VIEW_FACT
from compare.render.csv_files import write_csv
from compare.render.report_page import write_report_page
from compare.render.summary_markdown import write_summary
from compare.render.tables import run_tables
from compare.render.views import View
from compare.store.run_folder import read_run
from compare.tuning.view import TuningView

_VIEWS: dict[str, type[View]] = {
    "log": LogView,
    "tune": TuningView,
    "accuracy": AccuracyView,
    "choice": ChoiceView,
}


def view_of(analysis: Analysis) -> View:
    kind = next((case.result.facts.get(VIEW_FACT, case.result.case.kind) for case in analysis.cases), "")
    return workload_of(kind).view() if kind in OPS else _VIEWS.get(kind, View)()


def write_outputs(folder: Path) -> Analysis:
    """Rebuild the tables, plots and pages of a run folder from run.json and results.jsonl alone."""
    analysis = analyse(read_run(folder))
    view = view_of(analysis)
    for name, (columns, rows) in run_tables(analysis, view).items():
        write_csv(folder / f"{name}.csv", columns, rows)
    plots = view.write_files(analysis, folder)
    findings = view.findings(analysis)
    write_report_page(analysis, plots, findings, view.page_tables(analysis), folder / "report.html")
    write_summary(analysis, findings, folder / "summary.md")
    return analysis
