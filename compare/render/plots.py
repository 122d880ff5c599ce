"""The two plots of a run with few cases: latency with intervals, and kernel time by category."""

from collections.abc import Sequence
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from compare.analysis.results import CaseAnalysis
from compare.records import CATEGORIES
from compare.render.figures import BASELINE_COLOUR, CATEGORY_COLOURS, VERDICT_COLOURS, figure, label
from compare.render.text import duration, ratio, time_unit

CASES_PER_FILE = 12
_WIDTH = 8.0


def write_case_plots(cases: Sequence[CaseAnalysis], folder: Path) -> list[Path]:
    written = []
    timed = [case for case in cases if any(summary.time for summary in case.summaries)]
    profiled = [case for case in cases if any(summary.kernels for summary in case.summaries)]
    for stem, draw, shown in (("latency", _draw_latency, timed), ("categories", _draw_categories, profiled)):
        for page, start in enumerate(range(0, len(shown), CASES_PER_FILE), 1):
            path = folder / (f"{stem}.png" if page == 1 else f"{stem}-{page}.png")
            on_page = shown[start : start + CASES_PER_FILE]
            with figure(path, _WIDTH, 0.7 + sum(map(_panel_height, on_page))) as drawing:
                draw(drawing, on_page)
            written.append(path)
    return written


def _draw_latency(drawing: Figure, cases: Sequence[CaseAnalysis]) -> None:
    for axes, case in zip(_panels(drawing, cases), cases, strict=True):
        # An interval from very few rounds can be vast; the axis follows the times.
        longest_ms = max(
            min(s.time.high or 0, 1.5 * s.time.value) or s.time.value for s in case.summaries if s.time
        )
        unit, per_ms = time_unit(longest_ms)
        for row, (summary, comparison) in enumerate(
            zip(case.summaries, [None, *case.comparisons], strict=True)
        ):
            time = summary.time
            if time is None:
                _mark_absent(axes, row, summary.measurement.status, "no total time")
                continue
            colour = (
                VERDICT_COLOURS.get(comparison.verdict, BASELINE_COLOUR) if comparison else BASELINE_COLOUR
            )
            axes.barh(row, time.value * per_ms, height=0.6, color=colour)
            end_ms = min(time.high or time.value, longest_ms)
            if time.low is not None:
                axes.plot([time.low * per_ms, end_ms * per_ms], [row, row], "|-", color="black", linewidth=1)
            text = duration(time.value) + ("" if comparison else "  baseline")
            if comparison and comparison.speedup:
                text += f"  {ratio(comparison.speedup.value)}, {comparison.verdict}"
            _write_after_bar(axes, end_ms * per_ms, row, text)
        axes.set_xlim(0, 1.45 * longest_ms * per_ms)
        axes.set_xlabel(f"time per call ({unit}), with its 95% interval")


def _draw_categories(drawing: Figure, cases: Sequence[CaseAnalysis]) -> None:
    present = {kernel.category for case in cases for summary in case.summaries for kernel in summary.kernels}
    categories = [category for category in CATEGORIES if category in present]
    for axes, case in zip(_panels(drawing, cases), cases, strict=True):
        longest_ms = (
            max(sum(kernel.time_ms for kernel in summary.kernels) for summary in case.summaries) or 1.0
        )
        unit, per_ms = time_unit(longest_ms)
        for row, summary in enumerate(case.summaries):
            if not summary.kernels:
                _mark_absent(axes, row, summary.measurement.status, "no kernel times")
                continue
            left_ms = 0.0
            for category in categories:
                time_ms = sum(kernel.time_ms for kernel in summary.kernels if kernel.category == category)
                axes.barh(row, time_ms * per_ms, 0.6, left_ms * per_ms, color=CATEGORY_COLOURS[category])
                left_ms += time_ms
            _write_after_bar(axes, left_ms * per_ms, row, duration(left_ms))
        axes.set_xlim(0, 1.15 * longest_ms * per_ms)
        axes.set_xlabel(f"sum of profiled kernel times ({unit}), which is not the latency")
    handles = [Patch(color=CATEGORY_COLOURS[category], label=category) for category in categories]
    drawing.legend(handles=handles, loc="outside lower center", ncols=min(len(handles), 7))


def _panels(drawing: Figure, cases: Sequence[CaseAnalysis]) -> list[Axes]:
    heights = [len(case.summaries) for case in cases]
    panels = list(drawing.subplots(len(cases), squeeze=False, height_ratios=heights)[:, 0])
    for axes, case in zip(panels, cases, strict=True):
        where = f"  on {case.result.device}" if case.result.device else ""
        axes.set_title(label(case.result.case.name + where, width=70))
        axes.set_yticks(range(len(case.summaries)), [label(summary.backend) for summary in case.summaries])
        axes.set_ylim(len(case.summaries) - 0.5, -0.5)
        axes.tick_params(axis="y", length=0)
        axes.grid(axis="x")
    return panels


def _panel_height(case: CaseAnalysis) -> float:
    return 0.8 + 0.36 * len(case.summaries)


def _mark_absent(axes: Axes, row: int, status: str, otherwise: str) -> None:
    _write_after_bar(axes, 0, row, otherwise if status == "ok" else status)


def _write_after_bar(axes: Axes, end: float, row: int, text: str) -> None:
    axes.annotate(text, (end, row), xytext=(5, 0), textcoords="offset points", va="center")
