"""The CPU providers, and the ROCm adapters against doubles with the real signatures and output."""

import os
import sys
import types
from dataclasses import replace

import pytest
import torch

from compare.devices.machine import Machine
from compare.errors import StepFailed, Unsupported
from compare.measure.context import Context
from compare.measure.registry import choose_backends
from compare.ops.moe.onnx_graphs import encoded_models
from compare.ops.moe.problem import MoeProblem
from compare.ops.moe.worker import torch_layers, torch_runners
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


@pytest.mark.parametrize("has_kernel", [True, False])
def test_rocms_grouped_gemm_is_offered_and_must_be_the_one_that_runs(monkeypatch, has_kernel):
    launched = []

    def grouped_mm(rows, weights, offs):
        on_ck = has_kernel and os.environ["ROCM_ALLOW_GROUP_GEMM_CK"] == "1"
        launched.append("void ck::kernel_grouped_gemm_xdl<A>(void const*)" if on_ck else "Cijk_Alik_Bljk")
        return torch_layers.per_expert(weights.mT, False)(rows, offs)

    def device_events(work):
        launched.clear()
        work()
        return [types.SimpleNamespace(name=name) for name in launched]

    runner = prepared(TorchMoeRunner, replace(SMALL, precision="bf16"))
    monkeypatch.setenv("ROCM_ALLOW_GROUP_GEMM_CK", "1")
    monkeypatch.setattr(torch, "_grouped_mm", grouped_mm)
    monkeypatch.setattr(torch.version, "hip", "7.0")
    monkeypatch.setattr(runner.arrays, "on_gpu", True)
    monkeypatch.setattr(runner, "held_experts", lambda: runner.operands.experts)
    monkeypatch.setattr(torch_runners, "device_events", device_events)
    monkeypatch.setattr(torch_runners, "gpu_arch", lambda: "gfx1100")
    assert "grouped-ck+bag" not in runner.solutions()
    monkeypatch.setattr(torch_runners, "gpu_arch", lambda: "gfx942")
    runner.select("grouped+bag")
    assert {event.name for event in device_events(runner.calls[0])} == {"Cijk_Alik_Bljk"}
    if has_kernel:
        runner.select("grouped-ck+bag")
        assert runner.timer == "events" and runner.check().rel_error < runner.problem.error_floor
    else:
        with pytest.raises(Unsupported, match="does not use CK"):
            runner.select("grouped-ck+bag")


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
