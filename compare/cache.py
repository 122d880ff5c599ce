"""Files that are expensive to make, built once and shared by all runs. Workers use this too."""

import errno
import fcntl
import hashlib
import json
import os
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from compare.errors import InputError, naming_file
from compare.records import Json

FORMAT_VERSION = 1
MANIFEST = "manifest.json"
_QUICK_TO_HASH_BYTES = 16 << 20
_NO_ROOM_BYTES = 1 << 20


@dataclass(frozen=True)
class Entry:
    """A finished cache folder. Its files must not be changed."""

    folder: Path
    hashes: dict[str, str]  # file name -> SHA-256

    def __truediv__(self, name: str) -> Path:
        return self.folder / name


def cache_root() -> Path:
    if chosen := os.environ.get("COMPARE_CACHE"):
        return Path(chosen).expanduser().absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "compare"


def writable_cache_folder(kind: str) -> Path:
    folder = cache_root() / kind
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise _unwritable(error) from error
    return folder


def key_hash(key: object) -> str:
    return hashlib.sha256(json.dumps(key, sort_keys=True).encode()).hexdigest()[:20]


def file_hash(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()


def remembered_hash(path: Path) -> str:
    """Gigabytes take seconds to hash, so the answer is kept for as long as the file is untouched."""
    found = path.stat()
    if found.st_size < _QUICK_TO_HASH_BYTES:
        return file_hash(path)
    key = {
        "path": str(path.resolve()),
        "stat": [found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns],
    }
    entry = cached("hashes", key, lambda folder: (folder / "sha256").write_text(file_hash(path)))
    return (entry / "sha256").read_text()


def lookup(kind: str, key: Json) -> Entry | None:
    """The entry for `key`, if it was finished and is undamaged."""
    folder = cache_root() / kind / key_hash(key)
    try:
        manifest = json.loads((folder / MANIFEST).read_text(encoding="utf-8"))
        files = manifest["files"]
        intact = manifest["format"] == FORMAT_VERSION and all(
            _is_intact(folder / name, expected) for name, expected in files.items()
        )
        return Entry(folder, {name: file["sha256"] for name, file in files.items()}) if intact else None
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        return None


def cached(kind: str, key: Json, build: Callable[[Path], object]) -> Entry:
    """The entry for `key`. If there is none, `build` fills an empty folder, which then becomes the entry.

    A second run that wants the same entry waits for the first. The folder gets its name only when it is
    whole, so a run that is killed leaves nothing that another could use.
    """
    if entry := lookup(kind, key):
        return entry
    folder = writable_cache_folder(kind) / key_hash(key)
    try:
        lock = folder.with_suffix(".lock").open("w")
    except OSError as error:
        raise _unwritable(error) from error
    with lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if entry := lookup(kind, key):
            return entry
        partial = folder.with_suffix(".partial")
        for leftover in (partial, folder):
            shutil.rmtree(leftover, ignore_errors=True)
        partial.mkdir()
        try:
            with naming_file(folder):
                build(partial)
                hashes = _write_manifest(partial, key)
            partial.rename(folder)
        except Exception as error:
            # Libraries report a full disk in words of their own.
            if shutil.disk_usage(folder.parent).free < _NO_ROOM_BYTES:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(cache_root())) from error
            raise
        finally:
            shutil.rmtree(partial, ignore_errors=True)
    return Entry(folder, hashes)


def _write_manifest(folder: Path, key: Json) -> dict[str, str]:
    files: dict[str, Json] = {
        str(path.relative_to(folder)): {
            "size": path.stat().st_size,
            "modified_ns": path.stat().st_mtime_ns,
            "sha256": file_hash(path),
        }
        for path in sorted(folder.rglob("*"))
        if path.is_file()
    }
    manifest = {"format": FORMAT_VERSION, "key": key, "files": files}
    (folder / MANIFEST).write_text(json.dumps(manifest, indent=1), encoding="utf-8")
    return {name: file["sha256"] for name, file in files.items()}


def _is_intact(path: Path, expected: Json) -> bool:
    found = path.stat()
    if found.st_size != expected["size"]:
        return False
    # A cache restored by CI has new times, so a changed time means "look", not "damaged".
    return found.st_mtime_ns == expected["modified_ns"] or file_hash(path) == expected["sha256"]


def _unwritable(error: OSError) -> InputError:
    return InputError(
        f"cannot write the cache in {cache_root()}: {error.strerror}. Set COMPARE_CACHE to a writable folder."
    )
