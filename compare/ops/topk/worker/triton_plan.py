"""Which method our top-k uses for a problem, and with which sizes. It sees only numbers.

The constants were measured on Hopper. There is no tuning at run time, as the best choice would depend on the data.
"""

import math
from dataclasses import dataclass
from functools import partial
from typing import Literal

Method = Literal["short", "grouped", "split", "filtered"]

MAX_K = 2048
MAX_HELD = 16384  # candidates in the registers of one program

_GROUPS = (4, 8, 16, 32, 64, 128)
_WORD = 32  # a selection packs its flags into whole words
_MAX_WARPS = 16
_MOST_PER_WARP, _LEAST_PER_WARP = 1024, 256  # more would spill; fewer are not worth another warp's barriers
_READING_WARPS = 8  # keep enough loads of a long row in flight
_READ_PER_WARP = 8192
_RESIDENT_WARPS = 16  # on one multiprocessor
_LONG_ROW = 32768  # beyond it, one program takes longer to read a row than two more launches do
_SPLIT_BLOCK = 4096
_MAX_REGISTERS = 128  # left alone, the compiler takes a few more, and a quarter fewer warps fit
SHORT_REGISTERS = 96  # a fifth program of four warps then fits
_FILTER_REGISTERS = 64  # enough for all but the selection, which it makes only when its list is full
_MANY_ROWS = 5  # for each multiprocessor; from here on, more resident programs are worth a second kernel
_MOST_FILTERED = 1 << 18  # of a row; the sample says too little about a longer one
# Costs, where selecting directly costs 1 for each value held.
_MAXIMUM_COST, _READ_COST = 1.4, 0.25


@dataclass(frozen=True)
class Plan:
    """docs/topk.md describes the methods."""

    method: Method
    warps: int
    group: int = 1
    block: int = 0  # values that a program reads at a time
    registers: int = 0  # a limit for each thread
    sample: int = 0  # this and the rest are of `filtered`
    size: int = 0  # candidates that it holds
    stretch: int = 0  # values that it flags before it lists them
    last_warps: int = 0  # of a second kernel, which makes the last selection

    def __str__(self) -> str:
        return self.method + (f"-g{self.group}" if self.group > 1 else "") + f"-w{self.warps}"


def power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()


def held(candidates: int) -> int:
    """How many a selection holds in registers, to have room for `candidates`."""
    return max(power_of_two(candidates), _WORD)


def sample_rank(cols: int, k: int, sample: int) -> int:
    """So many of the sample that about one row in 4000 has fewer than k values as good as the last of them."""
    expected = k * sample / cols
    return math.ceil(expected + 3.5 * math.sqrt(expected * (1 - sample / cols)) + 2)


def plan_for(rows: int, cols: int, k: int, multiprocessors: int) -> Plan:
    return _filtered(rows // multiprocessors, cols, power_of_two(k)) or _direct(
        rows, cols, k, multiprocessors
    )


def _filtered(rows_each: int, cols: int, k: int) -> Plan | None:
    """Where it wins, because the chosen groups would hold too much of the row. `rows_each` is per multiprocessor."""
    filtered = partial(Plan, "filtered")
    if k == 256 and 2048 < cols <= 4096 and rows_each:
        return filtered(2, block=4096, registers=80, sample=1024, size=512, stretch=4096)
    least_k, least_cols = (256, max(4 * k, 4096)) if rows_each else (1024, 8192)
    if k < least_k or not least_cols < cols <= _MOST_FILTERED:
        return None
    if not rows_each:
        return filtered(_MAX_WARPS, block=16384, sample=4096, size=4096, stretch=131072)
    size = 1024 if k == 256 else max(2 * k, 2048)
    warps, sample = max(size // 512, 4), max(size, 2048)
    block = warps * _MOST_PER_WARP
    filtered = partial(filtered, warps, block=block, sample=sample, size=size)
    if rows_each < _MANY_ROWS:
        return filtered(registers=_MAX_REGISTERS, stretch=4 * block)
    return filtered(registers=_FILTER_REGISTERS, stretch=block, last_warps=size // _MOST_PER_WARP)


def _direct(rows: int, cols: int, k: int, multiprocessors: int) -> Plan:
    def sizes(group: int) -> tuple[int, int]:
        """What the selections among the maxima, and among the chosen groups' values, hold."""
        return held(-(-cols // group)), power_of_two(k) * group

    def cost(group: int) -> float:
        maxima, gathered = sizes(group)
        return _MAXIMUM_COST * maxima + gathered + _READ_COST * cols

    def warps(size: int, streamed: int) -> int:
        """The fewest that hold `size` values, or more where the rows alone would leave the GPU idle."""
        reading = _READING_WARPS if streamed >= _LONG_ROW else streamed // _READ_PER_WARP
        fewest = max(size // _MOST_PER_WARP, reading, 1)
        filling = _RESIDENT_WARPS * multiprocessors // rows
        useful = max(size // _LEAST_PER_WARP, streamed // _MOST_PER_WARP)
        return min(power_of_two(max(fewest, min(filling, useful))), _MAX_WARPS)

    def plan(method: Method, size: int, group: int = 1) -> Plan:
        count = warps(size, cols if method == "grouped" else 0)
        block = _SPLIT_BLOCK if method == "split" else min(count * _MOST_PER_WARP, power_of_two(cols))
        registers = SHORT_REGISTERS if (method, count) == ("short", 4) else _MAX_REGISTERS
        return Plan(method, count, group, block, registers * (size == count * _MOST_PER_WARP))

    usable = [group for group in _GROUPS if _WORD <= sizes(group)[1] <= MAX_HELD and k * group < cols]
    group = min(usable, key=cost, default=0)
    if not group or held(cols) <= min(max(cost(group), _LEAST_PER_WARP), MAX_HELD):
        return plan("short", held(cols))
    maxima, gathered = sizes(group)
    if maxima > MAX_HELD or (rows < multiprocessors and cols > _LONG_ROW):
        return plan("split", gathered, group)
    return plan("grouped", max(maxima, gathered), group)
