"""`-b custom`, and the second check that every op's runner makes."""

from dataclasses import replace
from pathlib import Path

import pytest
import torch

from compare.devices.machine import Machine
from compare.errors import InputError
from compare.measure.registry import choose_backends
from compare.ops.attention.problem import AttentionProblem
from compare.ops.conv.problem import ConvProblem
from compare.ops.gemm.problem import GemmProblem
from compare.ops.moe.problem import MoeProblem
from compare.ops.registry import OPS, workload_of
from compare.ops.topk.problem import TopkProblem
from compare.ops.worker.arrays import Arrays, numpy_arrays
from compare.ops.worker.custom_runner import CustomRunner
from compare.ops.worker.runner import op_config
from compare.ops.worker.torch_device import torch_arrays
from compare.plugins import resolve
from compare.worker.buffers import Snapshot

FILE = Path(__file__).with_name("kernels_of_a_user.py")
GEMM = GemmProblem(1, 24, 40, 32, "fp32")
PROBLEMS = {
    "gemm": replace(GEMM, epilogue="bias"),
    "moe": MoeProblem(6, 32, 16, 4, 2, "fp32"),
    "topk": TopkProblem(5, 100, 7, largest=False),
    "attention": AttentionProblem(2, 4, 4, 6, 6, 8, causal=True),
    "conv": ConvProblem(2, 4, 6, 7, stride=2, groups=2, bias=True),
}


@pytest.fixture(autouse=True)
def _small_and_unspoiled(monkeypatch):
    monkeypatch.setattr(Arrays, "max_copies", 2)
    monkeypatch.setattr(CustomRunner, "_has_spoiled_operands", False)
    for arrays in (torch_arrays(False), numpy_arrays()):
        monkeypatch.setattr(arrays, "cache_bytes", 1 << 16)
        monkeypatch.setattr(arrays, "_pools", {})


def prepared(text, problem=GEMM, on_gpu=False):
    (chosen,) = choose_backends([text], workload_of(problem.kind).backends, Machine())
    job = chosen.backend.runner_job(problem, op_config(problem, on_gpu, torch.get_num_threads()))
    runner = resolve(job.runner)(job.config)
    runner.prepare()
    return runner


def custom(function, *rest, file=FILE, **more):
    return prepared(f"custom,file={file},function={function}", *rest, **more)


def why_wrong(runner):
    """Through the engine's steps; empty if it is right."""
    for step in (runner.check, runner.recheck):
        check = step()
        if check.fault or max(check.rel_error, check.needs) > runner.problem.error_floor:
            return f"{step.__name__}: {check.fault or 'its error'}"
        for call in range(6):
            runner.run(call % runner.copies)
    return ""


@pytest.mark.parametrize("kind", OPS)
def test_a_sound_function_passes_both_checks(kind):
    assert why_wrong(custom(kind, PROBLEMS[kind])) == ""


@pytest.mark.parametrize("backend", ["torch", "ort"])
@pytest.mark.parametrize(
    "problem",
    [
        *PROBLEMS.values(),
        replace(GEMM, precision="int8", layout="nt", epilogue="gelu"),
        PROBLEMS["moe"].in_precision("fp16"),
    ],
    ids=lambda problem: problem.case().name,
)
def test_our_own_back_ends_are_checked_again_on_other_values(backend, problem):
    runner = prepared(backend, problem)
    as_made = Snapshot(runner.buffers())
    assert why_wrong(runner) == "" and not as_made.changed()
    returned = runner.calls[0]()
    answer = [each * 1 for each in ([returned] if runner.allocates else runner.outputs())]
    runner.allocates, runner.calls[0] = True, lambda: answer
    assert why_wrong(runner).startswith("recheck")


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        ("remembers_by_address", "recheck: its error"),
        ("remembers_by_value", "recheck: it remembers its answers"),
        ("idles_once_it_knows_the_values", "recheck: its error"),
        ("zeroes_its_input", "check: it changed its input a"),
        ("leaves_a_thread", "check: it left work running"),
        ("returns_nothing", "check: it returned NoneType"),
        ("returns_numpy", "check: it returned ndarray"),
    ],
)
def test_a_cheat_is_wrong_and_leaves_the_operands_as_they_were(function, reason):
    runner = custom(function)
    as_made = Snapshot(runner.buffers())
    assert why_wrong(runner).startswith(reason) and not as_made.changed()


