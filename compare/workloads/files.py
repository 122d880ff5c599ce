"""What holds for any binary file that a user names: why it cannot be read, and its identity."""

from collections.abc import Sequence
from pathlib import Path

from compare import cache
from compare.errors import InputError
from compare.workloads.model import ModelFile

_HEAD_BYTES = 512
_QUICK_TO_HASH_BYTES = 16 << 20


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
        path.absolute(), cache.key_hash([_hash(file) for file in files]), sum(f.stat().st_size for f in files)
    )


def _hash(path: Path) -> str:
    """Gigabytes take seconds to hash, so the answer is kept for as long as the file is untouched."""
    found = path.stat()
    if found.st_size < _QUICK_TO_HASH_BYTES:
        return cache.file_hash(path)
    key = {
        "path": str(path.resolve()),
        "stat": [found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns],
    }
    entry = cache.cached("hashes", key, lambda folder: (folder / "sha256").write_text(cache.file_hash(path)))
    return (entry / "sha256").read_text()
