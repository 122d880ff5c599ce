"""What all plots share. Figures are drawn without pyplot, so there is no global state and no display."""

import textwrap
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from compare.files.whole import replacing
from compare.records import Category
from compare.render.text import printable

# From Paul Tol's palettes, which stay distinct under colour blindness.
CATEGORY_COLOURS: dict[Category, str] = {
    "gemm": "#332288", "attention": "#44AA99", "convolution": "#117733", "pack": "#88CCEE",
    "quantize": "#CC6677", "norm": "#DDCC77", "softmax": "#AA4499", "pointwise": "#EE8866",
    "memory": "#999933", "overhead": "#BBBBBB", "other": "#777777",
}  # fmt: skip
VERDICT_COLOURS = {"faster": "#0077BB", "slower": "#CC3311", "same": "#999999", "undecided": "#CCBB88"}
BASELINE_COLOUR = "#555555"
_SIDE_COLOURS = (BASELINE_COLOUR, "#EE7733", "#009988", "#EE3377", "#33BBEE")

_STYLE: Any = {
    "text.parse_math": False,  # a name with dollar signs is text
    "figure.autolayout": False,  # whatever the user's matplotlibrc says
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "axes.titlelocation": "left",
    "axes.titlesize": 10,
    "axes.titleweight": "bold",
    "grid.color": "#E5E5E5",
    "legend.frameon": False,
}


@contextmanager
def figure(path: Path, width: float, height: float) -> Iterator[Figure]:
    """A figure of that size in inches, saved to `path` on leaving."""
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        drawing = Figure(figsize=(width, height), dpi=130, layout="constrained")
        yield drawing
        # savefig would draw everything twice, to lay it out.
        if layout := drawing.get_layout_engine():
            layout.execute(drawing)
        drawing.set_layout_engine(None)
        with replacing(path) as file:
            drawing.savefig(file, format="png", dpi="figure")


def side_colour(position: int) -> str:
    return _SIDE_COLOURS[position % len(_SIDE_COLOURS)]


def label(text: str, width: int = 32, lines: int = 2) -> str:
    return "\n".join(textwrap.wrap(printable(text), width, max_lines=lines, placeholder="…"))
