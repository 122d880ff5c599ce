"""Against a real MIGraphX, on its `ref` target. They run wherever MIGRAPHX_DRIVER names a driver."""

import json
import os

import numpy as np
import onnx
import pytest
from ort_models import normal, parse

from compare.backends.migraphx.driver import ROCM_7_0, find_driver

pytestmark = pytest.mark.skipif(not os.environ.get("MIGRAPHX_DRIVER"), reason="needs MIGRAPHX_DRIVER")
REF = "migraphx,target=ref"
LAYER = "g (float[4, 64] x) => (float[4, 32] y) { t = MatMul(x, w) y = Relu(t) }"


@pytest.fixture
def run(cli, read_csv, tmp_path):
    """The rows of summary.csv. `sides` are the -b flags."""

    def run(*arguments, sides=(REF,), status=0, out="run"):
        flags = [word for side in sides for word in ("-b", side)]
        run.said = cli(*arguments, *flags, "--budget", 0.01, "--out", out, status=status).stdout
        return read_csv(tmp_path / out / "summary.csv")

    return run


def error_of(row):
    assert (row["status"], row["checked"]) == ("ok", "checked"), row["note"]
    return float(row["rel_error"])


def test_bert_tiny_in_fp32_and_in_int8_beside_onnx_runtime(run):
    _, fp32, ort, int8 = run("bert-tiny", "--fp32", "--int8", sides=("ort,int8=static", REF))
    assert error_of(fp32) < 1e-5
    assert 1e-3 < error_of(int8) < 2 * error_of(ort)
    assert "quantized as by --int8, with the rest in fp32" in int8["note"]
    assert "int8 is only simulated" in int8["note"]  # the ref target forms no integer product


def test_resnet50(run):
    """Small images, as the ref target's convolution is a plain loop."""
    (row,) = run("resnet50", "--random-weights", "--shape", "pixel_values=1x3x32x32")
    assert error_of(row) < 1e-4


def test_a_decode_step(run, tmp_path):
    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 4, "num_key_value_heads": 2}
    kind = {"model_type": "llama", "architectures": ["LlamaForCausalLM"], "initializer_range": 0.2}
    (tmp_path / "llama.json").write_text(
        json.dumps(kind | sizes | {"num_hidden_layers": 1, "vocab_size": 64})
    )
    (row,) = run("model", "llama.json", "--random-weights", "--phase", "decode", "--context", 9, "--batch", 2)
    assert (error_of(row) < 1e-5, row["agreement_pct"]) == (True, "100")


def test_a_wrong_model_is_wrong_and_a_library_that_does_not_load_is_named(run, tmp_path, monkeypatch):
    monkeypatch.setenv("COMPARE_CACHE", str(tmp_path / "cache"))  # for a cold build
    onnx.save(parse(LAYER, w=normal(64, 32)), tmp_path / "net.onnx")
    onnx.save(parse(LAYER, w=normal(64, 32, seed=1)), tmp_path / "other.onnx")
    sides = REF, f"{REF},model=other.onnx", f"{REF},library=net.onnx,label=blind"
    right, wrong, blind = run("model", "net.onnx", sides=sides, status=3)
    assert (error_of(right) < 1e-6, wrong["status"], wrong["time_ms"]) == (True, "wrong", "")
    assert (blind["status"], blind["checked"]) == ("ok", "unchecked")
    assert "blind is unchecked: MIGraphX's C library cannot be loaded" in " ".join(run.said.split())
    assert float(right["build_s"]) > 0
    assert not blind["build_s"]  # it found the first side's program


def test_int8_is_calibrated_on_our_ids_and_not_on_ones(run, tmp_path):
    table = normal(16, 64)
    table[1] /= 100
    text = "g (int64[batch] ids) => (float[batch, 32] y) { x = Gather(table, ids) y = MatMul(x, w) }"
    onnx.save(parse(text, table=table, w=normal(64, 32)), tmp_path / "net.onnx")
    np.savez(tmp_path / "ids.npz", ids=np.arange(64) % 16)
    (row,) = run("model", "net.onnx", "--int8", "--batch", 16, "--inputs", "ids.npz")
    assert 1e-3 < error_of(row) < 0.03
    assert "calibrated on 32 samples" in row["note"]


