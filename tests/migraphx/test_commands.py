"""The commands, end to end, against the stand-in driver."""

import csv

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator
from ort_models import parse
from scipy.special import erf

from compare.diff.entries import read_entries
from compare.ops.gemm.onnx_graph import input_shapes, migraphx_graph
from compare.ops.gemm.problem import GemmProblem


def test_a_model_run_with_one_side_that_aborts(install, cli, read_csv, tmp_path):
    good, broken = install("dev"), install("6.2", "broken", fault="ck-aborts")
    sides = ("migraphx:rocblas", "migraphx:ck,verify=on", f"migraphx:ck,driver={broken},label=old")
    flags = [word for side in sides for word in ("-b", side)]
    cli("bert-tiny", *flags, "--budget", 0.1, "--out", "run", status=3, env={"MIGRAPHX_DRIVER": str(good)})

    rocblas, ck, old = read_csv(tmp_path / "run/summary.csv")
    columns = ("precision", "status", "time_ms", "gemm_ms", "ck_ms", "rocblas_ms", "checked", "arch")
    assert [rocblas[column] for column in columns] == [
        "fp16",
        "ok",
        "4.375",
        "4",
        "0",
        "4",
        "unchecked",
        "gfx90a",
    ]
    assert [ck[column] for column in columns] == [
        "fp16",
        "ok",
        "3.375",
        "3",
        "1",
        "2",
        "self-checked",
        "gfx90a",
    ]
    assert (old["status"], old["time_ms"], old["ck_ms"]) == ("failed", "", "")
    assert "No valid tuned compilation" in old["note"]
    assert [row["verdict"] for row in read_csv(tmp_path / "run/diff.csv")] == ["faster", "failed"]


@pytest.mark.parametrize("branch", [False, True])
def test_the_old_bert_flag(install, cli, tmp_path, branch):
    install("5.7", branch=branch)
    (tmp_path / "output.csv").write_text("last night")
    tokens = "g (int64[batch, seq] input_ids) => (int64[batch, seq] y) { y = Neg(input_ids) }"
    onnx.save(parse(tokens), tmp_path / "net.onnx")  # the double runs nothing, so an export would be wasted
    command = "--bert", "--model", "net.onnx", "--budget", 0.01, "--out", "run"
    cli(*command)
    if not branch:
        cli(*command, "--resume")  # which must not append its blocks again

    with (tmp_path / "output.csv").open(newline="") as file:
        earlier, _, arch, model, *blocks = csv.reader(file)
    assert (earlier, arch, model[0][-5:]) == (["last night"], ["gfx90a"], ".onnx")
    assert blocks[::6] == [[f"{name} / BatchSize: {batch}"] for batch in (1, 64) for name in ("Int8", "FP16")]
    assert blocks[1:6] == [
        [
            "",
            "Total Time (ms)",
            "CK GEMM Time (ms)",
            "RB GEMM Time (ms)",
            "GEMM Pack Time (ms)",
            "Total GEMM Time (ms)",
        ],
        ["CK", "2.375", "2", "0", "0", "2"] if branch else ["CK", "", "", "", "", ""],
        ["CK + rocBLAS(k>2048)", "3.625", "1", "2", "0.25", "3.25"],
        ["rocBLAS", "4.875", "0", "4", "0.5", "4.5"],
        [],
    ]
    entries = read_entries(tmp_path / "perf_summaries.txt")
    assert len(entries) == 4 * (5 if branch else 2)
    last = entries[-1]
    assert (last.variant, last.problem["batch"], last.problem["precision"]) == ("", 64, "fp16")
    assert last.measurement.rounds[0].samples_ms == [4.375]


def test_the_old_gemm_flag(install, cli, tmp_path):
    install("7.2")
    cli("--gemm", "--sizes", "64,3072", "--budget", 0.01)
    assert (tmp_path / "gemm_results.txt").read_text().splitlines() == [
        f"1, {m}, {n}, {k}, {-1 if k == 64 else ''}"
        for m in (64, 3072)
        for n in (64, 3072)
        for k in (64, 3072)
    ]


def test_without_a_driver_nothing_is_written(cli, tmp_path):
    nothing = {"PATH": str(tmp_path), "MIGRAPHX_DRIVER": str(tmp_path / "absent")}
    assert "MIGRAPHX_DRIVER" in cli("--bert", "--gemm", status=2, env=nothing).stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("precision", "layout", "epilogue"),
    [("int8", "nn", "none"), ("int8", "nt", "bias"), ("fp32", "tn", "gelu"), ("fp32", "tt", "gelu-tanh")],
)
def test_the_gemm_model_computes_its_problem(tmp_path, precision, layout, epilogue):
    problem, rng = GemmProblem(2, 3, 4, 5, precision, layout, epilogue), np.random.default_rng(0)
    (tmp_path / "gemm.onnx").write_bytes(migraphx_graph(problem, layout).serialized())
    types = {"a": np.int8, "b": np.int8, "bias": np.float16} if precision == "int8" else {}
    inputs = {
        name: rng.integers(-2, 3, shape).astype(types.get(name, np.float32))
        for name, shape in input_shapes(problem, layout).items()
    }
    a, b = (
        inputs[name].swapaxes(1, 2) if way == "t" else inputs[name]
        for name, way in zip("ab", layout, strict=True)
    )
    expected = a.astype(float) @ b * inputs.get("scale", 1) + inputs.get("bias", 0)
    if problem.approximates_gelu:
        expected *= (1 + np.tanh(np.sqrt(2 / np.pi) * (expected + 0.044715 * expected**3))) / 2
    elif problem.has_gelu:
        expected *= (1 + erf(expected / np.sqrt(2))) / 2
    (result,) = ReferenceEvaluator(str(tmp_path / "gemm.onnx")).run(None, inputs)
    np.testing.assert_allclose(result, expected, atol=1e-5)
