import gzip
import os
from shlex import split
from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime
import pytest

from compare.errors import InputError, StepFailed
from compare.measure.spec import parse_spec
from compare.worker.model_runner import load_arrays

LINEAR = "g (float[batch, 8] x) => (float[batch, 300] y) { y = MatMul(x, w) }"
WEIGHTS = np.random.default_rng(0).standard_normal((8, 300)).astype(np.float32)
QUANTIZED = """g (float[batch, 8] x) => (float[batch, 300] y) {
    s = Constant<value_float=0.05>()  w = DequantizeLinear(q, s)  y = MatMul(x, w) }"""
PAIR = "g (float[batch, 2] a, int32[batch, 2] b) => (float[] f, int32[] i) { f = Neg(a) i = Neg(b) }"


def spec(text):
    return parse_spec(text, (), {})


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda data: b"", "is empty"),
        (lambda data: data[: len(data) // 2], "corrupt, cut short"),
        (lambda data: data[:2], "no graph"),
        (lambda data: data[:-6], "cut short"),
        (lambda data: b"some notes\n", "not an ONNX model"),
        (lambda data: b"version https://git-lfs.github.com/spec/v1\noid sha256:ab\nsize 9\n", "git lfs pull"),
        (lambda data: b"\n<!DOCTYPE html><html>", "web page"),
        (lambda data: b"PK\x03\x04" + data, "zip archive"),
        (gzip.compress, "gzip"),
    ],
)
def test_a_bad_file_gets_its_cause(onnx_file, plan, damage, cause):
    path = onnx_file(LINEAR, w=WEIGHTS)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(InputError, match=cause):
        plan(path)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("absent.onnx", "No such file"),
        (".", "is a folder"),
        ("owner/name", "write hf:owner/name"),
        ("brt", "'bert'"),
    ],
)
def test_a_name_that_is_no_model(plan, name, cause):
    with pytest.raises(InputError, match=cause):
        plan(name)


def test_external_data_is_part_of_the_model(onnx_file, plan):
    path = onnx_file(LINEAR, external=True, w=WEIGHTS)
    data, before = path.with_name("w.bin"), plan(path)[0].settings()
    data.write_bytes((-WEIGHTS).tobytes())
    assert plan(path)[0].settings() != before
    os.truncate(data, 100)
    with pytest.raises(InputError, match="100 of 9,600 bytes"):
        plan(path)
    data.unlink()
    with pytest.raises(InputError, match=r"w\.bin, which is missing"):
        plan(path)


def test_an_old_file_that_lists_its_weights_as_inputs(onnx_file, fed):
    text = "g (float[1, 8] x, float[8, 300] w) => (float[1, 300] y) { m = MatMul(x, w) y = Add(m, m) }"
    assert list(fed(onnx_file(text, opset=6, ir_version=3, w=WEIGHTS))) == ["x"]


def test_an_input_that_cannot_be_fed(onnx_file, plan):
    with pytest.raises(InputError, match="'x' is of type string"):
        plan(onnx_file("g (string[1] x) => (string[1] y) { y = Identity(x) }"))


def test_an_input_too_large_for_the_machine(onnx_file, plan):
    with pytest.raises(InputError, match="GiB"):
        plan(onnx_file(LINEAR, w=WEIGHTS), batch=10**13)


def test_a_small_input_that_grows_too_large_for_the_machine(onnx_file, plan, monkeypatch):
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(total=16 << 30))
    with pytest.raises(InputError, match="at least 112 GiB"):
        plan(onnx_file(LINEAR, w=WEIGHTS), batch=10**8, on_gpu=True)
    for batch, on_gpu in ((8192, False), (10**6, True)):
        with pytest.raises(InputError, match=r"at least [\d,]+ GiB"):
            plan("bert", batch=batch, on_gpu=on_gpu, random_weights=True)
    assert plan("bert", batch=8192, on_gpu=True, random_weights=True)


