"""A sweep whose back ends choose among many kernels, shown with the one that each chose."""

from collections import Counter

from compare.analysis.results import Analysis, CaseAnalysis, Summary
from compare.render import csv_files
from compare.render.sweep_view import SweepView

_NAMED, _NAME_LENGTH = 3, 70


class KernelView(SweepView):
    has_scatter = False
    prints_findings = True

    def summary_row(self, case: CaseAnalysis, summary: Summary) -> csv_files.Row:
        return super().summary_row(case, summary) | {"kernel": kernel_of(summary)}

    def findings(self, analysis: Analysis) -> list[str]:
        sentences = []
        for side in zip(*(case.summaries for case in analysis.cases), strict=True):
            counts = Counter(kernel[:_NAME_LENGTH] for kernel in map(kernel_of, side) if kernel)
            named = [f"{kernel} ({count:,})" for kernel, count in counts.most_common(_NAMED)]
            others = [f"and {len(counts) - _NAMED:,} more"] * (len(counts) > _NAMED)
            if counts:
                sentences.append(f"{side[0].backend} ran {', '.join([*named, *others])}.")
        return sentences


def kernel_of(summary: Summary) -> str | None:
    """The longest in its trace. A side without one, as on a CPU, has told the operators that it ran."""
    if summary.kernels:
        return max(summary.kernels, key=lambda kernel: kernel.time_ms).name
    return str(summary.measurement.columns.get("operator") or "") or None
