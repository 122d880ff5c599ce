"""The GEMM for Hopper whose warps have roles, in Gluon, Triton's lower level. `a` is row-major and `b` column-major.

One warp loads tiles into a ring of buffers, and teams of four warps multiply them. Teams either share each tile by
rows, or take whole tiles in turns, so that one's epilogue runs behind the other's products. A tile has a wide and
a narrow part, as Triton's blocks are powers of two and the tiles that fill 132 multiprocessors evenly seldom are.
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia import hopper
from triton.experimental.gluon.language.nvidia.hopper import mbarrier, tma

from compare.triton_kernels.chaining import follow
from compare.triton_kernels.gemm_teams_int8 import gelu_in_fp16, halves, post, store_kept
from compare.triton_kernels.gemm_template import activate, tile_origin


@gluon.jit
def _buffers(COUNT: gl.constexpr, ROWS: gl.constexpr, COLUMNS: gl.constexpr, TYPE: gl.constexpr) -> gl.tensor:
    layout: gl.constexpr = gl.NVMMASharedLayout.get_default_for([ROWS, COLUMNS], TYPE)
    return gl.allocate_shared_memory(TYPE, [COUNT, ROWS, COLUMNS], layout)


@gluon.jit
def _origin(turn: gl.tensor, sizes: gl.tuple, F: gl.constexpr) -> tuple:
    M, N, _, band = sizes
    tile = gl.program_id(0) + turn * gl.num_programs(0)
    if F.neighbours:  # a row of tiles is made at about the same time
        down, across = tile // F.neighbours, tile % F.neighbours
    else:
        down, across = tile_origin(tile, gl.cdiv(M, F.m), gl.cdiv(N, F.n), band)
    # The copy engine is slow beyond an edge, so the last tiles step back and repeat some of their neighbours' values.
    last_row, last_column = gl.maximum(M - F.m, 0), gl.maximum(gl.cdiv(N, 8) * 8 - F.n, 0)
    return gl.minimum(down * F.m, last_row), gl.minimum(across * F.n, last_column)


@gluon.jit
def _turns(M: gl.tensor, N: gl.tensor, F: gl.constexpr) -> gl.tensor:
    return gl.cdiv(gl.cdiv(M, F.m) * gl.cdiv(N, F.n) - gl.program_id(0), gl.num_programs(0))


@gluon.jit
def _load_tiles(sources: gl.tuple, ring: gl.tuple, sizes: gl.tuple, F: gl.constexpr) -> None:
    a, b_wide, b_narrow = sources
    lefts, wides, narrows, filled, emptied, _ = ring
    M, N, K, _ = sizes
    SHARERS: gl.constexpr = F.sharers
    slot, lap = 0, 0
    for turn in range(_turns(M, N, F)):
        row, column = _origin(turn, sizes, F)
        follow(F.chained)
        for k in range(0, K, F.k):
            mbarrier.wait(emptied.index(slot), lap ^ 1)  # a new barrier lets the first lap through
            done = filled.index(slot)
            mbarrier.expect(done, F.stage_bytes)
            tma.async_copy_global_to_shared(b_wide, [column, k], done, wides.index(slot))
            if F.narrow:
                tma.async_copy_global_to_shared(b_narrow, [column + F.wide, k], done, narrows.index(slot))
            for team in gl.static_range(SHARERS):
                left = lefts.index(slot * F.sharers + team)
                tma.async_copy_global_to_shared(a, [row + team * F.rows, k], done, left)
            slot, lap = _next(slot, lap, F)


@gluon.jit
def _next(slot: gl.tensor, lap: gl.tensor, F: gl.constexpr) -> tuple:
    wraps = slot == F.stages - 1
    return gl.where(wraps, 0, slot + 1), gl.where(wraps, lap ^ 1, lap)


@gluon.jit
def _zeros(ROWS: gl.constexpr, COLUMNS: gl.constexpr, TYPE: gl.constexpr) -> gl.tensor:
    WIDEST: gl.constexpr = 128 if TYPE.is_int() else 256
    instruction: gl.constexpr = [16, min(COLUMNS, WIDEST), 256 // TYPE.primitive_bitwidth]
    layout: gl.constexpr = gl.NVMMADistributedLayout([3, 0], [4, 1], instruction)
    return gl.zeros([ROWS, COLUMNS], gl.int32 if TYPE.is_int() else gl.float32, layout)


@gluon.constexpr_function
def _operand(product: gl.NVMMADistributedLayout, dtype: gl.dtype) -> gl.DotOperandLayout:
    return gl.DotOperandLayout(0, product, 32 // dtype.primitive_bitwidth)


@gluon.jit
def _fetched(vector: gl.tensor, start: gl.tensor, end: gl.tensor, COUNT: gl.constexpr) -> gl.tensor:
    """A tile's part of a vector, spread so thinly that it can wait in registers while the tile is multiplied."""
    places = start + gl.arange(0, COUNT, gl.BlockedLayout([1], [32], [4], [0]))
    return gl.load(vector + places, places < end)


