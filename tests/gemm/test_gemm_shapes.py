from pathlib import Path
from unittest.mock import Mock

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from compare.errors import InputError
from compare.measure.spec import parse_spec
from compare.model.problem import ModelOptions
from compare.ops.from_model import ModelQuery
from compare.ops.gemm.model_gemms import as_torch_runs, find_products, model_shapes
from compare.ops.gemm.workload import GemmWorkload
from compare.ops.shape_files import named_sets

grid, read_shapes = GemmWorkload.grid, GemmWorkload.read_shapes
SAMPLES = Path(__file__).parents[3] / "shared/samples/shapes"


def cases(shapes, precisions=(), providers=("torch", "ort"), **choices):
    specs = [parse_spec(name, (), {}) for name in providers]
    return GemmWorkload(shapes, choices).cases(precisions, specs, on_gpu=False)


def names_in(tmp_path, text, encoding="utf-8", **arguments):
    (tmp_path / "shapes.csv").write_text(text, encoding=encoding)
    return [
        case.name.removeprefix("gemm ")
        for case in cases(read_shapes(str(tmp_path / "shapes.csv")), **arguments)
    ]


def test_flags_multiply_out():
    assert len(cases(grid({}))) == 512
    assert (
        len(
            cases(
                grid({"m": [1, 2, 2], "n": [3], "k": [4]}), ["fp16", "int8"], b=[1, 8, 8], layout=["nn", "nt"]
            )
        )
        == 16
    )


def test_a_vast_grid_is_refused_before_it_is_built():
    with pytest.raises(InputError, match="limit"):
        grid(dict.fromkeys("mnk", range(1, 5000)))


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("m,n,k\n1024,64,8\n3,2,1\n", "utf-8"),
        ("My shapes\n\nK; M; N\n8; 1024.0; 64\n\n1;3;2\n8;1024;64", "utf-8-sig"),
        ("N\tK\tM\tnote\r\n64\t8\t1024\tbig\r\n2\t1\t3\t\r\n", "utf-16"),
    ],
)
def test_a_file_gives_the_same_cases_however_it_was_saved(tmp_path, text, encoding):
    assert names_in(tmp_path, text, encoding) == ["b=1 m=1024 n=64 k=8 fp32", "b=1 m=3 n=2 k=1 fp32"]


def test_a_file_may_state_more_and_flags_override_it(tmp_path):
    text = "B,M,N,K,bias,dtype,q_dtype_w\n2,8,8,8,True,torch.bfloat16,torch.int8\n2,8,8,8,1,,torch.float8_e4m3fnuz\n"
    assert names_in(tmp_path, text) == ["b=2 m=8 n=8 k=8 int8 bias", "b=2 m=8 n=8 k=8 fp8 bias"]
    assert names_in(tmp_path, text, precisions=["fp16"], b=[4], epilogue=["none"]) == ["b=4 m=8 n=8 k=8 fp16"]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("8,,8,fp16", "n is empty"),
        ("8,8.5,8,fp16", "whole number"),
        ("8,8,-8,fp16", "at least 1"),
        ("0,8,8,fp16", "at least 1"),
        ("8,8,8,fp4", "'fp4'"),
    ],
)
def test_a_bad_row_gets_file_line_and_cause(tmp_path, row, cause):
    with pytest.raises(InputError, match=rf"shapes.csv, line 3: .*{cause}"):
        names_in(tmp_path, f"m,n,k,dtype\n1,1,1,fp16\n{row}\n")


def test_a_header_alone_is_an_error(tmp_path):
    with pytest.raises(InputError, match="no shapes"):
        names_in(tmp_path, "M,N,K\n")


def test_named_sets():
    assert len(named_sets("gemm")) >= 4 and all(read_shapes(name) for name in named_sets("gemm"))
    with pytest.raises(InputError, match="Did you mean 'square'"):
        read_shapes("squares")


@pytest.mark.skipif(not SAMPLES.is_dir(), reason="needs aiter's files")
@pytest.mark.parametrize(
    ("name", "count"),
    [
        ("llama70B_untuned_gemm", 60),
        ("a8w8_blockscale_untuned_gemm_ds_v3", 59),
        ("a8w8_bpreshuffle_untuned_gemm", 32),
    ],
)
def test_aiter_files(name, count):
    assert len(cases(read_shapes(str(SAMPLES / f"aiter_{name}.csv")))) == count


def test_an_onnx_file_gives_its_products_with_epilogues_and_counts(tmp_path):
    shapes = {"w": (16, 16), "bias": (16,), "up": (16, 64), "up_bias": (64,), "root": ()}
    weights = [numpy_helper.from_array(np.ones(shape, np.float32), name) for name, shape in shapes.items()]
    steps = [
        ("MatMul", "w w", "folded"), ("MatMul", "x w", "q"), ("MatMul", "x folded", "k"), ("Add", "q k", "sum"),
        ("MatMul", "sum up", "h"), ("Add", "up_bias h", "biased"), ("Div", "biased root", "scaled"),
        ("Erf", "scaled", "erf"), ("Mul", "biased erf", "y"),
    ]  # fmt: skip
    x, y = (
        helper.make_tensor_value_info(n, TensorProto.FLOAT, ["batch", 5, w])
        for n, w in (("x", 16), ("y", 64))
    )
    nodes = [helper.make_node(op, inputs.split(), [output]) for op, inputs, output in steps]
    graph = helper.make_graph(nodes, "g", [x], [y], weights)
    onnx.save(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8),
        tmp_path / "m.onnx",
    )
    found = cases(model_shapes(ModelQuery(str(tmp_path / "m.onnx"), [3], ModelOptions(), 600, print)))
    counts = {case.name: case.columns["count"] for case in found}
    assert counts == {"gemm b=1 m=15 n=16 k=16 fp32": 2, "gemm b=1 m=15 n=64 k=16 fp32 gelu": 1}


