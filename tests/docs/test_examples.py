"""The pages' examples, taken from the pages themselves. A page's fenced blocks run in order, in an empty folder:

    ```console           Each `$ ` line runs. It must exit with 0, or with N if it ends in `# exits with N`.
                         The other lines are example output.
    ```LANG file=NAME    Is saved as NAME.
    ```python run        Runs.

Every other `compare ...`, in a block or in backticks, is parsed by the real command line, and of every other
Python block the imports are run. A placeholder is in capitals.
"""

import ast
import re
import shlex
import subprocess
import sys
from itertools import takewhile
from pathlib import Path

import click
import pytest

from compare.cli import legacy
from compare.cli.main import cli as root_command
from compare.errors import InputError

COMMAND = re.compile(r"(?:^|(?<=[\s/]))(?:perf-)?compare(?= )(.*)", re.MULTILINE)
SHELL_OPERATORS = {"|", "||", "&&", ";", ">", ">>", "2>&1"}
OPS = ("gemm", "moe", "topk", "attention", "conv")
NEEDS_MORE_THAN_A_CPU = {"-b", "--mp", "--devices", "--ray", "--from-model", "--tuned-file"}


def joined(text):
    """With each command on one line: a shell's and YAML's continuation lines are taken up."""
    return re.sub(r"\\\n|\n\s+(?=--)", " ", text)


def shell_lines(block):
    return [line[2:] for line in joined(block).splitlines() if line.startswith("$ ")]


def words(line):
    """Up to the command's end, and without the brackets around optional parts."""
    command = takewhile(lambda word: word not in SHELL_OPERATORS, shlex.split(line, comments=True))
    return [word.strip("[]") for word in command]


def commands(tokens):
    """The arguments of each `compare` in a page's code."""
    for token in tokens:
        if token.type in ("code_inline", "code_block", "fence") and not token.info.startswith("python"):
            is_session = token.content.startswith("$ ")
            text = "\n".join(shell_lines(token.content)) if is_session else joined(token.content)
            yield from filter(None, map(words, COMMAND.findall(text)))


def parse(arguments):
    """Raises where the command line would, short of running anything."""
    command = legacy.command if arguments[0] in ("--bert", "--gemm") else root_command
    context = None
    while isinstance(command, click.Group) and arguments and not arguments[0].startswith("-"):
        if arguments[0].isupper():
            return
        context = click.Context(command, parent=context)
        first_alternative = arguments[0].split("|")[0]
        _, command, arguments = command.resolve_command(context, [first_alternative, *arguments[1:]])
    context = click.Context(command, parent=context, help_option_names=["-h", "--help"])
    values, extra, given = command.make_parser(context).parse_args(list(arguments))
    if extra:
        raise click.UsageError(f"Unexpected arguments: {extra}")
    for parameter in given:
        value = values[parameter.name]
        is_made_up = isinstance(parameter.type, click.Path) or str(value).isupper()
        if isinstance(parameter, click.Option) and not is_made_up:
            parameter.type_cast_value(context, value)


def run_console_line(line, cli, folder):
    stated = re.search(r"# exits with (\d+)$", line)
    status = int(stated[1]) if stated else 0
    program, *arguments = shlex.split(line, comments=True)
    if program == "compare":
        cli(*arguments, status=status)
    else:
        run([sys.executable if program == "python" else program, *arguments], folder, status)


def run(command, folder, status=0):
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=600)
    assert done.returncode == status, done.stdout + done.stderr


def test_marked_examples_run(page, read_markdown, cli, tmp_path):
    for block in (token for token in read_markdown(page) if token.type == "fence"):
        if file := re.search(r"\bfile=(\S+)", block.info):
            (tmp_path / file[1]).write_text(block.content, encoding="utf-8")
        elif block.info == "python run":
            run([sys.executable, "-c", block.content], tmp_path)
        elif block.info == "console":
            for line in shell_lines(block.content):
                run_console_line(line, cli, tmp_path)

    if page.name == "tutorial.md":
        spans = [token.content for token in read_markdown(page) if token.type == "code_inline"]
        results = [span for span in spans if Path(span).suffix in (".html", ".md", ".csv")]
        assert results
        assert not [name for name in results if not (tmp_path / name).is_file()]


def test_every_command_parses(page, read_markdown):
    faults = {}
    for arguments in commands(read_markdown(page)):
        try:
            parse(arguments)
        except (click.UsageError, InputError) as error:
            faults[shlex.join(arguments)] = str(error)
    assert not faults


def test_op_sweeps_that_need_only_a_cpu_list_their_cases(pages, read_markdown, cli):
    """Their named sets and sizes are looked up only after parsing."""
    sweeps = {
        tuple(arguments)
        for page in pages
        for arguments in commands(read_markdown(page))
        if arguments[0] in OPS
        and not NEEDS_MORE_THAN_A_CPU.intersection(arguments)
        and not any(word.isupper() or word.endswith((".csv", ".json", ".log")) for word in arguments)
    }
    assert {arguments[0] for arguments in sweeps} == set(OPS)
    for arguments in sorted(sweeps):
        assert len(cli(*arguments, "--dry-run").stdout.splitlines()) > 1, arguments


def test_python_examples_import_what_exists(page, read_markdown):
    for block in (token for token in read_markdown(page) if token.info == "python"):
        imports = [
            node for node in ast.parse(block.content).body if isinstance(node, ast.Import | ast.ImportFrom)
        ]
        exec(compile(ast.Module(imports, []), page.name, "exec"), {})


@pytest.mark.parametrize(
    "markdown",
    [
        "`compare gemm --size 64`",
        "`compare gem`",
        "`compare history chances`",
        "`compare --bert --batch 1`",
        "    compare bert --budget soon",
        "    compare report one two",
        "    compare bert \\\n        --int7",
        "    $ ./dev compare tune moe --token_count 1\n    output",
        "| a |\n|---|\n| `compare history export --format xml` |",
        "```yaml\n- run: >-\n    compare nightly suite.toml\n    --database h.db\n```",
        "```crontab\n0 2 * * * venv/bin/compare nightly s.toml --sha 1 > log\n```",
    ],
)
def test_a_stale_example_is_caught(markdown, read_markdown, tmp_path):
    (tmp_path / "page.md").write_text(markdown)
    [arguments] = commands(read_markdown(tmp_path / "page.md"))
    with pytest.raises((click.UsageError, InputError)):
        parse(arguments)