@pytest.mark.parametrize("precision", ["fp32", "fp16", "bf16"])
def test_a_mask_that_is_off_by_one_key_of_thousands(precision):
    problem = AttentionProblem(2, 4, 4, 1, 4096, 64, padded=True).in_precision(precision)
    assert why_wrong(custom("padded_attention", problem)) == why_wrong(prepared("torch:math", problem)) == ""
    assert why_wrong(custom("drops_the_newest_key", problem))
    assert why_wrong(custom("reads_a_padded_key", problem))


def test_inputs_that_change_during_timing_end_the_sweep_for_that_side():
    assert why_wrong(custom("changes_its_input_later")) == "recheck: it changed its input b"
    assert "an earlier case" in why_wrong(custom("gemm"))


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("function", "reason"),
    [
        ("remembers_by_address", "remembers"),
        ("idles_in_a_graph", "a replay is wrong"),
        ("zeroes_its_input", "changed its input"),
        ("leaves_a_stream", "another stream"),
        ("forks_a_stream", "another stream"),
    ],
)
@pytest.mark.parametrize("size", [64, 2048])
def test_a_cheat_on_a_gpu_is_wrong_and_a_sound_function_after_it_is_not(function, reason, size):
    problem = GemmProblem(1, size, size, size, "fp16")
    assert reason in why_wrong(custom(function, problem, on_gpu=True))
    assert why_wrong(custom("joins_its_stream", problem, on_gpu=True)) == ""


@pytest.mark.parametrize(
    ("source", "function", "cause"),
    [
        ("def f(a, b:\n", "f", "mine.py: SyntaxError.*line 1"),
        ("\nimport no_such_module\n", "f", "mine.py, line 2: ModuleNotFoundError"),
        ("raise SystemExit(0)", "f", "SystemExit"),
        ("def matmul(a, b): ...", "matmull", "matmul"),
        ("def f(a, b, tile): ...", "f", r"'tile'. It gets \(a, b\), and by name any of bias"),
        ("def f(a, b): ...", "f", "no parameter 'bias'"),
    ],
)
def test_a_file_that_cannot_be_used_is_told_why(tmp_path, source, function, cause):
    (tmp_path / "mine.py").write_text(source)
    with pytest.raises(InputError, match=cause):
        custom(function, PROBLEMS["gemm"], file=tmp_path / "mine.py")


def test_both_keys_are_needed():
    with pytest.raises(InputError, match="function=NAME"):
        prepared(f"custom,file={FILE}")


def test_the_command_calls_a_cheat_wrong_after_timing(cli, read_csv, tmp_path):
    sides = [f"-bcustom,file={FILE},function={name},device=cpu" for name in ("gemm", "remembers_by_address")]
    cli("gemm", "--sizes", 256, *sides, "--budget", 0.02, "--out", "run", status=3)
    sound, cheat = read_csv(tmp_path / "run/summary.csv")
    assert (sound["status"], sound["checked"], cheat["status"], cheat["time_ms"]) == (
        "ok",
        "checked",
        "wrong",
        "",
    )
    assert cheat["note"].startswith("after timing")


def test_the_manuals_triton_kernel_is_right(tmp_path):
    pytest.importorskip("triton")
    page = (Path(__file__).parents[2] / "docs/custom.md").read_text()
    (tmp_path / "mine.py").write_text(page.split("```python")[1].split("```")[0])
    problem = GemmProblem(1, 70, 33, 80, "fp16")
    runner = custom("matmul", problem, on_gpu=torch.cuda.is_available(), file=tmp_path / "mine.py")
    assert why_wrong(runner) == ""