@gluon.jit
def _shared(part: gl.tensor) -> gl.tensor:
    return gl.allocate_shared_memory(part.dtype, part.shape, gl.SwizzledSharedLayout(1, 1, 1, [0]), part)


@gluon.jit
def _along(buffer: gl.tensor, START: gl.constexpr, total: gl.tensor, AXIS: gl.constexpr) -> gl.tensor:
    """Held by the threads that hold `total`."""
    part = buffer.slice(START if AXIS else 0, total.shape[AXIS])
    return gl.expand_dims(part.load(gl.SliceLayout(1 - AXIS, total.type.layout)), 1 - AXIS)


@gluon.jit
def _finished(
    total: gl.tensor, bias: gl.tensor, row_scale: gl.tensor, column_scale: gl.tensor, START: gl.constexpr,
    F: gl.constexpr,
) -> gl.tensor:  # fmt: skip
    value = total
    if row_scale is not None:
        value = value.to(gl.float32) * _along(row_scale, START, total, 0)
    if column_scale is not None:
        value = value.to(gl.float32) * _along(column_scale, START, total, 1)
    if bias is not None:
        value = value + _along(bias, START, total, 0 if F.flipped else 1).to(value.dtype)
    if F.neighbours and F.activation == "gelu_tanh":
        value = gelu_in_fp16(value)
    elif F.activation is not None:
        ACTIVATION: gl.constexpr = F.activation
        value = activate(value.to(gl.float32), ACTIVATION, F.hardware_tanh)
    return value


