"""Metrics as people read them."""

from compare.analysis.metrics import Metric
from compare.analysis.results import Comparison
from compare.render.text import ratio, significant


def amount(metric: Metric, value: float) -> str:
    return f"{significant(value)} {metric.unit}"


def metric_changes(comparison: Comparison) -> str:
    """Those that differ, in one line; empty if none does."""
    changes = [
        f"{diff.metric.title} {' to '.join(amount(diff.metric, value) for value in diff.values)} "
        f"({ratio(diff.ratio().value)}, {diff.verdict})"
        for diff in comparison.metrics
        if diff.verdict in ("better", "worse")
    ]
    return f"Beside time, for {comparison.candidate.backend}: {'; '.join(changes)}." if changes else ""
