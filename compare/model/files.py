"""What holds for any binary file that a user names: why it cannot be read, and its identity."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from compare import cache
from compare.errors import InputError

_HEAD_BYTES = 512


@dataclass(frozen=True)
class ModelFile:
    path: Path
    hash: str  # of its contents, external data included
    size_bytes: int


def require_content(path: Path, wanted: str) -> bytes:
    """The file's first bytes. Raises for the usual things that stand where a large file should be."""
    try:
        if path.is_dir():
            raise InputError(f"{path} is a folder, not {wanted}. Name a file inside it.")
        if path.exists() and not path.is_file():
            raise InputError(f"{path} is a pipe or a device. Save {wanted} to a file first.")
        with path.open("rb") as file:
            head = file.read(_HEAD_BYTES)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}. Give the path of {wanted}.") from error
    text = head.removeprefix(b"\xef\xbb\xbf").lstrip().lower()
    if not head:
        raise InputError(f"{path} is empty. Save or download it again.")
    if text.startswith(b"version https://git-lfs"):
        raise InputError(
            f"{path} is a Git LFS pointer, not {wanted}. Fetch the real file with `git lfs pull`."
        )
    if text.startswith((b"<!doctype html", b"<html")):
        raise InputError(
            f"{path} is a web page, not {wanted}. Download it again, from the link to the raw file."
        )
    if head.startswith(b"\x1f\x8b\x08"):
        raise InputError(f"{path} is compressed with gzip. Unpack it first.")
    return head


def identify(path: Path, companions: Sequence[Path] = ()) -> ModelFile:
    files = [path, *companions]
    # Not resolved: external data lies beside a link, as in the hub's cache, and not beside its target.
    return ModelFile(
        path.absolute(),
        cache.key_hash([cache.remembered_hash(file) for file in files]),
        sum(f.stat().st_size for f in files),
    )
