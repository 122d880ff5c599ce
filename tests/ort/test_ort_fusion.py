import numpy as np
import onnx
import pytest
from ort_models import normal, parse, run

LOWEST = np.finfo(np.float32).min
PADDING = np.array([[1, 1, 1, 1, 1, 0], [1, 1, 1, 0, 0, 0]], bool).reshape(2, 1, 1, 6)
INPUTS = {"x": normal(2, 6, 16), "mask": np.where(PADDING, 0, -1e4).astype(np.float32), "keep": PADDING}
PRODUCT = "raw = MatMul(q, k)"
SOFTMAX = "p = Softmax<axis=3>(scores)"


def attention(body, outputs="", key_shape=(0, 0, 2, 8), tokens="6", opset=18):
    """`body` makes the probabilities `p` from `q` and `k`."""
    return parse(
        f"""g (float[b,{tokens},16] x, float[b,1,1,{tokens}] mask, bool[b,1,1,{tokens}] keep)
            => (float[b,{tokens},16] y {outputs}) {{
            q3 = MatMul(x, wq) q4 = Reshape(q3, heads) q = Transpose<perm=[0,2,1,3]>(q4)
            k3 = MatMul(x, wk) k4 = Reshape(k3, key_heads) k = Transpose<perm=[0,2,3,1]>(k4)
            v3 = MatMul(x, wv) v4 = Reshape(v3, heads) v = Transpose<perm=[0,2,1,3]>(v4)
            {body}
            mixed = MatMul(p, v) back = Transpose<perm=[0,2,1,3]>(mixed) y = Reshape(back, merged)
        }}""",
        opset=opset,
        wq=normal(16, 16, seed=1) / 3,
        wk=normal(16, key_shape[2] * 8, seed=2) / 3,
        wv=normal(16, 16, seed=3),
        heads=[0, 0, 2, 8],
        key_heads=list(key_shape),
        merged=[0, 0, 16],
        causal=np.tril(np.ones((6, 6), bool)),
        by_head=normal(2, 6, 6),
        **{name: np.float32(x) for name, x in {"c": 0.3, "zero": 0, "lowest": LOWEST, "mild": -2}.items()},
    )


MASKED = f"{PRODUCT} scaled = Mul(raw, c) scores = Add(scaled, mask) {SOFTMAX}"


@pytest.mark.parametrize(
    "body",
    [
        MASKED,
        f"scores = MatMul(q, k) {SOFTMAX}",
        f"{PRODUCT} scaled = Div(raw, c) scores = Add(mask, scaled) {SOFTMAX}",
        f"{PRODUCT} scores = Where(keep, raw, lowest) {SOFTMAX}",
        f"{PRODUCT} drop = Not(keep) scores = Where(drop, lowest, raw) {SOFTMAX}",
        f"{PRODUCT} past = Where(causal, raw, lowest) scores = Add(past, mask) {SOFTMAX}",
        f"{PRODUCT} scores = Add(raw, by_head) {SOFTMAX}",
        "qs = Mul(q, c) ks = Mul(c, k) raw = MatMul(qs, ks) scores = Add(raw, mask) all = Softmax(scores)"
        " bad = IsNaN(all) p = Where(bad, zero, all)",
        "turned = Sin(q) scores = MatMul(turned, k) all = Softmax(scores) p = Cast<to=1>(all)",
    ],
)
def test_each_way_to_write_attention_becomes_one_kernel_with_the_same_result(tmp_path, body):
    model = attention(body)
    outcome = run(tmp_path, model, INPUTS)
    assert {"to_mixed", "to_p", "to_scores"} <= set(outcome.only("MultiHeadAttention").nodes)
    assert outcome.error(model, INPUTS) < 1e-5
    assert outcome.notes == ["fused kernels in the profile: 1 attention"]


CAUSAL = f"{PRODUCT} scores = Where(causal, raw, lowest) {SOFTMAX}"
LEFT_PADDED = INPUTS | {"mask": INPUTS["mask"][..., ::-1].copy()}


