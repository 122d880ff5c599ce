import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from compare.graphs.node_tracing import replacements, trace_nodes
from compare.graphs.onnx_table import onnx_table
from compare.graphs.source_graph import Graph, Node, read_graph


def save(path, nodes, inputs, weights=None, **options):
    values = [helper.make_tensor_value_info(name, TensorProto.FLOAT, shape) for name, shape in inputs.items()]
    output = helper.make_tensor_value_info(nodes[-1].output[0], TensorProto.FLOAT, None)
    tensors = [
        numpy_helper.from_array(np.ones(shape, np.float32), name) for name, shape in (weights or {}).items()
    ]
    onnx.save(helper.make_model(helper.make_graph(nodes, "g", values, [output], tensors)), path, **options)
    return path


def graph(*lines):
    """Lines such as "mm MatMul x w > p". The input is x; other tensors without a producer are weights."""
    nodes = []
    for line in lines:
        left, _, outputs = line.partition(" > ")
        name, op, *inputs = left.split()
        nodes.append(Node(name, op, inputs, outputs.split()))
    return Graph(nodes, ["x"])


def test_unnamed_and_repeated_nodes_get_names_of_their_own(tmp_path):
    names = ["", "twice", "twice", "Relu:t1", "ü, =odd"]
    nodes = [helper.make_node("Relu", [f"t{n}"], [f"t{n + 1}"], name) for n, name in enumerate(names)]
    found = read_graph(save(tmp_path / "m.onnx", nodes, {"t0": [1]}))
    assert [node.name for node in found.nodes] == ["Relu:t1'", "twice:t2", "twice:t3", "Relu:t1", "ü, =odd"]


def test_initializers_are_not_inputs_and_a_branch_reads_from_outside(tmp_path):
    result = helper.make_tensor_value_info("inner", TensorProto.FLOAT, None)
    branch = helper.make_graph([helper.make_node("Add", ["x", "w"], ["inner"])], "branch", [], [result])
    nodes = [helper.make_node("If", ["flag"], ["y"], "if", then_branch=branch, else_branch=branch)]
    found = read_graph(save(tmp_path / "m.onnx", nodes, {"flag": [], "x": [2], "w": [2]}, {"w": [2]}))
    assert found.inputs == ["flag", "x"]
    assert [(node.name, set(node.inputs)) for node in found.nodes] == [("if", {"flag", "x", "w"})]


@pytest.mark.parametrize("external", [False, True])
def test_table_has_modules_shapes_and_flops_at_the_size_that_ran(tmp_path, external):
    nodes = [
        helper.make_node("Conv", ["x", "filter"], ["image"], "/stem/conv/Conv", pads=[1] * 4),
        helper.make_node("MatMul", ["image", "w"], ["rows"], "/layer.0/up/MatMul"),
        helper.make_node("MatMul", ["rows", "image"], ["batched"], "pairs"),
        helper.make_node("Flatten", ["batched"], ["flat"]),
        helper.make_node("Gemm", ["flat", "head"], ["y"], "head", transB=1),
    ]
    weights = {"filter": [4, 3, 3, 3], "w": [16, 8], "head": [10, 512]}
    path = save(tmp_path / "m.onnx", nodes, {"x": ["n", 3, 8, 16]}, weights, save_as_external_data=external)
    assert [tuple(row)[2:] for row in onnx_table(str(path), {"x": [2, 3, 8, 16]})] == [
        ("stem.conv", "2x4x8x16", "", 2 * 1024 * 27),
        ("layer.0.up", "2x4x8x8", "64x8x16", 2 * 64 * 8 * 16),
        ("", "2x4x8x16", "8x8x16x8", 2 * 8 * 8 * 16 * 8),
        ("", "2x512", "", 0),
        ("", "2x10", "2x10x512", 2 * 2 * 10 * 512),
    ]


LINEAR = graph("mm MatMul x w > p", "bias Add p b > s", "act Relu s > y")


@pytest.mark.parametrize(
    ("derived", "expected"),
    [
        (["fused FusedGemm x w b > y"], {"fused": "mm bias act"}),
        (
            ["in Reshape x > a", "g Gemm a w b > c", "out Reshape c > s", "act Relu s > y"],
            {"in": "mm bias", "g": "mm bias", "out": "mm bias", "act": "act"},
        ),
        (
            [
                "bias Add p b > s",  # converters do not keep the order
                "q DynamicQuantizeLinear x > xq scale",
                "mm_quant MatMulInteger xq w_quantized > i",
                "cast Cast i > f",
                "rescale Mul f scale > p",
                "act Relu s > y",
            ],
            {"q": "mm", "mm_quant": "mm", "cast": "mm", "rescale": "mm", "bias": "bias", "act": "act"},
        ),
    ],
    ids=["fused", "reshaped", "quantized"],
)
def test_derived_nodes_are_traced(derived, expected):
    assert trace_nodes(LINEAR, graph(*derived)) == {name: nodes.split() for name, nodes in expected.items()}


def test_a_residual_goes_to_the_later_convolution_when_no_tensor_survives():
    source = graph(
        "c1 Conv x w1 > a", "r1 Relu a > b", "c2 Conv b w2 > c", "short Conv x w3 > d", "add Add c d > e",
        "r2 Relu e > f", "pool MaxPool f > y",
    )  # fmt: skip
    derived = graph(
        "in ReorderInput x > t0", "b_nchwc Conv t0 u1 > t1", "c_nchwc Conv t1 u2 > t2",
        "d_nchwc Conv t0 u3 t2 > t3", "y_nchwc MaxPool t3 > t4", "out ReorderOutput t4 > y",
    )  # fmt: skip
    assert trace_nodes(source, derived) == {
        "in": ["c1", "r1"], "b_nchwc": ["c1", "r1"], "c_nchwc": ["c2"], "d_nchwc": ["short", "add", "r2"],
        "y_nchwc": ["pool"], "out": ["pool"],
    }  # fmt: skip


def test_work_copied_into_many_kernels_does_not_join_their_layers():
    source = graph(
        "mask Mul x k > m",
        "add0 Add x m > a",
        "soft0 Softmax a > h",
        "add1 Add h m > b",
        "soft1 Softmax b > y",
    )
    derived = graph("one Attention x x > h", "two Attention h x > y")
    assert trace_nodes(source, derived) == {"one": ["add0", "soft0"], "two": ["add1", "soft1"]}


def test_an_added_node_replaces_only_the_node_whose_result_it_took_over():
    behind = graph("mm MatMul x w > raw", "extra Neg raw > p", "bias Add p b > s", "act Relu s > y")
    before = graph("mm MatMul x w > p", "extra Neg p > n", "bias Add n b > s", "act Relu s > y")
    assert replacements(LINEAR, behind) == {"extra": ["mm"]}
    assert replacements(LINEAR, before) == {}


def test_sizes_that_the_graph_computes_for_itself_are_followed(tmp_path):
    def constant(name, values):
        return helper.make_node("Constant", [], [name], value=numpy_helper.from_array(np.array(values)))

    nodes = [
        constant("halves", [1, 2]),
        helper.make_node("Shape", ["x"], ["shape"]),
        helper.make_node("Div", ["shape", "halves"], ["ends"]),
        constant("starts", [0, 0]),
        helper.make_node("Slice", ["x", "starts", "ends"], ["half"]),
        helper.make_node("MatMul", ["half", "w"], ["y"]),
    ]
    path = save(tmp_path / "m.onnx", nodes, {"x": ["rows", 16]}, {"w": [8, 4]})
    assert onnx_table(str(path), {"x": [5, 16]})[-1].gemm == "5x4x8"
