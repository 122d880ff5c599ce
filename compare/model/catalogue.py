"""The models that have a name: one TOML file each in models/, or wherever the user keeps it."""

import json
import tomllib
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypedDict

from compare.errors import InputError, unknown
from compare.files.shipped import data_folder
from compare.files.text import read_text
from compare.files.value_types import Count, Finite, Size, require_types
from compare.records import Json

FORMAT_VERSION = 1
PIXELS = "pixel_values"
DECODER_IDS = "decoder_input_ids"
PROCESSOR_FILES = ("preprocessor_config.json", "processor_config.json")
GIVE_IT = "Save every input by its name with numpy.savez, batch first, and add --inputs FILE.npz."
_INPUTS = ("input_ids", "attention_mask", "token_type_ids", DECODER_IDS, PIXELS)
_KEY_TYPES = {
    "format": int, "description": str, "model_type": str, "inputs": list, "outputs": list, "seq": int,
    "config": dict, "hub": str, "revision": str, "architecture": str,
}  # fmt: skip
# What compare itself reads in a transformers config.
_CONFIG_TYPES = {
    "vocab_size": Count | None, "type_vocab_size": Count | None, "num_channels": Size,
    "image_size": Count | list[Size] | None, "architectures": list[str] | None,
}  # fmt: skip
_DEFAULT_IMAGE_SIZE = 224
_POSITIONS_START_AT_TWO = ("roberta", "camembert", "mpnet", "longformer")

Rows = dict[str, tuple[str, list[int]]]  # by input, its type and the shape of one sample


class Takes(TypedDict):
    """What a model's signature and processor tell of its inputs."""

    inputs: list[str]
    rows: Rows  # of those that are not tokens
    processors: dict[str, Json]  # by class, its settings
    frames: int | None  # of a video
    limits: Json  # on tokens, with the defaults that its config leaves out


@dataclass(frozen=True)
class CatalogueEntry:
    name: str
    description: str
    model_type: str  # transformers' name for the architecture
    inputs: list[str]
    outputs: list[str]  # empty for all of them
    seq: int | None = None
    config: Json = field(default_factory=dict)  # the architecture, so that seeded weights need no download
    hub: str | None = None  # where its pretrained weights are
    architecture: str | None = None  # the class with its head; without one, the bare model
    revision: str | None = None  # of `hub`: a commit, tag or branch
    takes: Takes | None = None  # where the config alone does not tell

    @property
    def whole_config(self) -> Json:
        """As its config.json would be."""
        heads = {"architectures": [self.architecture]} if self.architecture else {}
        return self.config | {"model_type": self.model_type, **heads}

    @property
    def text_config(self) -> Json:
        return self.takes["limits"] if self.takes else text_part(self.config)

    @property
    def longest_seq(self) -> int | None:
        keys = ("max_position_embeddings", "n_positions", "max_target_positions")
        positions = next(filter(None, map(self.text_config.get, keys)), None)
        if not isinstance(positions, int) or positions < 1:
            return None
        return positions - 2 * any(family in self.model_type for family in _POSITIONS_START_AT_TWO)

    @property
    def image_size(self) -> tuple[int, int]:
        parts = (self.config.get(key) for key in ("vision_config", "encoder"))
        vision = next((part for part in parts if isinstance(part, dict)), self.config)
        size = vision.get("image_size") or _DEFAULT_IMAGE_SIZE
        return (size[0], size[-1]) if isinstance(size, list) else (size, size)


def text_part(config: Json) -> Json:
    """Of a model that also takes images or sound."""
    parts = ("text_config", "llm_config", "language_config", "decoder")
    return next((config[key] for key in parts if isinstance(config.get(key), dict)), config)


def catalogue_names() -> list[str]:
    return sorted(path.stem for path in data_folder("models").glob("*.toml"))


def load_entry(name: str) -> CatalogueEntry:
    if name not in catalogue_names():
        raise unknown("model", name, catalogue_names())
    return read_entry(data_folder("models") / f"{name}.toml")


def read_entry(path: Path) -> CatalogueEntry:
    try:
        fields = tomllib.loads(read_text(path))
        if isinstance(version := fields.get("format"), int) and version > FORMAT_VERSION:
            raise InputError(f"{path} is in a newer format than this compare reads. Upgrade compare.")
        _validate(fields)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not a valid catalogue entry: {str(error).rstrip('.')}.") from error
    fields.pop("format", None)
    return CatalogueEntry(**{"name": path.stem, "description": "", "outputs": [], **fields})


def check_config(config: Json) -> None:
    """Raises ValueError."""
    whole_numbers = {key: Finite for key, value in config.items() if isinstance(value, int)}
    require_types(config, whole_numbers | _CONFIG_TYPES)


def _validate(fields: Json) -> None:
    for key, value in fields.items():
        if key not in _KEY_TYPES:
            raise ValueError(unknown("key", key, _KEY_TYPES))
        if type(value) is not _KEY_TYPES[key]:
            raise ValueError(f"{key} must be of type {_KEY_TYPES[key].__name__}, not {value!r}")
    for name in fields.get("inputs", []):
        if name not in _INPUTS:
            raise ValueError(unknown("input", str(name), _INPUTS))
    for key in ("model_type", "inputs"):
        if not fields.get(key):
            raise ValueError(f"it lacks {key}")
    if "revision" in fields and not (fields["revision"] and fields.get("hub")):
        raise ValueError("revision must name a commit, tag or branch of the model that hub names")
    if fields["inputs"] != [PIXELS]:
        for key, size in (
            ("seq", fields.get("seq")),
            ("config.vocab_size", fields.get("config", {}).get("vocab_size")),
        ):
            if not isinstance(size, int) or size < 1:
                raise ValueError(f"a text model needs {key}, a whole number of 1 or more")
    require_types(fields, {"outputs": list[str], "seq": Size})
    check_config(fields.get("config", {}))
    try:
        json.dumps(fields)
    except TypeError:
        raise ValueError("it holds a date or a time, which no model takes") from None
