"""What the shape files of all ops share: named sets, and the spellings of their cells."""

import os
from collections.abc import Sequence

from compare.errors import InputError, unknown
from compare.files.limits import refuse_too_many
from compare.files.shipped import data_folder
from compare.files.table import Aliases, Row, read_table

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


def shape_rows(op: str, name: str, required: Sequence[str], aliases: Aliases) -> list[Row]:
    """The rows of `--shapes NAME`. Too many are refused before any is made into a shape."""
    rows = list(read_table(shape_file(op, name), required, aliases))
    if not rows:
        raise InputError(f"{name} has a header but no shapes. Add a row under it.")
    refuse_too_many(len({tuple(row.cells) for row in rows}))
    return rows


def choice(row: Row, column: str, choices: Sequence[str]) -> str | None:
    """In lower case. Here and below, None is an empty cell or a missing column."""
    text = row.text(column)
    if text and text.lower() not in choices:
        raise row.error(f"{column} is {text!r}. Choose from: {', '.join(choices)}.")
    return text.lower() or None


def truth(row: Row, column: str) -> bool | None:
    text = row.text(column)
    if text and text.lower() not in (*_YES, *_NO):
        raise row.error(f"{column} is {text!r}. Write true or false.")
    return text.lower() in _YES if text else None


def precision(row: Row, allowed: Sequence[str] = tuple(TYPE_SPELLINGS)) -> str | None:
    text = row.text("precision")
    for name in allowed:
        if text.lower().removeprefix("torch.") in TYPE_SPELLINGS[name]:
            return name
    if text:
        raise row.error(
            f"the type {text!r} is none of {', '.join(allowed)}. Change it, or give a flag such as --bf16."
        )
    return None
