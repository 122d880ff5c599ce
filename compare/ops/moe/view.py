"""How expert layers are shown: the usual sweep, and the times of its stages."""

from pathlib import Path

from rich.console import Console

from compare.analysis.results import Analysis, CaseAnalysis, Summary
from compare.render import csv_files
from compare.render.sweep_view import SweepView, plain_table
from compare.render.text import duration

_MAX_STAGE_TABLES = 2
_STAGES = ("sort", "quantize", "gate_up", "activation", "down", "sum")


class MoeView(SweepView):
    def summary_row(self, case: CaseAnalysis, summary: Summary) -> csv_files.Row:
        kernel_ms = sum(kernel.time_ms for kernel in summary.kernels) or None
        return super().summary_row(case, summary) | {"kernel_sum_ms": kernel_ms}

    def write_files(self, analysis: Analysis, folder: Path) -> list[Path]:
        from compare.ops.moe.plots import write_plots  # matplotlib is slow to load

        return write_plots(analysis.cases, folder)

    def print(self, console: Console, analysis: Analysis) -> None:
        super().print(console, analysis)
        for case in analysis.cases if len(analysis.cases) <= _MAX_STAGE_TABLES else ():
            sides = {summary.backend: times for summary in case.summaries if (times := _stage_times(summary))}
            stages = [stage for stage in _STAGES if any(stage in times for times in sides.values())]
            rows = [
                [side, *(duration(ms[s]) if s in ms else "" for s in stages)] for side, ms in sides.items()
            ]
            if rows:
                console.print()
                console.print(
                    plain_table([f"stages, {case.result.case.name.removeprefix('moe ')}", *stages], rows)
                )


def _stage_times(summary: Summary) -> dict[str, float]:
    times: dict[str, float] = {}
    for kernel in summary.kernels:
        if (stage := kernel.name.removeprefix("triton_moe_").partition(":")[0]) in _STAGES:
            times[stage] = times.get(stage, 0.0) + kernel.time_ms
    return times
