"""These run on the GPU where there is one, and through Triton's interpreter elsewhere."""

import pytest
import torch
from torch.nn import functional

pytest.importorskip("triton")

from compare.errors import Unsupported
from compare.triton_kernels.gemm import GemmCall, chosen_config, gemm, quantized_gemm
from compare.triton_kernels.gemm_tiles import (
    HOPPER,
    PORTABLE,
    QUANTIZING,
    TEAMS,
    candidates,
    quantizes_in_epilogue,
    ranked,
)
from compare.triton_kernels.tuner import rest_before

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
ACTIVATIONS = {
    None: lambda x: x,
    "relu": functional.relu,
    "gelu": functional.gelu,
    "gelu_tanh": lambda x: functional.gelu(x, approximate="tanh"),
}
LIMITS = {torch.float32: 2e-6, torch.float16: 1e-3, torch.bfloat16: 6e-3}


def matrix(*shape, dtype, column_major=False):
    torch.manual_seed(sum(shape))
    values = (
        torch.randint(-128, 128, shape) if dtype == torch.int8 else torch.randn(shape) / shape[-1] ** 0.25
    )
    values = values.to(DEVICE, dtype)
    return values.mT.contiguous().mT if column_major else values


def poisoned(*shape, dtype):
    return torch.full(shape, -(2**31) if dtype == torch.int32 else torch.nan, dtype=dtype, device=DEVICE)


def assert_close(out, expected):
    assert ((out.double() - expected).norm() / expected.norm()).item() < LIMITS[out.dtype]


@pytest.mark.parametrize("tiles", [*HOPPER, *PORTABLE], ids=str)
def test_every_tile_shape_is_right_at_ragged_edges(tiles):
    m, n, k = 2 * tiles.m + 3, tiles.n + 24, tiles.k_bytes // 2 + 8
    a, b = matrix(m, k, dtype=torch.float16), matrix(k, n, dtype=torch.float16, column_major=True)
    bias, around = matrix(n, dtype=torch.float16), poisoned(m + 1, n + 8, dtype=torch.float16)
    call = GemmCall(a, b, around[:m, :n], bias)
    if tiles.descriptors and not call.can_use_descriptors:
        pytest.skip("needs a copy engine")
    call.launch(tiles)
    assert_close(call.out, a.double() @ b.double() + bias)
    assert around[m:].isnan().all() and around[:, n:].isnan().all()


@pytest.mark.gpu
@pytest.mark.parametrize("tiles", TEAMS, ids=str)
def test_teams_are_right_over_many_tiles_with_ragged_edges(tiles):
    """The three kinds take turns: an output that is aligned, one that is not, and int8 with its scales."""
    kind = TEAMS.index(tiles) % 3
    dtype, extra = (torch.int8 if kind == 2 else torch.float16), 5 if kind == 1 else 8
    wide, tall = (2 * tiles.m + 3, 8 * (18 * tiles.n + 1)), (19 * tiles.m + 3, 264)
    for m, n in [(tiles.m - 3, 24), wide, tall, (17 * tiles.m + 3, 10 * tiles.n + 8)]:
        a, b = matrix(m, 1552, dtype=dtype), matrix(1552, n, dtype=dtype, column_major=True)
        scales = [matrix(*shape, dtype=torch.float32) / 50 for shape in ((m, 1), (n,))] if kind == 2 else []
        bias, around = matrix(n, dtype=torch.float16), poisoned(m + 1, n + extra, dtype=torch.float16)
        call = GemmCall(a, b, around[:m, :n], bias, "relu", *scales)
        if refusal := call.refusal(tiles):
            pytest.skip(refusal)
        call.launch(tiles)
        product = a.double() @ b.double()
        assert_close(call.out, ((product * scales[0] * scales[1] if scales else product) + bias).relu())
        assert around[m:].isnan().all() and around[:, n:].isnan().all()


