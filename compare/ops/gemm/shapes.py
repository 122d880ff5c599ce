"""GEMMs in files: what a shape file may say beyond the problem's fields, and the columns of a tuned file."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path

from compare.errors import InputError
from compare.files.limits import refuse_too_many
from compare.files.table import MissingColumns, Row, Table
from compare.logs.blas_calls import read_calls
from compare.logs.logged import plain
from compare.ops import shape_files
from compare.ops.gemm import blas_shapes
from compare.ops.gemm.problem import GemmProblem
from compare.ops.shape_files import Shape
from compare.ops.tuned.tuned_file import Format
from compare.records import Case

_COLUMNS = tuple(GemmProblem.axes())
# aiter gives the operands' type in the names of its kernels and files. The first match counts.
_NAMED_TYPES = {
    "a8w8_(blockscale|bpreshuffle)": "fp8",
    "a8w8": "int8",
    "a4w4": "fp4",
    "a16w16|bf16_(un)?tuned": "bf16",
}


def read(
    lines: Sequence[str], source: str, read_precision: bool, shape_of: Callable[[Row], Shape]
) -> list[Shape]:
    """A table, or a log of calls."""
    calls, last_call = read_calls(map(plain, lines))
    refuse_too_many(len(calls))
    if calls and last_call >= _header_line(lines, source):
        return blas_shapes.logged_shapes(calls, source, read_precision)
    rows = shape_files.shape_rows(GemmProblem, lines, source, blas_shapes.ALIASES)
    table = rows[0].table
    is_blas = "transa" in table and "transb" in table
    if is_blas:
        shape_files.note(f"{source} has transA and transB, so it is column-major: the cases swap m with n.")
        is_log = any("gflops" in name.lower() for name in table.header)
        asked = calls[-1].call.data_type if calls else ""  # by the command above the table
        shapes = shape_files.runnable(
            filter(blas_shapes.is_result, rows) if is_log else rows,
            lambda row: blas_shapes.row_shape(row, shape_of(row), asked, read_precision),
        )
    else:
        shapes = [shape_of(row) for row in rows]
        if read_precision:
            _add_named_types(rows, shapes)
    is_foreign = is_blas or "cu_num" in table or "tuned_gemm" in Path(source).name
    if read_precision and is_foreign and not all("precision" in shape for shape in shapes):
        shape_files.note(
            f"{source} gives no type: fp16 is used on a GPU and fp32 on a CPU, unless a flag says."
        )
    if not shapes:
        raise InputError(f"{source} has a header but no shapes. Add a row under it.")
    return shapes


def _header_line(lines: Sequence[str], source: str) -> int:
    try:
        return Table(lines, source, "mnk").header_line
    except MissingColumns:
        return 0


def _add_named_types(rows: Sequence[Row], shapes: Sequence[Shape]) -> None:
    def type_in(name: str) -> str | None:
        return next((known for pattern, known in _NAMED_TYPES.items() if re.search(pattern, name)), None)

    untyped = [(row, shape) for row, shape in zip(rows, shapes, strict=True) if "precision" not in shape]
    source = rows[0].table.source
    # Not every kernel's name tells, but one table is for one type.
    named = {known for row, _ in untyped if (known := type_in(row.text("kernel_name")))}
    of_file = type_in(Path(source).name) if "gemm" in Path(source).name else None
    of_table = next(iter(named)) if len(named) == 1 else of_file
    taken = set()
    for row, shape in untyped:
        if precision := type_in(row.text("kernel_name")) or of_table:
            if precision not in shape_files.TYPE_SPELLINGS:
                raise row.error(f"its name says {precision}, which gemm lacks. Give a flag such as --fp8.")
            shape["precision"] = precision
            taken.add(precision)
    if taken:
        types = " and ".join(sorted(taken))
        shape_files.note(
            f"{source} has no type column: {types} is used, going by its kernels' names or its own."
        )


def extras(row: Row) -> Shape:
    """aiter's `bias`; and `count`, how often one inference of the model `source` runs the product."""
    shape: Shape = {"epilogue": "bias"} if not row.text("epilogue") and shape_files.truth(row, "bias") else {}
    if row.text("count"):
        shape |= {"count": row.integer("count", minimum=0), "source": Path(row.table.source).stem}
    return shape


def _tuned_case(row: Row) -> Case:
    shape = shape_files.stated(GemmProblem, row)
    if "precision" not in shape:
        raise row.error("precision is empty.")
    return GemmProblem(**{"epilogue": extras(row).get("epilogue", "none"), **shape}).case()


TUNED = Format(
    "gemm", _COLUMNS, _COLUMNS[:5], _tuned_case, lambda case: {name: case.columns[name] for name in _COLUMNS}
)
