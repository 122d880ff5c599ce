"""A run on disk: run.json and results.jsonl, from which every table and plot can be rebuilt."""

import gzip
import json
import os
import re
import zlib
from collections.abc import Iterator
from dataclasses import asdict, fields
from datetime import datetime
from pathlib import Path
from typing import Any, Self, TypeVar

from filelock import FileLock, Timeout

from compare.errors import InputError
from compare.store.records import Case, CaseResult, Json, Kernel, Measurement, Profile, Round, Run, RunInfo

FORMAT_VERSION = 1
INFO_FILE = "run.json"
RECORDS_FILE = "results.jsonl"
DEFAULT_PARENT = Path("compare-runs")
_OUTPUT_FILES = (
    INFO_FILE, RECORDS_FILE, "summary.csv", "diff.csv", "kernels.csv", "kernel_diff.csv", "report.html",
    "summary.md", "kernel_diff_expanded.csv", "search.csv", "topk.md", "topk_plain.csv", "rule.json",
    "prediction.csv",
)  # fmt: skip

Record = TypeVar("Record", Case, CaseResult, Kernel, Measurement, Round, RunInfo)


class RunFolder:
    """The one writer of a run folder. Use it as a context manager: it holds the folder's lock."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.committed: set[str] = set()
        self._attempts: dict[str, int] = {}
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
        partial = path / (INFO_FILE + ".partial")
        partial.write_text(json.dumps({"format": FORMAT_VERSION, **asdict(info)}, indent=2) + "\n", "utf-8")
        partial.replace(path / INFO_FILE)
        (path / RECORDS_FILE).touch()
        return folder

    @classmethod
    def resume(cls, path: Path, info: RunInfo) -> Self:
        """Go on with the run in `path`, which must have been started with the same settings."""
        earlier = read_info(path)
        if (path / (RECORDS_FILE + ".gz")).exists():
            raise InputError(f"cannot resume {path} while its records are compressed. Run gunzip on them.")
        then, now = {**earlier.settings, **earlier.versions}, {**info.settings, **info.versions}
        if changed := [key for key in sorted(then.keys() & now.keys()) if then[key] != now[key]]:
            differences = "; ".join(
                "its cases had other sizes or precisions"
                if key == "cases_hash"
                else f"{key} was {then[key]}, now {now[key]}"
                for key in changed
            )
            raise InputError(
                f"cannot resume {path} with other settings: {differences}. "
                "Repeat its command, or choose another --out."
            )
        folder = cls(path)
        _drop_torn_line(path / RECORDS_FILE)
        for record in _records(path):
            folder._attempts[record["case"]] = record["attempt"]
            if record["type"] == "commit":
                folder.committed.add(record["case"])
        return folder

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._lock.release()

    def begin(self, result: CaseResult) -> "CaseWriter":
        """Start a new attempt at a case. It counts once it is committed."""
        attempt = self._attempts[result.case.name] = self._attempts.get(result.case.name, 0) + 1
        return CaseWriter(self, result, attempt)

    def save(self, result: CaseResult) -> None:
        """Write a case that is already complete."""
        writer = self.begin(result)
        for measurement in result.measurements:
            items: list[Round | Profile] = [*measurement.rounds, *measurement.profiles]
            for item in items:
                writer.add(measurement.backend, item)
        writer.commit()

    def append(self, records: list[Json], durable: bool = False) -> None:
        with (self.path / RECORDS_FILE).open("a", encoding="utf-8") as file:
            file.write("".join(json.dumps(record, separators=(",", ":")) + "\n" for record in records))
            if durable:
                file.flush()
                os.fsync(file.fileno())


class CaseWriter:
    """Appends one attempt's records as they are taken."""

    def __init__(self, folder: RunFolder, result: CaseResult, attempt: int) -> None:
        self._folder = folder
        self._result = result
        self._attempt = attempt

    def add(self, backend: str, item: Round | Profile) -> None:
        body: Json = {"backend": backend, "process": item.process, "round": item.index}
        if isinstance(item, Round):
            self._folder.append([self._record("round", body | {"samples_ms": item.samples_ms})])
        else:
            kernels = [vars(kernel) for kernel in item.kernels]
            self._folder.append([self._record("profile", body | {"kernels": kernels})])

    def commit(self) -> None:
        result = self._result
        backends = [self._record("backend", _without(m, "rounds", "profiles")) for m in result.measurements]
        closing = _without(result, "case", "measurements") | {"problem": vars(result.case)}
        self._folder.append([*backends, self._record("commit", closing)], durable=True)
        self._folder.committed.add(result.case.name)

    def _record(self, kind: str, body: Json) -> Json:
        result = self._result
        where = {
            "case": result.case.name,
            "attempt": self._attempt,
            "host": result.host,
            "device": result.device,
        }
        return {"type": kind, **where, **body}


