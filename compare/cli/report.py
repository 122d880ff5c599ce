"""`compare report`."""

from pathlib import Path
from typing import TYPE_CHECKING, Unpack

import click

from compare.cli.measuring import GateFlags, exit_status, gate_flags
from compare.errors import InputError

if TYPE_CHECKING:
    from compare.analysis.results import Analysis


@click.command()
@click.argument("folder", metavar="DIR", type=click.Path(path_type=Path))
@gate_flags
def command(folder: Path, **flags: Unpack[GateFlags]) -> int:
    """Rebuild the tables, plots and page of the run in DIR from its raw records.

    With a gate, the exit status is that of the measuring command.
    """
    from compare.analysis.gates import Gates

    try:
        analysis = _rebuild(folder)
    except (LookupError, TypeError, ValueError) as error:  # in the facts that only one kind's view reads
        raise InputError(
            f"{folder} holds a damaged record ({type(error).__name__}: {error}). Restore it, or measure again."
        ) from error
    return 0 if Gates.of(flags) == Gates() else exit_status(analysis, flags)


def _rebuild(folder: Path) -> "Analysis":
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
    return analysis