def test_an_unknown_operator_is_named_and_tried_once(onnx_file, plan, context):
    workload, case = plan(onnx_file("g (float[2] x) => (float[2] y) { y = local.Mystery(x) }"))
    for _ in range(2):
        with pytest.raises(StepFailed, match=r"Mystery.*check=off"):
            workload.problem(case, spec("ort"), context)
    assert context.calls == ["write_references"]
    assert workload.problem(case, spec("ort,check=off"), context).checks == []


def test_a_converted_file_keeps_its_precision(onnx_file, plan):
    half = onnx_file(LINEAR.replace("float", "float16"), "half.onnx", w=WEIGHTS.astype(np.float16))
    quantized = onnx_file(QUANTIZED, "q.onnx", q=np.ones((8, 300), np.int8))
    assert plan(half)[1].name == "half batch=1 fp16"
    assert plan(quantized, on_gpu=True)[1].name == "q batch=1 int8"
    sides = [spec("ort"), spec(f"ort,model={quantized}"), spec(f"ort,model={half}")]
    workload, case = plan(onnx_file(LINEAR, w=WEIGHTS), specs=sides)
    assert [workload.side_precision(case, side) for side in sides] == ["fp32", "int8", "fp16"]


def test_an_onnx_file_does_not_default_to_torch_on_a_gpu(onnx_file, plan):
    gpu = SimpleNamespace(has_amd_gpu=False, has_nvidia_gpu=True, torch_has_gpu=True)
    assert plan(onnx_file(LINEAR, w=WEIGHTS))[0].default_backends(gpu)[0].startswith("ort:")
    assert plan("bert-tiny")[0].default_backends(gpu)[0] == "torch:vendor"


def test_another_model_gets_the_same_values_in_its_own_order_names_and_types(onnx_file, plan, context):
    text = "g (int64[N, 2] b, float[N, 2] c) => (int64[] i, float[] f) { f = Neg(c) i = Neg(b) }"
    other = spec(f"ort,model={onnx_file(text, 'other.onnx')}")
    workload, case = plan(onnx_file(PAIR), specs=[other])
    own = load_arrays(workload.problem(case, spec("ort"), context).inputs.path)
    problem = workload.problem(case, other, context)
    assert list(problem.inputs.dtypes.items()) == [("b", "int64"), ("c", "float32")]
    np.testing.assert_array_equal(load_arrays(problem.inputs.path)["c"], own["a"])
    assert [(pair["name"], pair["position"]) for pair in problem.outputs] == [("f", 1), ("i", 0)]


@pytest.mark.parametrize(
    ("other", "cause"), [(LINEAR, "cannot be paired"), (PAIR.replace("batch", "4"), "as 4x2")]
)
def test_another_model_that_takes_other_inputs(onnx_file, plan, other, cause):
    with pytest.raises(InputError, match=cause):
        plan(onnx_file(PAIR), specs=[spec(f"ort,model={onnx_file(other, 'other.onnx', w=WEIGHTS)}")])


@pytest.mark.parametrize(
    "save",
    [
        lambda path, a, b: np.savez(path, b=b, a=a, labels=b),
        lambda path, a, b: np.savez_compressed(path, a=a.astype(">f8"), b=np.asfortranarray(b, float)),
        lambda path, a, b: np.savez(path, a, b),
    ],
)
def test_given_inputs_however_they_were_saved(onnx_file, fed, tmp_path, save):
    a, b = np.arange(6).reshape(3, 2) / 2, np.arange(6).reshape(3, 2)
    save(tmp_path / "real.npz", a, b)
    arrays = fed(onnx_file(PAIR), inputs=[tmp_path / "real.npz"])
    assert [(name, str(array.dtype), array.tolist()) for name, array in arrays.items()] == [
        ("a", "float32", a.tolist()),
        ("b", "int32", b.tolist()),
    ]


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"a": [[1, 2]]}, "lacks the input 'b'"),
        ({"a": [[1, 2]], "B": [[1, 2]]}, "Did you mean 'b'"),
        ({"a": [[1, 2]], "b": [[1.5, 2]]}, "do not fit the model's int32"),
        ({"a": [[1, 2]], "b": [[2**40, 2]]}, "do not fit the model's int32"),
        ({"a": [[1, 2]], "b": [[1, 2, 3]]}, "1x3 does not fit"),
        ({"a": [[1, 2]], "b": [{}]}, "Python objects"),
        ({"a": np.zeros((0, 2)), "b": np.zeros((0, 2))}, "batch of 0"),
    ],
)
def test_given_inputs_that_do_not_suit(onnx_file, plan, tmp_path, arrays, cause):
    np.savez(tmp_path / "real.npz", **arrays)
    with pytest.raises(InputError, match=cause):
        plan(onnx_file(PAIR), inputs=[tmp_path / "real.npz"])


