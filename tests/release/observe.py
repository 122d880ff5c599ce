"""What a user can see of a version of compare. `freeze.py` stores it for a release, and the tests take it again."""

import contextlib
import csv
import inspect
import io
import os
import pkgutil
import runpy
import shlex
import signal
import subprocess
import sys
from pathlib import Path
from unittest import mock

import click

FROZEN = Path(__file__).parent / "frozen"
RELEASES = sorted(path for path in FROZEN.iterdir() if path.is_dir())
# The defaults of a CPU, on any machine, and no download.
ENVIRONMENT = {"CUDA_VISIBLE_DEVICES": "", "HF_HUB_OFFLINE": "1"}
# Cells of a new run that depend neither on the clock nor on the machine.
STEADY_COLUMNS = ("case", "backend", "status", "checked", "baseline", "candidate")


def run_here(command):
    """`compare COMMAND` or `PROGRAM.py ...` in this process, which saves the imports of each start."""
    words = shlex.split(command)
    is_program = bool(words) and words[0].endswith(".py")
    stdout, stderr = (io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in range(2))
    on_sigterm = signal.getsignal(signal.SIGTERM)
    with (
        mock.patch.object(sys, "argv", words if is_program else ["compare", *words]),
        contextlib.redirect_stdout(stdout),
        contextlib.redirect_stderr(stderr),
    ):
        try:
            if is_program:
                runpy.run_path(words[0], run_name="__main__")
            else:
                runpy.run_module("compare", run_name="__main__")
            status = 0
        except SystemExit as stop:
            status = stop.code or 0
        finally:
            signal.signal(signal.SIGTERM, on_sigterm)
    return subprocess.CompletedProcess(
        words, status, *(s.buffer.getvalue().decode() for s in (stdout, stderr))
    )


def search_path(release):
    """A PYTHONPATH on which workers find that release's plug-ins."""
    return os.pathsep.join([str(release / "site"), os.environ["PYTHONPATH"]])


def table(text):
    return list(csv.reader(io.StringIO(text)))


def new_tables(folder):
    """Each CSV file's header, and the cells that every run repeats."""
    found = {}
    for file in sorted(folder.glob("*.csv")):
        header, *rows = table(file.read_text())
        found[file.name] = {"columns": header}
        if file.stem == "prediction":  # only asked of fixed times
            found[file.name]["steady"] = [header, *rows]
        elif file.stem in ("summary", "diff"):
            steady = [name for name in header if name in STEADY_COLUMNS]
            found[file.name]["steady"] = [steady, *([row[header.index(n)] for n in steady] for row in rows)]
    return found


def command_line():
    """Command -> spelling of a flag, or an argument's place -> what it takes."""
    found = {}
    for first_word in ("", "--bert"):
        # The command that the program is about to run, wherever it is defined.
        with mock.patch.object(click.Command, "main", autospec=True, return_value=0) as main:
            run_here(first_word)
        _walk(main.call_args.args[0], f"compare {first_word}".strip(), None, found)
    return found


def _walk(command, name, parent, found):
    context = click.Context(command, parent, **command.context_settings)
    parameters = command.get_params(context)
    arguments = [each for each in parameters if isinstance(each, click.Argument)]
    found[name] = {f"argument {n}": _takes(each, context) for n, each in enumerate(arguments, 1)}
    for flag in parameters:
        if flag not in arguments:
            found[name] |= dict.fromkeys([*flag.opts, *flag.secondary_opts], _takes(flag, context))
    if isinstance(command, click.Group):
        for child in command.list_commands(context):
            _walk(command.get_command(context, child), f"{name} {child}", context, found)


def _takes(parameter, context):
    default = parameter.get_default(context)
    has_default = isinstance(default, str | int | float | Path) and default is not False
    facts = {
        "value": not getattr(parameter, "is_flag", False),
        "repeats": parameter.multiple or parameter.nargs == -1,
        "required": parameter.required,
        "choices": [str(choice) for choice in getattr(parameter.type, "choices", ())],
        "any_case": not getattr(parameter.type, "case_sensitive", True),
        "default": (f"{default:g}" if isinstance(default, float) else str(default)) if has_default else None,
        "variable": parameter.envvar,
    }
    return {name: fact for name, fact in facts.items() if fact}


def parameters_of(name):
    """Of `module:attribute.attribute`: [name, kind, whether it is required] for each. None if it cannot be called."""
    named = pkgutil.resolve_name(name)
    if not callable(named) or inspect.getmodule(named).__name__ == "builtins":
        return None
    if inspect.isclass(named) and issubclass(named, Exception):
        return None
    return [
        [each.name, each.kind.name, each.default is each.empty and not each.kind.name.startswith("VAR_")]
        for each in inspect.signature(named).parameters.values()
    ]


def abstract_methods_of(name):
    return sorted(getattr(pkgutil.resolve_name(name), "__abstractmethods__", ()))
