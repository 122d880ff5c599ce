"""The ways in which our Triton MoE can run a problem. It imports no runtime.

A solution's id is STRATEGY+UP+DOWN. Under one strategy, the two stages' tiles do not affect each other's times.
"""

import re
from dataclasses import dataclass
from typing import Self

from compare.ops.moe.problem import MoeProblem

_TILE = re.compile(r"n(16|32|64|128|256)k(32|64|128|256|512|1024)w([1248])s([1-9])(x?)(t?)(h?)(?:p([248]))?")
_STRATEGY = re.compile(r"(few|sort)(8|16|32|64|128|256)")


@dataclass(frozen=True)
class Tile:
    n: int  # rows of weights
    k: int  # inputs in one turn of the loop
    warps: int
    stages: int
    swap: bool = False
    descriptor: bool = False
    halves: bool = False
    span: int = 1

    @classmethod
    def parse(cls, text: str) -> Self:
        if not (found := _TILE.fullmatch(text)):
            raise ValueError(text)
        n, k, warps, stages = map(int, found.groups()[:4])
        return cls(n, k, warps, stages, bool(found[5]), bool(found[6]), bool(found[7]), int(found[8] or 1))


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


def solutions(problem: MoeProblem, is_hopper: bool) -> list[str]:
    return ["sort16+n64k64w4s3+n64k64w4s3"]
