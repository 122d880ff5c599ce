"""`hf:ID[@REVISION]`: a catalogue entry made from a model's config.json, on the hub or in a folder."""

import json
import os
from dataclasses import replace
from pathlib import Path

from compare.errors import InputError
from compare.files.text import read_text
from compare.model import hub
from compare.model.catalogue import DECODER_IDS, PIXELS, CatalogueEntry, check_config
from compare.model.inputs import MASK
from compare.model.problem import ModelOptions
from compare.model.transformers_model import TransformersModel
from compare.model.weights import Weights, folder_weights, hub_weights
from compare.records import Json

_DEFAULT_SEQ = 128
# Settings that only speech, video and many-part models have.
_OTHER_KINDS = {
    "num_mel_bins", "conv_dim", "sampling_rate", "num_frames", "vision_config", "audio_config", "encoder",
}  # fmt: skip


def open_hub_model(given: str, options: ModelOptions) -> TransformersModel:
    source = given.removeprefix("hf:").removeprefix("https://huggingface.co/")
    if not source.strip():
        raise InputError("hf: needs a model after it, such as hf:distilbert/distilgpt2.")
    revision = None
    folder = Path(os.path.expanduser(source)).absolute()  # noqa: PTH111 (Path's raises for an unknown user)
    if os.path.isfile(folder / hub.CONFIG):  # noqa: PTH113 (and for a forbidden folder)
        config, name = folder / hub.CONFIG, folder.resolve().name
        weights = Weights() if options.random_weights else folder_weights(folder)
    elif source.startswith((".", "/", "~")):
        raise InputError(f"{source} has no {hub.CONFIG}. Name a folder that save_pretrained wrote.")
    else:
        name, is_pinned, revision = source.strip("/").partition("@")
        if is_pinned and not revision:
            raise InputError(f"{given} lacks its revision. Put a commit, tag or branch after the @.")
        weights = hub_weights(name, revision)
        try:
            if weights.revision is None:
                raise hub.Unavailable(weights.problem)
            config = hub.fetch_config(name, weights.revision)
        except hub.Unavailable as error:
            raise InputError(
                f"cannot fetch {name}: {error}. Check the name and the network, or give hf:FOLDER."
            ) from error
    entry = replace(entry_from_config(f"hf:{name}", name, _read_config(config)), revision=revision or None)
    return TransformersModel(entry, options, Weights() if options.random_weights else weights)


def entry_from_config(name: str, source: str, config: Json) -> CatalogueEntry:
    config = dict(config)
    model_type = config.pop("model_type", None)
    if not isinstance(model_type, str):
        raise InputError(
            f"{name} is not a transformers model: its config names no model_type. Export it yourself."
        )
    is_text, is_vision = "vocab_size" in config, bool({"num_channels", "image_size"} & config.keys())
    if is_text == is_vision or _OTHER_KINDS & config.keys():
        raise InputError(
            f"{name} ({model_type}) takes something other than text alone or images alone. "
            "Export it yourself, and give the .onnx or .pt2 file."
        )
    try:
        check_config(config)
    except ValueError as error:
        raise InputError(f"in the config of {name}, {error}. Save or download the model again.") from None
    inputs = [PIXELS] if is_vision else ["input_ids", MASK]
    if is_text and (config.get("type_vocab_size") or 0) > 1:
        inputs.append("token_type_ids")
    if is_text and config.get("is_encoder_decoder"):
        inputs.append(DECODER_IDS)
    architecture = next(iter(config.get("architectures") or []), None)
    return CatalogueEntry(
        name, "", model_type, inputs, [], _DEFAULT_SEQ if is_text else None, config, source, architecture
    )


def _read_config(path: Path) -> Json:
    try:
        config = json.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}. Save or download the model again.") from error
    if not isinstance(config, dict):
        raise InputError(f"{path} is not a model's config. Save or download the model again.")
    return config
