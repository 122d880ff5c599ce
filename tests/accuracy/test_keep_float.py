import numpy as np
import onnx
import pytest
from ort_models import derive_file, normal, parse

from compare.errors import InputError
from compare.graphs.table import SourceNode
from compare.measure.spec import parse_spec
from compare.model import keep_float

TWO = "g (float[8,32] x) => (float[8,32] y) { h = MatMul(x, a) y = MatMul(h, b) }"
WEIGHTS = {"a": normal(32, 32), "b": normal(32, 32, seed=1)}
X = {"x": normal(8, 32)}


def names(value):
    return keep_float.given_names(parse_spec(f"ort,keep-float={value},label=x", (), keep_float.KEYS))


def test_any_name_survives_the_key():
    odd = ["/a/b.0/MatMul", "a+b", "c,threads=1", " 5% ", "größe", "ends.csv"]
    assert names(keep_float.key_text(odd)) == odd


def test_files_give_the_names(tmp_path):
    (tmp_path / "a.txt").write_bytes(b"\xef\xbb\xbfone\r\n\r\n two \r\n")
    (tmp_path / "a.csv").write_text("node;op;keep_float\none;Add;YES\nthree;Add;no\ntwo;Add;yes\n")
    assert names(tmp_path / "a.txt") == names(tmp_path / "a.csv") == ["one", "two"]
    (tmp_path / "a.csv").write_text("node,keep_float\none,maybe\n")
    with pytest.raises(InputError, match=r"line 2: .*Write yes or no"):
        names(tmp_path / "a.csv")
    with pytest.raises(InputError, match=r"b\.csv"):
        names(tmp_path / "b.csv")


def test_a_module_stands_for_its_nodes_and_not_for_its_namesakes():
    graph = [SourceNode("a", "Add", "net.layer.1.up"), SourceNode("b", "Add", "net.layer.10.up")]
    assert keep_float._matches(["layer.1", "layer.2"], graph) == ({"a"}, ["layer.2"])


@pytest.mark.parametrize(
    ("convert", "scheme"), [("int8", "dynamic"), ("int8", "symmetric"), ("fp16", "dynamic")]
)
def test_a_kept_node_keeps_its_weights(tmp_path, convert, scheme):
    _, report = derive_file(tmp_path, parse(TWO, **WEIGHTS), X, convert, scheme=scheme, keep_float=["to_h"])
    stored = onnx.load(tmp_path / "derived.onnx").graph.initializer
    assert report["lowered"] == ["to_y"]
    assert [each.name for each in stored if each.dims == [32, 32] and each.data_type == 1] == ["a"]


def test_a_function_and_a_branch_are_kept_whole(tmp_path):
    text = """g (float[8,32] x, bool c) => (float[8,32] y) {
        h = own.Twice(x, a, b)
        y = If(c) <then_branch = t () => (float[8,32] p) { p = MatMul(h, a) },
                   else_branch = e () => (float[8,32] q) { q = Relu(h) }> }
    <domain: "own", opset_import: ["": 18]> Twice (x, a, b) => (z) { m = MatMul(x, a) z = MatMul(m, b) }"""
    model = parse(text, **WEIGHTS)
    model.opset_import.add(domain="own", version=1)
    inputs = X | {"c": np.array(True)}
    for kept, lowered in (([], ["to_h", "to_h", "to_y"]), (["to_h"], ["to_y"]), (["to_y"], ["to_h"] * 2)):
        assert derive_file(tmp_path, model, inputs, "int8", keep_float=kept)[1]["lowered"] == lowered


def test_sides_keep_nodes_and_a_misspelt_one_is_refused(cli, tmp_path, read_csv):
    onnx.save(parse(TWO, **WEIGHTS), tmp_path / "two.onnx")
    sides = ["-b", "ort,keep-float=to_h", "-b", "openvino,keep-float=to_h"]
    cli("two.onnx", "--int8", *sides, "--budget", "0.05", "--out", "run")
    rows = read_csv(tmp_path / "run/summary.csv")
    assert ["1 of its nodes is kept in float" in row["note"] for row in rows] == [True, True]
    assert rows[0]["int8_gemms"] == "1"
    assert "Did you mean 'to_h'?" in cli("two.onnx", "--int8", "-b", "ort,keep-float=to_hh", status=2).stderr
