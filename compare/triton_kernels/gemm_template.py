"""The GEMM template: out = activation((a @ b) * a_scale * b_scale + bias).

With TMA, tiles move through Hopper's copy engine. Without, through plain pointers, which work on every
GPU that Triton supports, ROCm included, and for any strides, sizes and batch.
"""

import triton
import triton.language as tl

from compare.triton_kernels.chaining import follow


@triton.jit
def activate(x: tl.tensor, ACTIVATION: tl.constexpr, HARDWARE_TANH: tl.constexpr) -> tl.tensor:
    if ACTIVATION == "relu":
        x = tl.where(x < 0.0, 0.0, x)
    elif ACTIVATION == "gelu":
        x = 0.5 * x * (1.0 + tl.erf(x * 0.7071067811865476))
    elif ACTIVATION == "gelu_tanh":
        inner = x * (0.7978845608028654 + 0.035677408136300125 * x * x)
        if HARDWARE_TANH:
            half = 0.5 * x
            tanh = tl.inline_asm_elementwise("tanh.approx.f32 $0, $1;", "=f,f", [inner], tl.float32, True, 1)
            x = half * tanh + half
        else:
            x = x * tl.sigmoid(2.0 * inner)
    return x


@triton.jit
def rounded_to_int8(x: tl.tensor) -> tl.tensor:
    """Adding 1.5 * 2**23 rounds to the nearest integer and leaves it in the low bits, with no conversion unit."""
    return (x + 12582912.0).to(tl.int32, bitcast=True).to(tl.int8)


