"""Reads an op's shapes from a file or a named set, by the fields of its problem."""

import os
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, TypeVar

from compare.errors import InputError, unknown
from compare.files.limits import refuse_too_many
from compare.files.shipped import data_folder
from compare.files.table import Aliases, Row, Table
from compare.ops.problem import IMPLIED, Axis, Choice, OpProblem, Precision, Size, Switch

# The fields of a problem that were stated. The rest come from the flags or their defaults.
Shape = dict[str, Any]
Item = TypeVar("Item")

TYPE_SPELLINGS = {
    "fp32": ("fp32", "f32", "float32", "float"),
    "fp16": ("fp16", "f16", "float16", "half"),
    "bf16": ("bf16", "bfloat16"),
    "int8": ("int8", "i8"),
    "fp8": ("fp8", "f8", "float8_e4m3fn", "float8_e4m3fnuz"),
}
_YES, _NO = ("true", "yes", "1", "1.0", "1,0"), ("false", "no", "0", "0.0", "0,0")
_MOST_NOTES = 3


class Unrunnable(InputError):
    """A row that is right in its tool's file, and is no problem that can be measured."""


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


def shape_rows(
    problem_type: type[OpProblem], lines: Sequence[str], source: str, more_aliases: Aliases | None = None
) -> list[Row]:
    """Too many are refused before any is made into a shape."""
    aliases = {**aliases_of(problem_type), **(more_aliases or {})}
    rows = list(Table(lines, source, required_columns(problem_type), aliases))
    if not rows:
        raise InputError(f"{source} has a header but no shapes. Add a row under it.")
    refuse_too_many(len({tuple(row.cells) for row in rows}))
    return rows


def runnable(rows: Iterable[Item], shape_of: Callable[[Item], Shape]) -> list[Shape]:
    """Leaves out, with a note, the rows that are `Unrunnable`, unless all are."""
    shapes, left_out = [], []
    for row in rows:
        try:
            shapes.append(shape_of(row))
        except Unrunnable as reason:
            left_out.append(reason)
    if left_out and not shapes:
        raise left_out[0]
    for cause in left_out[:_MOST_NOTES]:
        note(f"skipped {cause}")
    if left_out[_MOST_NOTES:]:
        note(f"skipped {len(left_out) - _MOST_NOTES:,} more.")
    return shapes


def note(text: str) -> None:
    from compare.render.terminal import new_console, say  # slow, and --help needs none

    say(new_console(stderr=True), f"note: {text}", "yellow")


def stated(problem_type: type[OpProblem], row: Row, skip: Collection[str] = ()) -> Shape:
    values = {
        name: _value(row, name, axis)
        for name, axis in problem_type.axes().items()
        if name not in skip and (problem_type.default_of(name) != IMPLIED or row.text(name))
    }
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
