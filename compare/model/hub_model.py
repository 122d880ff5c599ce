"""`hf:ID[@REVISION]`: a catalogue entry made from a model's config.json, on the hub or in a folder."""

import json
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from compare import cache
from compare.errors import InputError, StepFailed
from compare.measure.interpreters import require
from compare.measure.worker_process import Worker
from compare.model.catalogue import (
    DECODER_IDS,
    GIVE_IT,
    PIXELS,
    PROCESSOR_FILES,
    CatalogueEntry,
    Rows,
    Takes,
    check_config,
)
from compare.model.configs import CONFIG, FoundConfig, find_config
from compare.model.given_inputs import read_arrays
from compare.model.inputs import MASK
from compare.model.language_model import model_of
from compare.model.problem import ModelOptions
from compare.model.transformers_model import TransformersModel
from compare.model.weights import Weights, folder_weights
from compare.plugins import WorkerModule, entry_of
from compare.records import Json
from compare.render.terminal import new_console, say
from compare.worker.serve import Requests

if TYPE_CHECKING:
    from compare.model.worker import processing
else:
    processing = WorkerModule("compare.model.worker.processing")

_DEFAULT_SEQ = 128
_TIMEOUT_S = 600
# Settings that only detectors, and speech, video and many-part models have.
_OTHER_KINDS = {
    "num_mel_bins", "conv_dim", "sampling_rate", "num_frames", "vision_config", "audio_config", "encoder",
    "num_queries", "input_feat_per_channel",
}  # fmt: skip
_TYPES = {"f": "float32", "b": "bool"}  # by numpy's kind; the rest are int64


def open_hub_model(given: str, options: ModelOptions) -> TransformersModel:
    found = find_config(given)
    if options.random_weights:
        weights = Weights()
    elif found.path.name != CONFIG:
        raise InputError(f"{given} is a config without weights. Add --random-weights.")
    else:
        weights = found.hub_weights or folder_weights(found.path.parent)
    entry = replace(entry_from_config(f"hf:{found.name}", found.name, found.config), revision=found.revision)
    arrays = read_arrays(options.inputs[0]) if options.inputs else {}
    rows: Rows = {
        name: (_TYPES.get(array.dtype.kind, "int64"), list(array.shape[1:]))
        for name, array in arrays.items()
        if not name.startswith("arr_")
    }
    if not options.phase and (not entry.inputs or rows.keys() - {*entry.inputs, "labels"}):
        takes = _ask_library(entry, found, rows)
        entry = replace(entry, inputs=takes["inputs"], takes=takes)
    return model_of(entry, options, weights)


def entry_from_config(name: str, source: str, config: Json) -> CatalogueEntry:
    """It has no inputs unless the config shows them to be text alone or images alone."""
    config = (
        _as_wrapped(config) if "pretrained_cfg" in config and "model_type" not in config else dict(config)
    )
    model_type = config.pop("model_type", None)
    if not isinstance(model_type, str):
        raise InputError(
            f"{name} is no model of transformers or timm: its config names no model_type. Export it yourself."
        )
    try:
        check_config(config)
    except ValueError as error:
        raise InputError(f"in the config of {name}, {error}. Save or download the model again.") from None
    is_text, is_vision = "vocab_size" in config, bool({"num_channels", "image_size"} & config.keys())
    inputs = [PIXELS] if is_vision else ["input_ids", MASK]
    if is_text and (config.get("type_vocab_size") or 0) > 1:
        inputs.append("token_type_ids")
    if is_text and config.get("is_encoder_decoder"):
        inputs.append(DECODER_IDS)
    if is_text == is_vision or _OTHER_KINDS & config.keys():
        inputs = []
    architecture = next(iter(config.get("architectures") or []), None)
    return CatalogueEntry(name, "", model_type, inputs, [], _DEFAULT_SEQ, config, source, architecture)


def _as_wrapped(timm: Json) -> Json:
    """A config of timm's, as transformers' wrapper has it."""
    stated = timm["pretrained_cfg"].get("input_size") if isinstance(timm["pretrained_cfg"], dict) else None
    channels, *size = stated if isinstance(stated, list) and len(stated) == 3 else (3, 224, 224)
    classes = timm.get("num_classes")
    head = {"architectures": ["TimmWrapperForImageClassification"], "num_labels": classes} if classes else {}
    return timm | head | {"model_type": "timm_wrapper", "num_channels": channels, "image_size": size}


def _ask_library(entry: CatalogueEntry, found: FoundConfig, given: Rows) -> Takes:
    """In a process of its own, since it comes before the run has any."""
    folder = found.path.parent if found.path.name == CONFIG else None
    revision = found.hub_weights and found.hub_weights.revision
    model = {"model_type": entry.model_type, "architecture": entry.architecture, "config": entry.config}

    def build(target: Path) -> None:
        require(["torch", "transformers"], f"the model {entry.name}")
        say(
            new_console(stderr=True),
            f"Finding the inputs of {entry.name}; later runs will reuse them.",
            "dim",
        )
        if revision and not given:
            from compare.model import hub  # the client is slow to import

            hub.fetch_first(found.name, revision, PROCESSOR_FILES)
        arguments = model | {"name": entry.name, "folder": folder and str(folder), "given": given}
        worker = Worker(None, _TIMEOUT_S)
        try:
            takes = worker.ask(Requests.call, entry_of(processing.find_takes), arguments)
        except StepFailed as error:
            raise InputError(f"cannot make the inputs of {entry.name}: {error}. {GIVE_IT}") from error
        finally:
            worker.close()
        (target / "takes.json").write_text(json.dumps(takes))

    files = [folder / name for name in PROCESSOR_FILES if folder and (folder / name).is_file()]
    key = model | {"processor": revision or [cache.remembered_hash(file) for file in files], "given": given}
    return json.loads((cache.cached("inputs", key, build) / "takes.json").read_text())
