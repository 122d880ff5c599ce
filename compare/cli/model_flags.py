"""Flags that size a model's inputs."""

import re
from collections.abc import Callable
from typing import Any, TypeVar

import click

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
