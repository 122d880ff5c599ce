"""Shapes in the terms of BLAS: logged calls, and the tables of the bench programs."""

import re
from collections.abc import Sequence
from pathlib import Path

from compare.errors import InputError
from compare.files.table import Row
from compare.logs.blas_bench import PRECISIONS
from compare.logs.blas_calls import Call, LoggedCall
from compare.ops.shape_files import TYPE_SPELLINGS, Shape, Unrunnable, runnable

_TYPES = {spelling: name for name, spellings in TYPE_SPELLINGS.items() for spelling in spellings} | PRECISIONS
_PRODUCT = re.compile(r"matmul|[hsdcz]?gemm(_strided)?(_batched)?(_ex3?)?(_64)?")
_TRANSPOSES = {"n": "n", "t": "t", "c": "t", "0": "n", "1": "t", "false": "n", "true": "t"}
# hipblaslt-bench numbers its header's first cell.
ALIASES = {"transa": ["transpose_a", "0_transa"], "transb": ["transpose_b"]}


def logged_shapes(calls: Sequence[LoggedCall], source: str, read_precision: bool) -> list[Shape]:
    def shape_of(logged: LoggedCall) -> Shape:
        shape = _row_major(logged.call, f"{source}, line {logged.line}", read_precision)
        return shape | ({"count": logged.times, "source": Path(source).stem} if logged.times else {})

    return runnable(calls, shape_of)


def is_result(row: Row) -> bool:
    """Whether a row of a bench program's table is one, and not a banner or another solution's header."""
    return bool(row.text("transb") and row.text("k")) and row.text("k").lower() != "k"


def row_shape(row: Row, stated: Shape, data_type: str, read_precision: bool) -> Shape:
    """`stated` is the row as if it were row-major. `data_type` stands in where it has none."""
    call = Call(
        row.text("function", "gemm"),
        "".join(_TRANSPOSES.get(row.text(side).lower(), "?") for side in ALIASES),
        tuple(str(stated.get(name, 1)) for name in "bmnk"),
        row.text("a_type") or data_type or row.text("d_type"),
        row.text("bias_vector", "0") != "0",
        row.text("activation_type", "none"),
    )
    place = f"{row.table.source}, line {row.line}"
    return stated | _row_major(
        call, place, read_precision and "precision" not in stated and bool(call.data_type)
    )


def _row_major(call: Call, place: str, read_precision: bool) -> Shape:
    """A column-major A @ B is the row-major B @ A, in the same memory."""
    if not _PRODUCT.fullmatch(call.function):
        raise Unrunnable(f"{place}: {call.function[:40]!r} is no plain GEMM.")
    if not all(re.fullmatch(r"[0-9]{1,18}", size) for size in call.sizes):
        raise InputError(
            f"{place}: a call needs m, n and k, of up to 18 digits each. Correct or delete the line."
        )
    if not re.fullmatch("[ntc]{2}", call.transposes):
        raise InputError(f"{place}: transA and transB must each be N, T or C. Correct or delete the line.")
    batch, m, n, k = map(int, call.sizes)
    if not batch * m * n * k:
        raise Unrunnable(f"{place}: the product is empty.")
    shape: Shape = {"b": batch, "m": n, "n": m, "k": k, "layout": call.transposes.replace("c", "t")[::-1]}
    if call.activation == "gelu" or call.bias:
        shape["epilogue"] = "gelu-tanh" if call.activation == "gelu" else "bias"
    if read_precision:
        shape["precision"] = _TYPES.get(call.data_type.lower())
        if shape["precision"] not in TYPE_SPELLINGS:
            raise Unrunnable(
                f"{place}: the type {call.data_type[:40]!r} is none of {', '.join(TYPE_SPELLINGS)}. "
                "A flag such as --bf16 runs it in another."
            )
    return shape
