"""The ways in which our Triton MoE can run a problem. It imports no runtime.

A solution's id is STRATEGY+UP+DOWN. Under one strategy, the two stages' tiles do not affect each other's times.
"""

import math
import re
from dataclasses import dataclass
from typing import Self

from compare.errors import Unsupported
from compare.ops.moe.problem import MoeProblem

_TILE = re.compile(r"n(16|32|64|128|256)k(32|64|128|256|512)w([1248])s([1-9])(x?)(t?)(h?)")
_STRATEGY = re.compile(r"(few|sort)(16|32|64|128)")
_FEW_TOKENS = 16
_ENOUGH_PROGRAMS = 128  # to occupy a large GPU

# By the kind of weights and the rows in a tile; 16 also stands for 32. The most often fastest come first.
_HOPPER = {
    "16-bit": {
        16: "n128k128w4s3x n64k128w4s4x n32k256w2s4x n64k256w4s4x n128k64w4s4xt",
        64: "n128k64w4s4t n256k64w8s4t n128k64w4s3t n64k64w4s4t",
        128: "n128k64w8s3th n256k64w8s4th n128k64w4s3th n256k64w8s3th",
    },
    "8-bit": {
        16: "n128k128w4s4xt n64k256w4s4x n64k128w4s4x n128k256w4s3x n64k256w4s3",
        64: "n128k128w4s3t n128k128w4s4t n256k128w8s4t n64k128w4s4t",
        128: "n128k128w8s3th n256k128w8s4th n128k128w4s3th",
    },
    "8-bit blocks": {
        16: "n128k128w4s4xt n64k128w4s4x n64k256w4s3x n128k256w4s3x n64k128w4s6xt",
        64: "n128k128w4s3t n128k128w4s3xt n64k128w4s4t n256k128w8s3xt",
        128: "n64k128w4s3t n128k128w8s4t n64k128w8s4t",
    },
    "int8 planes": {
        16: "n128k128w4s3 n64k256w4s3x n32k256w2s4x n128k128w4s3x n64k128w4s4x",
        64: "n128k128w4s3x n64k128w4s3x n256k128w8s3x",
        128: "n64k128w4s3x n128k128w8s3x n256k128w8s3x",
    },
    "int4 planes": {
        16: "n128k128w4s4x n64k256w4s4x n32k256w2s4x n256k64w4s4x n128k64w4s5",
        64: "n128k128w4s3x n64k128w4s3x n256k128w8s3x",
        128: "n64k128w4s3x n128k128w8s3x n64k64w4s4x",
    },
}
_ALSO_FOR_FEW = "n32k128w2s5x n16k256w1s5x n64k128w4s6xt"  # of 16 bits, on Hopper
_FOR_SHORT_ROWS = "n128k64w4s4xt"  # so few turns of the loop must be short to overlap
# These fit the 64 KB of shared memory that the smallest supported GPUs have.
_PORTABLE = {
    16: "n64k128w4s2 n32k128w2s2 n128k64w4s2 n64k64w4s4 n64k128w4s2x",
    64: "n128k64w4s2 n64k64w4s3 n128k64w4s2x n64k128w4s2",
    128: "n128k64w8s2 n64k64w4s2 n128k32w4s3 n256k32w8s2",
}
_FP32 = {16: "n64k32w4s3 n32k64w2s2", 64: "n64k32w4s2 n128k32w8s2"}


@dataclass(frozen=True)
class Tile:
    n: int  # rows of weights
    k: int  # inputs in one turn of the loop
    warps: int
    stages: int
    swap: bool  # x; this and the next two are as in the kernel's Form
    descriptor: bool  # t
    halves: bool  # h

    @classmethod
    def parse(cls, text: str) -> Self:
        if not (found := _TILE.fullmatch(text)):
            raise ValueError(text)
        n, k, warps, stages = map(int, found.groups()[:4])
        return cls(n, k, warps, stages, bool(found[5]), bool(found[6]), bool(found[7]))


