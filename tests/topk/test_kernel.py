"""These run on the GPU where there is one, and through Triton's interpreter elsewhere."""

import math
import random

import pytest
import torch

pytest.importorskip("triton")

from compare.ops.topk.worker import triton_topk
from compare.ops.topk.worker.triton_plan import MAX_HELD, MAX_K, Plan, held, plan_for, power_of_two
from compare.ops.topk.worker.triton_topk import select, topk

# The interpreter computes with infinities and NaN in numpy.
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
TYPES = (torch.float32, torch.float16, torch.bfloat16)
METHODS = ("short", "grouped", "split", "filtered", "filtered in two kernels")
SPECIALS = torch.tensor([math.nan, -math.nan, math.inf, -math.inf, 0.0, -0.0, 1e-40, -1e-40, 6e-8, 1.0, -1.0])


def any_bits(shape, dtype):
    return torch.randint(256, (*shape, dtype.itemsize), dtype=torch.uint8).view(dtype)[..., 0]


KINDS = {
    "normal": lambda shape, _: torch.randn(shape),
    "ascending": lambda shape, _: torch.randn(shape).sort().values,
    "descending": lambda shape, _: torch.randn(shape).sort(descending=True).values,
    "ties": lambda shape, _: torch.randint(-2, 3, shape),
    "equal": lambda shape, _: SPECIALS[torch.randint(len(SPECIALS), (shape[0], 1))].repeat(1, shape[1]),
    "specials": lambda shape, _: SPECIALS[torch.randint(len(SPECIALS), shape)],
    "masked": lambda shape, _: torch.randn(shape).masked_fill(torch.rand(shape) < 0.97, -math.inf),
    "a few NaN": lambda shape, _: torch.randn(shape).masked_fill(torch.rand(shape) < 0.002, math.nan),
    "any bits": any_bits,
}


def matrix(kind, rows, cols, dtype=torch.float32, seed=0):
    torch.manual_seed(seed)
    return KINDS[kind]((rows, cols), dtype).to(DEVICE, dtype)


def assert_exact(x, values, indices, largest=True, in_order=False):
    assert ((indices >= 0) & (indices < x.shape[1])).all()
    assert (indices.sort().values.diff() > 0).all()
    bits = x.view(torch.int32 if x.itemsize == 4 else torch.int16)
    assert torch.equal(bits.gather(1, indices), values.view(bits.dtype))
    expected = torch.topk(x.cpu().double(), values.shape[1], largest=largest).values
    found = values.cpu().double()
    found = found if in_order else found.sort(descending=largest).values
    torch.testing.assert_close(found, expected, rtol=0, atol=0, equal_nan=True)


def small_plan(method, k, group, cols):
    if method.startswith("filtered"):
        sizes = {"block": 256, "sample": 32 if cols < 128 else 64, "size": held(2 * k), "stretch": 512}
        return Plan("filtered", 2, **sizes, last_warps=int(method != "filtered"))
    return Plan(method, 2, group, 1024)


def run_plan(x, k, plan, largest=True):
    values, indices = x.new_full((len(x), k), 7), x.new_full((len(x), k), -1, dtype=torch.int64)
    select(x, values, indices, largest, plan)
    return values, indices


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("largest", [True, False])
def test_every_method_is_exact_on_every_kind_of_data(method, kind, largest):
    draw = random.Random(f"{method} {kind} {largest}")
    k = draw.choice([1, 3, 8, 21, 64])
    group = draw.choice([size for size in (4, 8, 32) if size * power_of_two(k) >= 32])
    cols = draw.randint(k * group, k * group + 1500)
    x = matrix(kind, 2, cols, draw.choice(TYPES), draw.getrandbits(32))
    assert_exact(x, *run_plan(x, k, small_plan(method, k, group, cols), largest), largest)


@pytest.mark.parametrize("seed", range(24))
def test_any_shape_is_exact(seed):
    draw = random.Random(seed)
    cols = round(2 ** draw.uniform(0, 16.5))
    k = min(round(2 ** draw.uniform(0, 12)), cols, MAX_K)
    x = matrix(
        draw.choice(list(KINDS)), draw.choice([1, 2, 5]) if cols < 9999 else 1, cols, draw.choice(TYPES), seed
    )
    largest = draw.random() < 0.5
    assert_exact(x, *topk(x, k, largest), largest)


@pytest.mark.parametrize(("cols", "k"), [(1, 1), (33, 33), (2048, 2048), (2049, 2048), (140_001, 2048)])
def test_the_ends_of_the_range(cols, k):
    x = matrix("any bits", 1, cols)
    assert_exact(x, *topk(x, k))


