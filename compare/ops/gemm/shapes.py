"""The shapes to sweep: a grid, a named set or a file."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from pathlib import Path

from compare.files.limits import refuse_too_many
from compare.files.table import Row
from compare.ops import shape_files
from compare.ops.gemm.problem import BEST_LAYOUT, EPILOGUES, LAYOUTS

DEFAULT_SIZES = (64, 256, 384, 768, 1024, 2048, 2304, 3072)

_ALIASES = {
    "b": ["batch", "batch_count", "batch_size"],
    # aiter's `dtype` is the output's where there is a `q_dtype_w`.
    "precision": ["q_dtype_w", "dtype"],
}


@dataclass(frozen=True)
class Shape:
    """What is None was not stated, and comes from the flags or their defaults."""

    b: int | None
    m: int
    n: int
    k: int
    precision: str | None = None
    layout: str | None = None
    epilogue: str | None = None
    count: int | None = field(default=None, compare=False)  # how often one inference of a model runs it
    source: str = field(default="", compare=False)  # that model
    # As the torch back end rewrites the model, which matters only where its two providers are compared.
    is_rewritten: bool = field(default=False, compare=False)


def grid(ms: Sequence[int], ns: Sequence[int], ks: Sequence[int]) -> list[Shape]:
    axes = [list(dict.fromkeys(sizes)) for sizes in (ms, ns, ks)]
    refuse_too_many(math.prod(map(len, axes)))
    return [Shape(None, m, n, k) for m, n, k in product(*axes)]


def read_shapes(name: str, read_precision: bool = True) -> list[Shape]:
    """A file's shapes, or a named set's. Without `read_precision`, a type that we lack is no error."""
    rows = shape_files.shape_rows("gemm", name, ["m", "n", "k"], _ALIASES)
    source = Path(rows[0].table.source).stem
    return [replace(shape_of(row, read_precision), source=source) for row in rows]


def shape_of(row: Row, read_precision: bool) -> Shape:
    b = row.integer("b", minimum=1) if "b" in row.table else None
    count = row.integer("count", minimum=0) if row.text("count") else None
    m, n, k = (row.integer(name, minimum=1) for name in "mnk")
    layout = shape_files.choice(row, "layout", (BEST_LAYOUT, *LAYOUTS))
    epilogue = shape_files.choice(row, "epilogue", EPILOGUES) or (
        "bias" if shape_files.truth(row, "bias") else None
    )
    return Shape(b, m, n, k, shape_files.precision(row) if read_precision else None, layout, epilogue, count)
