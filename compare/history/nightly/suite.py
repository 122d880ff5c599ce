"""Suite files. An entry names a measuring command, and its other keys are that command's own flags."""

import difflib
import re
import shlex
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click

from compare.analysis.gates import Gates
from compare.cache import key_hash
from compare.errors import InputError, unknown
from compare.files.shipped import data_folder
from compare.files.text import read_text
from compare.records import Json

FORMAT_VERSION = 1
_TOP_KEYS = ("format", "name", "defaults", "entry")
_ENTRY_KEYS = ("command", "name")
_SET_BY_NIGHTLY = ("out", "resume", "dry-run", "label", "commit", "case", "print-demand")


@dataclass(frozen=True)
class Entry:
    name: str
    place: str  # where it stands in the suite, for messages
    arguments: tuple[str, ...]  # what follows `compare`
    key: str  # the same for as long as the entry is not edited
    gates: Gates


@dataclass(frozen=True)
class Suite:
    name: str
    folder: Path  # its entries' paths are relative to this
    entries: list[Entry]


def load_suite(given: str, commands: click.Group) -> Suite:
    """`given` is a file, or the name of a shipped suite."""
    path = _find(given)
    try:
        document = tomllib.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid TOML: {error}.") from None
    place = str(path)
    try:
        name, defaults, tables = _top_level(document, path.stem)
        entries, known = [], set()
        for number, table in enumerate(tables, 1):
            place = f"{path}, entry {number}"
            arguments, options, gates = _arguments(table, defaults, commands)
            known |= options
            title = str(table.get("name", table["command"]))
            entries.append(Entry(title, place, arguments, key_hash([name, arguments]), gates))
        place = f"{path}, [defaults]"
        _refuse_unknown(defaults, sorted(known))
    except click.ClickException as error:
        raise InputError(f"{place}: {error.format_message()}") from None
    except InputError as error:
        raise InputError(f"{place}: {error}") from None
    return Suite(name, path.absolute().parent, entries)


def _find(given: str) -> Path:
    shipped = {path.stem: path for path in sorted((data_folder("models") / "suites").glob("*.toml"))}
    if Path(given).is_file() or not re.fullmatch(r"[\w-]+", given):
        return Path(given)
    if given not in shipped:
        raise unknown("suite", given, shipped)
    return shipped[given]


def _top_level(document: Json, file_stem: str) -> tuple[str, Json, list[Json]]:
    version = document.get("format", FORMAT_VERSION)
    if version != FORMAT_VERSION:
        raise InputError(
            f"its format is {version!r}, and this compare reads {FORMAT_VERSION}. Upgrade compare."
        )
    for key in document:
        if key not in _TOP_KEYS:
            raise InputError(f"{unknown('key', key, _TOP_KEYS)} Flags go under [defaults] or [[entry]].")
    defaults, tables = document.get("defaults", {}), document.get("entry")
    if not isinstance(defaults, dict):
        raise InputError("defaults must be a table. Write [defaults] above its keys.")
    if not (isinstance(tables, list) and tables and all(isinstance(table, dict) for table in tables)):
        raise InputError('it has no entries. Start each with [[entry]], then a line like command = "bert".')
    return str(document.get("name", file_stem)), defaults, tables


def _arguments(table: Json, defaults: Json, commands: click.Group) -> tuple[tuple[str, ...], set[str], Gates]:
    """An entry's command line, the keys that its command takes, and its gates."""
    if "command" not in table and (near := difflib.get_close_matches("command", table, n=1, cutoff=0.75)):
        raise unknown("key", near[0], _ENTRY_KEYS)
    if not isinstance(table.get("command"), str) or not table["command"].strip():
        raise InputError(
            f'it needs a line like command = "bert". Its keys are: {", ".join(table) or "none"}.'
        )
    try:
        words = shlex.split(table["command"])
    except ValueError as error:
        raise InputError(f"command cannot be split into words: {str(error).lower()}.") from None
    name, command, rest = commands.resolve_command(click.Context(commands), words)
    while isinstance(command, click.Group) and rest:
        name, command, rest = command.resolve_command(click.Context(command), rest)
    options = _options_by_key(command) if command else {}
    if command is None or "budget" not in options:
        raise InputError(f"`compare {name}` measures nothing. Name a model, or a command such as gemm.")
    for key in (*table, *defaults, *(word[2:].partition("=")[0] for word in rest if word.startswith("--"))):
        if _dashed(key) in _SET_BY_NIGHTLY:
            raise InputError(f"{key} is set by `compare nightly` itself. Remove it.")
    keys = [key for key in options if key not in _SET_BY_NIGHTLY]
    _refuse_unknown(table, [*_ENTRY_KEYS, *keys])
    # Keyed by option, so that an entry's `backends` replaces the default `backend`.
    given = {
        options[_dashed(key)]: (key, value)
        for key, value in (*defaults.items(), *table.items())
        if _dashed(key) in keys
    }
    flags = [word for option, (key, value) in given.items() for word in _flag_words(option, key, value)]
    if any("\0" in word for word in (*words, *flags)):
        raise InputError("it holds a NUL character, which no command can take. Remove it.")
    parsed = command.make_context(name, [*rest, *flags], help_option_names=[])  # checks each value's type
    return (*words, *flags), set(keys), Gates.of(parsed.params)


def _options_by_key(command: click.Command) -> dict[str, click.Option]:
    """Under each long flag, and for a repeatable one also under its plural."""
    options: dict[str, click.Option] = {}
    for option in command.params:
        if isinstance(option, click.Option):
            keys = [flag[2:] for flag in option.opts if flag.startswith("--")]
            if option.multiple and option.name and keys and option.name in (keys[0] + "s", keys[0] + "es"):
                keys += [option.name] if keys[0] not in _SET_BY_NIGHTLY else []
            options |= dict.fromkeys(map(_dashed, keys), option)
    return options


def _flag_words(option: click.Option, key: str, value: Any) -> list[str]:
    flag = max(option.opts, key=len)
    if option.is_flag != isinstance(value, bool):
        raise InputError(
            f"{key} must be {'true or false' if option.is_flag else 'given a value'}, not {value!r}."
        )
    if option.is_flag:
        return [flag] if value else option.secondary_opts[:1]
    if isinstance(value, dict):
        value = [f"{name}={item}" for name, item in value.items()]
    values = value if isinstance(value, list) else [value]
    if not values or any(isinstance(item, list | dict) for item in values):
        raise InputError(f"{key} must be one value or a list of values, not {value!r}.")
    texts = list(map(str, values))
    return [f"{flag}={text}" for text in (texts if option.multiple else [",".join(texts)])]


def _refuse_unknown(table: Json, known: list[str]) -> None:
    for key in table:
        if _dashed(key) not in known:
            raise unknown("key", key, known)


def _dashed(key: str) -> str:
    return key.replace("_", "-")