@triton.jit
def _load(
    source: tl.tensor, row: tl.tensor, column: tl.tensor, rows: tl.tensor, columns: tl.tensor,
    row_stride: tl.tensor, column_stride: tl.tensor,
    BLOCK_ROWS: tl.constexpr, BLOCK_COLUMNS: tl.constexpr, TMA: tl.constexpr, COLUMN_MAJOR: tl.constexpr,
    WIDE: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """A tile, with zeros beyond the edges."""
    if TMA:
        tile = source.load([column, row]).T if COLUMN_MAJOR else source.load([row, column])
    else:
        offsets, inside = _offsets(
            row, column, rows, columns, row_stride, column_stride, BLOCK_ROWS, BLOCK_COLUMNS, WIDE
        )
        tile = tl.load(source + offsets, mask=inside, other=0.0)
    return tile


@triton.jit
def _offsets(
    row: tl.tensor, column: tl.tensor, rows: tl.tensor, columns: tl.tensor,
    row_stride: tl.tensor, column_stride: tl.tensor,
    BLOCK_ROWS: tl.constexpr, BLOCK_COLUMNS: tl.constexpr, WIDE: tl.constexpr,
) -> tuple:  # fmt: skip
    down = (row + tl.arange(0, BLOCK_ROWS))[:, None]
    across = (column + tl.arange(0, BLOCK_COLUMNS))[None, :]
    inside = (down < rows) & (across < columns)
    if WIDE:
        down, across = down.to(tl.int64), across.to(tl.int64)
    return down * row_stride + across * column_stride, inside


@triton.jit
def _finish(
    total: tl.tensor, out: tl.tensor, bias: tl.tensor, a_scale: tl.tensor, b_scale: tl.tensor,
    row: tl.tensor, column: tl.tensor, M: tl.tensor, N: tl.tensor, out_stride: tl.tensor,
    ACTIVATION: tl.constexpr, HARDWARE_TANH: tl.constexpr, TMA: tl.constexpr, WIDE: tl.constexpr,
) -> None:  # fmt: skip
    """The epilogue and the store of one tile."""
    rows = row + tl.arange(0, total.shape[0])
    columns = column + tl.arange(0, total.shape[1])
    value = total
    if a_scale is not None:
        value = value.to(tl.float32) * tl.load(a_scale + rows, mask=rows < M, other=0.0)[:, None]
    if b_scale is not None:
        value = value.to(tl.float32) * tl.load(b_scale + columns, mask=columns < N, other=0.0)[None, :]
    if bias is not None:
        value = value + tl.load(bias + columns, mask=columns < N, other=0).to(value.dtype)[None, :]
    if ACTIVATION is not None:
        value = activate(value.to(tl.float32), ACTIVATION, HARDWARE_TANH)
    if TMA:
        out.store([row, column], value.to(out.dtype))
    else:
        offsets, inside = _offsets(row, column, M, N, out_stride, 1, total.shape[0], total.shape[1], WIDE)
        tl.store(out + offsets, value.to(out.dtype.element_ty), mask=inside)


@triton.jit
def _multiply_add(a: tl.tensor, b: tl.tensor, total: tl.tensor) -> tl.tensor:
    if a.dtype.is_fp32():
        total = tl.dot(a, b, total, input_precision="ieee")
    else:
        total = tl.dot(a, b, total, out_dtype=total.dtype)
    return total


@triton.jit
def tile_origin(tile: tl.tensor, tiles_m: tl.tensor, tiles_n: tl.tensor, band: tl.tensor = 8) -> tuple:
    """`band` rows of tiles are walked together, so that their columns of b stay in the cache."""
    group = tiles_n * band
    first_m, within = tile // group * band, tile % group
    height = tl.minimum(tiles_m - first_m, band)
    return first_m + within % height, within // height


@triton.jit
def triton_gemm(
    a: tl.tensor, b: tl.tensor, out: tl.tensor, bias: tl.tensor, a_scale: tl.tensor, b_scale: tl.tensor,
    M: tl.tensor, N: tl.tensor, K: tl.tensor,
    a_batch_stride: tl.tensor, a_m_stride: tl.tensor, a_k_stride: tl.tensor,
    b_batch_stride: tl.tensor, b_k_stride: tl.tensor, b_n_stride: tl.tensor,
    out_batch_stride: tl.tensor, out_stride: tl.tensor,
    BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr,
    ACCUMULATOR: tl.constexpr, ACTIVATION: tl.constexpr, HARDWARE_TANH: tl.constexpr,
    TMA_LOADS: tl.constexpr, TMA_STORES: tl.constexpr, A_COLUMN_MAJOR: tl.constexpr, B_COLUMN_MAJOR: tl.constexpr,
    PERSISTENT: tl.constexpr, HALVES: tl.constexpr, BATCHED: tl.constexpr, WIDE: tl.constexpr,
    CHAINED: tl.constexpr,
) -> None:  # fmt: skip
    follow(CHAINED)
    if BATCHED:
        batch = tl.program_id(1).to(tl.int64)
        a, b, out = a + batch * a_batch_stride, b + batch * b_batch_stride, out + batch * out_batch_stride
    tiles_m, tiles_n = tl.cdiv(M, BLOCK_M), tl.cdiv(N, BLOCK_N)
    first, step = tl.program_id(0), tl.num_programs(0)
    # With a counter of its own, the epilogue does not wait on the loop's, and overlaps the next tile's loads.
    finished = first - step
    # A constant single turn compiles to no loop, which lets the store reuse the loads' shared memory.
    turns = tl.cdiv(tiles_m * tiles_n - first, step) if PERSISTENT else 1
    for turn in tl.range(0, turns, flatten=PERSISTENT):
        tile_m, tile_n = tile_origin(first + turn * step, tiles_m, tiles_n)
        row, column = tile_m * BLOCK_M, tile_n * BLOCK_N
        total = tl.zeros((BLOCK_M, BLOCK_N), ACCUMULATOR)
        for block in range(tl.cdiv(K, BLOCK_K)):
            k = block * BLOCK_K
            left = _load(
                a, row, k, M, K, a_m_stride, a_k_stride, BLOCK_M, BLOCK_K, TMA_LOADS, A_COLUMN_MAJOR, WIDE
            )
            right = _load(
                b, k, column, K, N, b_k_stride, b_n_stride, BLOCK_K, BLOCK_N, TMA_LOADS, B_COLUMN_MAJOR, WIDE
            )
            total = _multiply_add(left, right, total)

        if PERSISTENT:
            finished += step
            tile_m, tile_n = tile_origin(finished, tiles_m, tiles_n)
            row, column = tile_m * BLOCK_M, tile_n * BLOCK_N
        if HALVES:  # storing half a tile at a time needs less shared memory, so more programs fit
            total, second = tl.split(tl.permute(tl.reshape(total, (BLOCK_M, 2, BLOCK_N // 2)), (0, 2, 1)))
        _finish(
            total, out, bias, a_scale, b_scale, row, column, M, N, out_stride,
            ACTIVATION, HARDWARE_TANH, TMA_STORES, WIDE,
        )  # fmt: skip
        if HALVES:
            _finish(
                second, out, bias, a_scale, b_scale, row, column + BLOCK_N // 2, M, N, out_stride,
                ACTIVATION, HARDWARE_TANH, TMA_STORES, WIDE,
            )  # fmt: skip
