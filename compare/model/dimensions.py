"""The sizes of a transformer, from its config alone. Each architecture has its own names for them."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from compare.errors import InputError
from compare.model.catalogue import load_entry, read_entry, text_part
from compare.model.configs import find_config, names_config
from compare.model.phases import DECODE, DEFAULT_CONTEXT, PREFILL, Step, steps_of
from compare.records import Json

_LARGEST, _MOST_LAYERS = 2**31 - 1, 10_000
_DECODER_HEADS = ("ForCausalLM", "LMHeadModel")
# For configs that name no head.
_DECODERS = (
    "gpt", "llama", "mistral", "mixtral", "qwen", "gemma", "phi", "opt", "bloom", "falcon", "mpt", "deepseek", "olmo",
    "starcoder", "codegen", "cohere", "granite", "glm", "smollm", "stablelm",
)  # fmt: skip
# What only an architecture's code says.
_JOINT_QKV = ("gpt2", "gpt_bigcode", "gpt_neox", "bloom", "falcon", "mpt", "codegen", "phi3")
_JOINT_GATE_AND_UP = ("phi3", "glm", "glm4")
_BIAS_ON_QKV_ALONE = ("qwen2", "glm")  # and their descendants
_NO_BIAS_ON_QKV = ("gptj", "gpt_neo", "codegen")
_BIAS_ON_LOGITS = ("phi", "gptj", "codegen")
# What a config may leave out. An activation goes by the first start of a model type that fits.
_ACTIVATIONS = {
    "silu": (
        "llama", "mistral", "mixtral", "qwen", "phi3", "phi4", "phimoe", "deepseek", "olmo", "cohere", "granite", "glm",
        "smollm", "stablelm", "gpt_oss", "falcon_",
    ),
    "gelu": ("gpt_neox", "bloom", "falcon", "mpt"),
    "gelu_new": ("gpt", "phi", "codegen", "gemma", "starcoder"),
    "relu": ("opt",),
}  # fmt: skip
_KV_HEADS_AND_SIZE = {
    "gemma": (16, 256), "gemma2": (4, 256), "gemma3_text": (4, 256), "glm": (2, 128), "glm4": (2, 128),
    "glm4_moe": (8, 0), "gpt_oss": (8, 64), "llama4_text": (8, 128), "mistral": (8, 0), "mixtral": (8, 0),
    "phimoe": (8, 0), "qwen2": (32, 0), "qwen2_moe": (16, 0), "qwen3": (32, 128), "qwen3_moe": (4, 0),
    "qwen3_next": (2, 256), "smollm3": (4, 0), "stablelm": (32, 0), "starcoder2": (2, 0),
}  # fmt: skip
_LEFT_OUT: dict[str, Json] = {
    "gemma2": {"sliding_window": 4096},
    "gemma3_text": {"num_attention_heads": 8, "vocab_size": 262208, "sliding_window": 4096},
    "mistral": {"sliding_window": 4096},
    "falcon": {"multi_query": True, "bias": False},
    "gpt_bigcode": {"multi_query": True},
    **{name: {"attention_bias": True} for name in ("glm", "glm4", "gpt_oss")},
}


@dataclass(frozen=True)
class Linear:
    """Weights that each token is multiplied by."""

    source: str  # layers with the same one share their input
    outputs: int
    inputs: int
    count: int  # in the whole model
    has_bias: bool = False
    activation: str = ""  # that follows it directly, as the config spells it


@dataclass(frozen=True)
class Experts:
    count: int
    topk: int
    inter_size: int
    layers: int


@dataclass(frozen=True)
class Dimensions:
    name: str
    is_decoder: bool  # its attention is causal, and it has both phases
    layers: int
    hidden_size: int
    heads: int
    kv_heads: int
    head_size: int  # of queries and keys
    value_size: int
    window: int | None  # the most tokens that a layer with a sliding window sees
    window_layers: int
    recurrent_layers: int  # which have no attention, and whose own weights `linears` lacks
    activation: str
    logits: Linear | None
    linears: Sequence[Linear]  # but for the experts and the vocabulary
    experts: Experts | None
    usual_context: int

    def steps(self, phases: Sequence[str] = (), contexts: Sequence[int] = ()) -> list[Step]:
        """By default, every phase that it has."""
        if DECODE in phases and not self.is_decoder:
            raise InputError(f"{self.name} is no decoder-only language model. Leave out --phase decode.")
        return steps_of(phases if self.is_decoder else [PREFILL], contexts or [self.usual_context])

    def attended(self, step: Step) -> dict[int, int]:
        """How many layers see how many keys. A prompt's keys are all there, whatever a window hides."""
        layers = self.layers - self.recurrent_layers
        if step.phase == PREFILL or not self.window or self.window >= step.context:
            return {step.context: layers}
        counts = {step.context: layers - self.window_layers, self.window: self.window_layers}
        return {keys: count for keys, count in counts.items() if count}

    @property
    def least_weights(self) -> int:
        dense = sum(layer.outputs * layer.inputs * layer.count for layer in self.linears)
        routed = (e := self.experts) and 3 * e.count * e.inter_size * e.layers
        logits = self.logits.outputs * self.logits.inputs if self.logits else 0
        return dense + (routed or 0) * self.hidden_size + logits