@dataclass(frozen=True)
class Solution:
    sorts: bool
    rows: int
    up: Tile
    down: Tile

    @classmethod
    def parse(cls, text: str) -> Self:
        strategy, up, down = text.split("+")
        if not (found := _STRATEGY.fullmatch(strategy)):
            raise ValueError(text)
        return cls(found[1] == "sort", int(found[2]), Tile.parse(up), Tile.parse(down))


def planes_of(problem: MoeProblem) -> int:
    """How many weights share a word as wide as an activation."""
    quant = problem.quant
    weight_bits, word_bits = {"": 16, "int4": 4}.get(quant.weights, 8), 8 if quant.activations else 16
    return word_bits // weight_bits


def packed_step(problem: MoeProblem) -> int:
    """The inputs whose words are stored together."""
    return min(max(problem.q_size_k or 128, 64), 128)


def require_runnable(problem: MoeProblem) -> None:
    if (group := problem.q_size_k) and (group < 32 or group.bit_count() > 1):
        raise Unsupported(f"our kernel needs a q_size_k that is a power of two from 32 up, not {group}")


def solutions(problem: MoeProblem, is_hopper: bool) -> list[str]:
    """The first is the best guess, and so is each strategy's first."""
    require_runnable(problem)
    table = _FP32 if problem.precision == "fp32" else _HOPPER[_kind(problem)] if is_hopper else _PORTABLE
    strategy = "few" if problem.tokens <= _FEW_TOKENS else "sort"
    found = []
    for rows in [_FEW_TOKENS] if strategy == "few" else _heights(problem, max(table)):
        tiles = table.get(rows, table[16]).split()
        tiles += _ALSO_FOR_FEW.split() if strategy == "few" and table is _HOPPER["16-bit"] else []
        ups, downs = (_best_first(tiles, problem, rows, *matrix) for matrix in problem.matrices)
        found += [f"{strategy}{rows}+{up}+{down}" for up in ups for down in downs]
    return found


def _kind(problem: MoeProblem) -> str:
    if planes_of(problem) > 1:
        return f"{problem.quant.weights} planes"
    return {"": "16-bit", "channel": "8-bit", "block": "8-bit blocks"}[problem.quant.scaling]


def _heights(problem: MoeProblem, tallest: int) -> list[int]:
    """The least that holds nearly every expert's rows in one tile, and its neighbours."""
    mean = problem.pairs / problem.experts * (2 if problem.routing == "skewed" else 1)
    heights = [rows for rows in (16, 32, 64, 128) if rows <= tallest]
    # Unpacking and scaling in the loop leave too few registers for the tallest tiles to do well.
    usual_limit = tallest if _kind(problem) in ("16-bit", "8-bit") else 64
    best = min(next((rows for rows in heights if rows >= mean + 2.5 * math.sqrt(mean)), tallest), usual_limit)
    return [rows for rows in (best, 2 * best, best // 2) if rows in heights]


def _best_first(tiles: list[str], problem: MoeProblem, rows: int, outputs: int, inputs: int) -> list[str]:
    """First those that fill the GPU. Among them the list's order holds, unless one width is known to suit."""
    row_tiles = max(min(problem.pairs, problem.experts), problem.pairs // rows)
    suited = None
    if _kind(problem) == "16-bit" and problem.pairs >= 1.5 * rows * problem.experts:
        suited = 256  # bound by the tensor cores
    elif _kind(problem).startswith("8-bit") and rows < 64 and inputs > 1024:
        suited = 64  # long programs, which must be many to share the GPU evenly

    def rank(text: str) -> tuple[int, bool, bool]:
        width = Tile.parse(text).n
        programs = min(row_tiles * math.ceil(outputs / width), _ENOUGH_PROGRAMS)
        return -programs, width != suited, not (inputs <= 512 and text == _FOR_SHORT_ROWS)

    return sorted(tiles, key=rank)
