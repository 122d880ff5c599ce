"""Reads the file of `--inputs`."""

import re
import zipfile
from pathlib import Path

import numpy as np

from compare.errors import InputError, unknown
from compare.files.limits import require_memory
from compare.model.files import require_content
from compare.model.signature import Signature
from compare.worker.model_runner import Arrays

_SAVE = "Write it with numpy.savez(FILE, INPUT=array, ...)."
_COPIES = 2  # as stored, and in the model's types


def read_inputs(path: Path, signature: Signature) -> Arrays:
    """The arrays in the model's order and types."""
    stored, names = read_arrays(path), signature.names
    if len(stored) == len(names) and all(
        re.fullmatch(r"arr_\d+", key) and key not in names for key in stored
    ):
        stored = dict(zip(names, stored.values(), strict=True))  # saved without names
    missing = [name for name in names if name not in stored]
    if missing:
        for key in stored.keys() - set(names):
            raise InputError(f"{path}: {unknown('input', key, missing)}")
        raise InputError(
            f"{path} lacks the input {', '.join(map(repr, missing))} of {signature.model}. {_SAVE}"
        )
    return {p.name: convert(stored[p.name], p.dtype, f"{path}: {p.name!r}") for p in signature.parameters}


def convert(array: np.ndarray, dtype: str, source: str) -> np.ndarray:
    """Floats may be rounded to another width. No other value may change."""
    if array.dtype.kind in "biuf":
        with np.errstate(all="ignore"):
            converted = array.astype(dtype)
        if converted.dtype.kind == "f":
            if np.array_equal(np.isfinite(converted), np.isfinite(array)):
                return converted
        elif np.array_equal(converted, array):
            return converted
    raise InputError(
        f"{source} holds {array.dtype} values that do not fit the model's {dtype}. Convert them."
    )


def read_arrays(path: Path) -> Arrays:
    head = require_content(path, "an .npz of inputs")
    if not head.startswith((b"PK", np.lib.format.MAGIC_PREFIX)):
        raise InputError(f"{path} is not an .npz file. {_SAVE}")
    try:
        require_memory(path, _COPIES * _unpacked_bytes(path, head), "Give a smaller batch.")
        loaded = np.load(path, allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return {"arr_0": loaded}
        with loaded:
            members = {name: loaded[name] for name in loaded.files if not name.startswith("__MACOSX/")}
    except InputError:
        raise
    except Exception as error:  # zipfile and numpy's header parser have a dozen kinds for damage
        cause = "holds Python objects, not arrays" if "pickle" in str(error) else f"is damaged ({error})"
        raise InputError(f"{path} {cause}. {_SAVE}") from error
    arrays = {name: member for name, member in members.items() if isinstance(member, np.ndarray)}
    if not arrays:
        raise InputError(f"{path} holds no arrays. {_SAVE}")
    return arrays


def _unpacked_bytes(path: Path, head: bytes) -> int:
    if not head.startswith(b"PK"):
        return path.stat().st_size
    with zipfile.ZipFile(path) as archive:
        return sum(member.file_size for member in archive.infolist())
