"""The user's files that a run needs on another machine."""

import os
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from compare.cache import key_hash, remembered_hash
from compare.files.scratch import ScratchFolder


@dataclass
class Bundle:
    """Files that must keep their places beside each other, such as a model and its external data."""

    path: Path  # the file or folder that is named
    files: Sequence[Path]

    @cached_property
    def root(self) -> Path:
        return Path(os.path.commonpath([self.path.parent, *(file.parent for file in self.files)]))

    @cached_property
    def hashes(self) -> dict[str, str]:
        """By each file's place below `root`."""
        return {str(file.relative_to(self.root)): key_hash([remembered_hash(file)]) for file in self.files}


class RunFiles:
    """Everything goes by the name that the user gave it. `Machine.moved` maps those names to where it arrives."""

    def __init__(self) -> None:
        self.bundles: dict[str, Bundle] = {}
        self.programs: dict[str, str] = {}  # they are not sent, and must be at the same path everywhere

    def add(self, name: str, path: Path, files: Sequence[Path] = ()) -> None:
        """`files` are those that `path` stands for, if not itself alone."""
        self.bundles[name] = Bundle(_plain(path), [_plain(file) for file in files or [path]])

    def add_snapshot(self, name: str, path: Path) -> None:
        """For a file that changes during the run."""
        self.add(name, Path(shutil.copy(path, self._snapshots.path)))

    def in_place(self) -> dict[str, str]:
        """`Machine.moved` for this machine."""
        return {name: str(bundle.path) for name, bundle in self.bundles.items()}

    @cached_property
    def _snapshots(self) -> ScratchFolder:
        return ScratchFolder()


def _plain(path: Path) -> Path:
    """Absolute and free of `..`. Its last part is not resolved: a hub's files are links to nameless blobs."""
    return path.parent.resolve() / path.name if path.name not in ("", "..") else path.resolve()
