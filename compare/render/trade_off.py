"""What the views of a search share: a table for terminal and page, and a plot of error against gain."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from compare.render.text import printable, shortened
from compare.render.views import PageTable

_NAMED_POINTS = 8
_LONGEST_CELL = 160


class Point(NamedTuple):
    name: str
    gain: float
    error: float
    kind: str


def print_table(console: Console, shown: PageTable, most_rows: int, rest_in: str) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for heading, is_number in shown.headings:
        table.add_column(
            heading.lower(), justify="right" if is_number else "left", no_wrap=is_number, overflow="fold"
        )
    for row in shown.rows[:most_rows]:
        table.add_row(*(Text(shortened(printable(text), _LONGEST_CELL)) for _, text in row))
    console.print()
    console.print(table)
    if (rest := len(shown.rows) - most_rows) > 0:
        console.print(f"and {rest:,} more in {rest_in}", style="dim")
    console.print()


def write_plot(
    points: Sequence[Point],
    kinds: Sequence[str],
    title: str,
    gain: str,
    path: Path,
    limit: float | None = None,
) -> list[Path]:
    """The first of `kinds` stands out. The first points are numbered, since their names would overlap."""
    from matplotlib.ticker import LogFormatter

    from compare.render import figures  # matplotlib takes half a second to load

    if not points:
        return []
    least = min([point.error for point in points if point.error] or [1e-7]) / 2  # where a log axis shows 0
    with figures.figure(path, 9, 4.2) as drawing:
        axes, key = drawing.subplots(1, 2, width_ratios=(3, 2))
        for position, kind in enumerate(kinds):
            if own := [point for point in points if point.kind == kind]:
                x, y = [point.gain for point in own], [point.error or least for point in own]
                axes.scatter(
                    x, y, color=figures.side_colour(position + 1), marker="Dox"[position], label=kind
                )
        key.axis("off")
        for number, point in enumerate(points[:_NAMED_POINTS], 1):
            axes.annotate(
                str(number), (point.gain, point.error or least), xytext=(4, 4), textcoords="offset points"
            )
            key.text(
                0, 1 - (number - 1) / _NAMED_POINTS, f"{number}  {figures.label(point.name, 44)}", va="top"
            )
        if limit:
            axes.axhline(limit, color=figures.BASELINE_COLOUR, linestyle="--", label="--max-error")
        axes.set(yscale="log", xlabel=gain, ylabel="relative error", title=figures.label(title, 70, 1))
        axes.yaxis.set_major_formatter("{x:g}")  # the default ones write math, which figures leave unparsed
        axes.yaxis.set_minor_formatter(LogFormatter())
        axes.grid(True)
        drawing.legend(loc="outside lower left", ncols=4)
    return [path]
