"""The CPU providers, and the ROCm adapters against doubles with the real signatures and output."""

import enum
import sys
import types
from dataclasses import replace

import pytest
import torch
from torch.nn import functional

from compare.devices.machine import Machine
from compare.errors import InputError, StepFailed, Unsupported
from compare.measure.context import Context
from compare.measure.registry import choose_backends
from compare.ops.moe.onnx_graphs import encoded_models
from compare.ops.moe.problem import MoeProblem
from compare.ops.moe.worker.aiter_runner import AiterMoeRunner
from compare.ops.moe.worker.ck_runner import CkMoeRunner
from compare.ops.moe.worker.ort_runner import OrtMoeRunner
from compare.ops.moe.worker.torch_runners import TorchMoeRunner
from compare.ops.moe.workload import MoeWorkload
from compare.ops.worker.runner import op_config

SMALL = MoeProblem(5, 128, 128, 12, 2, "fp32")


def prepared(runner, problem, **config):
    made = runner(op_config(problem, on_gpu=False, threads=1) | config)
    made.prepare()
    return made


def assert_all_right(runner):
    for solution in runner.solutions():
        runner.select(solution)
        check = runner.check()
        assert not check.fault and max(check.rel_error, check.needs) < runner.problem.error_floor, solution
        runner.run(runner.copies - 1)


@pytest.mark.parametrize("runner", [TorchMoeRunner, OrtMoeRunner])
@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"gate_only": True, "tokens": 1, "topk": 1},
        {"activation": "gelu", "weight_first": True, "hidden_size": 37, "experts": 2},
        {"precision": "fp16", "quant_type": "int4_w4a16", "q_size_k": 48},
        {"quant_type": "int8_w8a8_block", "hidden_size": 200, "routing": "skewed"},
    ],
)
def test_every_cpu_solution_is_right(runner, changes):
    problem = replace(SMALL, **changes)
    assert_all_right(prepared(runner, problem, models=encoded_models(problem)))


def test_an_unknown_solution_names_the_known_ones():
    with pytest.raises(Unsupported, match="per-expert"):
        prepared(TorchMoeRunner, SMALL, sol="576")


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


@pytest.fixture
def aiter(monkeypatch):
    for name, members in {
        "aiter": {"ActivationType": Activation, "QuantType": Scaling},
        "aiter.fused_moe": {"fused_moe": fused_moe},
        "aiter.fused_moe_bf16_asm": {"asm_moe": asm_moe},
        "aiter.ops.shuffle": {"shuffle_weight": shuffle_weight},
    }.items():
        monkeypatch.setitem(sys.modules, name, types.SimpleNamespace(**members))


@pytest.mark.usefixtures("aiter")
@pytest.mark.parametrize(
    ("changes", "has_asm"),
    [
        ({}, False),
        ({"gate_only": True, "activation": "gelu"}, True),
        ({"quant_type": "int8_w8a8_channel"}, True),
        ({"quant_type": "f8_w8a8_block", "hidden_size": 256, "weight_first": True}, False),
    ],
)
def test_aiter_is_called_as_its_api_asks(changes, has_asm):
    # Every expert is in use, as the shuffle reads them all.
    runner = prepared(AiterMoeRunner, replace(SMALL, precision="bf16", experts=3, **changes))
    assert ("asm" in runner.solutions()) == has_asm
    assert_all_right(runner)


def test_a_missing_aiter_is_explained(monkeypatch):
    monkeypatch.setitem(sys.modules, "aiter", None)
    with pytest.raises(InputError, match="Install ROCm/aiter"):
        prepared(AiterMoeRunner, SMALL)


CK_DOUBLE = """\
import sys
flags = dict(t=128, e=32, k=5, h=8192, i=8192, tp=8, bm=32, prec_i="bf16", prec_w="bf16", prec_o="bf16",
             gate_only=1, act=0, fquant=0, api=0, v=1, kname=1, warmup=5, repeat=20)
given = dict(word[1:].split("=") for word in sys.argv[1:])
if not set(given) <= set(flags):
    sys.exit(255)
flags |= given
line = "[fmoe|{prec_i}] t:{t}, e:{e}, k:{k}, hidden:{h}, interm:{i}, tp:{tp}, act:{act}, g1u{up}, q:0"
print(line.format(**flags, up=1 - int(flags["gate_only"])), end="")
if flags["t"] == "2":
    print(" not supported!")
    sys.exit(254)
if flags["t"] == "3":
    sys.exit(139)
print(", fused_moe_bf16_bm32x512, 123.456 us, 1.5e-05 tflops, 0.25 TB/s", end="")
if flags["v"] == "1":
    print(", valid:" + "yn"[flags["t"] == "4"])
    sys.exit(254 * (flags["t"] == "4"))
"""


@pytest.fixture
def ck_program(tmp_path):
    path = tmp_path / "tile_example_fused_moe"
    path.write_text(f"#!{sys.executable} -IS\n{CK_DOUBLE}")
    path.chmod(0o755)
    return path


def test_ck_runs_an_ordinary_layer(cli, read_csv, ck_program, tmp_path):
    sizes = "--tokens", "1,2,4", "--hidden-size", 512, "--inter-size", 128, "--experts", 8, "--topk", 2
    cli("moe", *sizes, "-b", f"ck,program={ck_program}", "--budget", 0.01, "--out", "run", status=3)
    timed, skipped, wrong = read_csv(tmp_path / "run/summary.csv")
    assert (timed["time_ms"], timed["checked"], timed["sol_id"]) == ("0.123456", "self-checked", "bm32")
    assert (skipped["status"], wrong["status"]) == ("skipped", "wrong")
    assert read_csv(tmp_path / "run/kernels.csv")[0]["kernel"] == "fused_moe_bf16_bm32x512"
    log = next((tmp_path / "run/logs").glob("launches*")).read_text()
    assert "t:1, e:8, k:2, hidden:512, interm:128, tp:1, act:1, g1u1" in log


def test_a_crash_of_ck_is_a_failure(ck_program, tmp_path):
    (side,) = choose_backends([f"ck,program={ck_program}"], MoeWorkload.backends, Machine())
    problem = replace(SMALL, tokens=3, precision="bf16")
    runner = CkMoeRunner(side.backend.job(side.spec, problem, Context(Machine(), tmp_path, 60, print)).config)
    with pytest.raises(StepFailed, match="status 139"):
        runner.launch(0.01)
