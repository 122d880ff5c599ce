import json
from collections import Counter

import pytest

from compare.errors import InputError
from compare.model.dimensions import Experts, dimensions_of, read_dimensions
from compare.model.phases import Step
from compare.model.problem import ModelOptions
from compare.ops.from_model import ModelQuery
from compare.ops.gemm.model_gemms import model_shapes

MIXTRAL = {
    "model_type": "mixtral", "architectures": ["MixtralForCausalLM"], "hidden_act": "silu", "hidden_size": 4096,
    "intermediate_size": 14336, "num_attention_heads": 32, "num_key_value_heads": 8, "num_hidden_layers": 32,
    "num_local_experts": 8, "num_experts_per_tok": 2, "vocab_size": 32000,
}  # fmt: skip


@pytest.mark.parametrize("model_type", ["llama", "qwen2", "gemma2", "phi3", "gpt2", "falcon", "deepseek_v3"])
def test_the_linear_layers_are_those_that_transformers_builds(model_type):
    import torch
    import transformers

    config = transformers.AutoConfig.for_model(model_type)
    with torch.device("meta"):
        weights = dict(transformers.AutoModel.from_config(config).named_parameters())
    built = Counter(
        (*sorted(weight.shape), name.removesuffix("weight") + "bias" in weights)
        for name, weight in weights.items()
        if weight.ndim == 2 and not any(word in name for word in ("embed", "wte", "wpe"))
    )
    read = Counter()
    for layer in dimensions_of("m", json.loads(config.to_json_string())).linears:
        read[*sorted([layer.outputs, layer.inputs]), layer.has_bias] += layer.count
    assert read == built


@pytest.mark.parametrize(
    "model_type",
    [
        "llama",
        "mistral",
        "qwen2",
        "qwen3",
        "gemma",
        "gemma2",
        "glm",
        "phi",
        "phi3",
        "opt",
        "stablelm",
        "starcoder2",
    ],
)
def test_a_config_that_leaves_keys_at_their_defaults(model_type):
    import torch
    import transformers

    given = {"hidden_size": 128, "num_attention_heads": 32, "num_hidden_layers": 2, "vocab_size": 300}
    given |= (
        {"ffn_dim": 160, "word_embed_proj_dim": 48} if model_type == "opt" else {"intermediate_size": 160}
    )
    with torch.device("meta"):
        config = transformers.AutoConfig.for_model(model_type, pad_token_id=0, **given)
        layers = transformers.AutoModelForCausalLM.from_config(config).modules()
    built = Counter(
        (*each.weight.shape, each.bias is not None) for each in layers if type(each) is torch.nn.Linear
    )
    sizes, read = dimensions_of("m", given | {"model_type": model_type}), Counter()
    for layer in (*sizes.linears, sizes.logits):
        read[layer.outputs, layer.inputs, layer.has_bias] += layer.count
    assert read == built


def test_an_unknown_decoder_must_state_its_activation():
    with pytest.raises(InputError, match="no hidden_act"):
        dimensions_of("m", MIXTRAL | {"model_type": "novel", "hidden_act": None})


def test_gemms_of_both_phases_come_from_a_config_as_windows_saves_it(tmp_path):
    (tmp_path / "mixtral.json").write_text(json.dumps(MIXTRAL), encoding="utf-16")
    shapes = model_shapes(
        ModelQuery(str(tmp_path / "mixtral.json"), [4], ModelOptions(), 1, print, contexts=[512])
    )
    plain = [(s["m"], s["n"], s["k"], s["count"]) for s in shapes if not s.get("is_rewritten")]
    layers = [(4096, 4096, 64), (1024, 4096, 64), (8, 4096, 32)]
    head = (4, 32000, 4096, 1)
    assert plain == [*((2048, *each) for each in layers), head, *((4, *each) for each in layers), head]
    assert (4, 6144, 32) in [(s["m"], s["n"], s["count"]) for s in shapes if s.get("is_rewritten")]


def test_moe_takes_its_layer_and_tokens_from_a_config(cli, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "llava", "text_config": MIXTRAL}))
    printed = cli("moe", "--from-model", "config.json", "--batch", 2, "--context", 64, "--dry-run").stdout
    for tokens in (2, 128):
        assert f"moe tokens={tokens} hidden=4096 inter=14336 experts=8 topk=2" in printed
    assert "has no experts" in cli("moe", "--from-model", "gpt2", status=2).stderr
    assert "Add --from-model" in cli("gemm", "--phase", "decode", status=2).stderr


def test_a_window_limits_the_keys_of_a_decode_step():
    sizes = dimensions_of("m", MIXTRAL | {"sliding_window": 128, "sliding_window_pattern": 4})
    assert sizes.experts == Experts(8, 2, 14336, 32)
    assert sizes.attended(Step("decode", 1000)) == {1000: 8, 128: 24}
    assert sizes.attended(Step("prefill", 1000)) == {1000: 32}


def test_an_encoder_has_one_phase():
    assert read_dimensions("vit").steps() == [Step("prefill", 197)]
    with pytest.raises(InputError, match="no decoder-only"):
        read_dimensions("bert").steps(["decode"])


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"hidden_size": None}, "has no hidden_size"),
        ({"hidden_size": "4096"}, "hidden_size is '4096'"),
        ({"num_key_value_heads": 5}, "5 key heads"),
    ],
)
def test_a_faulty_config(change, cause):
    with pytest.raises(InputError, match=cause):
        dimensions_of("m", MIXTRAL | change)
