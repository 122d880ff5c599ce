"""The plots of a sweep: heat maps of speed-up, a 3-D scatter and the roofline."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LinearSegmentedColormap, Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from compare.analysis.results import Comparison, Summary
from compare.analysis.sweeps import Rates, rates_of
from compare.render.figures import VERDICT_COLOURS, figure, label, side_colour
from compare.render.text import significant

PANELS_PER_FILE = 12
_MAX_FILES = 8
_MAX_TICKS = 40
_MAX_NUMBERED_COLUMNS = 16
_COLOURS = LinearSegmentedColormap.from_list(
    "speedup", [VERDICT_COLOURS["slower"], "#F7F7F7", VERDICT_COLOURS["faster"]]
)
_MARKS = {"skipped": "skip", "timeout": "time", "failed": "fail", "wrong": "wrong"}


def write_heat_maps(
    comparisons: Sequence[Comparison], columns: Sequence[str], title: str, stem: Path
) -> list[Path]:
    """`columns` names the case's columns for the rows, the columns and the panels. One comparison a cell."""
    panels: dict[int, dict[tuple[int, int], Comparison]] = {}
    for comparison in comparisons:
        y, x, panel = [*_place(comparison, columns), 1, 1][:3]
        panels.setdefault(panel, {})[y, x] = comparison
    if len(panels) > PANELS_PER_FILE * _MAX_FILES:
        return []  # scattered shapes, which the 3-D plot shows better
    y_name, x_name, panel_name = [*columns, "", ""][:3]
    scale, written = _scale(comparisons), []
    for page, start in enumerate(range(0, len(panels), PANELS_PER_FILE), 1):
        shown = sorted(panels)[start : start + PANELS_PER_FILE]
        tallest, widest = (max(len({cell[axis] for cell in panels[key]}) for key in shown) for axis in (0, 1))
        across = min(len(shown), 4 if widest <= 10 else 2)
        down = math.ceil(len(shown) / across)
        width = across * (0.8 + 0.36 * min(max(widest, 3), _MAX_NUMBERED_COLUMNS)) + 1.2
        height = down * (0.9 + min(0.3 * max(tallest, 3), 0.16 * _MAX_TICKS)) + 0.9
        written.append(stem.with_name(stem.name + (f"-page{page}" if page > 1 else "") + ".png"))
        with figure(written[-1], max(width, 7.5), height) as drawing:
            for position, key in enumerate(shown, 1):
                axes = drawing.add_subplot(down, across, position)
                _draw_panel(axes, panels[key], scale)
                axes.set(title=panel_name and f"{panel_name} = {key}", xlabel=x_name, ylabel=y_name)
            _finish(
                drawing,
                scale,
                title,
                "(In brackets): undecided.  Grey: a side was skipped, failed, timed out or was wrong.",
            )
    return written


def _draw_panel(axes: Axes, cells: dict[tuple[int, int], Comparison], scale: ScalarMappable) -> None:
    ys, xs = (sorted({cell[axis] for cell in cells}) for axis in (0, 1))
    image = np.zeros((len(ys), len(xs), 4))
    has_room = len(xs) <= _MAX_NUMBERED_COLUMNS and len(ys) <= _MAX_TICKS
    for (y, x), comparison in cells.items():
        row, column, undecided = ys.index(y), xs.index(x), comparison.verdict == "undecided"
        if comparison.speedup is None:
            image[row, column] = 0.3, 0.3, 0.3, 1
            text = _MARKS.get(comparison.verdict, "") if has_room else ""
        else:
            image[row, column] = scale.to_rgba(np.log2([comparison.speedup.value]))[0]
            number = _cell_number(comparison.speedup.value) if has_room else ""
            text = f"({number})" if undecided else number
        if text:
            colour = "white" if image[row, column, :3].mean() < 0.5 else "#555555" if undecided else "black"
            axes.text(column, row, text, ha="center", va="center", size=6.5, color=colour, in_layout=False)
    axes.imshow(image, origin="lower", aspect="auto", interpolation="nearest")
    for axis, sizes in ((axes.xaxis, xs), (axes.yaxis, ys)):
        step = math.ceil(len(sizes) / _MAX_TICKS)
        axis.set_ticks(range(0, len(sizes), step), map(str, sizes[::step]))
    axes.tick_params(length=0, labelsize=7)
    axes.tick_params(axis="x", labelrotation=90 if max(xs) > 9999 or not has_room else 0)
    axes.spines[:].set_visible(False)


def _cell_number(speedup: float) -> str:
    return f"{speedup:.{2 if speedup < 9.995 else 1 if speedup < 99.95 else 0}f}"


