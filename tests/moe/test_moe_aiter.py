"""The aiter back end, against a double with aiter's signatures, caches and way of choosing kernels."""

import csv
import enum
import os
import sys
from dataclasses import replace
from functools import cache, partial
from types import SimpleNamespace

import pytest
import torch
from torch.nn import functional

from compare.analysis.results import analyse
from compare.errors import InputError, Unsupported
from compare.ops.moe import aiter_rows
from compare.ops.moe.problem import MoeProblem
from compare.ops.moe.worker import aiter_dispatch
from compare.ops.moe.worker.aiter_runner import AiterMoeRunner
from compare.ops.worker.runner import op_config
from compare.records import CaseResult, Measurement, Round, Run, RunInfo
from compare.tuning.aiter_table import FILE, write_aiter_table

SMALL = MoeProblem(5, 128, 128, 3, 2, "bf16")  # every expert is in use, as the shuffle reads them all
BF16 = "ActivationType.Silu,torch.bfloat16,torch.bfloat16,torch.bfloat16,QuantType.No,1,False"
TABLE = f"""\
{",".join(aiter_rows.KEY[1:])},block_m,ksplit,kernelName1,kernelName2,run_1stage
304,4096,7168,256,256,8,{BF16},128.0,-1,ck2stages_far1,ck2stages_far2,0
80,16,128,128,4,2,{BF16}, 64,0,ck2stages_near1,ck2stages_near2,0
304,32,128,128,3,2,{BF16},32,0,_ZN5aiter8fmoe_ownE,Null,1
256,8,128,128,3,2,{BF16},32,0,other_arch,other_arch,0
304,8,128,128,3,2,{BF16.replace("bfloat", "float")},32,0,other_type,other_type,0
304,8,128,128,5,2,{BF16},32,0,a;b,c,0
"""
NEAR = "m64-k0-s2-x0-f0/ck2stages_near1/ck2stages_near2"
OWN = "m32-k0-s1-x0-f0/_ZN5aiter8fmoe_ownE/Null"
FAR = "m128-k-1-s2-x0-f0/ck2stages_far1/ck2stages_far2"
TILES = ["auto-m32", "auto-m64", "auto-m128"]

Activation = enum.Enum("ActivationType", "Silu Gelu")
Scaling = enum.Enum("QuantType", "No per_Token per_1x128")


def shuffle_weight(x, layout=(16, 16), use_int4=False):
    shuffled = x.view(torch.uint8).flip(1).view(x.dtype)
    shuffled.is_shuffled = True
    return shuffled


def fused_moe(
    hidden_states, w1, w2, topk_weight, topk_ids, expert_mask=None, activation=Activation.Silu,
    quant_type=Scaling.No, doweight_stage1=False, w1_scale=None, w2_scale=None, a1_scale=None, a2_scale=None,
    block_size_M=None,
):  # fmt: skip
    def used(weights, scales):
        assert weights.is_shuffled
        dense = shuffle_weight(weights).float()[topk_ids]
        if quant_type is Scaling.per_1x128:
            scales = scales.repeat_interleave(128, 1).repeat_interleave(128, 2)
        return dense if quant_type is Scaling.No else dense * scales[topk_ids]

    assert (topk_ids.dtype, topk_weight.dtype) == (torch.int32, torch.float32)
    early, late = (topk_weight[..., None], 1) if doweight_stage1 else (1, topk_weight[..., None])
    gate, *up = (early * torch.einsum("td,tknd->tkn", hidden_states.float(), used(w1, w1_scale))).split(
        w2.shape[2], 2
    )
    hidden = (functional.silu if activation is Activation.Silu else functional.gelu)(gate) * (up or [1])[0]
    return (late * torch.einsum("tki,tkdi->tkd", hidden, used(w2, w2_scale))).sum(1).to(hidden_states.dtype)


def asm_moe(
    hidden_states, w1, w2, topk_weight, topk_ids, fc1_scale=None, fc2_scale=None, fc1_smooth_scale=None,
    fc2_smooth_scale=None, a16=False, per_tensor_quant_scale=None, block_shape=None, expert_mask=None,
    activation=Activation.Silu,
):  # fmt: skip
    tensors = hidden_states, w1, w2, topk_weight, topk_ids
    if fc1_scale is None:
        return fused_moe(*tensors, activation=Activation.Gelu)
    return fused_moe(*tensors, None, activation, Scaling.per_Token, False, fc1_scale, fc2_scale)


