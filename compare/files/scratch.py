"""Temporary folders that a later run clears if their owner is killed."""

import contextlib
import fcntl
import functools
import os
import shutil
import tempfile
import weakref
from pathlib import Path
from typing import IO

_PREFIX = "compare-"
_OWNER = "compare-owner.lock"


class ScratchFolder:
    """Its owner holds a lock in it. Unlike a process id, that also tells across containers that share a /tmp."""

    def __init__(self, parent: Path | None = None) -> None:
        _clear_once(parent := parent or Path(tempfile.gettempdir()))
        folder = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=parent))
        self.path = folder / "files"
        self.path.mkdir()
        lock = (folder / "unnamed").open("w")
        fcntl.flock(lock, fcntl.LOCK_EX)
        Path(lock.name).rename(folder / _OWNER)  # only now, so that nobody finds it free
        self._remove = weakref.finalize(self, _remove, folder, lock)

    def close(self) -> None:
        self._remove()

    def leave(self) -> None:
        """It outlives this process, until the next run."""
        self._remove.detach()

    def __enter__(self) -> Path:
        return self.path

    def __exit__(self, *_: object) -> None:
        self.close()


def clear_abandoned(parent: Path) -> int:
    """Remove this user's scratch folders whose owners are dead, and count them."""
    cleared = 0
    for folder in parent.glob(f"{_PREFIX}*"):
        with contextlib.suppress(OSError):  # not one of ours, or in use
            if not folder.is_symlink() and folder.stat().st_uid == os.getuid():
                with (folder / _OWNER).open("r+") as lock:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    _remove(folder, lock)
                cleared += 1
    return cleared


_clear_once = functools.cache(clear_abandoned)


def _remove(folder: Path, lock: IO[str]) -> None:
    shutil.rmtree(folder / "files", ignore_errors=True)  # first, so that a kill midway leaves the mark
    lock.close()
    shutil.rmtree(folder, ignore_errors=True)