def write_scatter(comparisons: Sequence[Comparison], columns: Sequence[str], title: str, path: Path) -> Path:
    places = np.array([_place(comparison, columns) for comparison in comparisons], dtype=float)
    gains = np.array([math.log2(c.speedup.value) if c.speedup else math.nan for c in comparisons])
    scale, timed = _scale(comparisons), np.isfinite(gains)
    # By rank, as in the heat maps: sizes such as 2048 and 2304 would otherwise hide each other.
    ticks, ranks = zip(*(np.unique(sizes, return_inverse=True) for sizes in places.T), strict=True)
    with figure(path, 8, 7) as drawing:
        axes = drawing.add_subplot(projection="3d")
        dots = {"s": 34, "edgecolors": "#666666", "linewidths": 0.3, "depthshade": False}
        axes.scatter(*(rank[timed] for rank in ranks), c=scale.to_rgba(gains[timed]), **dots)
        axes.scatter(*(rank[~timed] for rank in ranks), color="black", marker="x", depthshade=False)
        for axis, name, sizes in zip((axes.xaxis, axes.yaxis, axes.zaxis), columns, ticks, strict=True):
            step = math.ceil(len(sizes) / 10)
            axis.set_ticks(range(0, len(sizes), step), [f"{size:.0f}" for size in sizes[::step]])
            axis.set_label_text(name)
        axes.view_init(elev=17, azim=-56)
        axes.set_box_aspect(None, zoom=0.92)
        _finish(drawing, scale, title, "" if timed.all() else "Crosses: a side has no valid time.")
    return path


def write_roofline(summaries: Sequence[Summary], title: str, path: Path) -> list[Path]:
    sides: dict[str, list[Rates]] = {}
    for summary in summaries:
        if (rates := rates_of(summary)) and rates.tflops:
            sides.setdefault(summary.backend, []).append(rates)
    if not sides:
        return []
    every = [rates for side in sides.values() for rates in side]
    intensities = [rates.intensity for rates in every]
    with figure(path, 8, 5) as drawing:
        axes = drawing.add_subplot(xscale="log", yscale="log")
        for position, (backend, side) in enumerate(sides.items()):
            colour = side_colour(position)
            points = [rates.intensity for rates in side], [rates.tflops for rates in side]
            axes.scatter(*points, s=14, color=colour, alpha=0.6, linewidths=0, label=label(backend))
        for tflops, gbps in {
            (r.ceiling_tflops, r.ceiling_gbps) for r in every if r.ceiling_tflops and r.ceiling_gbps
        }:
            ridge = 1e3 * tflops / gbps
            ends = np.array([min(*intensities, ridge) / 1.5, ridge, max(*intensities, ridge) * 1.5])
            text = f"measured ceilings: {significant(tflops)} TFLOP/s, {significant(gbps)} GB/s"
            axes.plot(ends, np.minimum(tflops, ends * gbps / 1e3), color="black", linewidth=1, label=text)
        axes.set(title=label(title, 90), xlabel="operations per byte", ylabel="TFLOP/s")
        for axis in (axes.xaxis, axes.yaxis):  # the usual labels of a log axis are mathtext, which is off
            axis.set_major_locator(LogLocator(subs=(1, 2, 5)))
            axis.set_major_formatter("{x:g}")
            axis.set_minor_formatter(NullFormatter())
        axes.grid()
        drawing.legend(loc="outside lower center", ncols=2)
    return [path]


def _place(comparison: Comparison, columns: Sequence[str]) -> list[int]:
    return [int(str(comparison.result.case.columns[name])) for name in columns]


def _scale(comparisons: Sequence[Comparison]) -> ScalarMappable:
    """In log2 of the speed-up, and even around 1x. A few extremes may pass its ends."""
    gains = [abs(math.log2(c.speedup.value)) for c in comparisons if c.speedup]
    reach = max(float(np.quantile(gains, 0.97)) if gains else 0, math.log2(1.1))
    return ScalarMappable(Normalize(-reach, reach), _COLOURS)


def _finish(drawing: Figure, scale: ScalarMappable, title: str, key: str) -> None:
    ticks = np.linspace(*scale.get_clim(), 5)
    bar = drawing.colorbar(scale, ax=drawing.axes, extend="both", shrink=0.8, aspect=30, label="speed-up")
    bar.set_ticks(ticks.tolist(), labels=[f"{significant(2**tick)}x" for tick in ticks])
    drawing.suptitle(label(title, 80), weight="bold", size=11)
    drawing.supxlabel(key, size=8)
