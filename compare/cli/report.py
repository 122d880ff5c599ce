"""`compare report`."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Unpack

import click

from compare.cli.measuring import GateFlags, exit_status, gate_flags
from compare.errors import InputError

if TYPE_CHECKING:
    from compare.analysis.results import Analysis


@click.command()
@click.argument("folder", metavar="DIR", type=click.Path(path_type=Path))
@click.option(
    "--format",
    "form",
    type=click.Choice(["pr"]),
    help="Write nothing, and print a pull request's table of rates in Markdown. DIR may also be a night.",
)
@gate_flags
def command(folder: Path, form: str | None, **flags: Unpack[GateFlags]) -> int:
    """Rebuild the tables, plots and page of the run in DIR from its raw records.

    With a gate, the exit status is that of the measuring command.
    """
    from compare.analysis.gates import Gates

    try:
        analysis = _print_rates(folder) if form else _rebuild(folder)
    except (LookupError, TypeError, ValueError) as error:  # in the facts that only one kind's view reads
        raise InputError(
            f"{folder} holds a damaged record ({type(error).__name__}: {error}). Restore it, or measure again."
        ) from error
    return 0 if Gates.of(flags) == Gates() else exit_status(analysis, flags)


def _print_rates(folder: Path) -> "Analysis":
    from compare.analysis.results import Analysis, analyse
    from compare.render.pull_request import pull_request_table
    from compare.store.run_reader import entries_that_never_began, read_run, runs_of_night

    runs = [analyse(read_run(path)) for path in runs_of_night(folder) or [folder]]
    absent = entries_that_never_began(folder)
    planned = sum(max(run.planned, len(run.cases)) for run in runs) + len(absent)
    info = replace(runs[0].info, settings=runs[0].info.settings | {"case_count": planned})
    analysis = Analysis(info, [case for run in runs for case in run.cases])
    problems = [f"The entry {log.stem} did not begin: see {log.name}." for log in absent]
    click.echo(pull_request_table(analysis, problems), nl=False)
    return analysis


def _rebuild(folder: Path) -> "Analysis":
    from compare.outputs import view_of, write_outputs
    from compare.render.report_content import unfinished
    from compare.render.terminal import new_console, say
    from compare.store.run_reader import runs_of_night

    if runs := runs_of_night(folder):
        raise InputError(
            f"{folder} holds runs, such as {runs[0].name}. Give one of them, or add --format pr."
        )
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
