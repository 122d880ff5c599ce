"""The providers' runners, in this process, against products worked out here."""

import importlib.util
import os
import sys
import types
from dataclasses import replace

import numpy as np
import pytest
import torch

from compare.analysis.results import analyse_case
from compare.backends.torch.worker.blas import select_blas
from compare.devices.machine import Machine
from compare.errors import InputError, Unsupported
from compare.measure.registry import choose_backends
from compare.ops.gemm.host_clocks import note_host_clocks
from compare.ops.gemm.onnx_graph import ort_graph
from compare.ops.gemm.problem import EPILOGUES, LAYOUTS, GemmProblem
from compare.ops.gemm.worker.aiter_runner import AiterGemmRunner
from compare.ops.gemm.worker.ort_runner import OrtGemmRunner
from compare.ops.gemm.worker.torch_runners import TorchGemmRunner, TritonGemmRunner
from compare.ops.gemm.workload import GemmWorkload
from compare.ops.moe.workload import MoeWorkload
from compare.ops.topk.workload import TopkWorkload
from compare.ops.worker.arrays import Arrays
from compare.ops.worker.runner import op_config
from compare.records import CaseResult, Measurement, Round

SMALL = GemmProblem(1, 33, 48, 80, "fp32")
LARGE = GemmProblem(1, 300, 200, 400, "fp32")


def prepared(runner_class, problem, on_gpu=False):
    model = {"model": ort_graph(problem).encoded()} if runner_class is OrtGemmRunner else {}
    runner = runner_class(op_config(problem, on_gpu, 1) | model)
    runner.prepare()
    return runner


def is_right(runner):
    check = runner.check()
    return not check.fault and max(check.rel_error, check.needs) <= runner.problem.error_floor


@pytest.fixture(autouse=True)
def _few_copies(monkeypatch):
    monkeypatch.setattr(Arrays, "max_copies", 3)
    threads = torch.get_num_threads()
    yield
    torch.set_num_threads(threads)


@pytest.mark.parametrize("runner_class", [TorchGemmRunner, OrtGemmRunner])
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("b", [1, 3])
def test_every_copy_holds_the_product_in_the_layout_asked_for(runner_class, layout, b):
    runner = prepared(runner_class, replace(SMALL, b=b, layout=layout))
    for copy in range(runner.copies):
        runner.run(copy)
        a, right, out = (
            np.asarray(x[copy]) for x in (runner.operands.a, runner.operands.b, runner.operands.out)
        )
        assert out.shape[-2:] == (33, 48)
        assert "".join("n" if x.strides[-1] == 4 else "t" for x in (a, right)) == layout
        np.testing.assert_allclose(out, a.astype(float) @ right, atol=1e-4)


@pytest.mark.parametrize("epilogue", EPILOGUES)
@pytest.mark.parametrize(
    ("runner_class", "precision"),
    [(TorchGemmRunner, name) for name in ("fp32", "fp16", "bf16", "int8", "fp8")]
    + [(OrtGemmRunner, name) for name in ("fp32", "fp16", "int8")],
)
def test_right_results_pass(runner_class, precision, epilogue):
    for problem in (SMALL, LARGE) if precision in ("fp32", "int8") else (SMALL,):
        assert is_right(prepared(runner_class, replace(problem, precision=precision, epilogue=epilogue)))


def test_a_sum_that_cancels_is_not_called_wrong():
    assert all(
        is_right(prepared(TorchGemmRunner, GemmProblem(1, 1, 1, k, "fp32", "nn", "gelu")))
        for k in range(1, 200)
    )


def test_providers_get_the_same_values():
    ours, theirs = prepared(TorchGemmRunner, SMALL).operands, prepared(OrtGemmRunner, SMALL).operands
    assert np.array_equal(ours.a[0].numpy(), theirs.a[0]) and np.array_equal(ours.b[0].numpy(), theirs.b[0])


@pytest.mark.parametrize(
    "problem", [SMALL, LARGE, replace(LARGE, epilogue="gelu"), replace(LARGE, precision="int8")]
)
def test_a_provider_cannot_pass_on_the_output_of_the_one_before(problem):
    runner = prepared(TorchGemmRunner, problem)
    assert is_right(runner)
    runner.calls[0] = lambda: None
    assert "never written" in runner.check().fault


@pytest.mark.parametrize(
    ("problem", "damage"),
    [
        (replace(SMALL, precision="bf16"), lambda out: out[5, 7].add_(4)),
        (LARGE, lambda out: out[123, 45].add_(1)),
        (LARGE, lambda out: out.copy_(out.half())),  # as TF32 would round
        (replace(LARGE, precision="int8"), lambda out: out[299, 199].add_(1)),
        (replace(LARGE, epilogue="gelu"), lambda out: out[-1].zero_()),
        (replace(SMALL, precision="fp16"), lambda out: out.mul_(1.01)),
    ],
)
def test_small_damage_is_found(problem, damage):
    runner = prepared(TorchGemmRunner, problem)
    product = runner.calls[0]
    runner.calls[0] = lambda: (product(), damage(runner.operands.out[0]))
    assert not is_right(runner)


@pytest.mark.parametrize("epilogue", ["bias", "gelu"])
def test_a_missing_epilogue_is_found(epilogue):
    runner = prepared(TorchGemmRunner, replace(SMALL, precision="bf16", epilogue=epilogue))
    operands = runner.operands
    runner.calls[0] = lambda: torch.mm(operands.a[0], operands.b[0], out=operands.out[0])
    assert not is_right(runner)


