"""kernel_diff.csv: where each difference comes from."""

from collections.abc import Iterator

from compare.analysis.results import Analysis
from compare.render.csv_files import Row, case_cells

KERNEL_DIFF_COLUMNS = (
    "candidate", "group", "category", "baseline_ms", "candidate_ms", "diff_ms", "diff_low_ms", "diff_high_ms",
    "verdict",
)  # fmt: skip


def kernel_diff_rows(analysis: Analysis) -> Iterator[Row]:
    for case in analysis.cases:
        for comparison in case.comparisons:
            for group in comparison.groups:
                width = group.half_width_ms
                yield {
                    **case_cells(case),
                    "candidate": comparison.candidate.backend,
                    "group": group.group,
                    "category": group.category,
                    "baseline_ms": group.baseline_ms,
                    "candidate_ms": group.candidate_ms,
                    "diff_ms": group.diff_ms,
                    "diff_low_ms": None if width is None else group.diff_ms - width,
                    "diff_high_ms": None if width is None else group.diff_ms + width,
                    "verdict": group.verdict,
                }
