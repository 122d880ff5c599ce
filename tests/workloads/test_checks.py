"""Real models under the check: data sets, output names, random operators and planted faults."""

import json

import numpy as np
import onnxruntime
import pytest
from faults import FINE, GROSS

from compare.errors import InputError
from compare.measure.side import Side
from compare.measure.spec import parse_spec
from compare.model.workload import ERROR_FLOORS
from compare.worker.model_runner import ModelRunner, load_arrays

RNG = np.random.default_rng(0)
WEIGHTS = RNG.standard_normal((16, 40)).astype(np.float32)
CLASSIFIER = "g (float[batch, 16] x) => (float[batch, 40] logits) { logits = MatMul(x, w) }"
PAIR = "g (float[batch, 16] x) => (float[] {}, float[] {}) {{ {} = Relu(x)  {} = Neg(x) }}"


def spec(text):
    return parse_spec(text, (), {})


class Spoiled(ModelRunner):
    def __init__(self, problem, context, spoil=lambda outputs: outputs):
        super().__init__(problem.runner_config())
        self.session, self.spoil = onnxruntime.InferenceSession(problem.model.onnx(context).path), spoil

    def run(self, copy):
        raise NotImplementedError

    def infer(self, inputs):
        return self.spoil(self.session.run(None, inputs))

    def fault(self, precision="fp32"):
        return Side(spec("ort"), precision).record_check(self.check(), ERROR_FLOORS[precision])


@pytest.fixture
def runner(plan, context):
    def make(model, side="ort", **flags):
        workload, case = plan(model, specs=[spec(side)], **flags)
        return Spoiled(workload.problem(case, spec(side), context), context)

    return make


@pytest.mark.parametrize("model", ["bert-tiny", "classifier", "features"])
@pytest.mark.parametrize(
    ("precision", "noise"), [("fp32", 1e-6), ("fp16", 2e-3), ("bf16", 0.02), ("int8", 0.05)]
)
def test_every_planted_fault_is_caught(model, precision, noise, runner, onnx_file):
    if model == "classifier":
        model = onnx_file(CLASSIFIER, w=WEIGHTS)
    elif model == "features":
        text = "g (float[batch, 3, 12, 12] x) => (float[] y) { c = Conv(x, w)  y = Relu(c) }"
        model = onnx_file(text, w=RNG.standard_normal((16, 3, 3, 3)).astype(np.float32))
    side, rng = runner(model, batch=8), np.random.default_rng(1)

    def rounded(output):
        return output + noise * output.std() * rng.standard_normal(output.shape, np.float32)

    side.spoil = lambda outputs: list(map(rounded, outputs))
    assert not side.fault(precision)
    missed = []
    for name, plant in (GROSS | (FINE if noise < 0.01 else {})).items():
        for index in list(range(side.config["output_count"])) * 3:
            side.spoil = lambda outputs, i=index, plant=plant: [
                plant(rounded(o), rng) if n == i else o for n, o in enumerate(outputs)
            ]
            missed += [(name, index)] * (not side.fault(precision))
    assert not missed


def test_every_row_of_a_transformers_model_is_compared_unless_that_is_slow(
    plan, context, runner, monkeypatch
):
    assert runner("bert-tiny", batch=8).check().rows == (8, 8)
    monkeypatch.setattr("compare.model.transformers_model._REFERENCE_S", 1e-9)
    side = runner("bert-tiny", batch=11)
    assert side.check().rows == (4, 11) and not side.fault()
    workload, case = plan("bert-tiny", batch=11)
    assert "4 of 11 rows" in workload.model.reference_notes(workload.model.references(case, context))[0]
    assert runner("bert-tiny", batch=11, check_every_row=True).check().rows == (11, 11)


@pytest.mark.parametrize(
    ("declared", "batch", "size"),
    [("batch", None, 5), ("batch", 1, 1), ("batch", 4, 4), ("batch", 16, 16), ("2", None, 2)],
)
def test_a_data_set_of_several_files_serves_any_batch(declared, batch, size, runner, onnx_file, tmp_path):
    samples, files = RNG.standard_normal((11, 16)), [tmp_path / "a.npz", tmp_path / "b.npz"]
    np.savez(files[0], x=samples[:5])
    np.savez(files[1], x=samples[5:])
    side = runner(onnx_file(CLASSIFIER.replace("batch", declared), w=WEIGHTS), batch=batch, inputs=files)
    assert len(side.inputs["x"]) == size and side.check().rows == (11, 11) and not side.fault()
    last = (samples[10] @ WEIGHTS)[0]
    side.spoil = lambda outputs: [
        np.where(np.isclose(outputs[0][:, :1], last, atol=1e-4), -outputs[0], outputs[0])
    ]
    assert "row 10" in side.fault() and side.check().agreement_pct == pytest.approx(100 * 10 / 11)