def is_run_folder(path: Path) -> bool:
    return os.path.isfile(path / INFO_FILE)  # noqa: PTH113 (Path.is_file raises on a forbidden folder)


def read_info(path: Path) -> RunInfo:
    file = path / INFO_FILE
    if not is_run_folder(path):
        raise InputError(
            f"{path} is not a run folder: it has no {INFO_FILE}. Give the --out of an earlier run."
        )
    try:
        stored = json.loads(file.read_bytes())
        if stored["format"] > FORMAT_VERSION:
            raise InputError(
                f"{path} was written by a newer compare (format {stored['format']}). Upgrade to read it."
            )
        return _build(RunInfo, stored)
    except OSError as error:
        raise InputError(f"cannot read {file}: {error.strerror}.") from error
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(
            f"{file} is damaged, or is not from compare. Restore it, or measure again."
        ) from error


def read_run(path: Path) -> Run:
    """The committed cases of a run, in the order in which they were committed."""
    info = read_info(path)
    attempts: dict[tuple[str, int], list[Json]] = {}
    results: dict[str, CaseResult] = {}
    try:
        for record in _records(path):
            key = record["case"], record["attempt"]
            if record["type"] == "commit":
                results[record["case"]] = _assemble(record, attempts.pop(key, []))
            else:
                attempts.setdefault(key, []).append(record)
    except (KeyError, TypeError) as error:
        raise InputError(
            f"{path / RECORDS_FILE} holds an incomplete record ({error}). Restore it, or measure again."
        ) from error
    return Run(info, list(results.values()))


def _assemble(closing: Json, records: list[Json]) -> CaseResult:
    measurements = {r["backend"]: _build(Measurement, r) for r in records if r["type"] == "backend"}
    for record in records:
        if record["type"] == "round":
            measurements[record["backend"]].rounds.append(_build(Round, record | {"index": record["round"]}))
        elif record["type"] == "profile":
            kernels = [_build(Kernel, kernel) for kernel in record["kernels"]]
            measurements[record["backend"]].profiles.append(
                Profile(record["process"], record["round"], kernels)
            )
    parts = {"case": _build(Case, closing["problem"]), "measurements": list(measurements.values())}
    return _build(CaseResult, closing | parts)


def _records(path: Path) -> Iterator[Json]:
    file, archived = path / RECORDS_FILE, path / (RECORDS_FILE + ".gz")
    is_archived = archived.exists() and not file.exists()
    try:
        with gzip.open(archived) if is_archived else file.open("rb") as lines:
            for number, line in enumerate(lines, 1):
                try:
                    record = json.loads(line) if line.strip() else None
                    if record is not None and not {"type", "case", "attempt"} <= set(record):
                        raise ValueError("not a record")
                except (ValueError, TypeError):
                    if not line.endswith(b"\n"):
                        return  # the last line, torn by a kill or a full disk
                    raise InputError(
                        f"{file}, line {number} is damaged. Restore the file, or measure again."
                    ) from None
                if record is not None:
                    yield record
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"{archived} is damaged. Restore the file, or measure again.") from error
    except OSError as error:
        raise InputError(f"cannot read {file}: {error.strerror}.") from error


def _drop_torn_line(file: Path) -> None:
    file.touch()
    with file.open("r+b") as stream:
        content = stream.read()
        whole = content.rfind(b"\n") + 1
        try:
            json.loads(content[whole:])
            stream.write(b"\n")  # only the newline was lost
        except ValueError:
            stream.truncate(whole)


def _build(kind: type[Record], stored: Json) -> Record:
    """Unknown keys are ignored, so that fields can be added without a new format version."""
    return kind(**{field.name: stored[field.name] for field in fields(kind) if field.name in stored})


def _without(record: Any, *names: str) -> Json:
    return {name: value for name, value in vars(record).items() if name not in names}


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
