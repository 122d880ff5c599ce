"""Pretrained weights from the Hugging Face hub. Only `download` takes long; it runs in a helper process."""

import json
import os
import socket
import urllib.parse
import urllib.request
from pathlib import Path

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"  # read on import

import huggingface_hub
from huggingface_hub import constants

from compare.errors import InputError
from compare.records import Json

CONFIG = "config.json"
_PROBE_TIMEOUT_S = 10
_WEIGHTS = "model.safetensors"  # never pytorch_model.bin, a pickle
_WEIGHT_INDEX = _WEIGHTS + ".index.json"
_REFUSED = (401, 403, 404)


class Unavailable(Exception):
    """The hub cannot give the model. The message is the cause, in a few words."""


def find_revision(repository: str) -> str:
    """Of the copy on this disk, without asking the hub; or else of the hub's main branch."""
    if folder := _local_copy(repository):
        return folder.name
    # One short try first: without a network, the client's own retries take half a minute.
    _require_connection()
    try:
        url = huggingface_hub.hf_hub_url(repository, CONFIG)
        return huggingface_hub.get_hf_file_metadata(url, timeout=_PROBE_TIMEOUT_S).commit_hash or "main"
    except Exception as error:  # the client raises from several HTTP libraries, by version
        raise Unavailable(_cause(error)) from error


def fetch_config(repository: str, revision: str) -> Path:
    if folder := _local_copy(repository, revision):
        return folder / CONFIG
    try:
        return Path(huggingface_hub.hf_hub_download(repository, CONFIG, revision=revision))
    except Exception as error:
        raise Unavailable(_cause(error)) from error


def download(repository: str, revision: str) -> str:
    """The folder that holds the model."""
    if folder := _local_copy(repository, revision):
        return str(folder)
    try:
        patterns = [CONFIG, "model*.safetensors", _WEIGHT_INDEX]
        folder = Path(
            huggingface_hub.snapshot_download(repository, revision=revision, allow_patterns=patterns)
        )
    except Exception as error:
        raise InputError(
            f"cannot download {repository}: {_cause(error)}. Try again, or add --random-weights."
        ) from error
    weight_files(folder, repository)
    return str(folder)


def model_files(folder: Path) -> list[Path]:
    index = folder / _WEIGHT_INDEX
    return [folder / CONFIG, *weight_files(folder, str(folder)), *[index] * index.exists()]


def weight_files(folder: Path, shown: str) -> list[Path]:
    names = [_WEIGHTS]
    if not (folder / _WEIGHTS).exists():
        try:
            index: Json = json.loads((folder / _WEIGHT_INDEX).read_bytes())
            names = sorted(set(index["weight_map"].values()))
        except (OSError, ValueError, KeyError):
            pass
    if missing := [name for name in names if not (folder / name).exists()]:
        raise InputError(
            f"{shown} has no {missing[0]}, and compare loads no pickled weights. Add --random-weights, "
            "or export the model yourself."
        )
    return [folder / name for name in names]


def _local_copy(repository: str, revision: str | None = None) -> Path | None:
    if not (Path(constants.HF_HUB_CACHE) / "--".join(["models", *repository.split("/")])).is_dir():
        return None  # known without loading the client
    config = huggingface_hub.try_to_load_from_cache(repository, CONFIG, revision=revision)
    try:
        return (
            Path(config).parent if isinstance(config, str) and weight_files(Path(config).parent, "") else None
        )
    except InputError:
        return None


def _require_connection() -> None:
    if constants.HF_HUB_OFFLINE:
        raise Unavailable("HF_HUB_OFFLINE is set")
    endpoint = urllib.parse.urlsplit(constants.ENDPOINT)
    if not {endpoint.scheme, "all"} & urllib.request.getproxies().keys():
        try:
            port = endpoint.port or (80 if endpoint.scheme == "http" else 443)
            socket.create_connection((endpoint.hostname, port), _PROBE_TIMEOUT_S).close()
        except (OSError, ValueError) as error:
            raise Unavailable("the hub cannot be reached") from error


def _cause(error: BaseException) -> str:
    status = getattr(getattr(error, "response", None), "status_code", None)
    if status in _REFUSED:
        return f"the hub answers {status}: it does not exist, has no {CONFIG}, or needs HF_TOKEN"
    if isinstance(error, OSError) and error.strerror:
        return error.strerror
    if type(error).__name__ == "HFValidationError":
        return "that is not the name of a model; write it as OWNER/NAME"
    if status is None and error.__cause__:
        return _cause(error.__cause__)
    return f"the hub answers {status}" if status else f"the hub cannot be reached ({type(error).__name__})"
