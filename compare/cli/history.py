"""`compare history`."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, TypedDict, Unpack

import click

from compare.cli.measuring import add_flags
from compare.cli.types import Number
from compare.errors import InputError, is_full_disk

if TYPE_CHECKING:
    from compare.history.database import History
    from compare.history.detection.findings import SeriesReview
    from compare.history.records import Series

CHANGES_IN_FULL = 20
_FILE = click.Path(path_type=Path)
db_flag = click.option(
    "--db", type=_FILE, default="compare-history.db", show_default=True, metavar="FILE", help="The history."
)
min_change_flag = click.option(
    "--min-change",
    type=Number(suffix="%"),
    default=2.5,
    show_default=True,
    metavar="PCT",
    help="The smallest change worth reporting.",
)
_series_flag = click.option(
    "--series",
    "patterns",
    multiple=True,
    metavar="PATTERN",
    help="Only series whose name holds this; * is any text. Repeatable.",
)
_review_flags = partial(add_flags, [_series_flag, min_change_flag, db_flag])


class _ReviewFlags(TypedDict):
    patterns: tuple[str, ...]
    min_change: float
    db: Path


@click.group()
def command() -> None:
    """Import, search, report and export past results."""


@command.command("import", short_help="Add run folders or saved results to the history.")
@click.argument("paths", nargs=-1, required=True, type=_FILE)
@click.option(
    "--date-order", type=click.Choice(["dmy", "mdy", "ymd"]), help="How to read dates like 01/02/2026."
)
@db_flag
def import_(paths: tuple[Path, ...], date_order: str | None, db: Path) -> None:
    """Add PATHS to the history: run folders, folders of them, CSV files with date,series,time_ms, the
    MIGraphX GEMM script's output.csv, Google Benchmark's JSON, or github-action-benchmark's data.js.

    Importing something twice is the same as once. If any file has a fault, nothing is imported.
    """
    from compare.history.database import open_history
    from compare.history.importers.run_folders import read_run_folder, run_folders_in
    from compare.history.importers.saved_files import read_history_file

    with open_history(db, create=True) as history, history.writing():
        results = []
        for path in paths:
            if path.is_dir():
                readings = (reading for folder in run_folders_in(path) for reading in read_run_folder(folder))
                new, known = history.add(readings)
            else:
                new, known = history.add(read_history_file(path, date_order, partial(click.echo, err=True)))
            if not new + known:
                raise InputError(f"{path} holds no times, so nothing was imported. Leave it out.")
            results.append(
                f"{path}: {new:,} new result{'s' * (new != 1)}" + f", {known:,} already there" * bool(known)
            )
    click.echo("\n".join(results))


@command.command()
@click.option("--csv", "as_csv", is_flag=True, help="Print series,date,before_ms,after_ms,change_pct,status.")
@click.option("--json", "as_json", is_flag=True, help="Print everything known about each change.")
@click.option(
    "--since", type=click.DateTime(["%Y-%m-%d"]), metavar="DATE", help="Only changes from this day on."
)
@click.option(
    "--all", "in_full", is_flag=True, help=f"Explain every change, not only the first {CHANGES_IN_FULL}."
)
@_review_flags
def changes(
    as_csv: bool, as_json: bool, since: datetime | None, in_full: bool, **flags: Unpack[_ReviewFlags]
) -> None:
    """List steps, drifts and broken series, with the likely cause of each."""
    from compare.history.detection.findings import by_urgency
    from compare.history.output import exports as history_exports
    from compare.history.output.explanation import explain, print_explanation
    from compare.render.terminal import new_console, say

    if as_csv and as_json:
        raise InputError("--csv and --json cannot both be printed. Choose one.")
    with _reviewed(**flags) as (history, reviews):
        start = since.replace(tzinfo=UTC).timestamp() if since else 0
        findings = [
            found for found in by_urgency(reviews) if found.series.runs[found.settled].started >= start
        ]
        if as_csv or as_json:
            findings.sort(key=lambda finding: (finding.series.name, finding.first))
            table = history_exports.changes_csv if as_csv else history_exports.changes_json
            _emit(table(explain(finding, history) for finding in findings), None, flags["db"])
            return
        console, shown = new_console(), findings if in_full else findings[:CHANGES_IN_FULL]
        for finding in shown:
            print_explanation(console, explain(finding, history))
    count = f"{len(findings) or 'No'} change{'s' * (len(findings) != 1)}"
    rest = f" The first {len(shown)} are shown; add --all or --csv for the rest." * (
        len(shown) < len(findings)
    )
    say(console, f"{count} of {flags['min_change']:g}% or more in {len(reviews):,} series.{rest}")


@command.command()
@click.argument("ids", nargs=-1)
@click.option("--all", "everything", is_flag=True, help="Acknowledge everything that needs attention.")
@click.option("--note", default="", metavar="TEXT", help="Why it is accepted.")
@click.option("--undo", is_flag=True, help="Take the acknowledgement back.")
@_review_flags
def ack(ids: tuple[str, ...], everything: bool, note: str, undo: bool, **flags: Unpack[_ReviewFlags]) -> None:
    """Accept the changes with these IDS, as `compare history changes` lists them."""
    from compare.history.detection.findings import by_urgency

    if bool(ids) == everything:
        raise InputError("give either the ids of changes or --all. `compare history changes` lists the ids.")
    with _reviewed(**flags) as (history, reviews), history.writing():
        findings = {finding.id: finding for finding in by_urgency(reviews)}
        if absent := [id_ for id_ in ids if id_ not in findings]:
            raise InputError(f"no change has the id {absent[0]!r}. `compare history changes` lists the ids.")
        wanted = ids or [
            id_ for id_, found in findings.items() if (found.acknowledged if undo else found.needs_attention)
        ]
        for id_ in set(wanted):
            history.save_alert(findings[id_].as_alert()._replace(acknowledged=not undo, note=note))
    click.echo(f"{'Reopened' if undo else 'Acknowledged'}: {len(set(wanted))}")


@command.command()
@click.option(
    "--out",
    type=_FILE,
    metavar="PATH",
    help="A .html file, or a folder for index.html.  [default: beside the history]",
)
@_review_flags
def report(out: Path | None, **flags: Unpack[_ReviewFlags]) -> None:
    """Write the dashboard: one static HTML page."""
    from compare.history.output.dashboard import write_dashboard

    page = dashboard_path(out, flags["db"])
    with _reviewed(**flags) as (history, reviews), writing_to(page, flags["db"]):
        write_dashboard(page, reviews, history, flags["min_change"], flags["db"])
    click.echo(page)


@command.command()
@click.option(
    "--format",
    "format_",
    type=click.Choice(["csv", "junit", "github-action-benchmark", "bencher", "bencher-v1"]),
    default="csv",
    show_default=True,
    help="csv has every run; the others describe the latest.",
)
@click.option("--out", type=_FILE, metavar="FILE", help="[default: standard output]")
@_review_flags
def export(format_: str, out: Path | None, **flags: Unpack[_ReviewFlags]) -> None:
    """Write the history in another tool's format."""
    from compare.history.database import open_history
    from compare.history.output import exports
    from compare.history.output.explanation import explain

    if format_ == "junit":
        with _reviewed(**flags) as (history, reviews):
            _emit(exports.junit(reviews, partial(explain, history=history)), out, flags["db"])
        return
    writers = {
        "csv": exports.history_csv,
        "github-action-benchmark": exports.github_action_benchmark,
        "bencher": exports.bencher_v0,
        "bencher-v1": exports.bencher_v1,
    }
    with open_history(flags["db"]) as history:
        all_series = history.series(with_misdated=format_ == "csv")
        _emit(writers[format_](_matching(all_series, flags["patterns"])), out, flags["db"])