def test_files_that_make_no_batches_together(plan, onnx_file, tmp_path):
    path = onnx_file("g (float[batch, seq] x, float[batch] y) => (float[] z) { z = Neg(x) }")
    np.savez(tmp_path / "a.npz", x=np.ones((2, 3)), y=np.ones(2))
    for x, y, cause in [
        ((2, 4), 2, "Pad the samples"),
        ((3, 3), 2, "the same samples"),
        ((0, 3), 0, "at least one"),
    ]:
        np.savez(tmp_path / "b.npz", x=np.ones(x), y=np.ones(y))
        with pytest.raises(InputError, match=cause):
            plan(path, inputs=[tmp_path / "a.npz", tmp_path / "b.npz"])


def test_text_goes_through_the_tokenizer_beside_the_file(runner, plan, context, onnx_file, tmp_path):
    text = """g (int64[batch, seq] input_ids, int32[batch, seq] attention_mask) => (float[] y) {
        y = Gather(w, input_ids) }"""
    path, lines = onnx_file(text, w=WEIGHTS), tmp_path / "lines.txt"
    lines.write_text("Good film\r\n\r\nbad bad bad bad film\r\nfilm\r\n", encoding="utf-16")
    with pytest.raises(InputError, match="--tokenizer"):
        runner(path, text=lines)
    (tmp_path / "vocab.txt").write_text("[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\ngood\nbad\nfilm\n")
    (tmp_path / "tokenizer_config.json").write_text(json.dumps({"tokenizer_class": "BertTokenizer"}))
    side = runner(path, text=lines, batch=2, seq=5)
    assert side.inputs["input_ids"].tolist() == [[2, 5, 7, 3, 0], [2, 6, 6, 6, 3]]
    assert load_arrays(side.config["checks"][1]["inputs"])["attention_mask"][0].tolist() == [1, 1, 1, 0, 0]
    assert side.check().rows == (3, 3) and not side.fault()
    workload, case = plan(path, text=lines, batch=2, seq=5)
    assert case.name == "model batch=2 seq=5 fp32 text=lines"
    assert workload.model.input_notes(case, context)[0].startswith("1 of 3 samples are cut to 5 tokens")
    with pytest.raises(InputError, match="own tokenizer"):
        runner(onnx_file(text, "small.onnx", w=WEIGHTS[:6]), text=lines)


def test_outputs_that_are_dropped_swapped_or_chosen(runner, onnx_file):
    path = onnx_file(PAIR.format("a", "b", "a", "b"))
    renamed = onnx_file(PAIR.format("c", "b", "c", "b"), "renamed.onnx")
    swapped = onnx_file(PAIR.format("b", "c", "b", "c"), "swapped.onnx")
    dropped = onnx_file("g (float[batch, 16] x) => (float[] b) { b = Neg(x) }", "dropped.onnx")
    assert not runner(path, f"ort,model={renamed}").fault()
    assert runner(path, f"ort,model={swapped}").fault("int8")
    assert "lacks the output 'a'" in runner(path, f"ort,model={dropped}").fault()
    assert not runner(path, f"ort,model={dropped}", outputs=["b"]).fault()
    with pytest.raises(InputError, match="unknown output 'c'"):
        runner(path, outputs=["c"])


def test_random_outputs_are_left_out_and_the_others_still_judged(runner, onnx_file):
    text = "g (float[batch, 16] x) => (float[] a{}) {{ a = RandomNormalLike(x)  b = Neg(x) }}"
    check = runner(onnx_file(text.format(""))).check()
    assert (check.checked, check.rel_error, check.fault) == ("unchecked", None, "") and "random" in check.note
    side = runner(onnx_file(text.format(", float[] b"), "both.onnx"))
    assert side.check().checked == "checked" and not side.fault()
    side.spoil = lambda outputs: [outputs[0], -outputs[1]]
    assert "'b'" in side.fault()


def test_labels_in_8_bits_are_known_by_the_graph(runner, onnx_file):
    text = "g (float[batch, 200, 16] x) => (uint8[] y) { at = ArgMax<axis=1>(x)  y = Cast<to=2>(at) }"
    side = runner(onnx_file(text), batch=4)
    side.spoil = lambda outputs: [outputs[0] ^ 1]
    assert side.fault("int8") and side.check().agreement_pct == 0


def test_generated_inputs_calibrate_themselves_but_a_search_holds_them_out(plan, context, onnx_file):
    workload, case = plan(onnx_file(CLASSIFIER, w=WEIGHTS), specs=[spec("ort")], batch=4)
    for workload.judged_on, is_among in (("all", True), ("held-out", False)):
        problem = workload.problem(case, spec("ort"), context)
        assert (problem.inputs.path in problem.calibration.batches) is is_among
