"""`compare nightly`."""

import tempfile
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Unpack

import click

from compare.cli.history import CHANGES_IN_FULL, dashboard_path, db_flag, min_change_flag, writing_to
from compare.cli.measuring import SpreadingFlags, run_tags, spreading_flags

if TYPE_CHECKING:
    from compare.history.nightly.suite import Entry, Suite


@click.command()
@click.argument("suite_name", metavar="SUITE")
@click.option("--label", default="", metavar="TEXT", help="A name for the build under test.")
@click.option("--commit", default="", metavar="ID", help="The commit of the build under test.")
@click.option(
    "--out",
    type=click.Path(path_type=Path),
    default="compare-runs",
    show_default=True,
    metavar="DIR",
    help="Each night gets a new folder in here.",
)
@click.option(
    "--dashboard",
    type=click.Path(path_type=Path),
    metavar="PATH",
    help="A .html file, or a folder for index.html.  [default: beside the history]",
)
@click.option("--dry-run", is_flag=True, help="Check the suite, print its commands and measure nothing.")
@spreading_flags
@min_change_flag
@db_flag
def command(
    suite_name: str,
    label: str,
    commit: str,
    out: Path,
    dashboard: Path | None,
    dry_run: bool,
    min_change: float,
    db: Path,
    **flags: Unpack[SpreadingFlags],
) -> int:
    """Run SUITE, record it, look for changes and write the dashboard.

    SUITE is a TOML file, or a shipped suite: cpu, gpu or migraphx.

    Exit status: 1 a new regression, a missing series or a tripped gate, 2 a fault in the suite, 3 a
    measurement failed or was wrong, 4 a gate could not decide.
    """
    from compare.cli.main import cli
    from compare.history.database import open_history
    from compare.history.detection.findings import by_urgency, review
    from compare.history.nightly.commands import Commands
    from compare.history.nightly.conclusion import conclude
    from compare.history.nightly.night import Night, check_entries
    from compare.history.nightly.suite import load_suite
    from compare.history.output.dashboard import write_dashboard
    from compare.history.output.explanation import explain, print_explanation
    from compare.render.terminal import new_console, say
    from compare.render.text import command_line
    from compare.spread.placement import Placement

    suite = load_suite(suite_name, cli)
    commands = Commands(suite.folder, Placement(flags["mp"], flags["devices"] or (), flags["ray"]))
    check_entries(commands, suite.entries if dry_run else _unproven(suite, db))
    if dry_run:
        click.echo("\n".join(command_line(["compare", *entry.arguments]) for entry in suite.entries))
        return 0
    page, console = dashboard_path(dashboard, db), new_console()
    with writing_to(page, db):
        page.parent.mkdir(parents=True, exist_ok=True)
    with open_history(db, create=True) as history:
        folder = _new_folder(out, db)
        tags = run_tags(label, commit)
        night = Night(
            suite, commands, history, folder, tags, partial(say, new_console(stderr=True), style="dim")
        )
        night.measure()
        night.remeasure_jumps(min_change)

        reviews = review(history.series(), history.alerts(), min_change)
        tonight = [one for one in reviews if one.series.key in night.series]
        findings = by_urgency(tonight)
        news = [finding for finding in findings if finding.is_news]
        for finding in [*news, *(found for found in findings if not found.confirmed)][:CHANGES_IN_FULL]:
            print_explanation(console, explain(finding, history), "ALERT " if finding.needs_attention else "")
        with writing_to(page, db):
            write_dashboard(page, reviews, history, min_change, db)
        status, summary, details = conclude(night.results, tonight)
        for line in details:
            say(console, line)
        say(console, f"{len(tonight):,} series: {summary}.")
        say(console, f"The runs are in {folder} and the dashboard is {page}", "dim")
        # Last, so that a night that is cut short announces its changes again instead of never.
        with history.writing():
            for finding in news:
                history.save_alert(finding.as_alert())
    return status


def _unproven(suite: "Suite", db: Path) -> "list[Entry]":
    """An entry that has run as it stands has no typo: if it is refused tonight, that is an alert."""
    from compare.history.database import open_history

    if not db.exists():
        return suite.entries
    with open_history(db) as history:
        return [entry for entry in suite.entries if not history.has_run(entry.key)]


def _new_folder(parent: Path, db: Path) -> Path:
    folder = parent / f"{datetime.now():%Y%m%d-%H%M%S}-nightly"
    with writing_to(parent, db):
        parent.mkdir(parents=True, exist_ok=True)
        try:
            folder.mkdir()
        except FileExistsError:
            return Path(tempfile.mkdtemp(prefix=f"{folder.name}-", dir=parent))
    return folder
