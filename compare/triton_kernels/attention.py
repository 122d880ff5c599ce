"""Attention with an additive mask, for the short sequences of encoders and prompts. Worker side.

A mask is mostly zeros followed by padding, yet reading it slows the library's kernel by half. So `mask_spans` finds,
once for all layers, how many leading keys each query takes as they are and where its last key is. Only the blocks of
keys between the two read the mask, and the result is the same for any mask.
"""

from collections.abc import Sequence

import torch
import triton
import triton.language as tl

from compare.triton_kernels import chaining
from compare.triton_kernels.chaining import follow
from compare.triton_kernels.tuner import device_traits

HEAD_SIZES = (16, 32, 64, 128)
MAX_SEQUENCE = 1024
_FEWEST_QUERIES = 16  # for fewer, libraries share the keys among programs
_BLOCK_QUERIES = 64
_FEW_KEYS = 256  # two large blocks, which leave nothing to load ahead
_LOG2_E = tl.constexpr(1.4426950408889634)


@triton.jit
def triton_mask_spans(
    mask: tl.tensor, spans: tl.tensor, KEYS: tl.constexpr, BLOCK: tl.constexpr, CHAINED: tl.constexpr
) -> None:
    follow(CHAINED)
    row, keys = tl.program_id(0).to(tl.int64), tl.arange(0, BLOCK)
    values = tl.load(mask + row * KEYS + keys, keys < KEYS, other=float("-inf"))
    tl.store(spans + 2 * row, tl.min(tl.where(values == 0, KEYS, keys)))
    tl.store(spans + 2 * row + 1, tl.max(tl.where(values == float("-inf"), 0, keys + 1)))


@triton.jit
def _places(
    strides: tl.tuple,
    batch: tl.tensor,
    head: tl.tensor,
    start: tl.tensor,
    COUNT: tl.constexpr,
    SIZE: tl.constexpr,
) -> tuple:
    """Where one head begins, the offsets of COUNT of its rows from there, and those rows' numbers."""
    rows = start + tl.arange(0, COUNT)[:, None]
    origin = batch.to(tl.int64) * strides[0] + head.to(tl.int64) * strides[1]
    return origin, rows * strides[2] + tl.arange(0, SIZE)[None, :], rows