@pytest.mark.parametrize(
    ("tiles", "cause"),
    [("128x128", "no id of ours"), (str(TEAMS[0]), "layout nt"), (str(HOPPER[0]), "aligned")],
)
def test_named_tiles_that_cannot_run_a_call_are_refused(tiles, cause):
    a = matrix(9, 9, dtype=torch.float16)
    with pytest.raises(Unsupported, match=cause):
        gemm(a, a, poisoned(9, 9, dtype=torch.float16), tiles=tiles)


def test_tiles_are_ranked_by_how_evenly_they_fill_the_gpu():
    def first(m, n):
        return ranked(m, n, 8192, 132, aligned_out=True)[0]

    assert first(2304, 2112).count(2304, 2112) % 132 == 0
    assert first(1, 28672).flipped and not first(64, 28672).flipped
    assert all(tiles.teams for tiles in ranked(64, 50257, 1536, 132, aligned_out=False))


@pytest.mark.parametrize(
    ("m", "n", "k", "rows"),
    [(1024, 768, 8192, 1), (24576, 768, 3072, 1), (65536, 14336, 4096, 8), (3072, 2048, 768, 8)],
)
def test_tiles_are_walked_row_by_row_only_where_b_is_not_loaded_again(m, n, k, rows):
    assert QUANTIZING.band(m, n, 2 * k, 132) == rows


def test_tuning_rests_before_long_graphs_but_never_for_long():
    assert [rest_before(graph_ms) for graph_ms in (0.1, 1.5, 800)] == [0, 4.5, 30]


@pytest.mark.parametrize(("m", "n", "k"), [(1, 1, 1), (33, 17, 129), (48, 64, 160)])
def test_int8_is_exact(m, n, k):
    a, b = matrix(m, k, dtype=torch.int8), matrix(k, n, dtype=torch.int8, column_major=True)
    assert torch.equal(gemm(a, b, poisoned(m, n, dtype=torch.int32)).double(), a.double() @ b.double())


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_int8_epilogue_scales_then_adds_bias_then_activates(activation):
    a, b = matrix(40, 64, dtype=torch.int8), matrix(64, 48, dtype=torch.int8, column_major=True)
    a_scale, b_scale = (
        matrix(40, 1, dtype=torch.float32).abs() / 200,
        matrix(48, dtype=torch.float32).abs() / 100,
    )
    bias = matrix(48, dtype=torch.float16)
    out = gemm(a, b, poisoned(40, 48, dtype=torch.float16), bias, activation, a_scale, b_scale)
    assert_close(out, ACTIVATIONS[activation](a.double() @ b.double() * a_scale * b_scale + bias))


def int8_layer(m, n, k, activation):
    """The arguments of `quantized_gemm`, and its result in floating point. Each row peaks in another tile."""
    a, b = matrix(m, k, dtype=torch.int8), matrix(k, n, dtype=torch.int8, column_major=True)
    a_scale = matrix(m, 1, dtype=torch.float32).abs() / 20 + 1e-3
    b_scale, bias = matrix(n, dtype=torch.float32).abs() / 200, matrix(n, dtype=torch.float16)
    expected = ACTIVATIONS[activation](a.double() @ b.double() * a_scale * b_scale + bias)
    return (a, b, bias, activation, torch.float16, a_scale, b_scale), expected


def assert_quantized(values, scales, expected):
    largest = expected.abs().amax(1, keepdim=True)
    assert torch.allclose(127 * scales.double(), largest, rtol=3e-3, atol=0)
    assert ((values * scales - expected).abs() <= 0.85 * largest / 127).all()


