"""Replaces a file in one step, so that a reader, a kill or a full disk never meets half of it."""

import contextlib
import os
import stat
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO


@contextlib.contextmanager
def replacing(path: Path, through_link: bool = False) -> Iterator[BinaryIO]:
    """What is written becomes `path` on leaving, with the old file's mode and group. A pipe or a device is
    written into. A link is itself replaced, unless `through_link`, which is for a path that the user named.
    """
    old = path.stat() if path.exists() and (through_link or not path.is_symlink()) else None
    if old and not stat.S_ISREG(old.st_mode):
        with path.open("wb") as file:
            yield file
        return
    path = path.resolve() if through_link else path
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("xb") as file:
            if old:
                with contextlib.suppress(OSError):  # not a group of ours, or a drive without either
                    partial.chmod(stat.S_IMODE(old.st_mode))
                    os.chown(partial, -1, old.st_gid)
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        if error.errno and error.filename in (None, str(partial)):
            error.filename = str(path)
        raise
    finally:
        partial.unlink(missing_ok=True)


def write_whole(path: Path, pieces: Iterable[str], through_link: bool = False) -> None:
    with replacing(path, through_link) as file:
        file.writelines(piece.encode(errors="replace") for piece in pieces)