def ck_moe_stage1(): ...
def asm_stage1(): ...
def fused_moe_1stage(): ...


@pytest.fixture
def aiter(monkeypatch, tmp_path):
    """Its `ran` lists the first kernel of each call."""
    (tmp_path / "own.csv").write_text(TABLE)
    monkeypatch.setenv("AITER_CONFIG_FMOE", str(tmp_path / "own.csv"))
    monkeypatch.setattr(aiter_dispatch, "scratch_folder", lambda: tmp_path)
    monkeypatch.setattr(aiter_dispatch.Dispatch, "_row_in_force", None)
    aiter_dispatch.own_table.cache_clear()
    aiter_dispatch.own_rows.cache_clear()
    module = SimpleNamespace(cfg_2stages=None, gfx="gfx942", ran=[])
    module.get_padded_M = lambda tokens: 1 << (tokens - 1).bit_length()

    class Configs:
        get_config_file = staticmethod(cache(lambda: os.environ["AITER_CONFIG_FMOE"]))
        AITER_CONFIG_FMOE_FILE = property(lambda self: self.get_config_file())

    @cache
    def get_2stage_cfgs(token, hidden, inter, expert, topk, dtype, a, w, q_type, g1u1, act, early, pad, pad2):
        if module.cfg_2stages is None:
            with open(Configs().AITER_CONFIG_FMOE_FILE) as file:  # noqa: PTH123
                rows = list(csv.DictReader(file))
            module.cfg_2stages = {tuple(row[name] for name in aiter_rows.KEY[1:9]): row for row in rows}
        key = tuple(map(str, (304, token, hidden, inter, expert, topk, act, dtype)))
        if row := module.cfg_2stages.get(key):
            name, one_stage = row["kernelName1"], row["run_1stage"] == "1"
        elif q_type is Scaling.No:
            name, one_stage = (
                "",
                not g1u1 and act is Activation.Silu and token < 256 and module.gfx == "gfx942",
            )
        else:
            name, one_stage = "", token > 32 and (g1u1 or w == torch.int8)
        first = fused_moe_1stage if one_stage else asm_stage1 if w == torch.int8 else ck_moe_stage1
        return SimpleNamespace(stage1=partial(first, kernelName=name), run_1stage=one_stage)

    def dispatching(x, w1, w2, weights, ids, **options):
        sizes = module.get_padded_M(len(x)), *w2.shape[1:], len(w1), ids.shape[1]
        types = x.dtype, w1.dtype, w1.dtype, options["quant_type"], w1.shape[1] != w2.shape[2]
        chosen = get_2stage_cfgs(*sizes, *types, options["activation"], options["doweight_stage1"], 0, 0)
        module.ran.append(chosen.stage1.keywords["kernelName"])
        return fused_moe(x, w1, w2, weights, ids, **options)

    module.get_2stage_cfgs, module.fused_moe = get_2stage_cfgs, dispatching
    monkeypatch.setitem(sys.modules, "aiter.fused_moe", module)
    for name, members in {
        "aiter": {"ActivationType": Activation, "QuantType": Scaling},
        "aiter.fused_moe_bf16_asm": {"asm_moe": asm_moe},
        "aiter.ops.shuffle": {"shuffle_weight": shuffle_weight},
        "aiter.jit.core": {"AITER_CONFIGS": Configs()},
        "aiter.jit.utils.chip_info": {"get_gfx": lambda: module.gfx, "get_cu_num": lambda: 304},
    }.items():
        monkeypatch.setitem(sys.modules, name, SimpleNamespace(**members))
    return module


def prepared(sol=None, **changes):
    runner = AiterMoeRunner(op_config(replace(SMALL, **changes), on_gpu=False, threads=1, sol=sol))
    runner.prepare()
    return runner


