"""Rewrites move work and change strides. Neither may show in a program that writes in place, or reads by strides."""

import math

import numpy as np
import pytest
import torch
from closeness import relative_error
from torch import nn
from torch.nn.functional import scaled_dot_product_attention as attend

pytest.importorskip("triton")

from compare.backends.torch.worker.runner import TorchRunner

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

TILES = "64x32x128B-tma-4w-4s-halves"


def spelled_gelu(x):
    return 0.5 * x * (1.0 + torch.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * torch.pow(x, 3.0))))


class Awkward(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(32, 32) for _ in range(5))
        self.narrow, self.after, self.norm = nn.Linear(32, 4), nn.Linear(32, 8), nn.LayerNorm(32)

    def forward(self, x, mask):
        q = x.view(2, 20, 2, 16).transpose(1, 2).contiguous()
        results = {"viewed": attend(q, q, q).view_as(q.flatten(0, 1))}
        results["strided"] = attend(q, q, q).as_strided((4, 20, 16), (320, 16, 1)) + 0
        results["attention"] = attend(q, q, q)
        results["attention"].flatten(0, 1).mul_(2)

        keys = torch.cat([q * (index - 7) / 4 for index in range(14)], 2)
        added, kept = (mask * 0.0).repeat(1, 14)[:, None, None], mask.bool()[:, None, None]
        results["masks before"] = attend(q, keys, keys, added) + attend(q, q, q, kept)
        added[..., :200], kept[..., :5] = -math.inf, False
        results["float mask"], results["boolean mask"] = attend(q, keys, keys, added), attend(q, q, q, kept)

        hidden = self.layers[0](x)
        rows = hidden.view(40, 32)
        hidden += 1
        results["gelu"], results["gelu of integers"] = spelled_gelu(rows), spelled_gelu(mask)

        results["merged"] = self.layers[1](x)
        results["merged"].view(-1)[:600] = 0
        changing = x * 2
        results["input before"], total = self.layers[2](changing), changing + x
        changing[:, :, :16] = 0
        results["input after"], results["norm"] = self.layers[3](changing), self.norm(total)

        results["chain"] = self.layers[2](self.layers[1](self.layers[0](x).relu_()))
        results["beside"], results["unaligned"] = self.narrow(x), self.after(self.layers[4](x))
        return results


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    folder = tmp_path_factory.mktemp("awkward")
    torch.manual_seed(0)
    model, x, mask = Awkward(), torch.randn(2, 20, 32), (torch.arange(20) < torch.tensor([[20], [7]])).long()
    np.savez(folder / "inputs.npz", x=x.numpy(), mask=mask.numpy())
    torch.export.save(torch.export.export(model, (x, mask)), folder / "model.pt2")
    config = dict.fromkeys(("device", "max_k", "rule", "gelu", "blas", "threads"))
    config |= {"program": str(folder / "model.pt2"), "inputs": str(folder / "inputs.npz"), "preset": "triton"}
    with torch.no_grad():
        return config | {"fuse": True, "graph": False, "checks": [], "keep_float": []}, model(x, mask)


@pytest.mark.parametrize(("precision", "limit"), [("fp16", 5e-3), ("int8", 4e-2)])
def test_the_rewritten_program_gives_the_models_outputs(program, precision, limit):
    config, expected = program
    runner = TorchRunner(config | {"precision": precision, "winners": {f"40x8x32 {precision} bias": TILES}})
    outputs = dict(zip(expected, runner.infer(runner.inputs), strict=True))
    assert [
        name for name in expected if not relative_error(outputs[name], expected[name].numpy()) < limit
    ] == []
