import numpy as np
import onnx
import pytest
from closeness import relative_error
from onnx.reference import ReferenceEvaluator
from ort_models import derive_file, normal, parse, run

from compare.errors import Unsupported
from compare.model.worker.rewrite.dynamic_int8 import quantize_columns

X = {"x": normal(8, 32)}
DENSE = "g (float[8,32] x) => (float[8,16] y) { h = MatMul(x, w) y = Relu(h) }"


@pytest.mark.parametrize(
    ("body", "weights"),
    [
        ("y = MatMul(x, w)", (32, 16)),
        ("y = Gemm<transB=1, alpha=0.5, beta=3.0>(x, w, bias)", (16, 32)),
        ("t = Transpose(x) y = Gemm<transA=1>(t, w, bias)", (32, 16)),
        ("t = Transpose(w) y = MatMul(x, t)", (16, 32)),
        ("t = Identity(w) y = MatMul(x, t)", (32, 16)),
    ],
)
@pytest.mark.parametrize(
    ("opset", "scheme"), [(9, "dynamic"), (18, "dynamic"), (9, "unsigned"), (18, "unsigned")]
)
def test_int8_keeps_the_meaning_of_each_form_of_product(tmp_path, body, weights, opset, scheme):
    text = f"g (float[8,32] x) => (float[8,16] y) {{ {body} }}"
    model = parse(text, opset, w=normal(*weights), bias=normal(16))
    outcome = run(tmp_path, model, X, "int8", scheme=scheme)
    (gemm,) = (kernel for kernel in outcome.kernels if kernel.category == "gemm")
    assert (gemm.shape, outcome.facts["int8_gemms"]) == ("8x16x32", 1)
    assert "to_y" in gemm.nodes
    assert 1e-4 < outcome.error(model, X) < 0.03


@pytest.mark.parametrize("body", ["y = Add(bias, h)", "r = Relu(x) y = Add(h, r)"])
def test_static_int8_stays_on_integers_before_an_addition(tmp_path, body):
    text = f"g (float[8,32] x) => (float[8,32] y) {{ h = MatMul(x, w) {body} }}"
    model = parse(text, w=normal(32, 32), bias=normal(32))
    outcome = run(tmp_path, model, X, "int8", fuse=False, scheme="unsigned")
    assert (outcome.facts["int8_gemms"], outcome.notes) == (1, [])
    assert 1e-4 < outcome.error(model, X) < 0.03


def convolutions():
    first = normal(8, 4, 3, 3)
    first[0], first[1] = 0, 1e-30  # dead channels, whose biases still count
    text = "g (float[2,4,9,9] x) => (float[2,8,5,5] y) { c = Conv(x, a, bias) r = Relu(c) y = Conv(r, b) }"
    return parse(text, a=first, b=normal(8, 8, 3, 3), bias=5 * normal(8)), {"x": normal(2, 4, 9, 9)}


def test_static_int8_takes_convolutions(tmp_path):
    model, inputs = convolutions()
    outcome = run(tmp_path, model, inputs, "int8", fuse=False, scheme="unsigned")
    assert (outcome.operators().count("QLinearConv"), outcome.notes) == (2, [])
    assert 1e-4 < outcome.error(model, inputs) < 0.04


def test_q_and_dq_around_float_kernels_do_not_pass_as_int8(tmp_path):
    model, inputs = convolutions()
    outcome = run(tmp_path, model, inputs, "int8", fuse=False, scheme="symmetric")  # the form for GPUs
    assert outcome.facts["quantization"].startswith("simulated")
    assert outcome.notes[0].startswith("int8 is only simulated")
    assert 1e-4 < outcome.error(model, inputs) < 0.05
    derived = onnx.load(tmp_path / "derived.onnx")
    onnx.checker.check_model(derived, full_check=True)
    constants = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in derived.graph.initializer}
    zeros = [constants[node.input[2]] for node in derived.graph.node if node.op_type.endswith("Linear")]
    assert len(zeros) == 6
    assert all(zero.dtype == np.int8 and not zero.any() for zero in zeros)


