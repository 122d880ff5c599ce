"""The tables of every run, for its CSV files and for the Python API."""

from collections.abc import Iterable

from compare.analysis.results import Analysis
from compare.render import csv_files
from compare.render.kernel_diff import EXPANDED_COLUMNS, KERNEL_DIFF_COLUMNS, expanded_rows, kernel_diff_rows
from compare.render.views import View


def run_tables(analysis: Analysis, view: View) -> dict[str, tuple[list[str], Iterable[csv_files.Row]]]:
    """Name -> the columns that it always has, and its rows, which can be read once."""
    of_cases = csv_files.case_columns(analysis)
    summaries = (view.summary_row(case, summary) for case in analysis.cases for summary in case.summaries)
    return {
        "summary": ([*of_cases, *csv_files.SUMMARY_COLUMNS], summaries),
        "diff": ([*of_cases, *csv_files.DIFF_COLUMNS], csv_files.diff_rows(analysis)),
        "metrics": (["case", *csv_files.METRIC_COLUMNS], csv_files.metric_rows(analysis)),
        "kernels": ([*of_cases, *csv_files.KERNEL_COLUMNS], csv_files.kernel_rows(analysis)),
        "kernel_diff": ([*of_cases, *KERNEL_DIFF_COLUMNS], kernel_diff_rows(analysis)),
        "kernel_diff_expanded": ([*of_cases, *EXPANDED_COLUMNS], expanded_rows(analysis)),
    }
