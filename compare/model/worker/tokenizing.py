"""Turns the lines of `--text` into a model's inputs."""

from typing import Any

import numpy as np
import transformers

from compare.errors import InputError
from compare.worker.model_runner import save_arrays


def save_tokenizer(source: str, revision: str | None, target: str) -> None:
    _load(source, revision).save_pretrained(target)


def write_tokens(tokenizer: str, sentences: list[str], length: int, target: str) -> int:
    """Each is cut or padded to `length`. Returns how many were cut."""
    loaded = _load(tokenizer, None)
    loaded.padding_side = "right"
    loaded.pad_token = loaded.pad_token or loaded.eos_token or loaded.unk_token
    tokens = loaded(
        sentences, padding="max_length", truncation=True, max_length=length, return_attention_mask=True
    )
    save_arrays(target, {name: np.array(values) for name, values in tokens.items()})
    return sum(len(ids) > length for ids in loaded(sentences, verbose=False)["input_ids"])


def _load(source: str, revision: str | None) -> Any:
    try:
        loaded = transformers.AutoTokenizer.from_pretrained(
            source, revision=revision, trust_remote_code=False
        )
        # Given a config alone, transformers builds one that knows no word.
        if len(loaded) <= len(loaded.all_special_tokens) + 2:
            raise ValueError("it has no vocabulary")
    except Exception as error:  # the hub's client and each kind of tokenizer have their own
        cause = next(iter(str(error).strip().splitlines()), type(error).__name__)[:200].rstrip(".")
        raise InputError(
            f"cannot load a tokenizer from {source}: {cause}. Name a folder or a hub model with --tokenizer."
        ) from error
    return loaded