def test_two_files_from_the_command_line_and_no_resuming_after_a_change(onnx_file, cli, read_csv, tmp_path):
    text = LINEAR.replace("batch, 8", "batch, rows, 8").replace("batch, 300", "batch, rows, 300")
    path = onnx_file(text, "my mödel (1).ONNX", w=WEIGHTS)
    other = onnx_file(text, "other.onnx", w=-WEIGHTS)
    command = [path, *split("--dim rows=3 --budget 0.05 --out run -b ort -b"), f"ort,model={other}"]
    cli(*command, status=3)
    rows = read_csv(tmp_path / "run/summary.csv")
    assert [(row["case"], row["status"]) for row in rows] == [
        ("my mödel (1) batch=1 fp32 rows=3", status) for status in ("ok", "wrong")
    ]
    assert "gave a wrong result" in (tmp_path / "run/report.html").read_text(encoding="utf-8")
    onnx_file(text, path.name, w=2 * WEIGHTS)
    assert "model was my mödel" in cli(*command, "--resume", status=2).stderr


@pytest.mark.parametrize("flag", ["--dim=8", "--dim=a=-1", "--dim=a=1.5", "--shape=x=2by3", "--shape=x="])
def test_a_malformed_size(cli, flag):
    assert "expected something like" in cli("bert-tiny", flag, status=2).stderr


def test_an_opset_that_is_too_new_is_named(onnx_file, fed):
    with pytest.raises(StepFailed, match="opset 99 is too new"):
        fed(onnx_file(LINEAR, opset=99, w=WEIGHTS))


@pytest.mark.parametrize("external", [False, True])
def test_a_file_in_the_newest_opset_and_ir_version_runs(onnx_file, plan, context, external):
    text = "g (float[batch, 8] x) => (float[batch, 300] y) { h = Gemm(x, w) y = Cast<to=1>(h) }"
    newest = {"opset": onnx.defs.onnx_opset_version(), "ir_version": onnx.IR_VERSION + 1}
    workload, case = plan(onnx_file(text, external=external, w=WEIGHTS, **newest))
    inputs = load_arrays(workload.model.inputs(case, context).path)
    (output,) = onnxruntime.InferenceSession(workload.model.onnx(context).path).run(None, inputs)
    np.testing.assert_allclose(output, inputs["x"] @ WEIGHTS, atol=1e-5)


def test_a_file_that_onnx_runtime_cannot_run_has_a_reference_for_the_other_back_ends(
    onnx_file, plan, context
):
    path = onnx_file(
        "g (double[1, 1, 4] x) => (double[1, 1, 4] y) { y = Conv(x, w) }", w=np.full((1, 1, 1), 3.0)
    )
    with pytest.raises(Exception, match="NOT_IMPLEMENTED"):
        onnxruntime.InferenceSession(path)
    workload, case = plan(path)
    (check,) = workload.model.references(case, context).checks
    np.testing.assert_allclose(
        load_arrays(check["reference"])["arr_0"], 3 * load_arrays(check["inputs"])["x"]
    )
