"""What a transformers model takes, by its signature, and what its processor makes of seeded images or sound."""

import contextlib
import inspect
import json
from pathlib import Path
from typing import Any

import numpy as np
import transformers

from compare.errors import InputError
from compare.model.catalogue import DECODER_IDS, GIVE_IT, PIXELS, PROCESSOR_FILES, Rows, Takes
from compare.model.worker.model_classes import model_class, settings_of
from compare.records import Json
from compare.worker.model_runner import Arrays, save_arrays

_PHOTO = (480, 640, 3)
_SOUND_S = 10
_TOKENS = ("input_ids", "attention_mask", "token_type_ids", DECODER_IDS)
_LIMITS = ("vocab_size", "type_vocab_size", "max_position_embeddings", "max_target_positions")
_PLACEHOLDERS = ("image_token_id", "image_token_index", "audio_token_id", "audio_token_index")


def find_takes(
    name: str, model_type: str, architecture: str | None, config: Json, folder: str | None, given: Rows
) -> Takes:
    """`folder` holds its processor's settings. `given` are the arrays of --inputs, which then stand in for it."""
    kind, settings = model_class(model_type, architecture), settings_of(model_type, config)
    if hasattr(kind, "from_config"):
        kind = kind._model_mapping[type(settings)]
    taken = dict(inspect.signature(kind.forward).parameters)
    given = {key: row for key, row in given.items() if key in taken and key != "labels"}
    processors = {} if given else _processors(settings, folder)
    frames = getattr(settings, "num_frames", None)
    made = _process(processors, frames, 1, 0)
    rows = given or {key: (str(a.dtype), list(a.shape[1:])) for key, a in made.items() if key in taken}
    if not given and any(getattr(settings, key, None) is not None for key in _PLACEHOLDERS):
        raise InputError(
            f"cannot make the input 'input_ids' of {name}, which must mark the places of its images or sound. "
            f"{GIVE_IT} Or add --phase for its language model alone."
        )
    text = getattr(settings, "text_config", None) or getattr(settings, "decoder", None) or settings
    limits = {key: value for key in _LIMITS if isinstance(value := getattr(text, key, None), int)}
    tokens = [key for key in ("input_ids", DECODER_IDS) if key in taken and "vocab_size" in limits]
    if "input_ids" in tokens:
        tokens += ["attention_mask", *["token_type_ids"] * (limits.get("type_vocab_size", 0) > 1)]
        rows = {key: row for key, row in rows.items() if key not in _TOKENS}
    inputs = [key for key in taken if key in rows or key in tokens or key in given]
    # Without a processor, the config still tells the size of an image.
    inputs += [PIXELS] * (PIXELS in taken and PIXELS not in inputs and not (given or frames))
    main = kind.main_input_name
    needed = [main] * (isinstance(main, str) and main in taken and not rows.keys() - set(_TOKENS))
    needed += [k for k, p in taken.items() if p.default is p.empty and p.kind is p.POSITIONAL_OR_KEYWORD][1:]
    if missing := [repr(key) for key in dict.fromkeys(needed) if key not in inputs]:
        raise InputError(
            f"cannot make the input {', '.join(missing)} of {name}: no processor for images or sound gives it. "
            f"{GIVE_IT}"
        )
    rows.pop(DECODER_IDS, None)
    return Takes(inputs=inputs, rows=rows, processors=processors, frames=frames, limits=limits)


def write_processed(takes: Takes, batch: int, seed: int, target: str) -> None:
    made = _process(takes["processors"], takes["frames"], batch, seed)
    save_arrays(target, {name: made[name] for name in takes["rows"]})


def _processors(settings: Any, folder: str | None) -> dict[str, Json]:
    """By class, its settings. A model for sound that comes without one gets its architecture's default."""
    found = []
    if folder and any((Path(folder) / file).exists() for file in PROCESSOR_FILES):
        for auto in (transformers.AutoFeatureExtractor, transformers.AutoImageProcessor):
            with contextlib.suppress(ValueError, OSError):  # it is of the other kind
                found.append(auto.from_pretrained(folder, trust_remote_code=False))
        if not found:
            raise InputError(
                f"transformers cannot load the processor in {folder}, which makes its input. {GIVE_IT}"
            )
    elif type(settings) in transformers.FEATURE_EXTRACTOR_MAPPING:
        found.append(transformers.FEATURE_EXTRACTOR_MAPPING[type(settings)]())
    return {type(each).__name__: json.loads(each.to_json_string()) for each in found}


def _process(processors: dict[str, Json], frames: int | None, batch: int, seed: int) -> Arrays:
    rng = np.random.default_rng(seed)
    made: Json = {}
    for kind, settings in processors.items():
        processor = getattr(transformers, kind).from_dict(dict(settings))
        if rate := getattr(processor, "sampling_rate", None):
            made |= processor(
                [_sound(rng, rate) for _ in range(batch)], sampling_rate=rate, return_tensors="pt"
            )
        else:
            samples = [[_photo(rng) for _ in range(frames)] if frames else _photo(rng) for _ in range(batch)]
            made |= processor(samples, return_tensors="pt")
    return {name: value.numpy() for name, value in made.items() if hasattr(value, "numpy")}


def _photo(rng: np.random.Generator) -> np.ndarray:
    """Patches of colour. Resizing would turn mere noise into the same grey for every row."""
    height, width, colours = _PHOTO
    patches = rng.integers(0, 224, (height // 40, width // 40, colours)).repeat(40, 0).repeat(40, 1)
    return (patches + rng.integers(0, 32, _PHOTO)).astype(np.uint8)


def _sound(rng: np.random.Generator, rate: int) -> np.ndarray:
    """A tone that changes ten times a second, over noise."""
    pitch = rng.uniform(100, 2000, _SOUND_S * 10).repeat(rate // 10)
    return (0.3 * np.sin(2 * np.pi * pitch.cumsum() / rate) + rng.normal(0, 0.02, len(pitch))).astype(
        np.float32
    )
