"""Rows of aiter's own tuned MoE table, and the solution ids that stand for them. Workers use it too."""

import csv
import math
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

Cells = dict[str, str]

# In a measurement's facts: the row under which aiter runs what was timed. Empty if it does so with none.
ROW_FACT = "aiter_row"
SIZES = ("token", "model_dim", "inter_dim", "expert", "topk")
TYPES = ("act_type", "dtype", "q_dtype_a", "q_dtype_w", "q_type", "use_g1u1", "doweight_stage1")
KEY = ("gfx", "cu_num", *SIZES, *TYPES)
COLUMNS = (*KEY, "block_m", "ksplit", "kernelName1", "kernelName2", "run_1stage", "xbf16", "flat")

_GFX_OF_UNITS = {"80": "gfx942", "304": "gfx942", "256": "gfx950"}  # as aiter reads a row without a gfx
_NO_KERNEL = "Null"  # pandas would read an empty cell as a number, on which aiter fails
_SWITCHES = {"true": "1", "false": "0"}
# Only word characters: aiter makes the names of modules to build from these.
_ID = re.compile(
    r"m(?P<block_m>\d{1,4})-k(?P<ksplit>-?\d{1,3})-s(?P<stages>[12])-x(?P<xbf16>[01])-f(?P<flat>\d)"
    r"/(?P<kernelName1>\w+)/(?P<kernelName2>\w+)",
    re.ASCII,
)


def kernels_of(solution: str) -> Cells | None:
    """The cells that follow a row's key. None for an id of another kind."""
    if not (found := _ID.fullmatch(solution)):
        return None
    cells = found.groupdict()
    cells["run_1stage"] = str(int(cells.pop("stages") == "1"))
    return cells


def solution_of(row: Mapping[str, str]) -> str | None:
    """None for a row that names no kernel."""
    first, second = row.get("kernelName1", ""), row.get("kernelName2") or _NO_KERNEL
    is_one_stage = row.get("run_1stage") == "1"
    xbf16 = row.get("xbf16") or int(is_one_stage and "blockscaleBf16" in first)
    solution = (
        f"m{row.get('block_m')}-k{row.get('ksplit') or 0}-s{2 - is_one_stage}-x{xbf16}-f{row.get('flat') or 0}"
        f"/{first}/{second}"
    )
    return solution if first != _NO_KERNEL and kernels_of(solution) else None


def read_rows(path: Path) -> list[Cells]:
    with path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
        rows = [
            {name.strip(): _cell(text or "") for name, text in row.items() if name}
            for row in csv.DictReader(file)
        ]
    for row in rows:
        if not row.get("gfx", "").startswith("gfx"):
            row["gfx"] = _GFX_OF_UNITS.get(row.get("cu_num", ""), "")
    return rows


def nearest_solutions(rows: Iterable[Cells], key: Cells, count: int) -> list[str]:
    """Those of the rows for this arch and these types, the most alike in size first."""
    alike = [
        row
        for row in rows
        if all(row.get(name) == key[name] for name in ("gfx", *TYPES))
        and all(row.get(name, "").isdecimal() for name in SIZES)
    ]
    alike.sort(key=lambda row: sum(abs(math.log((int(row[n]) + 1) / (int(key[n]) + 1))) for n in SIZES))
    return list(dict.fromkeys(filter(None, map(solution_of, alike))))[:count]


def _cell(text: str) -> str:
    """aiter's merged table has been through pandas, which writes 32.0 once a column has a gap."""
    text = text.strip().removesuffix(".0")
    return _SWITCHES.get(text.lower(), text)