@pytest.mark.parametrize(
    ("kind", "k", "largest"), [("specials", 13, True), ("any bits", 16, False), ("normal", 2, True)]
)
def test_sorted_results_are_in_the_order_of_torch(kind, k, largest):
    x = matrix(kind, 2, 40, torch.float16)
    assert_exact(x, *topk(x, k, largest, sorted=True), largest, in_order=True)


def test_a_long_sort_tells_apart_values_that_differ_in_their_last_bit():
    x = 1 + matrix("ties", 1, 300) * 2.0**-23 + matrix("ties", 1, 300, seed=1) * 2.0**-14
    assert torch.equal(topk(x, 300, sorted=True)[1], x.sort(descending=True, stable=True).indices)


@pytest.mark.parametrize("method", METHODS)
def test_the_first_of_equal_values_win(method):
    x = matrix("ties", 2, 999)
    _, indices = run_plan(x, 24, small_plan(method, 24, 8, 999))
    assert torch.equal(indices, x.sort(descending=True, stable=True).indices[:, :24].sort().values)


def test_views_are_read_by_their_strides():
    x = matrix("normal", 4, 20_000)
    for view in (x[::2, 3:], x[:2, ::3], x[:, :3].T, x[:1].expand(2, -1)):
        assert_exact(view, *topk(view, 3))
    assert topk(x[:0], 3)[1].shape == (0, 3)


def test_places_may_be_wide(monkeypatch):
    monkeypatch.setattr(triton_topk, "_MAX_NARROW_COLS", 0)
    x = matrix("normal", 2, 3001)
    assert_exact(x, *run_plan(x, 9, Plan("split", 2, 8, 1024)))


def test_bad_arguments_are_refused():
    x = matrix("normal", 2, 3000)
    for arguments, message in [
        ((x, 0), "from 1 to 2048"),
        ((x, 2049), "from 1 to 2048"),
        ((x[:, :5], 6), "from 1 to 5"),
        ((x[0], 1), "expected a matrix"),
        ((x.double(), 1), "expected a matrix"),
        ((x, 2, True, False, (x[:, :2], x[:, :2].long())), "out must be contiguous"),
    ]:
        with pytest.raises(ValueError, match=message):
            topk(*arguments)


def test_every_plan_fits_in_registers():
    draw = random.Random(0)
    for _ in range(3000):
        rows, cols = (round(2 ** draw.uniform(0, most)) for most in (14, 33))
        k = min(round(2 ** draw.uniform(0, 11)), cols)
        plan = plan_for(rows, cols, k, 132)
        groups, gathered = math.ceil(cols / plan.group), power_of_two(k) * plan.group
        assert plan.warps in (1, 2, 4, 8, 16)
        if plan.method == "filtered":
            assert 2 * k <= plan.size <= MAX_HELD and plan.sample <= cols and plan.stretch % plan.block == 0
            continue
        assert plan.method == "split" or held(groups) <= MAX_HELD
        assert plan.method == "short" or (
            k <= groups and 32 <= gathered <= MAX_HELD and 4 <= plan.group <= plan.block
        )


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("kind", "rows", "cols", "k", "dtype"),
    [
        ("any bits", 700, 131072, 2048, torch.float32),
        ("specials", 600, 50257, 50, torch.bfloat16),
        ("masked", 3072, 8192, 1000, torch.float16),
        ("ascending", 200, 4000, 200, torch.float32),
        ("a few NaN", 200, 40_000, 256, torch.float32),
        ("ties", 700, 20_001, 200, torch.bfloat16),
        ("equal", 3, 140_000, 1500, torch.float32),
        ("ties", 1, 5_000_001, 300, torch.float32),
    ],
)
@pytest.mark.parametrize("largest", [True, False])
def test_a_full_gpu_replays_a_graph_exactly(kind, rows, cols, k, dtype, largest):
    """A capture fails on any host synchronisation, and many programs at once would show a race."""
    x = matrix(kind, rows, cols, dtype)
    result = topk(torch.zeros_like(x), k, largest, sorted=True)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        topk(x, k, largest, sorted=True, out=result)
    graph.replay()
    assert_exact(x, *result, largest, in_order=True)


@pytest.mark.gpu
@pytest.mark.parametrize("rows", [1, 2**15])
def test_more_values_than_an_int32_can_count(rows):
    if torch.cuda.mem_get_info()[0] < 8e9:
        pytest.skip("needs 8 GB")
    x = torch.zeros(rows, (2**31 + 2**20) // rows, dtype=torch.float16, device="cuda")
    x[-1, -3], x[-1, 5] = 2, 1
    assert topk(x, 2)[1][-1].tolist() == [5, x.shape[1] - 3]