@pytest.mark.usefixtures("aiter")
@pytest.mark.parametrize(
    ("changes", "solutions"),
    [
        ({}, ["auto", *TILES, NEAR, OWN, FAR]),
        ({"tokens": 20}, ["auto", OWN, NEAR, FAR]),  # a tuned row keeps its kernels under any tile
        ({"gate_only": True}, ["auto"]),
        ({"gate_only": True, "activation": "gelu"}, ["asm"]),
        ({"quant_type": "int8_w8a8_channel"}, ["auto", "asm"]),
        ({"quant_type": "int8_w8a8_channel", "gate_only": True}, ["asm"]),
        ({"quant_type": "f8_w8a8_channel", "tokens": 40}, ["auto", "asm"]),
        ({"quant_type": "f8_w8a8_block", "tokens": 40, "weight_first": True}, ["auto", *TILES]),
    ],
)
def test_only_ids_that_pick_a_kernel_are_offered_and_each_is_called_rightly(changes, solutions):
    runner = prepared(**changes)
    assert runner.solutions() == solutions
    for solution in solutions:
        runner.select(solution)
        check = runner.check()
        assert not check.fault and check.rel_error < runner.problem.error_floor, solution


@pytest.mark.parametrize(
    ("gfx", "changes"),
    [
        ("gfx950", {}),
        ("gfx950", {"activation": "gelu"}),
        ("gfx942", {"tokens": 200}),
        ("gfx942", {"quant_type": "f8_w8a8_channel"}),
    ],
)
def test_gate_only_is_skipped_where_it_has_no_kernel(aiter, gfx, changes):
    aiter.gfx = gfx
    with pytest.raises(Unsupported, match=f"no gate-only kernel .* on {gfx}"):
        prepared(gate_only=True, **changes)


def test_solutions_that_share_a_process_each_run_their_own_kernels(aiter):
    runners = [prepared(sol, tokens=20) for sol in (NEAR, "auto", "m32-k0-s2-x0-f0/unlisted1/unlisted2")]
    for runner in runners * 2:
        runner.run(0)
    assert aiter.ran == ["ck2stages_near1", "_ZN5aiter8fmoe_ownE", "unlisted1"] * 2


def test_a_row_that_aiter_ignores_is_not_timed_under_its_name(aiter):
    sys.modules["aiter.jit.utils.chip_info"].get_cu_num = lambda: 80
    with pytest.raises(Unsupported, match="chose another kernel"):
        prepared(NEAR)


def test_a_release_that_cannot_be_asked_still_runs(aiter):
    del aiter.get_2stage_cfgs
    assert prepared().solutions() == ["auto"]


def test_the_written_table_makes_aiter_run_the_winners(aiter, tmp_path, monkeypatch):
    def case(tokens, *finalists):
        sides = []
        for time_ms, sol in enumerate(finalists, 1):
            described = prepared(sol, tokens=tokens).describe()
            side = Measurement(sol, facts=described.facts, columns=described.columns | {"sol_type": "aiter"})
            sides.append(replace(side, rounds=[Round(0, 0, [float(time_ms)])]))
        return CaseResult(replace(SMALL, tokens=tokens).case(), sides[::-1])

    cases = [case(7, FAR, "auto"), case(5, NEAR), case(20, "auto", FAR), case(40, "auto", NEAR)]
    write_aiter_table(analyse(Run(RunInfo("", "", [], {}, {}, {}), cases)), tmp_path)
    types = BF16.replace("False", "0")
    assert (tmp_path / FILE).read_text().splitlines()[1:] == [
        f"gfx942,304,8,128,128,3,2,{types},128,-1,ck2stages_far1,ck2stages_far2,0,0,0,1000",
        f"gfx942,304,32,128,128,3,2,{types},32,0,_ZN5aiter8fmoe_ownE,Null,1,0,0,1000",
    ]
    monkeypatch.setattr(aiter_dispatch, "own_table", lambda: tmp_path / FILE)
    prepared("auto", tokens=6).run(0)
    assert aiter.ran == ["ck2stages_far1"]


def test_a_missing_aiter_is_explained(monkeypatch):
    monkeypatch.setitem(sys.modules, "aiter", None)
    with pytest.raises(InputError, match="Install ROCm/aiter"):
        prepared()
