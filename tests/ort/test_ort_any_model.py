import numpy as np
import onnx
import pytest
from ort_models import normal, parse, run

from compare.errors import StepFailed, Unsupported

X = {"x": normal(8, 32)}
W = normal(32, 32) / 6
DENSE = "g (float[8,32] x) => (float[8,32] y) { h = MatMul(x, w) y = Sin(h) }"


def places(outcome):
    return {kernel.name: kernel.nodes for kernel in outcome.kernels}


def test_unnamed_nodes_get_the_source_graphs_names(tmp_path):
    outcome = run(tmp_path, parse(DENSE, named=False, w=W), X)
    assert places(outcome) == {"MatMul": ["MatMul:h"], "Sin": ["Sin:y"]}


@pytest.mark.parametrize("name", ['a"b', "a\\b", "a\\q", "two\nlines", "=名前 é", 'x","args" : {'])
def test_odd_names_survive_the_profile(tmp_path, name):
    model = parse(DENSE, w=W)
    model.graph.node[0].name = name
    assert places(run(tmp_path, model, X))["MatMul"] == [name]


def test_repeated_names_stay_apart(tmp_path):
    model = parse(DENSE, w=W)
    for node in model.graph.node:
        node.name = "same"
    assert places(run(tmp_path, model, X)) == {"MatMul": ["same:h"], "Sin": ["same:y"]}


@pytest.mark.parametrize(
    ("ir_version", "opset", "noted"), [(3, 7, False), (8, 13, True), (onnx.IR_VERSION, 18, True)]
)
def test_initializers_listed_as_inputs_run_as_constants(tmp_path, ir_version, opset, noted):
    model = parse(DENSE.replace("x)", "x, float[32,32] w)", 1), opset, ir_version, w=W)
    outcome = run(tmp_path, model, X, fuse=False)
    np.testing.assert_allclose(outcome.outputs[0], np.sin(X["x"] @ W), atol=1e-5)
    assert any("run as constants" in note for note in outcome.notes) == noted


def test_sparse_weights(tmp_path):
    model = parse(DENSE)
    values = onnx.numpy_helper.from_array(np.float32([2, 3]), "w")
    indices = onnx.numpy_helper.from_array(np.int64([[0, 1], [5, 4]]))
    model.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(values, indices, [32, 32]))
    assert run(tmp_path, model, X).error(model, X) < 1e-6


def test_local_functions_are_quantized_and_traced_to_their_call(tmp_path):
    model = parse(
        """g (float[8,32] x) => (float[8,32] y) { h = local.Dense(x, w) y = local.Dense(h, w) }
        <domain: "local", opset_import: ["": 18]> Dense (a, b) => (c) { p = MatMul(a, b) c = Sin(p) }""",
        w=W,
    )
    model.opset_import.add(domain="local", version=1)
    outcome = run(tmp_path, model, X, "int8")
    assert [kernel.nodes for kernel in outcome.kernels if kernel.name == "Sin"] == [["to_h"], ["to_y"]]
    assert outcome.facts["int8_gemms"] == 2


def saved_with_external_data(folder):
    model = parse(DENSE.replace("y = Sin(h)", "c = Constant<value=float {2}>() y = Mul(h, c)"), w=W)
    model.graph.node[1].attribute[0].t.CopyFrom(onnx.numpy_helper.from_array(np.float32(2), "c"))
    folder.mkdir()
    options = {"location": "w é.bin", "size_threshold": 0, "convert_attribute": True}
    onnx.save(model, folder / "m.onnx", save_as_external_data=True, **options)
    return folder / "m.onnx"


@pytest.mark.parametrize("link", [None, "symlink_to", "hardlink_to"])
def test_external_data_also_behind_links(tmp_path, link):
    path = saved_with_external_data(tmp_path / "blobs")
    if link:
        (tmp_path / "snapshot").mkdir()
        for file in path.parent.iterdir():
            getattr(tmp_path / "snapshot" / file.name, link)(file)
        path = tmp_path / "snapshot" / path.name
    np.testing.assert_allclose(run(tmp_path, path, X).outputs[0], 2 * X["x"] @ W, atol=1e-5)


def test_external_data_that_leads_elsewhere_is_refused(tmp_path):
    path = saved_with_external_data(tmp_path / "model")
    (path.parent / "w é.bin").rename(tmp_path / "elsewhere")
    (path.parent / "w é.bin").symlink_to(tmp_path / "elsewhere")
    with pytest.raises(StepFailed, match="outside the model's folder"):
        run(tmp_path, path, X)


def test_a_loops_body_counts_as_the_loop_and_only_once(tmp_path):
    model = parse(
        """g (float[256,256] x, int64 turns, bool go) => (float[256,256] y) {
            y = Loop(turns, go, x) <body = b (int64 i, bool c, float[256,256] s) => (bool d, float[256,256] t) {
                d = Identity(c) t = MatMul(s, w)
            }>
        }""",
        w=normal(256, 256) / 16,
    )
    inputs = {"x": normal(256, 256), "turns": np.array(20), "go": np.array(True)}
    outcome = run(tmp_path, model, inputs)
    product = outcome.only("MatMul")
    assert (product.calls, product.shape, product.nodes) == (20, "256x256x256", ["to_y"])
    assert outcome.only("Loop").time_ms < product.time_ms  # counted twice, it would be the larger
    assert outcome.error(model, inputs) < 1e-5


def test_convolutions_in_the_runtimes_own_layout_name_what_they_absorbed(tmp_path):
    model = parse(
        """g (float[1,32,8,8] x) => (float[1,32,8,8] y) {
            a = Conv(x, w1) normed = BatchNormalization(a, one, one, one, one) b = Relu(normed)
            c = Conv(b, w2) d = Add(c, b) y = Relu(d)
        }""",
        w1=normal(32, 32, 1, 1),
        w2=normal(32, 32, 1, 1, seed=1),
        one=np.ones(32, np.float32),
    )
    outcome = run(tmp_path, model, {"x": normal(1, 32, 8, 8)})
    convolutions = [kernel.nodes for kernel in outcome.kernels if kernel.category == "convolution"]
    assert convolutions == [["to_a", "to_normed", "to_b"], ["to_c", "to_d", "to_y"]]
    assert all(kernel.nodes for kernel in outcome.kernels)


def test_an_unknown_operator_is_named(tmp_path):
    model = parse("g (float[8,32] x) => (float[8,32] y) { y = acme.Frobnicate(x) }")
    model.opset_import.add(domain="acme", version=1)
    with pytest.raises(Unsupported, match=r"cannot load the model: .*acme:Frobnicate"):
        run(tmp_path, model, X)


def test_a_failure_while_running_gives_the_cause(tmp_path):
    model = parse("g (int64[1] i) => (float[1,32] y) { y = Gather(w, i) }", w=W)
    with pytest.raises(StepFailed, match=r"cannot run the model: .*to_y.*out of data bounds"):
        run(tmp_path, model, {"i": np.array([99])})
