"""One phase of a transformers language model, as a module that takes and returns its cache as tensors."""

import inspect
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

import torch
import transformers
from transformers.cache_utils import DynamicCache, DynamicLayer

from compare.errors import StepFailed
from compare.model.phases import DECODE, PAST, cache_names

Tensors = tuple[torch.Tensor, ...]


class Uncached(torch.nn.Module):
    """Reads whole sequences. As a decode step's reference, it keeps only the last token's keys and values."""

    def __init__(self, model: Any, phase: str) -> None:
        super().__init__()
        self.model = model
        self._phase = phase

    def forward(self, input_ids: torch.Tensor) -> Tensors:
        logits, *cache = _run(self.model, input_ids, _Cache([]))
        return logits, *(tensor[:, :, -1:] if self._phase == DECODE else tensor for tensor in cache)


class Decode(torch.nn.Module):
    """Returns the logits, and what the token adds to the cache."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, input_ids: torch.Tensor, *past: torch.Tensor) -> Tensors:
        cache = _Cache(past)
        return _run(self.model, input_ids, cache)[0], *cache.added


def decode_inputs(model: Any, input_ids: torch.Tensor) -> dict[str, torch.Tensor]:
    """The last token, and the cache that a prefill leaves for those before it."""
    with torch.no_grad():
        cache = _run(model, input_ids, _Cache([]))[1:]
    past = zip(cache_names(PAST, len(cache) // 2), cache, strict=True)
    return {"input_ids": input_ids[:, -1:].clone()} | {name: kv[:, :, :-1].clone() for name, kv in past}


def _run(model: Any, input_ids: torch.Tensor, cache: "_Cache") -> Tensors:
    """The last token's logits, and the whole cache."""
    known = inspect.signature(model.forward).parameters
    keyword = next((name for name in ("cache", PAST) if name in known), PAST)
    only_last = {"logits_to_keep": 1} if "logits_to_keep" in known else {}
    logits = model(input_ids=input_ids, use_cache=True, **{keyword: cache}, **only_last).logits
    if not cache.added:
        raise StepFailed(f"{type(model).__name__} keeps no key-value cache (leave out --phase and --context)")
    return logits[:, -1:], *(tensor for layer in cache.layers for tensor in (layer.keys, layer.values))


class _Cache(DynamicCache):
    """Takes its tensors as they are, where the library's would copy them."""

    def __init__(self, past: Sequence[torch.Tensor]) -> None:
        super().__init__()
        self.added: list[torch.Tensor] = []
        for keys, values in zip(past[::2], past[1::2], strict=True):
            self.layers.append(layer := DynamicLayer())
            layer.lazy_initialization(keys, values)
            layer.keys, layer.values = keys, values

    def update(self, keys: torch.Tensor, values: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        self.added += [keys, values]
        return super().update(keys, values, *args, **kwargs)


@contextmanager
def as_served(module: torch.nn.Module, examples: Tensors, for_onnx: bool) -> Iterator[None]:
    """For tracing. It replaces what a serving runtime would not run as it is written, or not in 16 bits."""
    with ExitStack() as patches:
        for part in module.modules():
            kind = type(part).__name__
            if kind.endswith("RotaryEmbedding"):
                patches.enter_context(patch.object(part, "forward", _remembered(part.forward)))
            elif kind.endswith("RMSNorm") and (fused := _one_rms_norm(part, for_onnx)):
                patches.enter_context(patch.object(part, "forward", fused))
        if isinstance(module, Decode):
            functions = transformers.AttentionInterface._global_mapping
            grouped = {name: _grouped(functions.get(name)) for name in ("eager", "sdpa")}
            patches.enter_context(patch.dict(functions, grouped))
        module(*(example[:1] for example in examples))
        yield


def _remembered(rotary: Callable[..., Any]) -> Callable[..., Any]:
    """An export's positions are fixed, so its sines become constants. In 16 bits, the angles would be far off."""
    tables: dict[str, Any] = {}

    def forward(*args: Any, **kwargs: Any) -> Any:
        layer_type = next((value for value in (*args, *kwargs.values()) if isinstance(value, str)), "")
        if layer_type not in tables:
            tables[layer_type] = rotary(*args, **kwargs)
        return tables[layer_type]

    return forward


def _one_rms_norm(norm: Any, for_onnx: bool) -> Callable[[torch.Tensor], torch.Tensor] | None:
    """Spelled out, its squares overflow fp16. Architectures differ in their gain, so that is measured."""
    eps, weight = getattr(norm, "variance_epsilon", getattr(norm, "eps", None)), getattr(norm, "weight", None)
    if (
        eps is None
        or weight is None
        or weight.ndim != 1
        or len(inspect.signature(norm.forward).parameters) > 1
    ):
        return None
    gain = norm(torch.ones_like(weight)) * (1 + eps) ** 0.5

    def fused(x: torch.Tensor) -> torch.Tensor:
        if for_onnx:  # the one spelling that its runtimes fuse
            return x / (x.pow(2).mean(-1, keepdim=True) + eps).sqrt() * gain
        return torch.nn.functional.rms_norm(x, gain.shape, gain, eps)

    trial = torch.linspace(-1, 2, len(weight))
    return fused if torch.allclose(fused(trial), norm(trial), rtol=1e-4, atol=1e-6) else None


def _grouped(stock: Callable[..., Any] | None) -> Callable[..., Any]:
    """The heads that share keys are treated as the queries of one head, so that the cache is not repeated."""

    def attend(
        layer: Any, query: Any, key: Any, value: Any, attention_mask: Any, *args: Any, **kwargs: Any
    ) -> Any:
        inner = stock or sys.modules[type(layer).__module__].eager_attention_forward
        heads, groups = query.shape[1], getattr(layer, "num_key_value_groups", 1)
        is_by_head = kwargs.get("s_aux") is not None or (
            attention_mask is not None and attention_mask.shape[1] > 1
        )
        if groups == 1 or is_by_head or key.shape[1] * groups != heads:
            return inner(layer, query, key, value, attention_mask, *args, **kwargs)
        query = query.reshape(-1, heads // groups, groups, query.shape[-1])
        with patch.object(layer, "num_key_value_groups", 1):
            output, _ = inner(
                layer, query, key, value, attention_mask, *args, **kwargs | {"is_causal": False}
            )
        return output.transpose(1, 2).reshape(-1, 1, heads, output.shape[-1]), None

    return attend
