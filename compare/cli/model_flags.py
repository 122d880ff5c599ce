"""Flags that size a model's inputs."""

import re
from collections.abc import Callable
from typing import Any, TypeVar

import click

from compare.cli.types import SIZES
from compare.model.phases import PHASES

Value = TypeVar("Value")


def dim_flag(text: str) -> Any:
    """Reaches the command as `dims`, a size for each name."""
    callback = _by_name(_size, "sequence_length=128")
    return click.option("--dim", "dims", multiple=True, callback=callback, metavar="NAME=N", help=text)


def shape_flag(text: str) -> Any:
    """Reaches the command as `input_shapes`, the sizes of each input."""
    callback = _by_name(_shape, "images=1x3x224x224")
    return click.option(
        "--shape", "input_shapes", multiple=True, callback=callback, metavar="INPUT=2x3", help=text
    )


def phase_flags(command: Any) -> Any:
    """They reach the command as `phases` and `contexts`."""
    phase = click.option(
        "--phase",
        "phases",
        type=click.Choice(PHASES, case_sensitive=False),
        multiple=True,
        help="Of a language model: reading the prompt, or making one token. Repeatable.",
    )
    context = click.option(
        "--context",
        "contexts",
        type=SIZES,
        multiple=True,
        callback=lambda _context, _flag, lists: [size for sizes in lists for size in sizes],
        metavar="LIST",
        help="The tokens that a phase attends to, such as 128,1024.  [default: 128]",
    )
    return phase(context(command))


def _size(text: str) -> int:
    if not re.fullmatch(r"\s*[0-9]{1,18}\s*", text):
        raise ValueError(text)
    return int(text)


def _shape(text: str) -> list[int]:
    sizes = text.strip("[]() ").rstrip(",")
    return [] if sizes == "scalar" else [_size(size) for size in re.split("[xX,\u00d7]", sizes)]


def _by_name(parse: Callable[[str], Value], example: str) -> Callable[..., dict[str, Value]]:
    def read(_context: click.Context, _flag: click.Parameter, texts: tuple[str, ...]) -> dict[str, Value]:
        values: dict[str, Value] = {}
        for text in texts:
            name, _, given = text.rpartition("=")  # a name may hold any character
            try:
                value = parse(given if name else "")
            except ValueError:
                raise click.BadParameter(f"expected something like {example}, not {text!r}.") from None
            if values.setdefault(name, value) != value:
                raise click.BadParameter(f"{name!r} is given twice. Keep one.")
        return values

    return read
