"""`hf:ID[@REVISION]`: a catalogue entry made from a model's config.json, on the hub or in a folder."""

from dataclasses import replace

from compare.errors import InputError
from compare.model.catalogue import DECODER_IDS, PIXELS, CatalogueEntry, check_config
from compare.model.configs import CONFIG, find_config
from compare.model.inputs import MASK
from compare.model.language_model import model_of
from compare.model.problem import ModelOptions
from compare.model.transformers_model import TransformersModel
from compare.model.weights import Weights, folder_weights
from compare.records import Json

_DEFAULT_SEQ = 128
# Settings that only speech, video and many-part models have.
_OTHER_KINDS = {
    "num_mel_bins", "conv_dim", "sampling_rate", "num_frames", "vision_config", "audio_config", "encoder",
}  # fmt: skip


def open_hub_model(given: str, options: ModelOptions) -> TransformersModel:
    found = find_config(given)
    if options.random_weights:
        weights = Weights()
    elif found.path.name != CONFIG:
        raise InputError(f"{given} is a config without weights. Add --random-weights.")
    else:
        weights = found.hub_weights or folder_weights(found.path.parent)
    entry = replace(entry_from_config(f"hf:{found.name}", found.name, found.config), revision=found.revision)
    return model_of(entry, options, weights)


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
