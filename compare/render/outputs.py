"""Writes everything that is derived from a run's records."""

from pathlib import Path

from compare.analysis.results import Analysis, analyse
from compare.render.csv_files import write_csv
from compare.render.report_page import write_report_page
from compare.render.summary_markdown import write_summary
from compare.render.tables import run_tables
from compare.render.views import view_of
from compare.store.run_folder import read_run


def write_outputs(folder: Path) -> Analysis:
    """Rebuild the tables, plots and pages of a run folder from run.json and results.jsonl alone."""
    analysis = analyse(read_run(folder))
    view = view_of(analysis)
    for name, (columns, rows) in run_tables(analysis).items():
        write_csv(folder / f"{name}.csv", columns, rows)
    plots = view.write_files(analysis, folder)
    findings = view.findings(analysis)
    write_report_page(analysis, plots, findings, folder / "report.html")
    write_summary(analysis, findings, folder / "summary.md")
    return analysis
