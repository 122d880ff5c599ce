"""Reads a run folder's run.json and results.jsonl, from which every table and plot can be rebuilt."""

import io
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import TypeVar

from compare.errors import InputError
from compare.files.limits import RECORDS
from compare.files.text import open_bytes, read_text
from compare.records import Case, CaseResult, Json, Kernel, Measurement, Profile, Round, Run, RunInfo
from compare.store.run_checks import check_record, check_result

FORMAT_VERSION = 1
INFO_FILE = "run.json"
RECORDS_FILE = "results.jsonl"

Record = TypeVar("Record", Case, CaseResult, Kernel, Measurement, Round, RunInfo)


def is_run_folder(path: Path) -> bool:
    return os.path.isfile(path / INFO_FILE)  # noqa: PTH113 (Path.is_file raises on a forbidden folder)


def runs_of_night(path: Path) -> list[Path]:
    """The run folders directly inside it, less those that only measured a jump again."""
    runs = sorted(filter(is_run_folder, path.glob("*"))) if not is_run_folder(path) else []
    return [run for run in runs if "remeasures" not in read_info(run).tags]


def entries_that_never_began(night: Path) -> list[Path]:
    """Such an entry leaves only its log."""
    logs = sorted(night.glob("[0-9][0-9]*-*.log"))
    return [log for log in logs if not (is_run_folder(night / log.stem) or log.match("*-again-[0-9].log"))]


def read_info(path: Path) -> RunInfo:
    file = path / INFO_FILE
    if not is_run_folder(path):
        raise InputError(
            f"{path} is not a run folder: it has no {INFO_FILE}. Give the --out of an earlier run."
        )
    try:
        stored = json.loads(read_text(file))
        if stored["format"] > FORMAT_VERSION:
            raise InputError(
                f"{path} was written by a newer compare (format {stored['format']}). Upgrade to read it."
            )
        info = _build(RunInfo, stored)
        check_record(info)
        return info
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise InputError(
            f"{file} is damaged, or is not from compare. Restore it, or measure again."
        ) from error


def read_run(path: Path) -> Run:
    """The committed cases of a run, in the order of its plan, whichever device finished first."""
    info = read_info(path)
    attempts: dict[tuple[str, int], list[Json]] = {}
    results: dict[str, tuple[int, CaseResult]] = {}
    try:
        for record in read_records(path):
            key = record["case"], record["attempt"]
            if record["type"] == "commit":
                position = record.get("position", len(results))
                result = assemble(record, attempts.pop(key, []))
                check_result(result)
                results[record["case"]] = position, result
            else:
                attempts.setdefault(key, []).append(record)
        in_order = sorted(results.values(), key=lambda placed: placed[0])
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"{path / RECORDS_FILE} holds a damaged or incomplete record ({error}). Restore it, or measure again."
        ) from error
    return Run(info, [result for _, result in in_order])


def assemble(closing: Json, records: list[Json]) -> CaseResult:
    measurements = {r["backend"]: _build(Measurement, r) for r in records if r["type"] == "backend"}
    for record in records:
        if record["type"] == "round":
            measurements[record["backend"]].rounds.append(_build(Round, record | {"index": record["round"]}))
        elif record["type"] == "profile":
            kernels = [_build(Kernel, kernel) for kernel in record["kernels"]]
            measurements[record["backend"]].profiles.append(
                Profile(record["process"], record["round"], kernels)
            )
    set_aside = set(map(tuple, closing.get("set_aside", ())))
    for measurement in measurements.values():
        measurement.rounds = measurement.rounds_without(set_aside)
    parts = {"case": _build(Case, closing["problem"]), "measurements": list(measurements.values())}
    return _build(CaseResult, closing | parts)


def read_records(path: Path) -> Iterator[Json]:
    file, archived = path / RECORDS_FILE, path / (RECORDS_FILE + ".gz")
    file = archived if archived.exists() and not file.exists() else file
    # Not open_text: after a crash the file may end in any bytes, and those must not make it a binary file.
    with open_bytes(file, RECORDS) as stream:
        for number, line in enumerate(io.TextIOWrapper(stream, "utf-8-sig", "replace"), 1):
            if not line.strip():
                continue
            try:
                record = json.loads(line)
                if not (
                    isinstance(record["type"], str)
                    and isinstance(record["case"], str)
                    and record["attempt"] >= 0
                ):
                    raise ValueError("not a record")
            except (ValueError, TypeError, KeyError, RecursionError):
                if not line.endswith("\n"):
                    return  # the last line, torn by a kill or a full disk
                raise InputError(
                    f"{file}, line {number} is damaged. Restore the file, or measure again."
                ) from None
            yield record


def _build(kind: type[Record], stored: Json) -> Record:
    """Unknown keys are ignored, so that fields can be added without a new format version."""
    return kind(**{name: stored[name] for name in kind.__dataclass_fields__ if name in stored})