def test_a_small_layer_is_quantized_by_a_kernel_of_its_own():
    arguments, expected = int8_layer(40, 48, 64, "gelu_tanh")
    assert_quantized(*quantized_gemm(*arguments), expected)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("m", "n", "activation"),
    [(9001, 3072, "gelu_tanh"), (30011, 1008, None), (70, 48, "relu"), (5000, 4096, "gelu")],
)
def test_a_gemm_quantizes_each_row_by_its_largest_value_in_any_tile(m, n, activation):
    from compare.worker.gpu_torch import capture

    (a, b, bias, _, _, *scales), expected = int8_layer(m, n, 400, activation)
    around = torch.full((m + 1, n + 16), -128, dtype=torch.int8, device=DEVICE)
    call = GemmCall(a, b, around[:m, :n], bias, activation, *scales, poisoned(m, 1, dtype=torch.float32))
    if refusal := call.refusal(QUANTIZING):
        pytest.skip(refusal)
    graph = capture(lambda _: call.launch(QUANTIZING), calls=1)
    call.a_scale.mul_(4)
    graph.replay()  # its larger values must be forgotten by the next call
    call.a_scale.div_(4)
    graph.replay()
    assert_quantized(call.out, call.out_scale, expected)
    assert (around[m:] == -128).all() and (around[:, n:] == -128).all()


def test_tiles_that_wait_for_each_other_all_fit_on_the_gpu():
    assert quantizes_in_epilogue(10**5, 3072, multiprocessors=132)
    assert not quantizes_in_epilogue(10**5, 3072, multiprocessors=16)
    assert not quantizes_in_epilogue(10**5, 50256, multiprocessors=132)


@pytest.mark.parametrize("a_column_major", [False, True])
@pytest.mark.parametrize("b_column_major", [False, True])
@pytest.mark.parametrize(("batch", "m", "n", "k"), [((), 48, 80, 72), ((3,), 21, 35, 19)])
def test_layouts_and_batches(batch, m, n, k, a_column_major, b_column_major):
    a = matrix(*batch, m, k, dtype=torch.float16, column_major=a_column_major)
    b = matrix(*batch, k, n, dtype=torch.float16, column_major=b_column_major)
    assert_close(gemm(a, b, poisoned(*batch, m, n, dtype=torch.float16)), a.double() @ b.double())


def test_fp32_keeps_its_full_precision():
    a, b = matrix(40, 96, dtype=torch.float32), matrix(96, 24, dtype=torch.float32)
    out = gemm(a, b, poisoned(40, 24, dtype=torch.float32), activation="gelu")
    assert_close(out, functional.gelu(a.double() @ b.double()))


def test_a_single_column_may_have_any_stride_and_an_output_no_rows():
    a, b = matrix(64, 32, dtype=torch.float16), matrix(32, 1, dtype=torch.float16, column_major=True)
    b = b.as_strided((32, 1), (1, 32))
    assert_close(gemm(a, b, poisoned(1, 64, dtype=torch.float16).T), a.double() @ b.double())
    assert gemm(a[:0], b, poisoned(0, 1, dtype=torch.float16)).shape == (0, 1)


def test_mismatched_shapes_are_refused():
    a = matrix(8, 16, dtype=torch.float16)
    with pytest.raises(ValueError, match="cannot multiply"):
        gemm(a, a, poisoned(8, 16, dtype=torch.float16))


@pytest.mark.parametrize("descriptors", [False, True])
@pytest.mark.parametrize("size", [1, 50, 300, 1000, 3000, 100_000])
def test_every_problem_has_a_candidate(size, descriptors):
    assert candidates(1, size, size, 132, descriptors)


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float8_e4m3fn])
def test_a_tuned_large_gemm_is_right_and_can_be_captured(dtype):
    from compare.worker.gpu_torch import capture

    a, b = matrix(5001, 784, dtype=dtype), matrix(784, 2320, dtype=dtype, column_major=True)
    out = poisoned(5001, 2320, dtype=torch.float16 if dtype == torch.float16 else torch.bfloat16)
    chosen = chosen_config(a, b, out)
    graph = capture(lambda _: gemm(a, b, out), calls=1)
    out.fill_(torch.nan)
    graph.replay()
    assert_close(out, a.double() @ b.double())
    assert chosen_config(a, b, out) == chosen
