"""These run on the GPU where there is one, and through Triton's interpreter elsewhere."""

import pytest
import torch
from torch.nn import functional

pytest.importorskip("triton")

from compare.triton_kernels.attention import attention, mask_spans, takes

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
LOWEST = torch.finfo(torch.float16).min


def hiding(hidden, value=-torch.inf):
    return torch.zeros(hidden.shape).masked_fill(hidden, value)


MASKS = {
    "none": lambda queries, keys: None,
    "padding": lambda queries, keys: hiding(
        torch.arange(keys) >= torch.tensor([keys, 3])[:, None, None, None]
    ),
    "left padding": lambda queries, keys: hiding(torch.arange(keys)[None] < keys - 2, LOWEST),
    "causal": lambda queries, keys: hiding(torch.ones(queries, keys).triu(1).bool()),
    "holes": lambda queries, keys: hiding(torch.rand(2, 1, queries, keys) < 0.5),
    "a bias for each head": lambda queries, keys: torch.randn(1, 2, queries, keys),
    "some queries see nothing": lambda queries, keys: hiding(torch.arange(queries)[:, None] % 3 == 0),
}


@pytest.mark.parametrize("kind", MASKS)
@pytest.mark.parametrize(("queries", "keys", "size"), [(70, 133, 16), (16, 320, 32)])
def test_it_agrees_with_pytorch_under_any_mask(kind, queries, keys, size):
    torch.manual_seed(0)
    q = torch.randn(2, 2, queries, size).to(DEVICE, torch.float16)
    k, v = torch.randn(2, keys, 2, 2, size).to(q).permute(2, 0, 3, 1, 4)
    mask = MASKS[kind](queries, keys)
    mask = None if mask is None else mask.to(q)
    found = attention(q, k, v, None if mask is None else mask_spans(mask, keys), 0.3)
    wide = (None if each is None else each.cpu().double() for each in (q, k, v, mask))
    expected = functional.scaled_dot_product_attention(*wide, scale=0.3)
    torch.testing.assert_close(found.cpu().double(), expected, rtol=0, atol=3e-3)


def test_it_leaves_decoding_shared_heads_and_long_sequences_to_the_library():
    usual = (2, 4, 128, 64)
    assert takes(usual, usual, usual)
    assert not takes((2, 4, 1, 64), usual, usual)
    assert not takes((2, 8, 128, 64), usual, usual)
    assert not takes(usual, *[(2, 4, 4096, 64)] * 2)
    assert not takes(usual, usual, (2, 4, 128, 32))
