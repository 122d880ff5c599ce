"""What the timed instruction listing of a MIGraphX report adds to its Summary."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from compare.files.value_types import is_duration
from compare.logs.logged import NUMBER, sizes_in
from compare.logs.migraphx_names import CODE_OBJECT, DETAIL, classify, without_detail

# `@return` ends without a newline, so the next instruction may follow it on the same line.
_RETURN = re.compile(r"^.*= @return\([^)]*\)")
_TIMED = re.compile(rf" = ([@\w:]*\w)(.*) -> (?:(\w+), \{{([\d, ]*)\}})?.*: ({NUMBER})ms, \S+%\s*$")
_SIZES = re.compile(r" -> \w+, \{([\d, ]+)\}")
_SYMBOL = re.compile(r"symbol_name=(\w+)")


class Row(NamedTuple):
    name: str
    time_ms: float
    calls: int | None
    shape: str = ""  # MxNxK


class _Instruction(NamedTuple):
    group: str  # its name in the Summary
    time_ms: float
    operands: list[str]
    data_type: str
    sizes: list[int]


def summarised(listing: list[str]) -> list[Row]:
    """The Summary that a log cut off before it would have had, as far as the listing goes."""
    return _added_up(Row(each.group, each.time_ms, 1) for each in _instructions(listing))


def with_gemms_told_apart(rows: list[Row], listing: list[str]) -> list[Row]:
    """Split each GEMM row by shape, and take out of `ref::op` the GEMMs that drivers after ROCm 7.2 fold in."""
    lines = {label[-1]: line for line in listing if (label := line.partition(" = ")[0].split())}
    detailed = bool(DETAIL.search(rows[0].name))
    gemms: dict[str, list[Row]] = defaultdict(list)  # by the Summary row that holds them
    names = {row.name for row in rows}
    for gemm in _instructions(line for line in listing if "dot" in line or "gemm" in line):
        if classify(gemm.group)[0] != "gemm":
            continue
        operands = [_sizes(lines.get(label, "")) for label in gemm.operands]
        detail = (
            f"<{gemm.data_type}({', '.join('x'.join(map(str, sizes)) for sizes in operands)})>" * detailed
        )
        name = gemm.group + detail
        holder = "ref::op" + detail if name not in names and name.startswith("ref::") else name
        gemms[holder].append(Row(name, gemm.time_ms, 1, _gemm_shape(operands, gemm.sizes)))
    return [part for row in rows for part in _split(row, gemms.get(row.name, []))]


def _split(row: Row, gemms: list[Row]) -> list[Row]:
    if not gemms or row.calls is None:
        return [row]
    parts, listed_ms = _added_up(gemms), sum(gemm.time_ms for gemm in gemms)
    if len(gemms) == row.calls and math.isclose(listed_ms, row.time_ms, rel_tol=1e-4) and listed_ms:
        return [part._replace(time_ms=part.time_ms / listed_ms * row.time_ms) for part in parts]
    if without_detail(row.name) == "ref::op" and len(gemms) < row.calls and listed_ms <= row.time_ms:
        return [*parts, Row(row.name, row.time_ms - listed_ms, row.calls - len(gemms))]
    return [row]


def _instructions(lines: Iterable[str]) -> Iterable[_Instruction]:
    for line in lines:
        match = _TIMED.search(_RETURN.sub("", line) if "@return" in line else line)
        if not match or not is_duration(time_ms := float(match[5])):  # a branch that never ran has nan
            continue
        operator, rest = match[1], match[2]
        if operator == "gpu::code_object" and (symbol := _SYMBOL.search(rest)):
            operator = CODE_OBJECT + symbol[1]
        elif operator.startswith("@"):
            operator = operator.partition(":")[0]
        operands = rest[rest.rfind("(") + 1 : -1].split(",")
        yield _Instruction(operator, time_ms, operands, match[3] or "", sizes_in(match[4] or ""))


def _gemm_shape(operands: list[list[int]], result: list[int]) -> str:
    """Empty unless the first two operands multiply out to the result: a fused kernel may order them otherwise."""
    if len(operands) < 2 or min(len(operands[0]), len(operands[1]), len(result)) < 2:
        return ""
    (m, k), (inner, n) = operands[0][-2:], operands[1][-2:]
    return f"{math.prod(result[:-1])}x{n}x{k}" if k == inner and result[-2:] == [m, n] else ""


def _added_up(rows: Iterable[Row]) -> list[Row]:
    times: dict[tuple[str, str], list[float]] = defaultdict(list)
    for row in rows:
        times[row.name, row.shape].append(row.time_ms)
    return [Row(name, sum(group), len(group), shape) for (name, shape), group in times.items()]


def _sizes(line: str) -> list[int]:
    return sizes_in(match[1]) if (match := _SIZES.search(line)) else []
