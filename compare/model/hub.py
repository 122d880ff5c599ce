"""Pretrained weights from the Hugging Face hub. Only `download` takes long; it runs in a helper process."""

import json
import os
import socket
import time
import urllib.parse
import urllib.request
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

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
_WAITS_S = (1, 2, 4, 8)  # between tries, unless the hub names a time
_LONGEST_WAIT_S = 60
# By name, as the client's HTTP library changes with its version. Each means that the hub had been reached.
_BROKEN_OFF = {"ReadError", "ReadTimeout", "RemoteProtocolError", "WriteError", "WriteTimeout"}

Answer = TypeVar("Answer")


class Unavailable(Exception):
    """There is no network, or the hub refuses the model. The message is the cause, in a few words."""


def find_revision(repository: str, wanted: str | None = None, file: str = CONFIG) -> str:
    """The commit of `wanted`, or of the main branch. The hub is not asked if there is a copy on this disk."""
    if folder := _local_copy(repository, wanted or None):
        return folder.name
    if file != CONFIG and isinstance(
        copy := huggingface_hub.try_to_load_from_cache(repository, file, revision=wanted or None), str
    ):
        return Path(copy).parents[file.count("/")].name
    # One short try first: without a network, the client's own retries take half a minute.
    _require_connection()

    def ask() -> str | None:
        url = huggingface_hub.hf_hub_url(repository, file, revision=wanted or None)
        return huggingface_hub.get_hf_file_metadata(url, timeout=_PROBE_TIMEOUT_S).commit_hash

    return _patiently(repository, ask) or wanted or "main"


def fetch_config(repository: str, revision: str) -> Path:
    if folder := _local_copy(repository, revision):
        return folder / CONFIG
    return fetch_file(repository, revision, CONFIG)


def fetch_file(repository: str, revision: str, file: str) -> Path:
    return Path(
        _patiently(repository, lambda: huggingface_hub.hf_hub_download(repository, file, revision=revision))
    )


def fetch_first(repository: str, revision: str, files: Sequence[str]) -> None:
    """The first of these that it has, if any."""
    for file in files:
        try:
            fetch_file(repository, revision, file)
            return
        except Unavailable as error:
            if getattr(_response(error.__cause__ or error), "status_code", None) not in _REFUSED:
                raise InputError(
                    f"cannot fetch the {file} of {repository}: {error}. Check the network."
                ) from error


def download(repository: str, revision: str) -> str:
    """The folder that holds the model."""
    if folder := _local_copy(repository, revision):
        return str(folder)
    patterns = [CONFIG, "model*.safetensors", _WEIGHT_INDEX]

    def fetch() -> str:
        return huggingface_hub.snapshot_download(repository, revision=revision, allow_patterns=patterns)

    try:
        snapshot = _patiently(repository, fetch)
    except Unavailable as error:
        raise InputError(
            f"cannot download {repository}: {error}. Try again, or add --random-weights."
        ) from error
    weight_files(Path(snapshot), repository)
    return snapshot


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
            "export the model yourself, or name an ONNX file in it, as in hf:OWNER/NAME/onnx/model.onnx."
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


def _patiently(repository: str, ask: Callable[[], Answer]) -> Answer:
    """A hub that stays busy is an error, never Unavailable: random weights would start a new series."""
    waits = iter(_WAITS_S)
    while True:
        try:
            return ask()
        except Exception as error:  # the client raises from several HTTP libraries, by version
            if (failure := _passing_failure(error)) is None:
                raise Unavailable(_cause(error)) from error
            if (wait_s := next(waits, None)) is None:
                raise InputError(
                    f"cannot fetch {repository} just now: {_cause(failure)}, after {len(_WAITS_S) + 1} tries. "
                    "Try again later, or add --random-weights, whose results are a series of their own."
                ) from error
            asked = getattr(_response(failure), "headers", {}).get("Retry-After", "")
            time.sleep(min(int(asked), _LONGEST_WAIT_S) if asked.isdecimal() else wait_s)


def _passing_failure(error: BaseException) -> BaseException | None:
    status = getattr(_response(error), "status_code", 0)
    if status in (408, 429) or status >= 500 or type(error).__name__ in _BROKEN_OFF:
        return error
    # A handshake that broke off is a failure to connect.
    return (
        _passing_failure(error.__cause__)
        if error.__cause__ and "Connect" not in type(error).__name__
        else None
    )


def _response(error: BaseException) -> Any:
    return getattr(error, "response", None)


def _cause(error: BaseException) -> str:
    status = getattr(_response(error), "status_code", None)
    if status in _REFUSED:
        return f"the hub answers {status}: it does not exist, lacks its {CONFIG} or the named file, or needs HF_TOKEN"
    if type(error).__name__ in _BROKEN_OFF:
        return "the hub's answer breaks off"
    if isinstance(error, OSError) and error.strerror:
        return error.strerror
    if type(error).__name__ == "HFValidationError":
        return "that is not the name of a model; write it as OWNER/NAME"
    if status is None and error.__cause__:
        return _cause(error.__cause__)
    return f"the hub answers {status}" if status else f"the hub cannot be reached ({type(error).__name__})"
