"""Flags that the sweeps of single ops share."""

from typing import Any

import click

from compare.cli.types import SIZES


def sizes_flag(name: str, text: str, *spellings: str) -> Any:
    """A repeatable LIST, which reaches the command as one list of numbers."""
    return click.option(
        f"--{name}", *spellings, type=SIZES, multiple=True, metavar="LIST", help=text, callback=_joined
    )


def _joined(
    _context: click.Context, _parameter: click.Parameter, lists: tuple[tuple[int, ...], ...]
) -> list[int]:
    return [size for sizes in lists for size in sizes]