def test_a_gelu_in_arithmetic_is_an_epilogue_only_as_the_torch_back_end_runs_it():
    ops = ["Gemm", "Reshape", "Pow", "Mul", "Add", "Mul", "Tanh"]
    nodes = [Mock(op=op, inputs=[f"v{i}", "constant", ""], outputs=[f"v{i + 1}"]) for i, op in enumerate(ops)]
    for count, epilogue in ((7, "gelu-tanh"), (6, "none")):
        table = [Mock(gemm="4x8x2")] * count
        (product,) = find_products(Mock(inputs=["v0"], nodes=nodes[:count]), table)
        assert (product.problem.epilogue, next(as_torch_runs([product])).epilogue) == ("none", epilogue)


def test_beside_triton_a_model_is_also_listed_as_the_torch_back_end_runs_it():
    shapes = model_shapes(ModelQuery("bert-tiny", [4], ModelOptions(), 600, print))
    written = {case.name.removeprefix("gemm "): case.columns["count"] for case in cases(shapes)}
    assert written["b=1 m=128 n=64 k=64 fp32 bias"] == 8 and written["b=8 m=32 n=32 k=32 fp32"] == 4
    assert all(written.values())
    rewritten = {
        case.name.removeprefix("gemm b=1 "): count
        for case in cases(shapes, providers=("torch", "triton"))
        for source, count in case.params["counts"].items()
        if "torch back end" in source
    }
    assert rewritten == {
        "m=128 n=192 k=64 fp32 bias": 2,
        "m=128 n=64 k=64 fp32 bias": 2,
        "m=128 n=256 k=64 fp32 gelu-tanh": 2,
        "m=128 n=64 k=256 fp32 bias": 2,
        "m=4 n=64 k=64 fp32 bias": 1,
    }


def test_a_call_log_is_weighed_by_its_counts_and_says_what_it_skips(tmp_path, capsys):
    product = "hipblaslt-bench -m 96 -n 8 -k 32 --lda {} --transA T --bias_vector --a_type f8_r\n".format
    others = "rocblas-bench -f gemv -r s -m 4 -n 4\nrocblas-bench -f gemm -r f64_r -m 4 -n 4 -k 4\n"
    (tmp_path / "calls.log").write_text(f"loading\n{product(32) * 2}{others}{product(64)}")
    (case,) = cases(read_shapes(str(tmp_path / "calls.log")))
    assert (case.name, case.params["counts"]) == ("gemm b=1 m=8 n=96 k=32 fp8 nt bias", {"calls": 3})
    notes = capsys.readouterr().err
    assert "line 4: 'gemv' is no plain GEMM" in notes and "line 5: the type 'f64_r'" in notes


def test_tunable_op_rows_with_a_bias_and_scales(tmp_path):
    text = (
        "GemmAndBiasTunableOp_float_TN,tn_6_4_2_ld_2_2_6\n"
        "ScaledGemmTunableOp_Float8_e4m3fn_Float8_e4m3fn_Half_TN,tn_6_4_2_ld_2_2_6_rw_1_bias_None\n"
    )
    assert names_in(tmp_path, text) == ["b=1 m=4 n=6 k=2 fp32 nt bias", "b=1 m=4 n=6 k=2 fp8 nt"]


@pytest.mark.parametrize("damaged", ["GemmTunableOp_float_TN,tn_6_x_2", "GemmTunableOp_flo"])
def test_a_damaged_tunable_op_row_is_named(tmp_path, damaged):
    with pytest.raises(InputError, match="line 2: a call needs m, n and k"):
        names_in(tmp_path, f"GemmTunableOp_float_TN,tn_6_4_2_ld_2_2_6\n{damaged}\n")


def test_a_tunable_op_row_with_a_damaged_name_is_skipped_with_a_note(tmp_path, capsys):
    assert len(names_in(tmp_path, "GemmTunableOp_float_TN,tn_6_4_2\nGemmTun#bleOp_float_TN,tn_8_4_2\n")) == 1
    assert "line 2: 'GemmTun#bleOp_float_TN' is no plain GEMM" in capsys.readouterr().err


def test_a_bench_table_takes_its_type_from_the_command_above_it_or_says_that_it_has_none(tmp_path, capsys):
    table = "transA,transB,M,N,K,rocblas-Gflops,us\nN,T,6,4,2,1,1\nT,T,6,4,2,1,1\n"
    assert names_in(tmp_path, f"rocblas-bench -f gemm -r h --yaml a.yaml\n{table}") == [
        "b=1 m=4 n=6 k=2 fp16 tn",
        "b=1 m=4 n=6 k=2 fp16 tt",
    ]
    assert "gives no type" not in capsys.readouterr().err
    assert names_in(tmp_path, table)[0] == "b=1 m=4 n=6 k=2 fp32 tn"
    assert "gives no type" in capsys.readouterr().err


def test_aiters_kernel_names_give_the_type(tmp_path):
    text = "cu_num,M,N,K,kernelName\n80,1,2,4,a8w8_blockscale_1x128\n80,2,2,4,\n"
    assert names_in(tmp_path, text) == ["b=1 m=1 n=2 k=4 fp8", "b=1 m=2 n=2 k=4 fp8"]
    with pytest.raises(InputError, match="fp4"):
        names_in(tmp_path, text.replace("a8w8", "a4w4"))
