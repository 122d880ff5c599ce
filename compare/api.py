"""Run `compare` from Python, and get its tables as pandas frames. See docs/python.md."""

import os
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from compare.analysis.gates import Exit
from compare.analysis.results import analyse
from compare.errors import InputError
from compare.outputs import view_of
from compare.render.tables import run_tables
from compare.store.run_folder import is_run_folder, new_default_folder, read_run

__all__ = ["InputError", "Results", "load", "run"]


@dataclass(frozen=True, eq=False)
class Results:
    """The tables of a run, with the columns of their CSV files. What was not measured is NaN."""

    folder: Path
    summary: pd.DataFrame
    diff: pd.DataFrame
    kernels: pd.DataFrame
    kernel_diff: pd.DataFrame
    exit_status: int | None = None  # of the command; None from `load`
    metrics: pd.DataFrame = field(default_factory=pd.DataFrame)


def run(*arguments: object, out: str | os.PathLike[str] | None = None) -> Results:
    """Run a command that makes a run folder: `run("bert", "--batch", 64, "--int8")`.

    Bad input raises InputError. A failed measurement or a tripped gate does not raise: see `exit_status`.
    """
    words = [str(argument) for argument in arguments]
    if not words or any(word.partition("=")[0] in ("--out", "--dry-run") for word in words):
        raise InputError('give a command without --out or --dry-run, such as run("bert", out="folder").')
    folder = Path(out) if out is not None else new_default_folder(Path(words[0]).stem)
    # In a process of its own, which may use signals and the main thread as it needs.
    command = [sys.executable, "-P", "-m", "compare", *words, f"--out={folder}"]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
    if done.returncode == Exit.BAD_INPUT or done.returncode not in list(Exit) or not is_run_folder(folder):
        if out is None and not any(folder.iterdir()):
            folder.rmdir()
        message = (done.stderr.strip().splitlines() or [f"exit status {done.returncode}"])[-1]
        raise (InputError if done.returncode == Exit.BAD_INPUT else RuntimeError)(
            message.removeprefix("compare: ")
        )
    return _results(folder, done.returncode)


def load(folder: str | os.PathLike[str]) -> Results:
    """The results in a run folder, from its raw records. Nothing is written."""
    return _results(Path(folder), None)


def _results(folder: Path, exit_status: int | None) -> Results:
    analysis = analyse(read_run(folder))
    tables = run_tables(analysis, view_of(analysis))
    frames = {}
    for name in ("summary", "diff", "kernels", "kernel_diff", "metrics"):
        columns, rows = tables[name]
        frame = pd.DataFrame([{key: cell for key, cell in row.items() if cell is not None} for row in rows])
        frames[name] = frame.reindex(columns=list(dict.fromkeys([*columns, *frame.columns])))
    return Results(folder, exit_status=exit_status, **frames)
