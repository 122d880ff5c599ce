"""Run `compare` from Python, and get its tables as pandas frames. See docs/python.md."""

import os
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd
from markdown_it import MarkdownIt
from rich.console import Console

from compare.analysis.gates import Exit
from compare.analysis.results import Analysis, analyse
from compare.errors import InputError, unknown
from compare.files.scratch import ScratchFolder
from compare.outputs import view_of
from compare.render.markdown import literal
from compare.render.summary_markdown import markdown_blocks
from compare.render.tables import run_tables
from compare.store.run_folder import is_run_folder, new_default_folder, read_run

__all__ = ["InputError", "Results", "load", "race", "run"]

_RACE_KEYS = ("check", "threads", "timer")
_RACE_FLAGS = (
    "budget", "regime", "timeout", "tolerance", "fail_slower", "require_decision", "time_wrong", "label", "commit",
)  # fmt: skip


@dataclass(frozen=True, eq=False, repr=False)
class Results:
    """The tables of a run, with the columns of their CSV files. What was not measured is NaN."""

    folder: Path
    summary: pd.DataFrame
    diff: pd.DataFrame
    kernels: pd.DataFrame
    kernel_diff: pd.DataFrame
    exit_status: int | None = None  # of the command; None from `load`
    metrics: pd.DataFrame = field(default_factory=pd.DataFrame)
    _analysis: Analysis | None = None

    def __repr__(self) -> str:
        """What the command prints."""
        console = Console(width=200, color_system=None, force_jupyter=False, markup=False, emoji=False)
        with console.capture() as printed:
            if self._analysis:
                view_of(self._analysis).print(console, self._analysis)
        return f"{printed.get().strip()}\nResults are in {self.folder}".strip()

    def _repr_html_(self) -> str:
        """What summary.md says, for a notebook."""
        analysis = self._analysis
        blocks = markdown_blocks(analysis, view_of(analysis).findings(analysis)) if analysis else ()
        text = "\n\n".join([*blocks, literal(f"Results are in {self.folder}")])
        return MarkdownIt().enable("table").render(text)


def run(*arguments: object, out: str | os.PathLike[str] | None = None) -> Results:
    """Run a command that makes a run folder: `run("bert", "--batch", 64, "--int8")`.

    Bad input raises InputError. A failed measurement or a tripped gate does not raise: see `exit_status`.
    """
    words = [str(argument) for argument in arguments]
    if not words or any(word.partition("=")[0] in ("--out", "--dry-run") for word in words):
        raise InputError('give a command without --out or --dry-run, such as run("bert", out="folder").')
    return _in_new_process("compare", words, Path(words[0]).stem, out)


def race(
    functions: Mapping[str, Callable[..., Any]],
    inputs: object,
    *,
    fresh: object = None,
    name: str = "race",
    out: str | os.PathLike[str] | None = None,
    **options: object,
) -> Results:
    """Check and time modules or functions on the same inputs. The first is the baseline and the reference.

    `inputs` is a tuple of arguments, a dict of keywords, or one tensor. docs/python.md lists the options.
    """
    from compare.race.entering import enter  # imports PyTorch

    words = []
    for key, value in options.items():
        flag = "--" + key.replace("_", "-")
        if key not in (*_RACE_KEYS, *_RACE_FLAGS):
            raise unknown("option", key, [*_RACE_KEYS, *_RACE_FLAGS, "fresh", "name", "out"])
        if key in _RACE_KEYS and value is not None:
            words.append(f"{key}={value}")
        elif value is not None and value is not False:
            words.append(flag if value is True else f"{flag}={value}")
    with ScratchFolder() as scratch:
        enter(functions, inputs, fresh, name, scratch)
        return _in_new_process("compare.cli.race", [str(scratch), *words], name, out)


def _in_new_process(
    module: str, words: Sequence[str], name: str, out: str | os.PathLike[str] | None
) -> Results:
    """Which may use signals and the main thread as it needs."""
    folder = Path(out) if out is not None else new_default_folder(name)
    command = [sys.executable, "-P", "-m", module, *words, f"--out={folder}"]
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
    frames: dict[str, Any] = {}
    for name in ("summary", "diff", "kernels", "kernel_diff", "metrics"):
        columns, rows = tables[name]
        frame = pd.DataFrame([{key: cell for key, cell in row.items() if cell is not None} for row in rows])
        frames[name] = frame.reindex(columns=list(dict.fromkeys([*columns, *frame.columns])))
    return Results(folder, exit_status=exit_status, _analysis=analysis, **frames)
