"""Writes everything that is derived from a run's records."""

from pathlib import Path

from compare.analysis.results import Analysis, analyse
from compare.render import csv_files
from compare.render.kernel_diff import EXPANDED_COLUMNS, KERNEL_DIFF_COLUMNS, expanded_rows, kernel_diff_rows
from compare.render.report_page import write_report_page
from compare.render.summary_markdown import write_summary
from compare.render.views import view_of
from compare.store.run_folder import read_run


def write_outputs(folder: Path) -> Analysis:
    """Rebuild the tables, plots and pages of a run folder from run.json and results.jsonl alone."""
    analysis = analyse(read_run(folder))
    view = view_of(analysis)
    summaries = (view.summary_row(case, summary) for case in analysis.cases for summary in case.summaries)
    for name, columns, rows in (
        ("summary.csv", csv_files.SUMMARY_COLUMNS, summaries),
        ("diff.csv", csv_files.DIFF_COLUMNS, csv_files.diff_rows(analysis)),
        ("kernels.csv", csv_files.KERNEL_COLUMNS, csv_files.kernel_rows(analysis)),
        ("kernel_diff.csv", KERNEL_DIFF_COLUMNS, kernel_diff_rows(analysis)),
        ("kernel_diff_expanded.csv", EXPANDED_COLUMNS, expanded_rows(analysis)),
    ):
        csv_files.write_csv(folder / name, [*csv_files.case_columns(analysis), *columns], rows)
    plots = view.write_files(analysis, folder)
    findings = view.findings(analysis) if hasattr(view, "findings") else []
    write_report_page(analysis, plots, findings, folder / "report.html")
    write_summary(analysis, findings, folder / "summary.md")
    return analysis