@triton.jit
def _rows(
    source: tl.tuple, batch: tl.tensor, head: tl.tensor, start: tl.tensor, COUNT: tl.constexpr, SIZE: tl.constexpr,
    END: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """`source` is a tensor and its strides. An END of 0 says that all the rows exist."""
    origin, offsets, rows = _places(source[1:], batch, head, start, COUNT, SIZE)
    pointers = source[0] + origin + offsets
    return tl.load(pointers, rows < END, other=0.0) if END % COUNT else tl.load(pointers)


@triton.jit
def _add_block(
    total: tl.tensor,
    weight: tl.tensor,
    peak: tl.tensor,
    scores: tl.tensor,
    scale: tl.tensor,
    values: tl.tensor,
) -> tuple:
    """One step of a running softmax, in powers of two."""
    new_peak = tl.maximum(peak, tl.max(scores, 1) * scale)
    shares, fade = tl.exp2(scores * scale - new_peak[:, None]), tl.exp2(peak - new_peak)
    total = tl.dot(shares.to(values.dtype), values, total * fade[:, None])
    return total, weight * fade + tl.sum(shares, 1), new_peak


@triton.jit
def triton_attention(
    q: tl.tuple, k: tl.tuple, v: tl.tuple, out: tl.tuple, mask: tl.tensor, spans: tl.tensor, scale: tl.tensor,
    BATCH_STEP: tl.constexpr, HEAD_STEP: tl.constexpr, QUERY_STEP: tl.constexpr,
    HEADS: tl.constexpr, QUERIES: tl.constexpr, KEYS: tl.constexpr, SIZE: tl.constexpr,
    BLOCK_Q: tl.constexpr, BLOCK_K: tl.constexpr, CHAINED: tl.constexpr,
) -> None:  # fmt: skip
    """The steps are between rows of the mask, and 0 where it is broadcast."""
    BLOCKS: tl.constexpr = (QUERIES + BLOCK_Q - 1) // BLOCK_Q
    program = tl.num_programs(0) - 1 - tl.program_id(0)  # the rows written last are still in the cache
    first, head, batch = program % BLOCKS * BLOCK_Q, program // BLOCKS % HEADS, program // (BLOCKS * HEADS)
    follow(CHAINED)
    plain, end = KEYS // BLOCK_K * BLOCK_K, KEYS
    if mask is not None:
        own = tl.minimum(first + tl.arange(0, BLOCK_Q if QUERY_STEP else 1), QUERIES - 1)
        rows = (batch * BATCH_STEP + head * HEAD_STEP + own * QUERY_STEP).to(tl.int64)
        plain = tl.min(tl.load(spans + 2 * rows)) // BLOCK_K * BLOCK_K
        end = tl.max(tl.load(spans + 2 * rows + 1))
    queries = _rows(q, batch, head, first, BLOCK_Q, SIZE, QUERIES)
    scale *= _LOG2_E
    total, weight = tl.zeros([BLOCK_Q, SIZE], tl.float32), tl.zeros([BLOCK_Q], tl.float32)
    peak = tl.full([BLOCK_Q], -3e38, tl.float32)
    for start in range(0, plain, BLOCK_K):
        scores = tl.dot(queries, _rows(k, batch, head, start, BLOCK_K, SIZE, 0).T)
        values = _rows(v, batch, head, start, BLOCK_K, SIZE, 0)
        total, weight, peak = _add_block(total, weight, peak, scores, scale, values)
    if mask is not None or KEYS % BLOCK_K:
        for start in tl.range(plain, end, BLOCK_K, num_stages=1):
            keys = start + tl.arange(0, BLOCK_K)[None, :]
            if mask is None:
                added = tl.where(keys < KEYS, 0.0, float("-inf"))
            else:
                given = tl.load(mask + rows[:, None] * KEYS + keys, keys < KEYS, other=float("-inf"))
                added = given.to(tl.float32)
                # A type's lowest number must stay finite: where it hides every key, they all count alike.
                added = tl.where(added == float("-inf"), added, tl.maximum(added, -1e38) * _LOG2_E)
            block = _rows(k, batch, head, start, BLOCK_K, SIZE, KEYS)
            values = _rows(v, batch, head, start, BLOCK_K, SIZE, KEYS)
            scores = tl.dot(queries, block.T) * scale + added
            total, weight, peak = _add_block(total, weight, peak, scores, 1.0, values)
    result = (total * tl.where(weight == 0, 0.0, 1 / weight)[:, None]).to(queries.dtype)
    origin, offsets, own_rows = _places(out[1:], batch, head, first, BLOCK_Q, SIZE)
    tl.store(out[0] + origin + offsets, result, own_rows < QUERIES)


def takes(q: Sequence[int], k: Sequence[int], v: Sequence[int]) -> bool:
    """Given the three shapes."""
    if not len(q) == len(k) == 4 or k != v or 0 in (*q, *k):
        return False
    return (
        q[:2] == k[:2]
        and q[3] in HEAD_SIZES
        and _FEWEST_QUERIES <= q[2] <= MAX_SEQUENCE
        and k[2] <= MAX_SEQUENCE
    )


def mask_spans(mask: torch.Tensor, keys: int) -> tuple[torch.Tensor, torch.Tensor]:
    """The mask in four dimensions, with each of its distinct rows stored once, and the two ends of each row."""
    mask = mask[(None,) * (4 - mask.ndim)]
    distinct = mask[tuple(slice(0, 1) if stride == 0 else slice(None) for stride in mask.stride()[:-1])]
    distinct = distinct.expand(-1, -1, -1, keys).contiguous()
    spans, chained = (
        mask.new_empty((*distinct.shape[:-1], 2), dtype=torch.int32),
        device_traits(mask.device).chains,
    )
    triton_mask_spans[(spans.numel() // 2,)](
        distinct, spans, keys, triton.next_power_of_2(keys), chained, num_warps=1, **chaining.options(chained)
    )
    return distinct, spans


def attention(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    masked: tuple[torch.Tensor, torch.Tensor] | None,
    scale: float,
) -> torch.Tensor:
    """Of 16-bit [batch, heads, sequence, size], with what `mask_spans` gave. The result's heads lie side by side."""
    (batch, heads, queries, size), keys = q.shape, k.shape[2]
    chained = device_traits(q.device).chains
    block_keys, stages = (128, 1) if keys <= _FEW_KEYS and size <= 64 else (64, 3)
    out = q.new_empty(batch, queries, heads, size).transpose(1, 2)
    mask, spans = masked or (None, None)
    steps = [0 if mask is None or mask.shape[axis] == 1 else mask.stride(axis) // keys for axis in range(3)]
    triton_attention[(batch * heads * triton.cdiv(queries, _BLOCK_QUERIES),)](
        *map(_with_strides, (q, k, v, out)), mask, spans, scale, *steps, heads, queries, keys, size,
        _BLOCK_QUERIES, block_keys, chained, num_stages=stages, **chaining.options(chained),
    )  # fmt: skip
    return out


def _with_strides(tensor: torch.Tensor) -> tuple[torch.Tensor | int, ...]:
    if tensor.stride(3) != 1 or tensor.shape[2] * tensor.stride(2) >= 2**31:
        tensor = tensor.contiguous()
    return tensor, *tensor.stride()[:3]
