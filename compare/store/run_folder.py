"""Starts or resumes a run on disk, and appends its records."""

import json
import os
import re
from collections import deque
from dataclasses import asdict
from datetime import datetime
from pathlib import Path
from typing import Self

from filelock import FileLock, Timeout

from compare.errors import InputError, naming_file
from compare.files.whole import write_whole
from compare.records import Json, RunInfo
from compare.store.record_sink import CaseWriter, RecordSink
from compare.store.run_reader import (
    FORMAT_VERSION,
    INFO_FILE,
    RECORDS_FILE,
    is_run_folder,
    read_info,
    read_records,
    read_run,
)

__all__ = [
    "INFO_FILE",
    "RECORDS_FILE",
    "CaseWriter",
    "RunFolder",
    "is_run_folder",
    "new_default_folder",
    "read_info",
    "read_run",
]

DEFAULT_PARENT = Path("compare-runs")
_OUTPUT_FILES = (
    INFO_FILE, RECORDS_FILE, "summary.csv", "diff.csv", "kernels.csv", "kernel_diff.csv", "report.html",
    "summary.md", "kernel_diff_expanded.csv", "search.csv", "topk.md", "topk_plain.csv", "rule.json",
    "prediction.csv", "metrics.csv", "choices.csv", "accuracy.csv", "ship", "repro", "search",
)  # fmt: skip


class RunFolder(RecordSink):
    """The one writer of a run folder. Use it as a context manager: it holds the folder's lock."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self.path = path
        self._lock = FileLock(path / ".lock", timeout=0)
        try:
            self.logs.mkdir(parents=True, exist_ok=True)
            self._lock.acquire()
        except Timeout:
            raise InputError(f"another run is writing to {path}. Choose another --out.") from None
        except OSError as error:
            raise InputError(f"cannot write to {path}: {error.strerror}. Choose another --out.") from error

    @property
    def logs(self) -> Path:
        return self.path / "logs"

    @classmethod
    def create(cls, path: Path | None, info: RunInfo, name: str) -> Self:
        """Start a run in `path`, or in a new folder under compare-runs/ named after `name`."""
        path = path or new_default_folder(name)
        _refuse_occupied(path)
        folder = cls(path)
        _refuse_occupied(path)  # another run may have started and ended before we had the lock
        write_whole(
            path / INFO_FILE, [json.dumps({"format": FORMAT_VERSION, **asdict(info)}, indent=2), "\n"]
        )
        (path / RECORDS_FILE).touch()
        return folder

    @classmethod
    def resume(cls, path: Path, info: RunInfo) -> Self:
        """Go on with the run in `path`, which must have been started with the same settings."""
        earlier = read_info(path)
        if (path / (RECORDS_FILE + ".gz")).exists():
            raise InputError(f"cannot resume {path} while its records are compressed. Run gunzip on them.")
        if differences := differences_between(earlier, info):
            raise InputError(
                f"cannot resume {path} with other settings: {differences}. "
                "Repeat its command, or choose another --out."
            )
        folder = cls(path)
        _drop_torn_line(path / RECORDS_FILE)
        for record in read_records(path):
            folder._attempts[record["case"]] = record["attempt"]
            if record["type"] == "commit":
                folder.committed.add(record["case"])
        return folder

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._lock.release()

    def adopt(self, records: list[Json]) -> None:
        """Write an attempt that was recorded elsewhere, up to its commit."""
        attempt = self.next_attempt(records[-1]["case"])
        self.append([record | {"attempt": attempt} for record in records], durable=True)
        self.committed.add(records[-1]["case"])

    def append(self, records: list[Json], durable: bool = False) -> None:
        path = self.path / RECORDS_FILE
        with naming_file(path), path.open("a", encoding="utf-8") as file:
            file.write("".join(json.dumps(record, separators=(",", ":")) + "\n" for record in records))
            if durable:
                file.flush()
                os.fsync(file.fileno())


def differences_between(earlier: RunInfo, later: RunInfo) -> str:
    """What keeps their cases from belonging to one run. Empty if nothing does."""
    then, now = {**earlier.settings, **earlier.versions}, {**later.settings, **later.versions}
    return "; ".join(
        "its cases had other sizes or precisions"
        if key == "cases_hash"
        else f"{key} was {then[key]}, now {now[key]}"
        for key in sorted(then.keys() & now.keys())
        if then[key] != now[key]
    )


def _drop_torn_line(file: Path) -> None:
    file.touch()
    with file.open("r+b") as stream:
        last = next(iter(deque(stream, maxlen=1)), b"\n")
        if last.endswith(b"\n"):
            return
        try:
            json.loads(last)
            stream.write(b"\n")  # only the newline was lost
        except ValueError:
            stream.truncate(stream.tell() - len(last))


def _refuse_occupied(path: Path) -> None:
    if is_run_folder(path):
        raise InputError(
            f"{path} holds another run. Choose another --out, or add --resume to finish that run."
        )
    for name in _OUTPUT_FILES:
        if os.path.lexists(path / name):
            raise InputError(
                f"{path} already holds a {name}, which would be overwritten. Choose another --out."
            )


def new_default_folder(name: str) -> Path:
    plain_name = re.sub(r"[^A-Za-z0-9._-]+", "-", name).strip("-")[:60]
    stem = f"{datetime.now():%Y%m%d-%H%M%S}-{plain_name}"
    path, number = DEFAULT_PARENT / stem, 1
    while True:
        try:
            DEFAULT_PARENT.mkdir(exist_ok=True)
            if not path.exists():
                path.mkdir()
                return path
        except FileExistsError:
            if not DEFAULT_PARENT.is_dir():
                raise InputError(f"{DEFAULT_PARENT} is a file. Choose a folder with --out.") from None
        except OSError as error:
            raise InputError(
                f"cannot write to {DEFAULT_PARENT}: {error.strerror}. Choose a folder with --out."
            ) from error
        number += 1
        path = DEFAULT_PARENT / f"{stem}-{number}"
