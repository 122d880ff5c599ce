"""How expert layers are shown: time against tokens, over the floor that the device's ceilings set."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from rich.console import Console

from compare.analysis.results import Analysis, CaseAnalysis, Summary
from compare.analysis.sweeps import rates_of
from compare.ops.moe.problem import MoeProblem
from compare.render import csv_files
from compare.render.sweep_view import SweepView, plain_table
from compare.render.text import duration

_PANELS_PER_FILE = 12
_MAX_FILES = 8
_MAX_BARS = 64
_MAX_STAGE_TABLES = 2
_COLOURS = ("#555555", "#EE7733", "#009988", "#EE3377", "#33BBEE")
_STAGES = ("sort", "quantize", "gate_up", "activation", "down", "sum")


def floor_ms(summary: Summary) -> float | None:
    """The larger of the touched bytes over the bandwidth, and the operations over the GEMM ceiling."""
    rates = rates_of(summary)
    if summary.time is None or rates is None or rates.roofline_share is None:
        return None
    return summary.time.value * rates.roofline_share


class MoeView(SweepView):
    def summary_row(self, case: CaseAnalysis, summary: Summary) -> csv_files.Row:
        kernel_ms = sum(kernel.time_ms for kernel in summary.kernels) or None
        return super().summary_row(case, summary) | {
            "floor_ms": floor_ms(summary),
            "kernel_sum_ms": kernel_ms,
        }

    def write_files(self, analysis: Analysis, folder: Path) -> list[Path]:
        layers: dict[MoeProblem, list[CaseAnalysis]] = {}
        for case in analysis.cases:
            if any(summary.time for summary in case.summaries):
                layers.setdefault(replace(MoeProblem.of(case.result.case), tokens=1), []).append(case)
        timed = [case for cases in layers.values() for case in cases]
        if 0 < len(timed) == len(layers) <= _MAX_BARS:  # no layer has a curve to draw
            return [_write_bars(timed, folder / "tokens.png")]
        panels, written = list(layers.values())[: _PANELS_PER_FILE * _MAX_FILES], []
        for page, start in enumerate(range(0, len(panels), _PANELS_PER_FILE), 1):
            written.append(folder / ("tokens.png" if page == 1 else f"tokens-page{page}.png"))
            _write_plot(panels[start : start + _PANELS_PER_FILE], written[-1])
        return written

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


def _least_floor_ms(case: CaseAnalysis) -> float | None:
    return min(filter(None, map(floor_ms, case.summaries)), default=None)


def _write_bars(cases: Sequence[CaseAnalysis], path: Path) -> Path:
    from compare.render.figures import figure, label  # matplotlib is slow to load

    sides = len(cases[0].summaries)
    with figure(path, 10, 1.4 + len(cases) * (0.12 + 0.2 * sides)) as drawing:
        axes = drawing.add_subplot()
        for side, first in enumerate(cases[0].summaries):
            shift = 0.8 * ((side + 0.5) / sides - 0.5)
            times = {
                row + shift: t.value for row, case in enumerate(cases) if (t := case.summaries[side].time)
            }
            colour = _COLOURS[side % len(_COLOURS)]
            axes.barh(
                list(times), list(times.values()), 0.8 / sides, color=colour, label=label(first.backend)
            )
        if floors := {row: ms for row, case in enumerate(cases) if (ms := _least_floor_ms(case))}:
            axes.plot(list(floors.values()), list(floors), "kD", markeredgecolor="white", label="floor")
        axes.set_yticks(
            range(len(cases)), [label(c.result.case.name.removeprefix("moe "), 80) for c in cases]
        )
        axes.set(xlabel="time in ms", ylim=(len(cases) - 0.5, -0.5))
        axes.grid(axis="x")
        drawing.legend(loc="outside lower right", ncols=sides + 1)
        drawing.suptitle(label(f"Expert layer on {cases[0].result.device}", 80), weight="bold", size=11)
    return path


def _write_plot(panels: Sequence[list[CaseAnalysis]], path: Path) -> None:
    from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter  # matplotlib is slow to load

    from compare.render.figures import figure, label

    across = min(len(panels), 3 if len(panels) <= 9 and len(panels) != 8 else 4)
    down = math.ceil(len(panels) / across)
    with figure(path, max(4.2 * across, 6.5), 3.4 * down + 0.5) as drawing:
        for position, cases in enumerate(panels, 1):
            by_tokens = dict(
                sorted(((MoeProblem.of(c.result.case).tokens, c) for c in cases), key=lambda item: item[0])
            )
            axes = drawing.add_subplot(down, across, position, xscale="log", yscale="log")
            for side, first in enumerate(cases[0].summaries):
                points = [(n, t.value) for n, case in by_tokens.items() if (t := case.summaries[side].time)]
                if points:
                    colour = _COLOURS[side % len(_COLOURS)]
                    axes.plot(
                        *zip(*points, strict=True),
                        "o-",
                        markersize=4,
                        color=colour,
                        label=label(first.backend),
                    )
            if points := [(n, ms) for n, case in by_tokens.items() if (ms := _least_floor_ms(case))]:
                axes.plot(*zip(*points, strict=True), "k_--", linewidth=1, label="floor")
            title = cases[0].result.case.name.split(maxsplit=2)[2]
            axes.set(title=label(title, 34, lines=3), xlabel="tokens", ylabel="time")
            ticks = list(by_tokens)[:: math.ceil(len(by_tokens) / 7)]
            axes.set_xticks(ticks, map(str, ticks))
            axes.xaxis.minorticks_off()
            axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
            axes.yaxis.set_major_formatter(FuncFormatter(lambda ms, _: duration(ms)))
            axes.yaxis.set_minor_formatter(NullFormatter())
            axes.grid()
            axes.legend()
        drawing.suptitle(label(f"Expert layer on {panels[0][0].result.device}", 80), weight="bold", size=11)
