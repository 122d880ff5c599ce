"""The shapes to sweep: a grid, a named set or a file."""

from collections.abc import Sequence
from itertools import product
from typing import Any

from compare.errors import InputError
from compare.files.limits import refuse_too_many
from compare.files.table import Row
from compare.ops import shape_files
from compare.ops.topk.problem import DATA_KINDS, PRECISIONS

Shape = dict[str, Any]  # the fields of a TopkProblem that were stated

DEFAULT_COLS = (3072, 4096, 8192, 16384, 32768, 65536, 131072)
DEFAULT_KS = tuple(2**power for power in range(12))

_ALIASES = {
    "rows": ["batch_size", "batch"],
    "cols": ["hiddensize", "columns"],
    "k": ["topk"],
    "precision": ["dtype"],
}


def grid(rows: Sequence[int], cols: Sequence[int], ks: Sequence[int]) -> list[Shape]:
    """An empty list means the default. Defaults that do not fit the sizes given are left out."""
    lengths, counts = list(dict.fromkeys(cols or DEFAULT_COLS)), list(dict.fromkeys(ks or DEFAULT_KS))
    limit = min(lengths) if cols else max(lengths)
    if ks and max(ks) > limit:
        raise InputError(f"k = {max(ks)} is above the row length, {limit}. Lower --k or raise --cols.")
    heights: list[int | None] = [*dict.fromkeys(rows)] or [None]
    refuse_too_many(len(heights) * len(lengths) * len(counts))
    return [
        _stated(rows=height, cols=length, k=k)
        for height, length, k in product(heights, lengths, counts)
        if k <= length
    ]


def read_shapes(name: str, read_precision: bool = True) -> list[Shape]:
    """A file's shapes, or a named set's. Without `read_precision`, a type that we lack is no error."""
    return [
        _shape(row, read_precision) for row in shape_files.shape_rows("topk", name, ["cols", "k"], _ALIASES)
    ]


def _shape(row: Row, read_precision: bool) -> Shape:
    cols, k = row.integer("cols", minimum=1), row.integer("k", minimum=1)
    if k > cols:
        raise row.error(f"k = {k} is above the row length, {cols}. Lower k or raise cols.")
    return _stated(
        rows=row.integer("rows", minimum=1) if "rows" in row.table else None,
        cols=cols,
        k=k,
        precision=shape_files.precision(row, PRECISIONS) if read_precision else None,
        largest=shape_files.truth(row, "largest"),
        sorted=shape_files.truth(row, "sorted"),
        data=shape_files.choice(row, "data", DATA_KINDS),
    )


def _stated(**fields: object) -> Shape:
    return {name: value for name, value in fields.items() if value is not None}
