"""Reads an op's shapes from a file or a named set, by the fields of its problem."""

import os
from collections.abc import Collection, Sequence
from typing import Any

from compare.errors import InputError, unknown
from compare.files.limits import refuse_too_many
from compare.files.shipped import data_folder
from compare.files.table import Aliases, Row, read_table
from compare.ops.problem import Axis, Choice, OpProblem, Precision, Size, Switch

# The fields of a problem that were stated. The rest come from the flags or their defaults.
Shape = dict[str, Any]

TYPE_SPELLINGS = {
    "fp32": ("fp32", "f32", "float32", "float"),
    "fp16": ("fp16", "f16", "float16", "half"),
    "bf16": ("bf16", "bfloat16"),
    "int8": ("int8", "i8"),
    "fp8": ("fp8", "f8", "float8_e4m3fn", "float8_e4m3fnuz"),
}
_YES, _NO = ("true", "yes", "1", "1.0", "1,0"), ("false", "no", "0", "0.0", "0,0")


def named_sets(op: str) -> list[str]:
    return sorted(path.stem for path in (data_folder("kernels") / op).glob("*.csv"))


def shape_file(op: str, name: str) -> str:
    """The path that `--shapes NAME` means: a file of the user's, or else a set in kernels/OP/."""
    path = os.path.expanduser(name)  # noqa: PTH111 (Path raises on an unknown user)
    if name in named_sets(op) and not os.path.isfile(path):  # noqa: PTH113 (nor may a forbidden folder raise)
        return str(data_folder("kernels") / op / f"{name}.csv")
    if not os.path.lexists(path) and not {".", os.sep} & set(name):
        raise unknown("shape file or set", name, named_sets(op))
    return path


def required_columns(problem_type: type[OpProblem]) -> list[str]:
    return [name for name, size in problem_type.sizes().items() if size.required]


def aliases_of(problem_type: type[OpProblem]) -> Aliases:
    return {name: axis.aliases for name, axis in problem_type.axes().items()}


def shape_rows(problem_type: type[OpProblem], name: str) -> list[Row]:
    """The rows of `--shapes NAME`. Too many are refused before any is made into a shape."""
    path = shape_file(problem_type.kind, name)
    rows = list(read_table(path, required_columns(problem_type), aliases_of(problem_type)))
    if not rows:
        raise InputError(f"{name} has a header but no shapes. Add a row under it.")
    refuse_too_many(len({tuple(row.cells) for row in rows}))
    return rows


def stated(problem_type: type[OpProblem], row: Row, skip: Collection[str] = ()) -> Shape:
    values = {name: _value(row, name, axis) for name, axis in problem_type.axes().items() if name not in skip}
    return {name: value for name, value in values.items() if value is not None}


def _value(row: Row, column: str, axis: Axis) -> object:
    """Here and below, None is an empty cell or a missing column."""
    match axis:
        case Size():
            return row.integer(column, minimum=1) if column in row.table else None
        case Precision():
            return _precision(row, axis.among)
        case Choice():
            return _choice(row, column, axis.among)
        case Switch():
            return truth(row, column)
    return row.integer(column, minimum=0) if row.text(column) else None


def _choice(row: Row, column: str, choices: Sequence[str]) -> str | None:
    text = row.text(column)
    if text and text.lower() not in choices:
        raise row.error(f"{column} is {text!r}. Choose from: {', '.join(choices)}.")
    return text.lower() or None


def truth(row: Row, column: str) -> bool | None:
    text = row.text(column)
    if text and text.lower() not in (*_YES, *_NO):
        raise row.error(f"{column} is {text!r}. Write true or false.")
    return text.lower() in _YES if text else None


def _precision(row: Row, allowed: Sequence[str]) -> str | None:
    text = row.text("precision")
    for name in allowed:
        if text.lower().removeprefix("torch.") in TYPE_SPELLINGS[name]:
            return name
    if text:
        raise row.error(
            f"the type {text!r} is none of {', '.join(allowed)}. Change it, or give a flag such as --bf16."
        )
    return None
