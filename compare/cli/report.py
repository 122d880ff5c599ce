"""`compare report`."""

from pathlib import Path

import click

from compare.errors import InputError


@click.command()
@click.argument("folder", metavar="DIR", type=click.Path(path_type=Path))
def command(folder: Path) -> None:
    """Rebuild the tables, plots and page of the run in DIR from its raw records."""
    try:
        _rebuild(folder)
    except (LookupError, TypeError, ValueError) as error:  # in the facts that only one kind's view reads
        raise InputError(
            f"{folder} holds a damaged record ({type(error).__name__}: {error}). Restore it, or measure again."
        ) from error


def _rebuild(folder: Path) -> None:
    from compare.outputs import view_of, write_outputs
    from compare.render.report_content import unfinished
    from compare.render.terminal import new_console, say

    try:
        analysis = write_outputs(folder)
    except OSError as error:
        raise InputError(
            f"cannot write to {folder}: {error.strerror}. Copy the run to a writable folder."
        ) from error
    messages = new_console(stderr=True)
    say(messages, f"Results are in {folder}", "dim")
    if warning := unfinished(analysis):
        say(messages, f"{warning} Repeat its command with --resume.")
    view_of(analysis).print(new_console(), analysis)
