"""Row-wise top-k through our Triton kernels. Worker side."""

import torch
import triton

from compare.ops.topk.worker import triton_filter, triton_sort
from compare.ops.topk.worker import triton_kernels as kernels
from compare.ops.topk.worker.triton_plan import (
    MAX_K,
    SHORT_REGISTERS,
    Plan,
    held,
    plan_for,
    power_of_two,
    sample_rank,
)
from compare.triton_kernels import chaining
from compare.triton_kernels.tuner import device_traits

Tensor = torch.Tensor

_TYPES = (torch.float32, torch.float16, torch.bfloat16)
_MAX_NARROW_COLS = 1 << 30  # places in such a row, and a block past its end, fit in an int32
_SORTED_PER_WARP = 512
_SORTED_BY_ONE_WARP = 256  # a lone warp gathers by shuffles, whose count grows with the square


def topk(
    x: Tensor, k: int, largest: bool = True, sorted: bool = False, out: tuple[Tensor, Tensor] | None = None
) -> tuple[Tensor, Tensor]:
    """The values and int64 indices of `torch.topk` along the rows of a matrix, with no host synchronisation.

    Among equal values the lowest indices win, though +0 may go before -0. Unless `sorted`, results come in
    the order of their indices.
    """
    if x.ndim != 2 or x.dtype not in _TYPES:
        raise ValueError(f"expected a matrix in fp32, fp16 or bf16, not {x.dtype} of shape {tuple(x.shape)}")
    rows, cols = x.shape
    if not 1 <= k <= min(cols, MAX_K):
        raise ValueError(f"k must be from 1 to {min(cols, MAX_K)}, not {k}")
    values, indices = out or _new_result(x, k)
    for result, dtype in ((values, x.dtype), (indices, torch.int64)):
        if (result.shape, result.dtype, result.device) != (
            (rows, k),
            dtype,
            x.device,
        ) or not result.is_contiguous():
            raise ValueError(
                f"out must be contiguous {rows} x {k} tensors of {x.dtype} and int64, on {x.device}"
            )
    if rows:
        with torch.cuda.device_of(x):
            select(x if x.stride(1) == 1 else x.contiguous(), values, indices, largest, chosen_plan(x, k))
            if sorted and k > 1:
                sort(values, indices, largest)
    return values, indices


def chosen_plan(x: Tensor, k: int) -> Plan:
    return plan_for(x.shape[0], x.shape[1], k, device_traits(x.device).multiprocessors)


def sort(values: Tensor, indices: Tensor, largest: bool) -> None:
    (rows, k), chained = values.shape, device_traits(values.device).chains
    size = power_of_two(k)
    warps = 1 if size <= _SORTED_BY_ONE_WARP else max(size // _SORTED_PER_WARP, 2)
    for step in range(2):
        triton_sort.triton_topk_sort[(rows,)](
            values, indices, k, step, largest, size.bit_length() - 1, min(32 * warps, size), chained,
            num_warps=warps, **chaining.options(chained),
        )  # fmt: skip


def select(x: Tensor, values: Tensor, indices: Tensor, largest: bool, plan: Plan) -> None:
    (rows, cols), stride, k = x.shape, x.stride(0), values.shape[1]
    chained, size = device_traits(x.device).chains, power_of_two(k)
    common = {"LARGEST": largest, "CHAINED": chained, **chaining.options(chained)}
    shared = {**common, "K": size, **_threads(plan.warps, plan.registers)}
    if plan.method == "filtered":
        scratch = x.new_empty((rows, plan.size + size + plan.stretch // 32), dtype=torch.int32)
        lists = scratch, x.new_empty((rows, plan.size)), scratch.new_empty(rows) if plan.last_warps else None
        shared |= {"SIZE": plan.size, "STRETCH": plan.stretch}
        triton_filter.triton_topk_filtered[(rows,)](
            x, values, indices, *lists, stride, cols, k, sample_rank(cols, k, plan.sample),
            SAMPLE=plan.sample, BLOCK=plan.block, **shared,
        )  # fmt: skip
        if plan.last_warps:
            shared |= _threads(plan.last_warps, SHORT_REGISTERS)
            triton_filter.triton_topk_listed[(rows,)](values, indices, *lists, k, **shared)
        return
    slots = x.new_empty((rows, 2, k), dtype=torch.int32)
    if plan.method == "short":
        kernels.triton_topk_short[(rows,)](
            x, values, indices, slots, stride, cols, k, SIZE=held(cols), **shared
        )
        return
    groups = triton.cdiv(cols, plan.group)
    maxima = x.new_empty((rows, groups), dtype=torch.float32)
    if plan.method == "grouped":
        kernels.triton_topk_grouped[(rows,)](
            x, values, indices, maxima, slots, stride, cols, groups, k,
            GROUP=plan.group, SIZE=held(groups), BLOCK=plan.block, **shared,
        )  # fmt: skip
        return
    index = triton.language.int32 if cols <= _MAX_NARROW_COLS else triton.language.int64
    kernels.triton_topk_maxima[(rows * triton.cdiv(cols, plan.block),)](
        x, maxima, stride, cols, groups, GROUP=plan.group, BLOCK=plan.block, INDEX=index, **common
    )
    best_maxima, chosen = _new_result(maxima, k)
    select(maxima, best_maxima, chosen, largest, chosen_plan(maxima, k))
    kernels.triton_topk_refine[(rows,)](
        x,
        values,
        indices,
        maxima,
        chosen,
        slots,
        stride,
        cols,
        groups,
        k,
        GROUP=plan.group,
        INDEX=index,
        **shared,
    )


def _threads(warps: int, registers: int) -> dict[str, int]:
    """Only NVIDIA's compiler takes a limit on registers."""
    return {"num_warps": warps} | ({"maxnreg": registers} if registers and torch.version.cuda else {})


def _new_result(x: Tensor, k: int) -> tuple[Tensor, Tensor]:
    return x.new_empty((len(x), k)), x.new_empty((len(x), k), dtype=torch.int64)
