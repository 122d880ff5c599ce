"""These run on the GPU where there is one, and through Triton's interpreter elsewhere."""

import pytest
import torch
from torch.nn import functional

pytest.importorskip("triton")

from compare.triton_kernels.row_kernels import add_layer_norm, quantize
from compare.triton_kernels.tuner import device_traits

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def random(*shape):
    torch.manual_seed(sum(shape))
    return torch.randn(shape).to(DEVICE, torch.float16)


def assert_quantizes(pair, x, slack=0.0):
    values, scales = pair
    assert (values.abs().amax(-1) == 127).all()
    assert ((values * scales - x.float()).abs() <= 0.5001 * scales + slack).all()


@pytest.mark.parametrize("width", [1, 50, 768, 3072])
def test_quantize_rounds_each_row_to_the_nearest_step(width):
    x = random(2, 3, width)
    assert_quantizes(quantize(x), x)


def test_a_row_of_zeros_stays_zeros():
    values, scales = quantize(torch.zeros(2, 16, device=DEVICE, dtype=torch.float16))
    assert not values.any() and scales.isfinite().all()


@pytest.mark.parametrize("residual_shape", [(2, 5, 72), (1, 5, 72)])
def test_add_layer_norm_gives_the_norm_the_sum_and_the_quantized_norm(residual_shape):
    x, residual, weight, bias = random(2, 5, 72) + 3, random(*residual_shape), random(72), random(1, 72)[0]
    out, total, pair = add_layer_norm(x, residual, weight, bias, 1e-12, keep_sum=True, quantized=True)
    expected = functional.layer_norm(x.float() + residual, [72], weight.float(), bias.float(), 1e-12)
    torch.testing.assert_close(out.float(), expected, atol=2e-3, rtol=2e-3)
    torch.testing.assert_close(total, x + residual)
    assert_quantizes(pair, expected, slack=1e-4)


@pytest.mark.parametrize("rows_a_program", [2, 4])
def test_programs_of_several_rows_leave_none_out(rows_a_program):
    count = 8 * rows_a_program * device_traits(torch.device(DEVICE)).multiprocessors + 1
    x = random(count, 48)
    residual = x.flip(0)
    assert_quantizes(quantize(x), x)
    out, _, pair = add_layer_norm(x, residual, None, None, 1e-5, quantized=True)
    expected = functional.layer_norm(x.float() + residual, [48])
    torch.testing.assert_close(out.float(), expected, atol=2e-3, rtol=2e-3)
    assert_quantizes(pair, expected, slack=1e-4)


def test_layer_norm_alone():
    x = random(4, 33)
    out, total, pair = add_layer_norm(x, None, None, None, 0.5)
    torch.testing.assert_close(
        out.float(), functional.layer_norm(x.float(), [33], eps=0.5), atol=2e-3, rtol=2e-3
    )
    assert total is None and pair is None
