"""GEMMs in tables: what a shape file may say beyond the problem's fields, and the columns of a tuned file."""

from pathlib import Path

from compare.files.table import Row
from compare.ops import shape_files
from compare.ops.gemm.problem import GemmProblem
from compare.ops.shape_files import Shape
from compare.ops.tuned.tuned_file import Format
from compare.records import Case

_COLUMNS = tuple(GemmProblem.axes())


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