@pytest.mark.parametrize(
    ("body", "other_batch", "opset", "wanted"),
    [
        (MASKED, INPUTS, 18, {"lengths"}),
        (MASKED, INPUTS, 11, {"lengths"}),
        (f"{PRODUCT} scores = Where(keep, raw, lowest) {SOFTMAX}", INPUTS, 18, {"lengths"}),
        (CAUSAL, INPUTS, 18, {"causal"}),
        (
            f"{PRODUCT} past = Where(causal, raw, lowest) scores = Add(past, mask) {SOFTMAX}",
            INPUTS,
            18,
            {"causal", "lengths"},
        ),
        (MASKED, LEFT_PADDED, 18, {"bias"}),
        (MASKED, INPUTS | {"mask": INPUTS["mask"] / 1e4}, 18, {"bias"}),
        (f"{PRODUCT} scores = Add(raw, by_head) {SOFTMAX}", INPUTS, 18, {"bias"}),
    ],
)
def test_a_mask_becomes_lengths_and_a_flag_only_if_every_batch_allows(
    tmp_path, body, other_batch, opset, wanted
):
    model, batches = attention(body, opset=opset), [str(tmp_path / name) for name in ("a.npz", "b.npz")]
    np.savez(batches[0], **INPUTS)
    np.savez(batches[1], **other_batch)
    outcome = run(tmp_path, model, INPUTS, mask_batches=batches)
    (fused,) = (node for node in onnx.load(tmp_path / "derived.onnx").graph.node if node.domain)
    given = {name for name, value in zip(("lengths", "bias"), fused.input[4:], strict=False) if value}
    assert (
        given | {"causal" for each in fused.attribute if each.name == "unidirectional" and each.i} == wanted
    )
    assert outcome.error(model, INPUTS) < 1e-5


@pytest.mark.parametrize("changes", [{"tokens": "s"}, {"opset": 9}])
def test_attention_fuses_with_any_length_and_in_an_old_opset(tmp_path, changes):
    model = attention(MASKED, **changes)
    outcome = run(tmp_path, model, INPUTS)
    assert outcome.facts["fused_kernels"]["attention"] == 1
    assert outcome.error(model, INPUTS) < 1e-5


@pytest.mark.parametrize(
    ("body", "changes"),
    [
        (f"{PRODUCT} scores = Where(keep, raw, mild) {SOFTMAX}", {}),
        (f"{PRODUCT} biased = Add(raw, by_head) scores = Mul(biased, c) {SOFTMAX}", {}),
        ("scores = MatMul(q, k) p = Softmax<axis=2>(scores)", {}),
        (MASKED, {"outputs": ", float[b,2,6,6] p"}),
        (MASKED, {"key_shape": (0, 0, 1, 8)}),
    ],
)
def test_attention_that_would_change_is_left_and_named(tmp_path, body, changes):
    model = attention(body, **changes)
    outcome = run(tmp_path, model, INPUTS)
    assert outcome.error(model, INPUTS) < 1e-5
    assert outcome.notes == ["fusion missed 1 of 1 attention blocks (at to_p)"]


def test_both_presets_quantize_the_same_gemms(tmp_path):
    model = attention(MASKED)
    fused, unfused = (run(tmp_path, model, INPUTS, "int8", fuse) for fuse in (True, False))
    assert fused.facts["int8_gemms"] == unfused.facts["int8_gemms"] == 3
    assert "MultiHeadAttention" in fused.operators()
    assert "MultiHeadAttention" not in unfused.operators()
    assert 1e-4 < fused.error(model, INPUTS) < 0.05


def test_gelu_and_layer_norm_are_fused_and_keep_their_source_nodes(tmp_path):
    model = parse(
        """g (float[2,6,16] x) => (float[2,6,16] y) {
            d = Div(x, root2) e = Erf(d) f = Add(e, one) h = Mul(half, f) gelu = Mul(x, h)
            mean = ReduceMean<axes=[-1]>(gelu) centred = Sub(gelu, mean) squared = Pow(centred, two)
            variance = ReduceMean<axes=[-1]>(squared) safe = Add(variance, tiny) deviation = Sqrt(safe)
            unit = Div(centred, deviation) scaled = Mul(unit, gain) y = Add(scaled, gain)
        }""",
        opset=17,
        gain=normal(16),
        **{
            k: np.float32(v)
            for k, v in {"root2": 2**0.5, "one": 1, "half": 0.5, "two": 2, "tiny": 1e-5}.items()
        },
    )
    outcome = run(tmp_path, model, {"x": INPUTS["x"]})
    assert outcome.only("Gelu").nodes == ["to_d", "to_e", "to_f", "to_h", "to_gelu"]
    assert len(outcome.only("LayerNormalization").nodes) == 9
    assert outcome.error(model, {"x": INPUTS["x"]}) < 1e-5
    assert outcome.notes == ["fused kernels in the profile: 1 GELU, 1 layer norm"]