def test_seven_bit_weights_cannot_overflow_a_pair_of_products():
    matrix = np.stack([normal(64), np.zeros(64, np.float32)], axis=1)
    integers, scales = quantize_columns(matrix, 7)
    assert 2 * 255 * int(np.abs(integers).max()) < 2**15
    assert np.abs(integers * scales - matrix).max() <= scales[0] / 2


def test_int8_without_a_gemm_is_skipped(tmp_path):
    with pytest.raises(Unsupported, match="no MatMul or Gemm"):
        run(tmp_path, parse("g (float[8,32] x) => (float[8,32] y) { y = Relu(x) }"), X, "int8")


def test_fp16_says_when_it_is_emulated(tmp_path):
    model = parse(DENSE, w=normal(32, 16))
    outcome = run(tmp_path, model, X, "fp16", fuse=False)
    assert 1e-5 < outcome.error(model, X) < 3e-3
    assert all(kernel.nodes for kernel in outcome.kernels)
    # Where the CPU has an fp16 GEMM, its weights are not cast and there is nothing to note.
    if outcome.notes:
        assert outcome.notes == [
            "fp16 is emulated: 1 of 1 GEMM, convolution and attention kernels compute in fp32"
        ]


def test_fp16_leaves_fp32_where_an_operator_or_a_subgraph_needs_it(tmp_path):
    model = parse(
        """g (float[1,1,4,4] x, bool flag) => (float[1,1,8,8] y, float[1,1,8,8] large, float[1,1,8,8] masked) {
            large = Resize(x, , scales)
            off = Mul(zero, lowest)
            masked = Add(large, off)
            y = If(flag) <
                then_branch = a () => (float[1,1,8,8] t) { t = Add(large, large) },
                else_branch = b () => (float[1,1,8,8] e) { e = Neg(large) }>
        }""",
        scales=np.float32([1, 1, 2, 2]),
        zero=np.float32(0),
        lowest=np.finfo(np.float32).min,
    )
    inputs = {"x": normal(1, 1, 4, 4), "flag": np.array(True)}
    assert run(tmp_path, model, inputs, "fp16").error(model, inputs) < 3e-3


@pytest.mark.parametrize(
    "body",
    [
        "y = Celu(h)",
        "two = Constant<value_float=2.0>() y = Mul(h, two)",
        """y = If(flag) <
            then_branch = a () => (float[8,32] t) { u = Cos(h) t = Max(u, h) },
            else_branch = b () => (float[8,32] e) { e = Neg(h) }>""",
    ],
)
def test_fp16_goes_by_each_operators_schema(tmp_path, body):
    model = parse(
        f"g (float[8,32] x, bool flag) => (float[8,32] y) {{ h = MatMul(x, w) {body} }}", w=normal(32, 32) / 6
    )
    inputs = X | {"flag": np.array(True)}
    assert 1e-5 < run(tmp_path, model, inputs, "fp16").error(model, inputs) < 3e-3


def test_fp16_still_counts_past_2048(tmp_path):
    text = "g (int64 n) => (float[k] y) { end = Cast<to=1>(n) y = Range(zero, end, one) }"
    model = parse(text, zero=np.float32(0), one=np.float32(1))
    (counted,) = run(tmp_path, model, {"n": np.array(5001)}, "fp16").outputs
    np.testing.assert_array_equal(counted, np.arange(5001))


def test_bf16_gives_a_valid_graph_with_bf16_weights(tmp_path):
    derive_file(tmp_path, parse(DENSE, w=normal(32, 16)), X, "bf16")
    derived = onnx.load(tmp_path / "derived.onnx")
    onnx.checker.check_model(derived, full_check=True)
    assert [tensor.data_type for tensor in derived.graph.initializer] == [onnx.TensorProto.BFLOAT16]
    (output,) = ReferenceEvaluator(derived).run(None, X)
    assert 1e-4 < relative_error(output, np.maximum(X["x"] @ normal(32, 16), 0)) < 3e-2