def read_dimensions(given: str) -> Dimensions:
    """Of a config.json, hf:ID, hf:FOLDER or catalogue entry."""
    if (Path(given) / "config.json").is_file():
        given = f"hf:{given}"
    if names_config(given):
        found = find_config(given)
        return dimensions_of(found.name, found.config)
    if Path(given).suffix.lower() not in ("", ".toml") or ("/" in given and not Path(given).suffix):
        raise InputError(f"the sizes of {given} must come from its config. Give its config.json, or hf:ID.")
    entry = read_entry(Path(given)) if Path(given).suffix else load_entry(given)
    return dimensions_of(entry.name, entry.whole_config, entry.seq)


def is_decoder(config: Json) -> bool:
    if config.get("is_encoder_decoder"):
        return False
    heads = config.get("architectures")
    if isinstance(heads, list) and any(str(head).endswith(_DECODER_HEADS) for head in heads):
        return True
    return str(text_part(config).get("model_type")).startswith(_DECODERS)


def dimensions_of(name: str, config: Json, seq: int | None = None) -> Dimensions:
    """Of an encoder-decoder model, the encoder's."""
    c = _Config(name, text_part(config))
    hidden = c.required("hidden_size", "n_embd", "n_embed", "d_model", "dim")
    heads = c.required("num_attention_heads", "n_head", "n_heads", "num_heads", "encoder_attention_heads")
    layers = c.required("num_hidden_layers", "n_layer", "n_layers", "num_layers", "encoder_layers")
    is_multi_query = c.get("multi_query") and not c.get("new_decoder_architecture")
    kv_heads = 1 if is_multi_query else c.size("num_kv_heads", "num_key_value_heads", "n_head_kv") or heads
    head_size = value_size = c.size("head_dim", "d_kv", "kv_channels") or hidden // heads
    if c.size("kv_lora_rank"):
        head_size = c.required("qk_nope_head_dim") + c.required("qk_rope_head_dim")
        value_size = c.required("v_head_dim")
    if heads % kv_heads or not head_size or layers > _MOST_LAYERS:
        raise InputError(
            f"the config of {name} has {layers} layers of width {hidden}, with {heads} heads and {kv_heads} key "
            "heads, which no model has. Correct it."
        )
    experts, recurrent = _experts(c, layers), _recurrent_layers(c, layers)
    linears = [
        *_attention_linears(c, hidden, heads, kv_heads, head_size, value_size, layers - recurrent),
        *_feed_forward_linears(c, hidden, layers, experts),
    ]
    vocab, embedded = c.size("vocab_size"), c.size("word_embed_proj_dim") or hidden
    if embedded != hidden:
        linears += [Linear("embedded", hidden, embedded, 1), Linear("final", embedded, hidden, 1)]
    window = c.size("sliding_window", "window_size") if c.get("use_sliding_window") is not False else None
    return Dimensions(
        name=name,
        is_decoder=is_decoder(config),
        layers=layers,
        hidden_size=hidden,
        heads=heads,
        kv_heads=kv_heads,
        head_size=head_size,
        value_size=value_size,
        window=window,
        window_layers=_window_layers(c, layers) if window else 0,
        recurrent_layers=recurrent,
        activation=c.activation,
        logits=Linear("last", vocab, embedded, 1, c.model_type in _BIAS_ON_LOGITS) if vocab else None,
        linears=[layer for layer in linears if layer.count and layer.outputs],
        experts=experts,
        usual_context=seq or _usual_context(c),
    )