def test_copies_are_apart_aligned_and_outgrow_the_cache(monkeypatch):
    monkeypatch.setattr(Arrays, "max_copies", 2048)
    runner = prepared(OrtGemmRunner, LARGE)
    assert runner.cache == "rotated" and runner.copies * LARGE.bytes >= 2 * runner.arrays.cache_bytes
    starts = [copy.ctypes.data for copy in runner.operands.a]
    assert min(np.diff(starts)) >= 4 * 300 * 400 and not any(start % 64 for start in starts)


def test_too_few_copies_are_not_called_rotated():
    assert prepared(OrtGemmRunner, SMALL).cache == "warm"


def test_what_a_provider_lacks_is_refused():
    with pytest.raises(Unsupported, match="batched int8"):
        prepared(TorchGemmRunner, replace(SMALL, b=2, precision="int8"))
    with pytest.raises(Unsupported, match="bf16"):
        prepared(OrtGemmRunner, replace(SMALL, precision="bf16"))


@pytest.mark.skipif(not importlib.util.find_spec("triton"), reason="needs Triton")
@pytest.mark.parametrize(
    ("precision", "epilogue"), [("fp16", "gelu-tanh"), ("int8", "none"), ("int8", "gelu")]
)
def test_triton_is_called_rightly(precision, epilogue):
    problem = replace(SMALL, precision=precision, epilogue=epilogue)
    runner = prepared(TritonGemmRunner, problem, on_gpu=torch.cuda.is_available())
    assert is_right(runner) and runner.describe().columns["kernel"]


@pytest.mark.parametrize("epilogue", ["none", "bias"])
def test_aiter_gets_weights_as_n_by_k_and_scales_as_columns(monkeypatch, epilogue):
    def gemm_a8w8_ck(xq, wq, x_scale, w_scale, bias, dtype):
        assert wq.is_contiguous() and (x_scale.shape, w_scale.shape) == ((33, 1), (48, 1))
        return ((xq.float() * x_scale) @ (wq.float() * w_scale).T + (0 if bias is None else bias)).to(dtype)

    monkeypatch.setitem(sys.modules, "aiter", types.SimpleNamespace(gemm_a8w8_CK=gemm_a8w8_ck))
    check = prepared(AiterGemmRunner, replace(SMALL, precision="int8", epilogue=epilogue)).check()
    assert not check.fault and 0 < check.rel_error < 3e-3


@pytest.mark.parametrize("workload", [GemmWorkload, MoeWorkload, TopkWorkload])
@pytest.mark.parametrize("provider", ["torch", "ort"])
def test_more_threads_than_a_machine_can_start_are_refused(workload, provider):
    with pytest.raises(InputError, match="threads= expects at most"):
        choose_backends([f"{provider},threads=1000000"], workload.backends, Machine())


@pytest.mark.parametrize("library", ["torch", "skinny"])
def test_aiter_says_whose_kernel_runs_and_cannot_win_with_pytorchs(monkeypatch, library):
    def choose(*key):
        assert key == (33, 48, SMALL.k, False, "torch.bfloat16", "torch.bfloat16")
        return {"libtype": library}

    module = types.SimpleNamespace(gemm_a16w16=torch.nn.functional.linear, get_GEMM_A16W16_config=choose)
    monkeypatch.setitem(sys.modules, "aiter.tuned_gemm", module)
    runner = prepared(AiterGemmRunner, replace(SMALL, precision="bf16"))
    assert runner.describe().columns["libtype"] == library and not runner.check().fault
    if library == "torch":
        assert "calls PyTorch's F.linear" in runner.describe().notes[0]
        with pytest.raises(Unsupported, match="no kernel of its own"):
            runner.solutions()
    else:
        assert (runner.describe().notes, runner.solutions()) == ([], ["default"])


@pytest.mark.parametrize(("name", "value"), [("rocblas", "0"), ("hipblaslt", "1")])
def test_rocblas_may_not_hand_its_work_to_hipblaslt(monkeypatch, name, value):
    chosen = []
    monkeypatch.setattr(os, "environ", {"ROCBLAS_USE_HIPBLASLT": "1"})
    monkeypatch.setattr(torch.version, "hip", "7.0")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(
        torch.backends.cuda, "preferred_blas_library", lambda *to: chosen.extend(to) or chosen[-1]
    )
    select_blas(name)
    assert os.environ["ROCBLAS_USE_HIPBLASLT"] == value


@pytest.mark.parametrize(
    ("rival_ms", "rival", "time_ms", "verdict", "notes"),
    [
        (0.01, {}, 0.02, "undecided", 1),
        (0.01, {}, 0.2, "slower", 1),
        (0.04, {}, 0.02, "faster", 1),
        (2.0, {}, 5.0, "slower", 0),
        (0.01, {"clock": "host"}, 0.02, "slower", 0),
    ],
)
def test_a_host_clock_loses_no_verdict_to_a_device_timer(rival_ms, rival, time_ms, verdict, notes):
    sides = [
        Measurement("side", facts={"on_gpu": True, **facts}, rounds=[Round(n, 0, [ms]) for n in range(6)])
        for facts, ms in ((rival, rival_ms), ({"clock": "host"}, time_ms))
    ]
    note_host_clocks(CaseResult(SMALL.case(), sides))
    (comparison,) = analyse_case(CaseResult(SMALL.case(), sides), 1.0).comparisons
    assert (comparison.verdict, len(comparison.candidate.notes)) == (verdict, notes)
