"""The shapes to sweep: a grid, a named set or a file."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from pathlib import Path

from compare.data import data_folder
from compare.errors import InputError, unknown
from compare.ops.gemm.problem import BEST_LAYOUT, EPILOGUES, LAYOUTS
from compare.ops.workload import refuse_too_many
from compare.readers.table import Row, read_table

DEFAULT_SIZES = (64, 256, 384, 768, 1024, 2048, 2304, 3072)

_ALIASES = {
    "b": ["batch", "batch_count", "batch_size"],
    # aiter's `dtype` is the output's where there is a `q_dtype_w`.
    "precision": ["q_dtype_w", "dtype"],
}
_PRECISIONS = {
    "fp32": ("fp32", "f32", "float32", "float"),
    "fp16": ("fp16", "f16", "float16", "half"),
    "bf16": ("bf16", "bfloat16"),
    "int8": ("int8", "i8"),
    "fp8": ("fp8", "f8", "float8_e4m3fn", "float8_e4m3fnuz"),
}
_TRUTH = {
    "true": True,
    "1": True,
    "1.0": True,
    "yes": True,
    "false": False,
    "0": False,
    "0.0": False,
    "no": False,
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


def named_sets() -> list[str]:
    return sorted(path.stem for path in (data_folder("kernels") / "gemm").glob("*.csv"))


def read_shapes(name: str, read_precision: bool = True) -> list[Shape]:
    """A file's shapes, or a named set's. Without `read_precision`, a type that we lack is no error."""
    path = os.path.expanduser(name)  # noqa: PTH111 (Path raises on an unknown user)
    if name in named_sets() and not os.path.isfile(path):  # noqa: PTH113
        path = str(data_folder("kernels") / "gemm" / f"{name}.csv")
    elif not os.path.lexists(path) and not {".", os.sep} & set(name):
        raise unknown("shape file or set", name, named_sets())
    table = read_table(path, required=["m", "n", "k"], aliases=_ALIASES)
    shapes = [replace(_shape(row, read_precision), source=Path(path).stem) for row in table]
    if not shapes:
        raise InputError(f"{name} has a header but no shapes. Add a row under it.")
    return shapes


def _shape(row: Row, read_precision: bool) -> Shape:
    b = row.integer("b", minimum=1) if "b" in row.table else None
    count = row.integer("count", minimum=0) if row.text("count") else None
    m, n, k = (row.integer(name, minimum=1) for name in "mnk")
    layout = _choice(row, "layout", (BEST_LAYOUT, *LAYOUTS))
    epilogue = _choice(row, "epilogue", EPILOGUES)
    if epilogue is None and (bias := _choice(row, "bias", tuple(_TRUTH))):
        epilogue = "bias" if _TRUTH[bias] else "none"
    return Shape(b, m, n, k, _precision(row) if read_precision else None, layout, epilogue, count)


def _choice(row: Row, column: str, choices: Sequence[str]) -> str | None:
    text = row.text(column)
    if text and text.lower() not in choices:
        raise row.error(f"{column} is {text!r}. Choose from: {', '.join(choices)}.")
    return text.lower() or None


def _precision(row: Row) -> str | None:
    text = row.text("precision")
    for precision, spellings in _PRECISIONS.items():
        if text.lower().removeprefix("torch.") in spellings:
            return precision
    if text:
        raise row.error(
            f"the type {text!r} is none of {', '.join(_PRECISIONS)}. Change it, or give a flag such as --bf16."
        )
    return None
