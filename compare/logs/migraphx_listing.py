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
# `--debug-symbols` puts the names of an instruction's ONNX nodes before its time.
_NODES = re.compile(r"(?<=[\d}\]]) # (.*)(?=: \S+ms, \S+%\s*$)")
_SYMBOL = re.compile(r"symbol_name=(\w+)")


class Row(NamedTuple):
    name: str
    time_ms: float
    calls: int | None
    shape: str = ""  # MxNxK
    nodes: tuple[str, ...] = ()


class _Instruction(NamedTuple):
    group: str  # its name in the Summary
    time_ms: float
    operands: list[str]
    data_type: str
    sizes: list[int]
    nodes: tuple[str, ...]


def summarised(listing: list[str]) -> list[Row]:
    """The Summary that a log cut off before it would have had, as far as the listing goes."""
    return _added_up(Row(each.group, each.time_ms, 1) for each in _instructions(listing))


def told_apart(rows: list[Row], listing: list[str]) -> list[Row]:
    """Split each row by its ONNX nodes, if the listing names them, and each GEMM row by shape.

    That also takes out of `ref::op` what drivers after ROCm 7.2 fold into it.
    """
    lines = {label[-1]: line for line in listing if (label := line.partition(" = ")[0].split())}
    detailed, names_nodes = bool(DETAIL.search(rows[0].name)), any(" # " in line for line in listing)
    parts: dict[str, list[Row]] = defaultdict(list)  # by the Summary row that holds them
    names = {row.name for row in rows}
    for each in _instructions(line for line in listing if names_nodes or "dot" in line or "gemm" in line):
        category = classify(each.group)[0]
        if category != "gemm" and not names_nodes:
            continue
        operands = [_sizes(lines.get(label, "")) for label in each.operands]
        detail = (
            f"<{each.data_type}({', '.join('x'.join(map(str, sizes)) for sizes in operands)})>" * detailed
        )
        name = each.group + detail
        holder = "ref::op" + detail if name not in names and name.startswith("ref::") else name
        shape = _gemm_shape(operands, each.sizes) if category == "gemm" else ""
        # A folded constant names all that went into it, which would join unrelated layers.
        parts[holder].append(Row(name, each.time_ms, 1, shape, () if category == "overhead" else each.nodes))
    return [part for row in rows for part in _split(row, parts.get(row.name, []))]


def _split(row: Row, listed: list[Row]) -> list[Row]:
    if not listed or row.calls is None:
        return [row]
    parts, listed_ms = _added_up(listed), sum(each.time_ms for each in listed)
    if len(listed) == row.calls and math.isclose(listed_ms, row.time_ms, rel_tol=1e-4) and listed_ms:
        return [part._replace(time_ms=part.time_ms / listed_ms * row.time_ms) for part in parts]
    if without_detail(row.name) == "ref::op" and len(listed) < row.calls and listed_ms <= row.time_ms:
        return [*parts, Row(row.name, row.time_ms - listed_ms, row.calls - len(listed))]
    return [row]


def _instructions(lines: Iterable[str]) -> Iterable[_Instruction]:
    for line in lines:
        own = _RETURN.sub("", line) if "@return" in line else line
        named = _NODES.search(own) if " # " in own else None
        match = _TIMED.search(own[: named.start()] + own[named.end() :] if named else own)
        if not match or not is_duration(time_ms := float(match[5])):  # a branch that never ran has nan
            continue
        operator, rest = match[1], match[2]
        if operator == "gpu::code_object" and (symbol := _SYMBOL.search(rest)):
            operator = CODE_OBJECT + symbol[1]
        elif operator.startswith("@"):
            operator = operator.partition(":")[0]
        operands = rest[rest.rfind("(") + 1 : -1].split(",")
        nodes = tuple(named[1].split(", ")) if named else ()
        yield _Instruction(operator, time_ms, operands, match[3] or "", sizes_in(match[4] or ""), nodes)


def _gemm_shape(operands: list[list[int]], result: list[int]) -> str:
    """Empty unless the first two operands multiply out to the result: a fused kernel may order them otherwise."""
    if len(operands) < 2 or min(len(operands[0]), len(operands[1]), len(result)) < 2:
        return ""
    (m, k), (inner, n) = operands[0][-2:], operands[1][-2:]
    return f"{math.prod(result[:-1])}x{n}x{k}" if k == inner and result[-2:] == [m, n] else ""


def _added_up(rows: Iterable[Row]) -> list[Row]:
    times: dict[tuple[str, str, tuple[str, ...]], list[float]] = defaultdict(list)
    for row in rows:
        times[row.name, row.shape, row.nodes].append(row.time_ms)
    return [Row(name, sum(group), len(group), shape, nodes) for (name, shape, nodes), group in times.items()]


def _sizes(line: str) -> list[int]:
    return sizes_in(match[1]) if (match := _SIZES.search(line)) else []
