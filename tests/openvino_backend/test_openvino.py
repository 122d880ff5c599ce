import importlib.util
import os
import subprocess
import sys
from datetime import timedelta
from shlex import split
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from compare.backends.openvino.worker import counters
from compare.devices.machine import Machine
from compare.records import Kernel

needs_openvino = pytest.mark.skipif(
    not importlib.util.find_spec("openvino"), reason="needs the openvino extra"
)


def save(path, nodes, domain=""):
    value = helper.make_tensor_value_info
    inputs = [
        value("x", TensorProto.FLOAT, ["batch", 64]),
        value("scale", TensorProto.FLOAT, []),
        value("unused", TensorProto.BOOL, [1]),
    ]
    weights = [
        numpy_helper.from_array(np.random.default_rng(0).normal(size=(64, 64)).astype(np.float32), "w")
    ]
    graph = helper.make_graph(nodes, "g", inputs, [value("y", TensorProto.FLOAT, ["batch", 64])], weights)
    opsets = [helper.make_opsetid("", 17), *([helper.make_opsetid(domain, 1)] if domain else [])]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=8), path)
    return path


@needs_openvino
def test_importing_it_loads_no_telemetry_and_writes_nothing(tmp_path):
    # Opted out as well, so that this test sends nothing even on the day that it fails.
    (tmp_path / "intel").mkdir()
    (tmp_path / "intel/openvino_telemetry").write_text("0")
    script = (
        "import sys; from compare.backends.openvino.worker.library import import_openvino; import_openvino().Core();"
        "print([name for name, module in sys.modules.items() if module and 'telemetry' in name])"
    )
    env = os.environ | {"HOME": str(tmp_path)}
    assert subprocess.check_output([sys.executable, "-c", script], env=env, text=True).strip() == "[]"
    assert [path.name for path in tmp_path.rglob("*")] == ["intel", "openvino_telemetry"]


def test_running_means_become_the_times_of_each_round(monkeypatch):
    monkeypatch.setattr(
        counters, "_kernels", lambda *_: ({"a": Kernel("Conv", "convolution", "", 1, 0)}, set())
    )
    counter = SimpleNamespace(node_name="a", status=SimpleNamespace(name="EXECUTED"))
    reader = counters.Counters(None, SimpleNamespace(profiling_info=[counter]), None)
    seen = []
    for calls, mean_ms in ((1, 9), (2, 5), (3, 3)):  # calls of 9; 3, 3; 1, 1, 1
        counter.real_time = timedelta(milliseconds=mean_ms)
        seen += [kernel.time_ms for kernel in reader.since_last(calls)]
    assert seen == [9, 3, 1]


@needs_openvino
def test_it_is_checked_and_aligned_with_ort_whatever_the_nodes_are_called(cli, tmp_path, read_csv):
    nodes = [
        helper.make_node("MatMul", ["x", "w"], ["p"], "=first, <2>"),
        helper.make_node("Softmax", ["p"], ["s"]),
        helper.make_node("Mul", ["s", "scale"], ["y"], "Multiply_7"),
    ]
    cli(
        "model",
        save(tmp_path / "m.onnx", nodes),
        *split("--batch 256 -b ort -b openvino --budget 0.2 --out run"),
    )
    summary = read_csv(tmp_path / "run/summary.csv")[1]
    assert (summary["status"], summary["checked"]) == ("ok", "checked")
    assert float(summary["rel_error"]) < 1e-5  # bf16, which it prefers where it can, gives about 1e-2
    *groups, _ = read_csv(tmp_path / "run/kernel_diff.csv")
    assert all(row["baseline_kernels"] and row["candidate_kernels"] for row in groups)
    assert sorted(name for row in groups for name in row["nodes"].split("; ")) == [
        "'=first, <2>",
        "Multiply_7",
        "Softmax:s",
    ]
    product = next(row for row in groups if row["category"] == "gemm")
    assert product["shape"] == "256x64x64"
    assert float(product["candidate_tflops"]) == pytest.approx(
        2 * 256 * 64 * 64 / float(product["candidate_ms"]) / 1e9
    )


@needs_openvino
def test_what_it_cannot_do_is_a_marked_row_with_the_cause(cli, tmp_path, read_csv):
    path = save(
        tmp_path / "m.onnx", [helper.make_node("Binarizer", ["x"], ["y"], domain="ai.onnx.ml")], "ai.onnx.ml"
    )
    sides = ("ort", "openvino", "openvino,precision=int8", "openvino,option.NO_SUCH=1")
    cli(
        "model",
        path,
        *(word for side in sides for word in ("-b", side)),
        *split("--budget 0.1 --out run"),
        status=3,
    )
    _, operator, int8, option = read_csv(tmp_path / "run/summary.csv")
    assert [row["status"] for row in (operator, int8, option)] == ["skipped", "skipped", "failed"]
    assert "Binarizer" in operator["note"]
    assert "no MatMul, Gemm or Conv" in int8["note"]
    assert "NO_SUCH" in option["note"]


@needs_openvino
def test_the_precision_cannot_be_changed_behind_its_back(cli):
    done = cli("bert-tiny", "-b", "openvino,option.inference_precision_hint=bf16", status=2)
    assert "Use precision=" in done.stderr


@needs_openvino
def test_static_int8_is_calibrated_on_other_samples_and_threads_are_alike(
    cli, tmp_path, read_csv, monkeypatch
):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    path = save(tmp_path / "m.onnx", [helper.make_node("MatMul", ["x", "w"], ["y"], "product")])
    x = np.random.default_rng(0).normal(size=(64, 64)).astype(np.float32)
    np.savez(tmp_path / "data.npz", x=x, scale=np.float32(1), unused=[True])
    flags = "--inputs data.npz --batch 16 --int8 -b ort,int8=static -b openvino --budget 0.1 --out run"
    cli("model", path, *split(flags))
    for row in read_csv(tmp_path / "run/summary.csv"):
        assert (row["status"], row["int8_gemms"], row["threads"]) == ("ok", "1", str(Machine().threads))
        assert row["quantization"].startswith("static")
        assert "calibrated on 32 samples; its error and agreement are from the other 32" in row["note"]
        assert 1e-3 < float(row["rel_error"]) < 0.05