class _Config:
    def __init__(self, name: str, values: Json) -> None:
        self.model_type = str(values.get("model_type"))
        kv_heads, head_size = _KV_HEADS_AND_SIZE.get(self.model_type, (0, 0))
        usual: Json = {"num_key_value_heads": kv_heads, "head_dim": head_size}
        usual |= _LEFT_OUT.get(self.model_type, {})
        self._name, self.get = name, (usual | values).get
        keys = ("hidden_activation", "hidden_act", "activation_function", "activation")
        stated = [str(values[key]) for key in keys if values.get(key)]
        implied = [each for each, types in _ACTIVATIONS.items() if self.model_type.startswith(types)]
        if not (stated or implied) and is_decoder(values):
            raise InputError(f"the config of {name} has no hidden_act, which decides its layers. Add it.")
        self.activation = [*stated, *implied, "gelu"][0]
        self.is_gated = self.activation in ("silu", "swish", "swiglu") or "gemma" in self.model_type

    def size(self, *keys: str) -> int | None:
        """The first that is set and not 0."""
        for key in keys:
            if value := self.get(key):
                if type(value) is not int or not 0 < value <= _LARGEST:
                    raise InputError(
                        f"in the config of {self._name}, {key} is {value!r:.40}. Make it a whole number from 1."
                    )
                return value
        return None

    def required(self, *keys: str) -> int:
        if size := self.size(*keys):
            return size
        raise InputError(
            f"the config of {self._name} has no {keys[0]}. Add it if this is a transformer, or else give "
            "the shapes themselves."
        )

    def listed(self, *keys: str) -> list[str]:
        return next(([*map(str, self.get(key, ()))] for key in keys if isinstance(self.get(key), list)), [])

    def has_bias(self, *keys: str) -> bool:
        """Models with a gate came after biases had gone out of use."""
        stated = (self.get(key) for key in (*keys, "use_bias", "enable_bias", "bias"))
        return next(
            (flag for flag in stated if isinstance(flag, bool)), not (self.is_gated or self.get("no_bias"))
        )


