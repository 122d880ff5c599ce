"""Files that are expensive to make, built once and shared by all runs. Workers use this too."""

import contextlib
import errno
import fcntl
import functools
import hashlib
import json
import os
import shutil
import threading
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from compare.errors import InputError, naming_file
from compare.records import Json

FORMAT_VERSION = 1
MANIFEST = "manifest.json"
_QUICK_TO_HASH_BYTES = 16 << 20
_NO_ROOM_BYTES = 1 << 20
LIMIT_VARIABLE = "COMPARE_CACHE_GB"
DEFAULT_LIMIT_GB = 30
PINS = "downloads"  # this kind is never evicted: it holds choices, which cannot be built again
_WORTH_SHRINKING_BYTES = 1 << 20  # a sweep adds thousands of smaller entries, and shrinking looks at each
_HASH_DIGITS = 20

_used_here: set[Path] = set()  # a process's own locks do not stop it
_using_or_evicting = threading.Lock()


@dataclass(frozen=True)
class Entry:
    """A finished cache folder. Its files must not be changed."""

    folder: Path
    hashes: dict[str, str]  # file name -> SHA-256

    def __truediv__(self, name: str) -> Path:
        return self.folder / name


@dataclass(frozen=True, order=True)
class Stored:
    last_used: float
    folder: Path
    size_bytes: int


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
    return hashlib.sha256(json.dumps(key, sort_keys=True).encode()).hexdigest()[:_HASH_DIGITS]


def file_hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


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
    """The entry for `key`, if it was finished and is undamaged. Nothing evicts it while this process lives."""
    folder = cache_root() / kind / key_hash(key)
    with _using_or_evicting, contextlib.suppress(OSError):  # the cache may be read-only, or not there yet
        _used_here.add(folder)
        _lock_use(folder, fcntl.LOCK_SH)
        os.utime(folder)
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
    folder, limit = writable_cache_folder(kind) / key_hash(key), limit_bytes()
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
    if _size_bytes(folder) >= min(_WORTH_SHRINKING_BYTES, limit):
        shrink(limit)
    return Entry(folder, hashes)


def limit_bytes() -> float:
    text = os.environ.get(LIMIT_VARIABLE) or str(DEFAULT_LIMIT_GB)
    with contextlib.suppress(ValueError):
        if (gigabytes := float(text.upper().strip().removesuffix("GB"))) >= 0:
            return gigabytes * 1e9
    raise InputError(f"{LIMIT_VARIABLE} is {text!r}. Set it to a number of gigabytes, such as 50, or to inf.")


def stored() -> list[Stored]:
    """What could be evicted, the least recently used first. Anything else in the cache's folder is left alone."""
    found, entries = [], "*/" + "[0-9a-f]" * _HASH_DIGITS
    finished = (manifest.parent for manifest in cache_root().glob(f"{entries}/{MANIFEST}"))
    for folder in (*finished, *cache_root().glob(f"{entries}.partial")):
        with contextlib.suppress(OSError):  # another run has just moved it
            if folder.parent.name != PINS:
                found.append(Stored(folder.stat().st_mtime, folder, _size_bytes(folder)))
    return sorted(found)


def shrink(limit: float) -> list[Stored]:
    """Evict what killed builds left, and entries until the rest fit in `limit` bytes. Returns what went."""
    entries, evicted = stored(), []
    excess = sum(entry.size_bytes for entry in entries) - limit
    for entry in sorted(entries, key=lambda entry: not entry.folder.suffix):
        if (excess > 0 or entry.folder.suffix) and _evict(entry.folder):
            excess -= entry.size_bytes
            evicted.append(entry)
    return evicted


def _evict(folder: Path) -> bool:
    entry, partial = folder.with_suffix(""), folder.with_suffix(".partial")
    with _using_or_evicting, contextlib.suppress(OSError):  # in use, or not ours to remove
        if entry not in _used_here:
            _lock_use(entry, fcntl.LOCK_EX | fcntl.LOCK_NB)
            try:
                with entry.with_suffix(".lock").open("w") as building:  # all that an older compare holds
                    fcntl.flock(building, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    shutil.rmtree(folder.rename(partial))  # a kill midway leaves nothing that looks whole
                    Path(building.name).unlink()
            finally:
                _lock_use(entry, fcntl.LOCK_UN)
            return True
    return False


def _lock_use(folder: Path, how: int) -> None:
    """Each entry is one byte of one file, as a run may use more entries than it can keep files open."""
    fcntl.lockf(_use_locks(folder.parents[1].resolve()), how, 1, int(key_hash(folder.parts[-2:])[:15], 16))


@functools.cache
def _use_locks(root: Path) -> int:
    """Never closed, which would drop all of this process's locks on it."""
    return os.open(root / "in-use.lock", os.O_RDWR | os.O_CREAT, 0o666)


def _size_bytes(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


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
