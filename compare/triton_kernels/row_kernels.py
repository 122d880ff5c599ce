"""Triton kernels that fuse a residual add, layer norm and int8 quantization into one pass over each row."""

import torch
import triton
import triton.language as tl

from compare.triton_kernels import chaining
from compare.triton_kernels.chaining import follow
from compare.triton_kernels.gemm_template import activate, rounded_to_int8
from compare.triton_kernels.tuner import device_traits

MAX_WIDTH = 32768  # a row is held in registers
_PROGRAM_BYTES = 5000  # Hopper's memory moves as many in the time that it takes to start a program
_MOST_ROWS, _FEWEST_PROGRAMS = 4, 8  # of a program, and for each multiprocessor
Quantized = tuple[torch.Tensor, torch.Tensor]  # int8 values, and one fp32 scale for each row


@triton.jit
def _own_row(turn: tl.tensor, count: tl.tensor, ROWS: tl.constexpr) -> tl.tensor:
    """From the end: a GEMM has just written those rows, so the cache holds them, and the next starts at the top.

    The last program may repeat a row.
    """
    return tl.maximum(count - 1 - tl.program_id(0) * ROWS - turn, 0)


@triton.jit
def _quantize_rows(
    value: tl.tensor,
    quantized: tl.tensor,
    scales: tl.tensor,
    row: tl.tensor,
    offsets: tl.tensor,
    inside: tl.tensor,
) -> None:
    largest = tl.maximum(tl.max(tl.abs(value), axis=0), 1e-20)
    tl.store(quantized + offsets, rounded_to_int8(value * (127.0 / largest)), mask=inside)
    tl.store(scales + row, largest / 127.0)


@triton.jit(do_not_specialize=["count"])
def triton_quantize(
    x: tl.tensor, quantized: tl.tensor, scales: tl.tensor, count: tl.tensor,
    ROWS: tl.constexpr, WIDTH: tl.constexpr, BLOCK: tl.constexpr, CHAINED: tl.constexpr,
) -> None:  # fmt: skip
    follow(CHAINED)
    for turn in range(ROWS):
        row, columns = _own_row(turn, count, ROWS).to(tl.int64), tl.arange(0, BLOCK)
        offsets, inside = row * WIDTH + columns, columns < WIDTH
        value = tl.load(x + offsets, mask=inside, other=0.0).to(tl.float32)
        _quantize_rows(value, quantized, scales, row, offsets, inside)


@triton.jit(do_not_specialize=["count"])
def triton_add_layer_norm(
    x: tl.tensor, residual: tl.tensor, weight: tl.tensor, bias: tl.tensor,
    total: tl.tensor, out: tl.tensor, quantized: tl.tensor, scales: tl.tensor,
    residual_rows: tl.tensor, epsilon: tl.tensor, count: tl.tensor,
    ROWS: tl.constexpr, WIDTH: tl.constexpr, BLOCK: tl.constexpr, CHAINED: tl.constexpr,
) -> None:  # fmt: skip
    follow(CHAINED)
    for turn in range(ROWS):
        row, columns = _own_row(turn, count, ROWS), tl.arange(0, BLOCK)
        offsets, inside = row.to(tl.int64) * WIDTH + columns, columns < WIDTH
        value = tl.load(x + offsets, mask=inside, other=0.0).to(tl.float32)
        if residual is not None:
            residual_row = (row % residual_rows).to(tl.int64)
            value += tl.load(residual + residual_row * WIDTH + columns, mask=inside, other=0.0).to(tl.float32)
        if total is not None:
            tl.store(total + offsets, value.to(total.dtype.element_ty), mask=inside)
        centred = tl.where(inside, value - tl.sum(value, axis=0) / WIDTH, 0.0)
        value = centred * tl.rsqrt(tl.sum(centred * centred, axis=0) / WIDTH + epsilon)
        if weight is not None:
            value *= tl.load(weight + columns, mask=inside, other=0.0).to(tl.float32)
        if bias is not None:
            value += tl.load(bias + columns, mask=inside, other=0.0).to(tl.float32)
        tl.store(out + offsets, value.to(out.dtype.element_ty), mask=inside)
        if quantized is not None:
            _quantize_rows(value, quantized, scales, row, offsets, inside)