def _usual_context(c: _Config) -> int:
    if type(c.get("image_size")) is type(c.get("patch_size")) is int:
        return (c.required("image_size") // c.required("patch_size")) ** 2 + 1
    longest = c.size("max_position_embeddings", "n_positions") or DEFAULT_CONTEXT
    return c.size("max_source_positions") or min(DEFAULT_CONTEXT, longest)


def _window_layers(c: _Config, layers: int) -> int:
    if kinds := c.listed("layer_types", "attention_layers"):
        return sum(kind in ("sliding_attention", "local") for kind in kinds)
    period = c.size("sliding_window_pattern") or {"gemma2": 2, "gemma3_text": 6}.get(c.model_type)
    if period:
        return layers - layers // period
    return max(layers - (c.size("max_window_layers") or 0), 0)


def _recurrent_layers(c: _Config, layers: int) -> int:
    if period := c.size("attn_layer_period", "full_attention_interval"):
        return layers - layers // period
    if pattern := c.get("hybrid_override_pattern"):
        return layers - str(pattern).count("*")
    return sum(kind in ("linear_attention", "mamba", "conv") for kind in c.listed("layer_types"))


def _experts(c: _Config, layers: int) -> Experts | None:
    count = c.size("num_local_experts", "n_routed_experts", "num_experts", "moe_num_experts")
    if not count or count == 1:
        return None
    first = c.size("first_k_dense_replace", "moe_layer_start_index", "num_dense_layers") or 0
    period = c.size("decoder_sparse_step", "interleave_moe_layer_step", "expert_layer_period") or 1
    return Experts(
        count,
        c.required("num_experts_per_tok", "experts_per_token", "moe_k", "moe_topk"),
        c.required("moe_intermediate_size", "intermediate_size"),
        max((layers - first) // period - len(c.listed("mlp_only_layers")), 0),
    )


def _attention_linears(
    c: _Config, hidden: int, heads: int, kv_heads: int, head_size: int, value_size: int, layers: int
) -> list[Linear]:
    has_bias = c.has_bias("attention_bias", "qkv_bias", "use_qkv_bias")
    on_qkv_alone = c.model_type.startswith(_BIAS_ON_QKV_ALONE)
    on_output = has_bias and not on_qkv_alone and c.model_type not in ("gptj", "codegen", "stablelm")
    output = Linear("attended", hidden, heads * value_size, layers, on_output)
    if rank := c.size("kv_lora_rank"):  # latent attention: queries and keys each pass through a narrow layer
        query_rank, rotary = c.size("q_lora_rank"), c.required("qk_rope_head_dim")
        return [
            Linear("attention", query_rank or heads * head_size, hidden, layers),
            Linear("attention", rank + rotary, hidden, layers),
            Linear("latent query", heads * head_size, query_rank or 0, layers if query_rank else 0),
            Linear("latent key", heads * (head_size - rotary + value_size), rank, layers),
            output,
        ]
    on_qkv = c.model_type.startswith("qwen2") or (has_bias and c.model_type not in _NO_BIAS_ON_QKV)
    widths = [heads * head_size, kv_heads * head_size, kv_heads * value_size]
    widths = [sum(widths)] if c.model_type in _JOINT_QKV else widths
    return [*(Linear("attention", width, hidden, layers, on_qkv) for width in widths), output]


def _feed_forward_linears(c: _Config, hidden: int, layers: int, experts: Experts | None) -> list[Linear]:
    has_bias = c.has_bias("mlp_bias")

    def block(name: str, width: int, count: int) -> list[Linear]:
        if not c.is_gated:
            first = [Linear(name, width, hidden, count, has_bias, c.activation)]
        elif c.model_type in _JOINT_GATE_AND_UP:
            first = [Linear(name, 2 * width, hidden, count, has_bias)]
        else:
            first = [Linear(name, width, hidden, count, has_bias)] * 2
        return [*first, Linear(f"{name} inner", hidden, width, count if width else 0, has_bias)]

    keys = ("intermediate_size_mlp", "intermediate_size", "n_inner", "ffn_dim", "ffn_hidden_size", "d_ff")
    width = c.size(*keys, "hidden_dim", "encoder_ffn_dim") or hidden * (c.size("expansion_ratio") or 4)
    if experts is None:
        if c.is_gated:  # four times the width is the rule only without a gate
            width = c.required(*keys[1:], "hidden_dim")
        return block("dense", width, layers)
    shared_count = c.size("n_shared_experts", "moe_num_shared_experts", "num_shared_experts") or 0
    shared = c.size("shared_expert_intermediate_size", "shared_intermediate_size") or experts.inter_size * (
        shared_count or c.model_type.startswith("llama4")
    )
    return [
        *block("dense", width, layers - experts.layers),
        *block("shared", shared, experts.layers),
        Linear("router", experts.count, hidden, experts.layers),
    ]
