"""The functions that a rewritten graph calls for its linear layers. Worker side.

Weights are [N, K]. int8 is symmetric, with a scale for each output channel and one for each token.
"""

import torch
from torch.nn import functional

_INT_MM_MIN_ROWS = 32  # cuBLAS refuses 16 or fewer


def vendor_linear(
    x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None, activation: str | None
) -> torch.Tensor:
    """With an activation, the library's own epilogue; that needs a bias, and its GELU is the tanh form."""
    if activation is None or bias is None:
        return functional.linear(x, weight, bias)
    rows = torch._addmm_activation(bias, _rows(x), weight.T, use_gelu=activation != "relu")
    return _unflatten(rows, x)


def vendor_int8_product(x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    rows = _rows(x)
    count = len(rows)
    if count < _INT_MM_MIN_ROWS and x.is_cuda:
        rows = functional.pad(rows, (0, 0, 0, _INT_MM_MIN_ROWS - count))
    # weight.T is column-major, the layout in which this call is seven times as fast.
    return _unflatten(torch._int_mm(rows, weight.T)[:count], x)


def triton_linear(
    x: torch.Tensor,
    weight: torch.Tensor,
    bias: torch.Tensor | None,
    activation: str | None,
    dtype: torch.dtype,
    tiles: str | None,
    x_scale: torch.Tensor | None = None,
    weight_scale: torch.Tensor | None = None,
) -> torch.Tensor:
    from compare.triton_kernels.gemm import gemm  # CPU builds of torch come without Triton

    rows = _rows(x)
    if tiles and (rows.data_ptr() % 16 or not rows.is_contiguous()):  # they were tuned on aligned operands
        rows = rows.clone(memory_format=torch.contiguous_format)
    out = rows.new_empty((len(rows), len(weight)), dtype=dtype)
    return _unflatten(gemm(rows, weight.T, out, bias, activation, x_scale, weight_scale, tiles), x)


def triton_quantized_linear(
    x: torch.Tensor,
    weight: torch.Tensor,
    bias: torch.Tensor | None,
    activation: str | None,
    dtype: torch.dtype,
    x_scale: torch.Tensor,
    weight_scale: torch.Tensor,
) -> tuple[torch.Tensor, torch.Tensor]:
    """From int8 to int8, with a scale for each token."""
    from compare.triton_kernels.gemm import quantized_gemm

    values, scales = quantized_gemm(_rows(x), weight.T, bias, activation, dtype, x_scale, weight_scale)
    return _unflatten(values, x), _unflatten(scales, x)


def quantize(x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """With stock kernels, in as few passes over `x` as they allow."""
    largest = torch.linalg.vector_norm(x, ord=torch.inf, dim=-1, keepdim=True)
    scale = (largest / 127).clamp_min(torch.finfo(x.dtype).tiny)
    steps = (x / scale).round_()
    if x.dtype == torch.bfloat16:  # its 8 bits can round the largest value to 128
        steps = steps.clamp_(-127, 127)
    return steps.to(torch.int8).contiguous(), scale


def dequantize(
    product: torch.Tensor, x_scale: torch.Tensor, weight_scale: torch.Tensor, bias: torch.Tensor | None
) -> torch.Tensor:
    """The weight's scale goes first: it is the small one, so the result fits 16 bits."""
    scaled = torch.mul(product, weight_scale, out=torch.empty_like(product, dtype=x_scale.dtype))
    return scaled.mul_(x_scale) if bias is None else torch.addcmul(bias, scaled, x_scale)


def quantize_weight(weight: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    scale = (weight.float().abs().amax(dim=1) / 127).clamp_min(1e-20)
    return (weight / scale[:, None]).round().to(torch.int8), scale


def _rows(x: torch.Tensor) -> torch.Tensor:
    return x.reshape(-1, x.shape[-1])


def _unflatten(rows: torch.Tensor, like: torch.Tensor) -> torch.Tensor:
    return rows.view(*like.shape[:-1], rows.shape[-1])
