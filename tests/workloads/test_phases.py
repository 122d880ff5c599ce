import json

import numpy as np
import onnxruntime
import pytest

from compare.analysis.results import tokens_per_s
from compare.errors import InputError
from compare.measure.spec import parse_spec
from compare.model.phases import Step, steps_of
from compare.model.problem import ModelOptions
from compare.model.workload import ModelWorkload
from compare.worker.model_runner import ModelRunner, load_arrays

ORT = parse_spec("ort", (), {})
LLAMA = {
    "model_type": "llama", "architectures": ["LlamaForCausalLM"], "hidden_act": "silu", "hidden_size": 32,
    "intermediate_size": 48, "num_attention_heads": 4, "num_key_value_heads": 2, "num_hidden_layers": 1,
    "vocab_size": 64, "max_position_embeddings": 32, "initializer_range": 0.2,
}  # fmt: skip
# Its logits are the sum of all tokens so far, each at its position.
SUMMING = """
g (int64[batch, {new}] input_ids, int64[batch, {new}] position_ids, float[batch, past, 8] past_key_values_0)
  => (float[batch, 1, 8] logits, float[batch, total, 8] present_0) {{
    token = Gather(words, input_ids)
    place = Gather(places, position_ids)
    new = Mul(token, place)
    present_0 = Concat<axis = 1>(past_key_values_0, new)
    logits = ReduceSum({summed}, axes)
}}"""


class Runner(ModelRunner):
    def __init__(self, problem, context, spoil=lambda name, array: array):
        super().__init__(problem.runner_config())
        self.session, self.spoil = onnxruntime.InferenceSession(problem.model.onnx(context).path), spoil

    def run(self, copy):
        self.infer(self.inputs)

    def infer(self, inputs):
        return self.session.run(None, {name: self.spoil(name, array) for name, array in inputs.items()})


def planned(name, *steps, batch=2, **options):
    workload = ModelWorkload(str(name), [batch], ModelOptions(**options), steps=steps)
    return workload, workload.cases([], [], on_gpu=False)


@pytest.fixture
def llama(tmp_path):
    (tmp_path / "llama.json").write_text(json.dumps(LLAMA))
    return tmp_path / "llama.json"


@pytest.fixture
def summing(onnx_file):
    def save(new="seq", summed="present_0"):
        words, places = np.random.default_rng(0).standard_normal((2, 16, 8), dtype=np.float32)
        return onnx_file(SUMMING.format(new=new, summed=summed), words=words, places=places, axes=[1])

    return save


def test_a_decode_step_agrees_with_the_uncached_model_only_on_its_own_cache(llama, context):
    workload, (case,) = planned(llama, Step("decode", 9), random_weights=True)
    problem = workload.problem(case, ORT, context)
    assert case.name == "hf:llama batch=2 phase=decode context=9 fp32 random-weights"
    cache = {f"past_key_values.0.{part}": [2, 2, 8, 8] for part in ("key", "value")}
    assert problem.inputs.shapes == {"input_ids": [2, 1], **cache}
    check = Runner(problem, context).check()
    assert (check.rel_error < 1e-5, check.agreement_pct, check.rows) == (True, 100, (8, 8))
    shuffled = Runner(
        problem, context, lambda name, a: np.roll(a, 1, 2) if name.endswith("key") else a
    ).check()
    assert shuffled.rel_error > 0.1 and shuffled.agreement_pct < 100


def test_prefill_gives_the_last_logits_and_the_cache_that_decode_is_fed(llama, context):
    workload, cases = planned(llama, *steps_of([], [9]), random_weights=True)
    prefill, decode = (workload.problem(case, ORT, context) for case in cases)
    logits, keys, _ = load_arrays(prefill.checks[0]["reference"]).values()
    assert (prefill.inputs.shapes, logits.shape) == ({"input_ids": [2, 9]}, (2, 1, 64))
    np.testing.assert_array_equal(load_arrays(decode.inputs.path)["past_key_values.0.key"], keys[:, :, :8])


def test_tokens_a_second_count_the_prompt_or_the_new_tokens(llama):
    class Summary:
        class time:
            value = 4.0

    cases = planned(llama, *steps_of([], [10]), random_weights=True)[1]
    assert [tokens_per_s(case, Summary) for case in cases] == [5000, 500]


@pytest.mark.parametrize(
    ("new", "phase", "past"), [("seq", "prefill", 0), ("seq", "decode", 4), (1, "decode", 4)]
)
def test_an_onnx_file_fills_its_own_cache(summing, context, new, phase, past):
    workload, (case,) = planned(summing(new), Step(phase, 5))
    problem = workload.problem(case, ORT, context)
    assert problem.inputs.shapes["past_key_values_0"] == [2, past, 8]
    assert load_arrays(problem.inputs.path)["position_ids"].tolist() == [list(range(past, 5))] * 2
    assert Runner(problem, context).check().rel_error < 1e-6


def test_an_onnx_file_that_ignores_its_cache_is_wrong(summing, context):
    workload, (case,) = planned(summing(summed="new"), Step("decode", 5))
    assert Runner(workload.problem(case, ORT, context), context).check().rel_error > 0.5


def test_what_has_no_such_phase(llama, summing, onnx_file):
    plain = onnx_file("g (float[1] x) => (float[1] y) { y = Neg(x) }", name="plain.onnx")
    for name, step, cause in [
        ("bert-tiny", Step("decode", 8), "no decoder-only"),
        (plain, Step("decode", 8), "takes no past_key_values"),
        (summing(new=1), Step("prefill", 8), "Add --phase decode"),
        (llama, Step("decode", 8), "without weights. Add --random-weights"),
    ]:
        with pytest.raises(InputError, match=cause):
            planned(name, step)
    with pytest.raises(InputError, match=r"32 tokens, not 33\. Lower --context"):
        planned(llama, Step("decode", 33), random_weights=True)
    with pytest.raises(InputError, match="or --phase decode"):
        planned(summing(), seq=4)
    llama.write_text(json.dumps(LLAMA | {"hidden_size": 2**20, "intermediate_size": 2**24}))
    with pytest.raises(InputError, match="Lower the number of layers"):
        planned(llama, Step("decode", 8), random_weights=True)