def dashboard_path(given: Path | None, db: Path) -> Path:
    if given is None:
        return db.parent / f"{db.stem}.html"
    return given if given.suffix.lower() in (".html", ".htm") else given / "index.html"


@contextmanager
def writing_to(path: Path, db: Path) -> Iterator[None]:
    if path.resolve() == db.resolve():
        raise InputError(f"{path} is the history itself. Write to another file.")
    try:
        yield
    except OSError as error:
        if is_full_disk(error):
            raise
        raise InputError(f"cannot write {path}: {error.strerror}. Choose another path.") from None


def _emit(pieces: Iterable[str], out: Path | None, db: Path) -> None:
    from compare.files.whole import write_whole

    if out is None or str(out) in ("-", "/dev/stdout"):
        sys.stdout.buffer.writelines(piece.encode() for piece in pieces)  # UTF-8 whatever the locale
    else:
        with writing_to(out, db):
            write_whole(out, pieces, through_link=True)


def _matching(all_series: "list[Series]", patterns: Sequence[str]) -> "list[Series]":
    if not patterns:
        return all_series
    globs = [f"*{pattern.lower().replace('[', '[[]')}*" for pattern in patterns]
    found = [series for series in all_series if any(fnmatchcase(series.name.lower(), glob) for glob in globs)]
    if not found:
        example = f" One is named {all_series[0].name!r}." if all_series else ""
        raise InputError(f"no series matches {' or '.join(map(repr, patterns))}.{example}")
    return found


@contextmanager
def _reviewed(
    db: Path, patterns: Sequence[str], min_change: float
) -> "Iterator[tuple[History, list[SeriesReview]]]":
    from compare.history.database import open_history
    from compare.history.detection.findings import review

    with open_history(db) as history:
        all_series = history.series()
        wanted = {series.id for series in _matching(all_series, patterns)}
        # All are reviewed, since a change's cause may show in the series that moved with it.
        reviews = review(all_series, history.alerts(), min_change)
        yield history, [one for one in reviews if one.series.id in wanted]