@triton.jit
def triton_dequantize(
    product: tl.tensor, x_scale: tl.tensor, weight_scale: tl.tensor, bias: tl.tensor, out: tl.tensor,
    ACTIVATION: tl.constexpr, HARDWARE_TANH: tl.constexpr, WIDTH: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    row, columns = tl.program_id(0).to(tl.int64), tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    offsets, inside = row * WIDTH + columns, columns < WIDTH
    value = tl.load(product + offsets, mask=inside, other=0).to(tl.float32) * tl.load(x_scale + row)
    value *= tl.load(weight_scale + columns, mask=inside, other=0.0)
    if bias is not None:
        value += tl.load(bias + columns, mask=inside, other=0.0).to(tl.float32)
    tl.store(out + offsets, activate(value, ACTIVATION, HARDWARE_TANH).to(out.dtype.element_ty), mask=inside)


def dequantize(
    product: torch.Tensor,
    x_scale: torch.Tensor,
    weight_scale: torch.Tensor,
    bias: torch.Tensor | None,
    activation: str | None,
    dtype: torch.dtype,
) -> torch.Tensor:
    """The epilogue that the vendor's int8 GEMM lacks, in one pass over its int32 result."""
    out, width, block = torch.empty_like(product, dtype=dtype), product.shape[-1], 1024
    hardware_tanh = device_traits(out.device).has_hardware_tanh and dtype != torch.float32
    triton_dequantize[x_scale.numel(), triton.cdiv(width, block)](
        product, x_scale, weight_scale, bias, out, activation, hardware_tanh, width, block
    )
    return out


def quantize(x: torch.Tensor) -> Quantized:
    x = x.contiguous()
    values, scales = _empty_quantized(x)
    _launch_on_rows(triton_quantize, x, values, scales)
    return values, scales


def add_layer_norm(
    x: torch.Tensor,
    residual: torch.Tensor | None,
    weight: torch.Tensor | None,
    bias: torch.Tensor | None,
    epsilon: float,
    keep_sum: bool = False,
    quantized: bool = False,
) -> tuple[torch.Tensor, torch.Tensor | None, Quantized | None]:
    """layer_norm(x + residual), then on request the sum and the quantized result.

    A residual with fewer rows than `x` repeats, as position embeddings do over a batch.
    """
    x, width = x.contiguous(), x.shape[-1]
    residual = None if residual is None else residual.contiguous()
    out, total = torch.empty_like(x), torch.empty_like(x) if keep_sum else None
    pair = _empty_quantized(x) if quantized else None
    residual_rows = 1 if residual is None else residual.numel() // width
    results = total, out, *(pair or (None, None))
    _launch_on_rows(triton_add_layer_norm, x, residual, weight, bias, *results, residual_rows, epsilon)
    return out, total, pair


def _empty_quantized(x: torch.Tensor) -> Quantized:
    return torch.empty_like(x, dtype=torch.int8), x.new_empty((*x.shape[:-1], 1), dtype=torch.float32)


def _launch_on_rows(kernel: triton.JITFunction, x: torch.Tensor, *arguments: object) -> None:
    """A program takes several rows where they are so short that starting programs would set the pace."""
    count, width, device = x.shape[:-1].numel(), x.shape[-1], device_traits(x.device)
    matrices = [each for each in (x, *arguments) if isinstance(each, torch.Tensor) and each.shape == x.shape]
    wanted = triton.cdiv(_PROGRAM_BYTES, width * sum(matrix.itemsize for matrix in matrices))
    rows = max(min(wanted, _MOST_ROWS, count // (_FEWEST_PROGRAMS * device.multiprocessors)), 1)
    block = triton.next_power_of_2(width)
    kernel[(triton.cdiv(count, rows),)](
        x, *arguments, count, rows, width, block, device.chains,
        num_warps=min(max(block // 1024, 1), 16), **chaining.options(device.chains),
    )  # fmt: skip