def test_quantized_files_run_as_they_are_and_a_miscomputed_one_is_caught(run, tmp_path):
    from onnxruntime.quantization import quantize_dynamic

    onnx.save(parse(LAYER, w=normal(64, 32)), tmp_path / "net.onnx")
    quantize_dynamic(tmp_path / "net.onnx", tmp_path / "dynamic.onnx")
    qdq = LAYER.replace(
        "t = MatMul(x, w)",
        "q = QuantizeLinear(x, s, z) d = DequantizeLinear(q, s, z) v = DequantizeLinear(w, s, z) t = MatMul(d, v)",
    )
    weights = {"w": np.rint(normal(64, 32) * 30).astype(np.int8), "s": np.float32(1 / 30), "z": np.int8(0)}
    onnx.save(parse(qdq, **weights), tmp_path / "qdq.onnx")
    _, row = run("model", "net.onnx", sides=("ort", f"{REF},model=qdq.onnx"), out="qdq")
    assert 1e-3 < error_of(row) < 0.03
    (row,) = run("model", "dynamic.onnx", status=3)
    assert row["status"] == "wrong"


def test_the_driver_is_timed_on_our_inputs(run, tmp_path):
    """With ones, or with its own integers, it would gather past the table's end and abort."""
    if find_driver(None, os.environ).version < ROCM_7_0:
        pytest.skip("--load-arg came with ROCm 7.0")
    text = "g (int64[2] ids) => (float[2, 8] y, float total) { i = Sub(ids, base) y = Gather(table, i) "
    text += "total = ReduceSum<keepdims = 0>(y) }"
    onnx.save(parse(text, table=normal(4, 8), base=np.int64(100)), tmp_path / "net.onnx")
    np.savez(tmp_path / "ids.npz", ids=[101, 103])
    (row,) = run("model", "net.onnx", "--inputs", "ids.npz")
    assert error_of(row) < 1e-6


def test_ops(run):
    sizes = "--m", 16, "--n", 24, "--k", 32, "--batch", 2, "--layout", "nt", "--epilogue", "gelu"
    rows = run("gemm", *sizes, "--fp32", "--bf16", "--int8")
    assert [0 < error_of(row) < limit for row, limit in zip(rows, (1e-6, 0.02, 0.003), strict=True)] == [
        True
    ] * 3

    attention = (
        "--batch",
        2,
        "--heads",
        4,
        "--kv-heads",
        2,
        "--seq",
        9,
        "--head-size",
        8,
        "--causal",
        "--padded",
    )
    conv = "--in-channels", 4, "--out-channels", 6, "--height", 7, "--groups", 2, "--stride", 2, "--bias"
    for op, flags, layouts in (("attention", attention, "bhsd bshd"), ("conv", conv, "nchw nhwc")):
        rows = run(op, *flags, *(f"--layout={layout}" for layout in layouts.split()), out=op)
        assert [error_of(row) < 1e-5 for row in rows] == [True, True]


def test_ck_is_skipped_with_the_cause(run):
    _, ck = run("gemm", "--m", 8, "--n", 8, "--k", 8, sides=(REF, "migraphx:ck,target=ref"))
    assert (ck["status"], ck["note"].partition(": ")[2]) == ("skipped", "a trial GEMM ran no CK kernel")


def test_a_node_can_be_kept_in_float(run, tmp_path):
    model = parse(
        LAYER.replace("t = MatMul(x, w)", "s = MatMul(x, v) t = MatMul(s, w)"),
        v=normal(64, 64),
        w=normal(64, 32),
    )
    for node, name in zip(model.graph.node, ("first", "second", "relu"), strict=True):
        node.name = name
    onnx.save(model, tmp_path / "net.onnx")
    one, both = run(
        "model", "net.onnx", "--int8", sides=(f"{REF},keep-float=first", f"{REF},keep-float=first+second")
    )
    assert error_of(both) < 1e-5 < 1e-3 < error_of(one)
