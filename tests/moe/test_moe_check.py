"""The reference, and the faults that the check must catch."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.nn import functional

from compare.ops.moe.problem import MoeProblem
from compare.ops.moe.quant import QUANTS
from compare.ops.moe.worker.operands import Tokens
from compare.ops.moe.worker.routing import routes_of
from compare.ops.moe.worker.weights import Layer
from compare.ops.worker.torch_device import torch_arrays

SMALL = MoeProblem(24, 160, 144, 12, 8, "bf16")


def operands_of(problem):
    arrays = torch_arrays(False)
    return Tokens(arrays, problem, Layer(arrays, problem))


def matrix(projection, expert):
    """Element by element from the stored form, as the formats' descriptions have it."""
    values = projection.values.holding([expert])[expert]
    rows, columns = torch.arange(projection.outputs)[:, None], torch.arange(projection.inputs)
    if projection.stored == "int4":
        values = (values.int()[rows, columns // 2] >> 4 * (columns % 2)) % 16 - 8
    if not projection.stored:
        return values.double()
    scales = projection.scales[expert][rows // projection.tile[0], columns // projection.tile[1]]
    return values.float().double() * scales.double()


def token_by_token(operands, swapped=False, without=None):
    problem, layer = operands.problem, operands.layer
    w1, w2 = ([matrix(w, expert) for expert in range(problem.experts)] for w in (layer.w1, layer.w2))
    out = torch.zeros(operands.out.shape, dtype=torch.float64)
    for (token, slot), expert in np.ndenumerate(operands.routes.ids):
        gate, up = (w1[expert] @ operands.x[token].double()).chunk(2)[:: -1 if swapped else 1]
        if (token, slot) != without:
            out[token] += operands.route_weights[token, slot] * (w2[expert] @ (functional.silu(gate) * up))
    return out


@pytest.mark.parametrize("quant_type", QUANTS)
def test_a_right_output_passes_and_each_fault_fails(quant_type):
    operands = operands_of(replace(SMALL, quant_type=quant_type))
    limit, right = operands.problem.error_floor, token_by_token(operands)

    def passes(output):
        check = operands.judge(output)
        return not check.fault and max(check.rel_error, check.needs) <= limit

    assert operands.judge(right).rel_error < 1e-5 and passes(right.bfloat16())
    assert not passes(1.1 * right)
    assert not passes(token_by_token(operands, swapped=True))
    assert not passes(token_by_token(operands, without=(5, 3)))
    assert not passes(right.index_fill(1, torch.tensor([7]), torch.nan))


@pytest.mark.parametrize("routing", ["uniform", "skewed"])
def test_routes_are_distinct_weighted_and_follow_the_seed(routing):
    problem = MoeProblem(2000, experts=64, topk=4, routing=routing)
    routes = routes_of(problem)
    assert all(len(set(row)) == 4 for row in routes.ids.tolist())
    assert np.allclose(routes.weights.sum(axis=1), 1)
    load = np.bincount(routes.ids.ravel(), minlength=64)
    assert (load.max() > 5 * load.mean()) == (routing == "skewed")
    assert not np.array_equal(routes.ids, routes_of(replace(problem, seed=1)).ids)


def test_copies_use_other_experts_for_the_same_work():
    routes = routes_of(MoeProblem(4, experts=64, topk=4))
    first, second = routes.shifted(0, 64), routes.shifted(1, 64)
    assert np.array_equal(first, routes.ids) and not set(first.flat) & set(second.flat)
    assert sorted(np.unique(first, return_counts=True)[1]) == sorted(np.unique(second, return_counts=True)[1])


def test_work_counts_only_touched_experts():
    problem = MoeProblem(1, 7168, 256, 256, 8)
    assert problem.flops == 6 * 8 * 7168 * 256
    assert replace(problem, gate_only=True).flops == 4 * 8 * 7168 * 256
    assert problem.bytes(8) == 8 * 3 * 7168 * 256 * 2 + 2 * 7168 * 2
    assert replace(problem, quant_type="int4_w4a16").expert_bytes == 3 * 7168 * 256 * (1 / 2 + 2 / 128)
    assert replace(problem, quant_type="f8_w8a8_block").expert_bytes == 3 * 7168 * 256 + 3 * 56 * 2 * 4
