"""The plots of expert layers: time against tokens, over the floor that the device's ceilings set."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from compare.analysis.results import CaseAnalysis
from compare.analysis.sweeps import floor_ms
from compare.ops.moe.problem import MoeProblem
from compare.render.figures import figure, label, side_colour
from compare.render.text import duration

_PANELS_PER_FILE = 12
_MAX_FILES = 8
_MAX_BARS = 64


def write_plots(all_cases: Sequence[CaseAnalysis], folder: Path) -> list[Path]:
    layers: dict[MoeProblem, list[CaseAnalysis]] = {}
    for case in all_cases:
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


def _least_floor_ms(case: CaseAnalysis) -> float | None:
    return min(filter(None, map(floor_ms, case.summaries)), default=None)


def _write_bars(cases: Sequence[CaseAnalysis], path: Path) -> Path:
    sides = len(cases[0].summaries)
    with figure(path, 10, 1.4 + len(cases) * (0.12 + 0.2 * sides)) as drawing:
        axes = drawing.add_subplot()
        for side, first in enumerate(cases[0].summaries):
            shift = 0.8 * ((side + 0.5) / sides - 0.5)
            times = {
                row + shift: t.value for row, case in enumerate(cases) if (t := case.summaries[side].time)
            }
            colour = side_colour(side)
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
                    colour = side_colour(side)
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
