import numpy as np
import pytest

from compare.worker.model_runner import load_arrays

TABLE = np.arange(2200, dtype=np.float32).reshape(11, 200)
GATHER = "y = Gather(table, i)"


@pytest.mark.parametrize(
    ("kind", "body", "values"),
    [
        ("int64", "y = Gather(table, x)", range(11)),
        ("int32", f"i = Cast<to=7>(x) {GATHER}", range(11)),
        ("float", f"i = Cast<to=7>(x) {GATHER}", range(11)),
        ("uint8", f"i = Cast<to=7>(x) {GATHER}", range(11)),
        (
            "int64",
            f"s = Constant<value_ints=[-1, 2]>() r = Reshape(x, s) i = Transpose(r) {GATHER}",
            range(11),
        ),
        ("int64", f"c = Constant<value_int=3>() i = Add(x, c) {GATHER}", range(8)),
        ("int64", f"c = Constant<value_int=3>() i = Sub(x, c) {GATHER}", range(3, 14)),
        ("int64", "t = Transpose(table) y = Gather<axis=-1>(t, x)", range(11)),
        ("int64", "a = Gather(table, x) y = Gather<axis=1>(table, x)", range(11)),
        (
            "int64",
            "d = Constant<value_int=5>() v = Constant<value_floats=[0., 1.]>() y = OneHot(x, d, v)",
            range(5),
        ),
        (
            "int64",
            "c = Constant<value=bool {1}>() y = If(c) <then_branch = a () => (float[] p) { p = Gather(table, x) },"
            " else_branch = b () => (float[] q) { q = Gather(table, x) }>",
            range(11),
        ),
        (
            "int64",
            "y = Scan<num_scan_inputs=1, body = b (int64 i) => (float[200] row) { row = Gather(table, i) }>(x)",
            range(11),
        ),
    ],
)
def test_indices_cover_their_table_and_stay_inside_it(onnx_file, fed, kind, body, values):
    path = onnx_file(f"g ({kind}[400] x) => (float[] y) {{ {body} }}", table=TABLE)
    assert set(fed(path)["x"].tolist()) == set(values)


def test_a_table_is_found_in_a_function_in_external_data_and_among_the_inputs(onnx_file, fed):
    path = onnx_file(
        """g (int64[99] x, int64[99] k, float[1, rows] t) => (float[] y, float[] z) {
            y = local.Embed(table, x)  z = Gather<axis=1>(t, k) }
        <domain: "local", opset_import: ["": 18]> Embed (w, i) => (o) { o = Gather(w, i) }""",
        external=True,
        table=TABLE,
    )
    arrays = fed(path, dims={"rows": 4})
    assert (arrays["x"].max(), arrays["k"].max()) == (10, 3)


def test_masks_flags_counts_and_scalars(onnx_file, fed, plan):
    path = onnx_file(
        """g (float[N, 9] x, float[N, 9] pad_mask, bool flag, int64[1] k, float scale, float[N, 9] p)
          => (float[] top, int64[] at, float[] l) {
            m = Mul(x, pad_mask)  s = Mul(m, scale)  w = Where(flag, s, x)  top, at = TopK(w, k)  l = Log(p) }"""
    )
    arrays = fed(path, batch=3)
    assert (arrays["pad_mask"] == 1).all() and (arrays["p"] > 0).all() and arrays["x"].min() < 0
    assert (arrays["flag"].shape, arrays["flag"].dtype, arrays["scale"].shape) == ((), bool, ())
    workload, case = plan(path)
    assert workload.model.input_notes(case, None)[0].startswith("'flag', 'k' set to 1")


def test_any_name_survives_the_inputs_file(onnx_file, fed):
    names = ["file", "a/b:0", "größe =1", "allow_pickle"]
    declared, used = ", ".join(f'float[2] "{n}"' for n in names), ", ".join(f'"{n}"' for n in names)
    assert list(fed(onnx_file(f"g ({declared}) => (float[2] y) {{ y = Sum({used}) }}"))) == names


def test_a_file_with_an_attention_mask_is_checked_padded_too(onnx_file, plan, context):
    path = onnx_file("g (float[batch, 8] attention_mask) => (float[] y) { y = Neg(attention_mask) }")
    workload, case = plan(path, batch=2)
    sums = {
        c["name"]: load_arrays(c["reference"])["arr_0"].sum()
        for c in workload.model.references(case, context).checks
    }
    assert sums == {"timed": -16, "padded": -7}


@pytest.mark.parametrize(
    ("body", "words"),
    [("y = Sub(x, x)", ["one value"]), ("n = Neg(x) y = Sqrt(n)", ["NaN"]), ("y = Neg(x)", [])],
)
def test_a_reference_that_proves_little_gets_a_note(onnx_file, plan, context, body, words):
    workload, case = plan(onnx_file(f"g (float[50] x) => (float[50] y) {{ {body} }}"))
    notes = workload.model.reference_notes(workload.model.references(case, context))
    assert all(word in note for word, note in zip(words, notes, strict=True))
