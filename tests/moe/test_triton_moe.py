"""These run on the GPU where there is one, and through Triton's interpreter elsewhere."""

from dataclasses import replace
from unittest.mock import Mock

import pytest
import torch

pytest.importorskip("triton")

from compare.errors import Unsupported
from compare.measure.spec import parse_spec
from compare.ops.moe import backends
from compare.ops.moe.problem import MoeProblem
from compare.ops.moe.quant import QUANTS
from compare.ops.moe.worker.torch_runners import TorchMoeRunner
from compare.ops.moe.worker.triton_moe import FusedMoe, load_experts
from compare.ops.moe.worker.triton_runner import TritonMoeRunner
from compare.ops.moe.worker.triton_solutions import Solution, solutions
from compare.ops.tuned import shipped
from compare.ops.worker.runner import op_config
from compare.worker.gpu_torch import capture

ON_GPU = torch.cuda.is_available()
# No size is a multiple of a tile or of a group, and the hidden size spans several of each.
SMALL = MoeProblem(2, 144, 48, 3, 1, "fp16")
FEW, SORTED = "few16+n128k128w4s2x+n256k64w4s2", "sort32+n128k64w4s2th+n256k64w4s2xt"


def prepared(problem, solution=None, runner=TritonMoeRunner):
    made = runner(op_config(problem, ON_GPU, 1, solution))
    made.prepare()
    return made


def assert_right(runner):
    problem, check = runner.problem, runner.check()
    # The interpreter's rounding to fp8 drops the carry into the exponent, which halves one value in thirty.
    limit = 0.12 if problem.quant.activations == "fp8" and not ON_GPU else problem.error_floor
    assert not check.fault and 0 < max(check.rel_error, check.needs) < limit, runner.description.columns


@pytest.mark.parametrize("quant_type", QUANTS)
def test_each_quant_type(quant_type):
    assert_right(prepared(replace(SMALL, quant_type=quant_type), FEW))


@pytest.mark.parametrize(
    ("solution", "changes"),
    [
        (SORTED, {"tokens": 40, "experts": 2, "topk": 2}),  # a full tile and a half one
        (
            SORTED,
            {"tokens": 2, "experts": 6, "quant_type": "int8_w8a8_block", "q_size_n": 32, "q_size_k": 64},
        ),
        (SORTED, {"hidden_size": 37, "inter_size": 21, "precision": "fp32"}),
        (
            FEW,
            {"tokens": 5, "topk": 2, "activation": "gelu", "weight_first": True},
        ),  # more pairs than experts
        (FEW, {"tokens": 2, "topk": 3, "experts": 7, "hidden_size": 32, "gate_only": True}),
        (FEW, {"quant_type": "int4_w4a16", "q_size_k": 32}),
        (FEW, {"quant_type": "int4_w4a8", "q_size_k": 32}),
        (FEW, {"quant_type": "int4_w4a16", "q_size_k": 256, "hidden_size": 272, "tokens": 1}),
    ],
)
def test_edges_and_options(solution, changes):
    assert_right(prepared(replace(SMALL, **changes), solution))


@pytest.mark.parametrize(("solution", "tokens"), [(FEW, 2), (FEW, 3), (SORTED, 40)])
def test_an_id_outside_the_layer_adds_nothing(solution, tokens):
    runner = prepared(MoeProblem(tokens, 32, 16, 5, 2, "fp16"), solution)
    operands = runner.operands
    ids, kept = operands.ids[0].clone(), operands.route_weights.clone()
    kept[:, 0] = 0
    runner._fused(solution)(operands.x, ids, kept, expected := torch.empty_like(operands.out))
    ids[:, 0], ids[0, 0] = -1, 5
    runner.layer_call(solution, ids)()
    assert expected.abs().sum() > 0 and torch.equal(operands.out, expected)


@pytest.mark.parametrize("skipped", ["triton_moe_gate_up", "triton_moe_down"])
def test_a_stage_that_writes_nothing_cannot_pass_on_what_an_earlier_call_left(skipped):
    runner = prepared(MoeProblem(1, 32, 16, 2, 1, "fp16"), FEW)
    assert_right(runner)
    launch = runner._selected._launch
    runner._selected._launch = lambda kernel, *a, **k: kernel.__name__ == skipped or launch(kernel, *a, **k)
    assert "never written" in runner.check().fault


