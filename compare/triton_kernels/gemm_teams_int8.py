"""The epilogue by which `gemm_teams` writes int8, with a scale for each row.

A row's scale needs all of its tiles, which other programs make. So each tile posts its largest sizes, and waits in
shared memory until its team's next turn. By then its neighbours have posted theirs.
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from compare.triton_kernels.gemm_template import rounded_to_int8

# The tanh form, on two fp16 values at a time. The constants are 0.0357, 0.798 and 0.5.
_GELU = gl.constexpr("""{
.reg .b32 t, h, a, b, c; mov.b32 a, 0x28912891; mov.b32 b, 0x3a623a62; mov.b32 c, 0x38003800;
mul.f16x2 t, $1, $1; fma.rn.f16x2 t, t, a, b; mul.f16x2 t, t, $1; tanh.approx.f16x2 t, t;
mul.f16x2 h, $1, c; fma.rn.f16x2 $0, h, t, h;
}""")
_LARGER_SIZE = gl.constexpr("max.xorsign.abs.f16x2 $0, $1, $2;")


@gluon.jit
def gelu_in_fp16(value: gl.tensor) -> gl.tensor:
    """It errs by far less than a step of int8."""
    return gl.inline_asm_elementwise(_GELU, "=r,r", [value.to(gl.float16)], gl.float16, True, 2)


@gluon.jit
def halves(value: gl.tensor) -> tuple:
    """Its left and right columns, in the threads that hold them."""
    return gl.split(gl.permute(gl.reshape(value, [value.shape[0], 2, value.shape[1] // 2]), [0, 2, 1]))


@gluon.jit
def post(value: gl.tensor, peaks: gl.tensor, tile: gl.tuple, M: gl.tensor, F: gl.constexpr) -> None:
    row, place = tile[0], tile[2]
    for _ in gl.static_range(4):  # from 128 columns to 8, of which a thread holds one pair
        left, right = halves(value)
        value = gl.inline_asm_elementwise(_LARGER_SIZE, "=r,r,r", [left, right], gl.float16, True, 2)
    largest = gl.max(gl.abs(value.to(gl.float32)), 1)
    rows = row + gl.arange(0, F.rows, largest.type.layout)
    gl.store(peaks + rows * F.places + place, largest.to(gl.float16), rows < M)


@gluon.jit
def _largest_posted(peaks: gl.tensor, rows: gl.tensor, M: gl.tensor, F: gl.constexpr) -> gl.tensor:
    """A place is negative until its tile has posted."""
    gl.static_assert(F.rows == 128, "were a row read by two threads, only one's reading would be tested")
    places = gl.arange(0, F.places, gl.SliceLayout(0, rows.type.layout.parent))[None, :]
    posted, inside = peaks + rows[:, None] * F.places + places, (rows[:, None] < M) & (places < F.neighbours)
    seen = gl.load(posted, inside, 0.0, volatile=True)
    while gl.min(gl.min(seen, 1), 0) < 0:
        seen = gl.load(posted, inside, 0.0, volatile=True)
    return gl.maximum(gl.max(seen, 1).to(gl.float32), 1e-20)


@gluon.jit
def store_kept(kept: gl.tensor, tile: gl.tuple, outputs: gl.tuple, sizes: gl.tuple, F: gl.constexpr) -> None:
    out, _, stride, peaks, out_scale = outputs
    row, column, place = tile
    rows = row + gl.arange(0, F.rows, gl.SliceLayout(1, gl.BlockedLayout([1, 8], [32, 1], [4, 1], [1, 0])))
    largest = _largest_posted(peaks, rows, sizes[0], F)
    gl.store(out_scale + rows, largest / 127.0, (rows < sizes[0]) & (place == 0))

    LANES: gl.constexpr = F.n // 16
    layout: gl.constexpr = gl.BlockedLayout([1, 16], [32 // LANES, LANES], [4, 1], [1, 0])
    factors = gl.convert_layout(127.0 / largest, gl.SliceLayout(1, layout))[:, None]
    down = gl.arange(0, F.rows, gl.SliceLayout(1, layout))[:, None]
    across = gl.arange(0, F.n, gl.SliceLayout(0, layout))[None, :]
    column = gl.multiple_of(column, 16)
    gl.store(
        out + (row.to(gl.int64) * stride + column) + (down * stride + across),
        rounded_to_int8(kept.load(layout).to(gl.float32) * factors),
        (row + down < sizes[0]) & (column + across < sizes[1]),
    )
