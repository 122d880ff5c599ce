"""`compare cache`."""

import tempfile
from pathlib import Path

import click

from compare import cache
from compare.cli.types import Number
from compare.files.scratch import clear_abandoned


@click.group()
def command() -> None:
    """Show or shrink the cache of exports, conversions and references."""


@command.command()
def info() -> None:
    """Show where the cache is, and what it holds."""
    limit, entries = cache.limit_bytes(), cache.stored()
    click.echo(f"{cache.cache_root()} holds {_amount(entries)}. {cache.LIMIT_VARIABLE} is {limit / 1e9:g}.")
    for kind in sorted({entry.folder.parent.name for entry in entries}):
        click.echo(
            f"  {kind:<14} {_amount([entry for entry in entries if entry.folder.parent.name == kind])}"
        )


@command.command()
@click.option(
    "--keep",
    type=Number(zero_allowed=True, suffix="GB"),
    metavar="GB",
    help=f"The size to shrink it to; 0 empties it.  [default: ${cache.LIMIT_VARIABLE}, or {cache.DEFAULT_LIMIT_GB}]",
)
def prune(keep: float | None) -> None:
    """Remove the least recently used entries, and what killed runs left. What a run is using stays."""
    removed = cache.shrink(cache.limit_bytes() if keep is None else keep * 1e9)
    cleared = sum(map(clear_abandoned, [Path(tempfile.gettempdir()), *cache.cache_root().glob("*/")]))
    click.echo(f"Removed {_amount(removed)}, and {cleared} temporary folder{'s' * (cleared != 1)}.")
    click.echo(f"{cache.cache_root()} now holds {_amount(cache.stored())}.")


def _amount(entries: list[cache.Stored]) -> str:
    size = sum(entry.size_bytes for entry in entries)
    return f"{size / 1e6:,.1f} MB in {len(entries)} {'entry' if len(entries) == 1 else 'entries'}"
