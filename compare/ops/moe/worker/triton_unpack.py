"""Weights that are narrower than the activations: how they are packed, and how they are widened in registers.

A word is as wide as an activation, and holds one weight from each of several planes. A plane is a run of
consecutive inputs. So words load as a tile of plain weights would, and a plane comes out with no shuffle.
"""

import torch
import triton
import triton.language as tl
from torch.nn import functional


def pack_planes(values: torch.Tensor, bits: int, word: torch.dtype, step: int) -> torch.Tensor:
    """Signed values [outputs, inputs] -> words [steps, outputs, step / planes], so that a tile is contiguous."""
    planes = 8 * word.itemsize // bits
    padded = functional.pad(values.to(word) & (2**bits - 1), (0, -values.shape[1] % step))
    first, *rest = padded.view(len(values), -1, planes, step // planes).unbind(2)
    for index, plane in enumerate(rest, 1):
        first = first | plane << bits * index
    return first.transpose(0, 1)


@triton.constexpr_function
def _ptx(index: int, bits: int, dtype: tl.dtype) -> str:
    """Widens 32 bits at once. An integer in the low bits of 1024 (in bf16, 128) is that float plus the integer."""
    if dtype == tl.int8:
        return f"shl.b32 $0, $1, {4 - 4 * index}; and.b32 $0, $0, 0xf0f0f0f0;"
    kind, base, one = ("f16x2", 0x6400, 0x3C00) if dtype == tl.float16 else ("bf16x2", 0x4300, 0x3F80)
    sign, minus, both = 1 << bits - 1, 0x8000, 0x10001
    if (kind, bits) == (
        "bf16x2",
        8,
    ):  # room for seven bits only: (128 + those) - (128, or 256 if it is negative)
        bias = f"lop3.b32 bias, word, {sign * both}, {(minus | base) * both}, 0xea;"
        biased = f"lop3.b32 word, word, {(sign - 1) * both}, {base * both}, 0xea;"
    else:  # flipping the sign bit adds half the range
        bias = f"mov.b32 bias, {(minus | base | sign) * both};"
        biased = f"lop3.b32 word, word, {(2 * sign - 1) * both}, {(base | sign) * both}, 0x6a;"
    start = f".reg .b32 word, bias, one; mov.b32 one, {one * both}; shr.b32 word, $1, {bits * index};"
    return f"{{ {start} {bias} {biased} fma.rn.{kind} $0, word, one, bias; }}"


@triton.jit
def unpack_plane(
    words: tl.tensor, INDEX: tl.constexpr, BITS: tl.constexpr, TYPE: tl.constexpr, PTX: tl.constexpr
) -> tl.tensor:
    """As int8, the values come out 16 times too large, which spares extending their signs."""
    word_bits: tl.constexpr = words.dtype.primitive_bitwidth
    if PTX:
        code: tl.constexpr = _ptx(INDEX, BITS, TYPE)
        plane = tl.inline_asm_elementwise(code, "=r,r", [words], TYPE.value, True, 32 // word_bits)
    else:
        top = words << (word_bits - BITS * (INDEX + 1))
        plane = top & -16 if tl.int8 == TYPE else (top >> (word_bits - BITS)).to(TYPE)
    return plane