@pytest.mark.parametrize(
    ("solution", "changes", "reason"),
    [
        (FEW, {"tokens": 17}, "at most 16 tokens"),
        ("10001+20100", {}, "no id of ours"),
        (FEW, {"quant_type": "int4_w4a16", "q_size_k": 48}, "power of two"),
    ],
)
def test_refusals(solution, changes, reason):
    with pytest.raises(Unsupported, match=reason):
        prepared(replace(SMALL, **changes), solution)


@pytest.mark.parametrize("is_hopper", [True, False])
@pytest.mark.parametrize("quant_type", QUANTS)
def test_the_space_is_small_and_separable(quant_type, is_hopper):
    for tokens in (1, 16, 17, 256, 1024, 4096):
        ids = solutions(MoeProblem(tokens, quant_type=quant_type), is_hopper)
        assert 0 < len(set(ids)) == len(ids) <= 75
        assert all(Solution.parse(each).sorts == (tokens > 16) for each in ids)
        parts = {tuple(each.split("+")) for each in ids}
        assert parts == {(a, up, down) for a, up, _ in parts for b, _, down in parts if a == b}


@pytest.mark.parametrize("tokens", [300, 1500])
def test_the_sort_gives_every_routed_pair_one_place_in_a_slot_of_its_expert(tokens):
    problem, device = MoeProblem(tokens, 32, 32, 5, 2), "cuda" if torch.cuda.is_available() else "cpu"
    ids = torch.randint(-1, 7, (tokens * 2,), generator=torch.Generator().manual_seed(0)).to(
        device, torch.int32
    )
    ids[ids == 2] = 3
    experts = load_experts(problem, torch.zeros(1, device=device), None)
    order, slots = FusedMoe(problem, experts, experts, Solution.parse("sort16+n64k64w4s3+n64k64w4s3"))._sort(
        ids
    )
    found = {}
    for slot, (expert, start, end, _) in enumerate(slots.tolist()):
        first = start + (slot - start // 16 - expert) * 16
        found.setdefault(expert, []).extend(order[first : min(first + 16, end)].tolist())
    assert {expert: sorted(pairs) for expert, pairs in found.items()} == {
        expert: (ids == expert).nonzero().flatten().tolist() for expert in range(5)
    }


@pytest.mark.parametrize(("arch", "is_tuned"), [("NVIDIA_H200", True), ("gfx942", False)])
def test_the_shipped_table_is_the_default_on_its_own_gpu(monkeypatch, arch, is_tuned):
    monkeypatch.setattr(shipped, "arch_of", lambda *_, **__: arch)
    context = Mock(machine=Mock(cores=1))

    def solution(text, problem):
        spec = parse_spec(text, (), backends.TritonMoe.keys)
        return backends.TritonMoe().job(spec, problem, context).config["sol"]

    assert (solution("triton", MoeProblem()) in solutions(MoeProblem(), is_hopper=True)) == is_tuned
    assert solution("triton", MoeProblem(tokens=17)) is None
    assert solution(f"triton,sol={FEW}", MoeProblem()) == FEW


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["fp16", "bf16"])
@pytest.mark.parametrize("quant_type", QUANTS)
def test_defaults_on_a_gpu(quant_type, precision):
    for tokens in (7, 1500):
        problem = MoeProblem(tokens, 1056, 416, 20, 3, precision, quant_type, routing="skewed")
        assert_right(prepared(problem))
        assert_right(prepared(problem, runner=TorchMoeRunner))


@pytest.mark.gpu
@pytest.mark.parametrize("tokens", [3, 300])
def test_a_captured_graph_follows_new_routes(tokens):
    runner = prepared(MoeProblem(tokens, 512, 256, 16, 2))
    operands, ids = runner.operands, runner.operands.ids[0].flip(0)
    call = runner.layer_call(runner.solutions()[0], ids)
    graph = capture(lambda _: call(), 1)
    assert operands.judge(operands.out).rel_error > 0.5
    ids.copy_(operands.ids[0])
    graph.replay()
    assert operands.judge(operands.out).rel_error < 0.015
    stages = {kernel.name: kernel.category for kernel in runner.profile(2)}
    assert stages["triton_moe_gate_up"] == stages["triton_moe_down"] == "gemm"
