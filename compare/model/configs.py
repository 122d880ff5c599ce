"""Finds and reads a model's config.json, on the hub or on this disk, without its weights."""

import json
import os
import re
from dataclasses import dataclass
from pathlib import Path

from compare.errors import InputError
from compare.files.text import read_text
from compare.model.files import require_content
from compare.model.weights import Weights, hub_weights
from compare.records import Json

CONFIG = "config.json"


@dataclass(frozen=True)
class FoundConfig:
    name: str  # the hub's, or that of its folder or file
    config: Json
    path: Path
    hub_weights: Weights | None = None  # None for a model on this disk
    revision: str | None = None  # as the user pinned it


def names_config(given: str) -> bool:
    return (given.startswith("hf:") and not names_hub_file(given)) or given.lower().endswith(".json")


def names_hub_file(given: str) -> bool:
    return bool(re.match(r"hf:.*\.onnx(@.*)?$", given, re.I))


def find_config(given: str) -> FoundConfig:
    """`hf:ID[@REVISION]`, `hf:FOLDER` or a JSON file."""
    source = given.removeprefix("hf:").removeprefix("https://huggingface.co/")
    if not source.strip():
        raise InputError("hf: needs a model after it, such as hf:distilbert/distilgpt2.")
    path = Path(os.path.expanduser(source)).absolute()  # noqa: PTH111 (Path's raises for an unknown user)
    if os.path.isfile(path / CONFIG):  # noqa: PTH113 (and for a forbidden folder)
        path /= CONFIG
    if path.suffix.lower() == ".json":
        config = read_config(path)
        return FoundConfig(path.parent.resolve().name if path.name == CONFIG else path.stem, config, path)
    if source.startswith((".", "/", "~")):
        raise InputError(f"{source} has no {CONFIG}. Name a folder that save_pretrained wrote.")
    name, revision = split_revision(source)
    weights = hub_weights(name, revision)
    from compare.model import hub  # the client is slow to import

    try:
        if weights.revision is None:
            raise hub.Unavailable(weights.problem)
        path = hub.fetch_config(name, weights.revision)
    except hub.Unavailable as error:
        raise InputError(
            f"cannot fetch {name}: {error}. Check the name and the network, or give hf:FOLDER or "
            "hf:OWNER/NAME/FILE.onnx."
        ) from error
    return FoundConfig(name, read_config(path), path, weights, revision)


def split_revision(source: str) -> tuple[str, str | None]:
    name, is_pinned, revision = source.strip("/").partition("@")
    if is_pinned and not revision:
        raise InputError(f"hf:{source} lacks its revision. Put a commit, tag or branch after the @.")
    return name, revision or None


def read_config(path: Path) -> Json:
    require_content(path, "a model's config")
    try:
        config = json.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}. Save or download the model again.") from error
    if not isinstance(config, dict):
        raise InputError(f"{path} is not a model's config. Save or download the model again.")
    return config
