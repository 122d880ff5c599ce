"""Lays out the shared memory of the kernel in `gemm_teams`, and binds its arguments. Worker side."""

from dataclasses import dataclass, replace
from functools import cache, partial
from operator import mul
from typing import TYPE_CHECKING, Any

import torch
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.nvidia.hopper import TensorDescriptor

from compare.triton_kernels import chaining
from compare.triton_kernels.gemm_teams import triton_gemm_teams
from compare.triton_kernels.gemm_tiles import Tiles
from compare.triton_kernels.launch import Launch
from compare.triton_kernels.tuner import device_traits

if TYPE_CHECKING:
    from compare.triton_kernels.gemm import GemmCall

_SHARED_BYTES = 227 * 1024 - 256  # what a program may have, less its barriers
_STORED_BYTES = 128  # of a row at a time: the widest that the copy engine swizzles
_FEW_STAGES = 4
_TYPES = {
    torch.float16: gl.float16, torch.bfloat16: gl.bfloat16, torch.float32: gl.float32, torch.int32: gl.int32,
    torch.int8: gl.int8, torch.float8_e4m3fn: gl.float8e4nv,
}  # fmt: skip


@dataclass(frozen=True)
class Form:
    """What is fixed when the kernel is compiled."""

    m: int
    n: int
    k: int
    teams: int
    turns: bool
    sharers: int  # of a tile
    rows: int  # of one team
    wide: int
    narrow: int
    stages: int
    stage_bytes: int
    stored: int  # columns at a time
    buffers: int  # for them, of one team
    out_type: Any
    pointer_stores: bool
    flipped: bool
    holds: bool  # the left operand is read once for both parts
    prompt: bool  # a step ends, and frees its buffer, before the next begins; the other teams fill the gap
    activation: str | None
    hardware_tanh: bool
    chained: bool
    neighbours: int  # the tiles of a row, where they agree on its scale for int8
    places: int  # for what they tell each other, in each row


def bind(call: "GemmCall", tiles: Tiles, pointer_stores: bool) -> Launch:
    a, b, out, scales = call.a, call.b.mT, call.out, (call.a_scale, call.b_scale)
    _, m, n, k = call.sizes
    if tiles.flipped:
        a, b, m, n, scales, pointer_stores = b, a, n, m, scales[::-1], True
        tiles = replace(tiles, m=tiles.n, n=tiles.m)
    device = device_traits(a.device)
    vector_bytes = tuple(0 if vector is None else vector.itemsize for vector in (call.bias, *scales))
    neighbours = tiles.count(1, n) if call.quantizes else 0
    made = torch.float16 if neighbours else out.dtype  # what passes through shared memory
    form = _form(
        tiles, a.dtype, made, call.activation, vector_bytes, pointer_stores, device.chains, neighbours
    )
    has_own_store = 0 < form.narrow < form.stored
    peaks = out.new_empty((m, form.places), dtype=made) if neighbours else None
    band = tiles.band(m, n, k * a.itemsize, device.multiprocessors)
    launch = Launch(
        triton_gemm_teams, (min(tiles.count(m, n), device.multiprocessors), 1, 1),
        _descriptor(a, form.rows, form.k),
        _descriptor(b, form.wide, form.k),
        _descriptor(b, form.narrow, form.k) if form.narrow else None,
        out if pointer_stores else _descriptor(out, form.rows, form.stored),
        (out if pointer_stores else _descriptor(out, form.rows, form.narrow)) if has_own_store else None,
        call.bias, *scales, peaks, call.out_scale, m, n, k, band,
        out.stride(-2) if pointer_stores else None, form,
        num_warps=4, maxnreg=128 if tiles.teams == 1 else None, **chaining.options(device.chains),
        launch_cooperative_grid=call.quantizes,  # programs that wait for each other must all run at once
    )  # fmt: skip
    if peaks is not None:
        launch.first = partial(peaks.fill_, -1)
    return launch


@cache
def _form(
    tiles: Tiles,
    given: torch.dtype,
    made: torch.dtype,
    activation: str | None,
    vector_bytes: tuple[int, ...],
    pointer_stores: bool,
    chained: bool,
    neighbours: int,
) -> Form:
    sharers = 1 if tiles.turns else tiles.teams
    rows, wide = tiles.m // sharers, 1 << (tiles.n.bit_length() - 1)
    narrow, stored = tiles.n - wide, min(wide, _STORED_BYTES // made.itemsize)
    stage_bytes = (tiles.m + tiles.n) * tiles.k_bytes
    fetched = wide * (1 + bool(narrow))  # columns, as a power of two
    lengths = rows if tiles.flipped else fetched, rows, fetched  # of the bias and the two scales
    room = _SHARED_BYTES - tiles.teams * sum(map(mul, lengths, vector_bytes))

    def stages_beside(buffers: int) -> int:
        columns = buffers * stored + (narrow if narrow < stored else 0)
        return min((room - tiles.teams * rows * columns * made.itemsize) // stage_bytes, tiles.stages)

    buffers = 2 if tiles.n >= 2 * stored and stages_beside(2) == stages_beside(1) else 1
    if neighbours:
        buffers = wide // stored  # it keeps a whole tile
    stages, holds = stages_beside(buffers), tiles.teams == 3 and 0 < narrow < 64
    return Form(
        m=tiles.m, n=tiles.n, k=tiles.k_bytes // given.itemsize, teams=tiles.teams, turns=tiles.turns,
        sharers=sharers, rows=rows, wide=wide, narrow=narrow, stages=stages, stage_bytes=stage_bytes,
        stored=stored, buffers=buffers, out_type=_TYPES[made], pointer_stores=pointer_stores, flipped=tiles.flipped,
        holds=holds, prompt=holds or (sharers > 1 and stages <= _FEW_STAGES),
        activation=activation, hardware_tanh=made.itemsize < 4, chained=chained,
        neighbours=neighbours, places=max(1 << (neighbours - 1).bit_length(), 8),
    )  # fmt: skip


@cache
def _layout(rows: int, columns: int, dtype: torch.dtype) -> Any:
    return gl.NVMMASharedLayout.get_default_for([rows, columns], _TYPES[dtype])


def _descriptor(matrix: torch.Tensor, rows: int, columns: int) -> TensorDescriptor:
    shape, strides = list(matrix.shape[-2:]), list(matrix.stride()[-2:])
    return TensorDescriptor(matrix, shape, strides, [rows, columns], _layout(rows, columns, matrix.dtype))