@gluon.jit
def _store(
    value: gl.tensor, out: gl.tensor, buffers: gl.tensor, row: gl.tensor, column: gl.tensor, sizes: gl.tuple,
    stride: gl.tensor, F: gl.constexpr, FIRST: gl.constexpr,
) -> None:  # fmt: skip
    """Through shared memory, a buffer's width at a time. FIRST counts the tile's earlier stores."""
    COUNT: gl.constexpr = buffers.shape[0]
    WIDTH: gl.constexpr = buffers.shape[2]
    if value.shape[1] > WIDTH:
        HALF: gl.constexpr = value.shape[1] // 2
        left, right = halves(value)
        _store(left, out, buffers, row, column, sizes, stride, F, FIRST)
        _store(right, out, buffers, row, column + HALF, sizes, stride, F, FIRST + HALF // WIDTH)
    elif F.flipped:
        buffers.index(FIRST % COUNT).store(value.to(buffers.dtype))
        by_columns: gl.constexpr = gl.BlockedLayout([1, 1], [32, 1], [2, 2], [0, 1])
        down = row + gl.arange(0, value.shape[0], gl.SliceLayout(1, by_columns))[:, None]
        across = column + gl.arange(0, WIDTH, gl.SliceLayout(0, by_columns))[None, :]
        inside = (down < sizes[0]) & (across < sizes[1])
        gl.store(
            out + across.to(gl.int64) * stride + down, buffers.index(FIRST % COUNT).load(by_columns), inside
        )
    elif F.pointer_stores:
        buffers.index(FIRST % COUNT).store(value.to(buffers.dtype))
        LANES: gl.constexpr = min(WIDTH, 32)
        layout: gl.constexpr = gl.BlockedLayout([1, 1], [32 // LANES, LANES], [4, 1], [1, 0])
        across = gl.arange(0, WIDTH, gl.SliceLayout(0, layout))[None, :]
        for start in gl.static_range(0, value.shape[0], 32):  # few addresses at a time, to spare registers
            down = start + gl.arange(0, 32, gl.SliceLayout(1, layout))[:, None]
            gl.store(
                out + (row.to(gl.int64) * stride + column) + (down * stride + across),
                buffers.index(FIRST % COUNT).slice(start, 32).load(layout),
                (down < sizes[0] - row) & (across < sizes[1] - column),
            )
    else:
        if FIRST >= COUNT:
            tma.store_wait(COUNT - 1)
        buffers.index(FIRST % COUNT).store(value.to(buffers.dtype))
        hopper.fence_async_shared()
        tma.async_copy_shared_to_global(out, [row, column], buffers.index(FIRST % COUNT))


@gluon.jit
def _multiply_tiles(
    ring: gl.tuple, sizes: gl.tuple, outputs: gl.tuple, vectors: gl.tuple, F: gl.constexpr, TEAM: gl.constexpr
) -> None:
    lefts, wides, narrows, filled, emptied, batons = ring
    M, N, K, _ = sizes
    out, out_narrow, stride, peaks, _ = outputs
    bias, row_scale, column_scale = vectors[0], vectors[1], vectors[2]
    SHARE: gl.constexpr = 0 if F.turns else TEAM
    COLUMNS: gl.constexpr = 2 * F.wide if F.narrow else F.wide
    if F.neighbours:
        kept = _buffers(1, F.rows, F.wide, gl.float16).index(0)
        earlier = (gl.to_tensor(-1), gl.to_tensor(0), gl.to_tensor(0))
    else:
        buffers = _buffers(F.buffers, F.rows, F.stored, F.out_type)
        if F.narrow and F.narrow < F.stored:
            narrow_buffer = _buffers(1, F.rows, F.narrow, F.out_type)
    steps = gl.cdiv(K, F.k)
    follow(F.chained)
    for turn in range(TEAM if F.turns else 0, _turns(M, N, F), 2 if F.turns else 1):
        row, column = _origin(turn, sizes, F)
        row += SHARE * F.rows
        wide = _zeros(F.rows, F.wide, lefts.dtype)
        if F.narrow:
            narrow = _zeros(F.rows, F.narrow, lefts.dtype)
        if bias is not None:
            bias_part = _fetched(bias, row, M, F.rows) if F.flipped else _fetched(bias, column, N, COLUMNS)
        if row_scale is not None:
            row_part = _fetched(row_scale, row, M, F.rows)
        if column_scale is not None:
            column_part = _fetched(column_scale, column, N, COLUMNS)
        slot, lap, before = turn * steps % F.stages, turn * steps // F.stages & 1, 0
        if F.turns:  # which also keeps a team from mistaking an earlier lap for its own
            mbarrier.wait(batons.index(TEAM), (turn // 2 + TEAM + 1) & 1)
        for step in range(steps):
            mbarrier.wait(filled.index(slot), lap)
            left = lefts.index(slot * F.sharers + SHARE)
            again = left
            if F.holds:
                left = left.load(_operand(wide.type.layout, lefts.dtype))
                again = gl.convert_layout(
                    left, _operand(narrow.type.layout, lefts.dtype), assert_trivial=True
                )
            running = hopper.warpgroup_mma(left, wides.index(slot).permute((1, 0)), wide, is_async=True)
            # Unless prompt, only the step before is waited for, so that the matrix units never run dry.
            if F.narrow:
                also = hopper.warpgroup_mma(again, narrows.index(slot).permute((1, 0)), narrow, is_async=True)
                wide, narrow = hopper.warpgroup_mma_wait(0 if F.prompt else 2, [running, also])
            else:
                wide = hopper.warpgroup_mma_wait(0 if F.prompt else 1, [running])
            if F.prompt:
                mbarrier.arrive(emptied.index(slot))
            else:
                mbarrier.arrive(emptied.index(before), pred=step > 0)
            before = slot
            slot, lap = _next(slot, lap, F)
        if F.turns:
            mbarrier.arrive(batons.index(1 - TEAM))
        tma.store_wait(0)
        if F.narrow:
            wide, narrow = hopper.warpgroup_mma_wait(0, [wide, narrow])
        else:
            wide = hopper.warpgroup_mma_wait(0, [wide])
        if not F.prompt:
            mbarrier.arrive(emptied.index(before))

        biases = None if bias is None else _shared(bias_part)
        row_scales = None if row_scale is None else _shared(row_part)
        column_scales = None if column_scale is None else _shared(column_part)
        value = _finished(wide, biases, row_scales, column_scales, 0, F)
        if F.neighbours:
            value = value.to(gl.float16)
            tile = row, column, (gl.program_id(0) + turn * gl.num_programs(0)) % F.neighbours
            post(value, peaks, tile, M, F)
            if earlier[0] >= 0:
                store_kept(kept, earlier, outputs, sizes, F)
            kept.store(value)
            earlier = tile
        else:
            _store(value, out, buffers, row, column, sizes, stride, F, 0)
            if F.narrow:
                column += F.wide
                rest = _finished(narrow, biases, row_scales, column_scales, F.wide, F)
                if F.narrow < F.stored:
                    _store(rest, out_narrow, narrow_buffer, row, column, sizes, stride, F, 0)
                else:
                    _store(rest, out, buffers, row, column, sizes, stride, F, F.wide // F.stored)
    if F.neighbours and earlier[0] >= 0:
        store_kept(kept, earlier, outputs, sizes, F)
    tma.store_wait(0)


@gluon.jit
def _barriers(COUNT: gl.constexpr, ARRIVALS: gl.constexpr) -> gl.tensor:
    barriers = gl.allocate_shared_memory(gl.int64, [COUNT, 1], mbarrier.MBarrierLayout())
    for index in gl.static_range(COUNT):
        mbarrier.init(barriers.index(index), ARRIVALS)
    return barriers


@gluon.jit(do_not_specialize=["M", "K", "band"])
def triton_gemm_teams(
    a: gl.tensor, b_wide: gl.tensor, b_narrow: gl.tensor, out: gl.tensor, out_narrow: gl.tensor,
    bias: gl.tensor, a_scale: gl.tensor, b_scale: gl.tensor, peaks: gl.tensor, out_scale: gl.tensor,
    M: gl.tensor, N: gl.tensor, K: gl.tensor, band: gl.tensor, out_stride: gl.tensor, F: gl.constexpr,
) -> None:  # fmt: skip
    lefts = _buffers(F.stages * F.sharers, F.rows, F.k, a.dtype)
    wides = _buffers(F.stages, F.wide, F.k, a.dtype)
    narrows = _buffers(F.stages, F.narrow, F.k, a.dtype) if F.narrow else wides
    ring = lefts, wides, narrows, _barriers(F.stages, 1), _barriers(F.stages, F.sharers), _barriers(2, 1)
    hopper.fence_async_shared()
    sources, sizes = (a, b_wide, b_narrow), (M, N, K, band)
    outputs, vectors = (out, out_narrow, out_stride, peaks, out_scale), (bias, a_scale, b_scale)
    if F.teams == 1:
        gl.warp_specialize(
            [(_multiply_tiles, (ring, sizes, outputs, vectors, F, 0)), (_load_tiles, (sources, ring, sizes, F))],
            [1], [40],
        )  # fmt: skip
    elif F.teams == 2:
        gl.warp_specialize(
            [
                (_multiply_tiles, (ring, sizes, outputs, vectors, F, 0)),
                (_multiply_tiles, (ring, sizes, outputs, vectors, F, 1)),
                (_load_tiles, (sources, ring, sizes, F)),
            ],
            [4, 1], [232, 40],
        )  # fmt: skip
    else:
        gl.warp_specialize(
            [
                (_multiply_tiles, (ring, sizes, outputs, vectors, F, 0)),
                (_multiply_tiles, (ring, sizes, outputs, vectors, F, 1)),
                (_multiply_tiles, (ring, sizes, outputs, vectors, F, 2)),
                (_load_tiles, (sources, ring, sizes, F)),
            ],
            [4, 4, 1], [160, 160, 32],
        )  # fmt: skip
