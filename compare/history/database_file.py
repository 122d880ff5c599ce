"""The history's SQLite file: its schema, and opening it without harming a file that is not ours."""

import errno
import sqlite3
import struct
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from compare.errors import InputError, is_full_disk

APPLICATION_ID = int.from_bytes(b"cmpr")
_WAIT_FOR_WRITER_S = 600
_DAMAGE = ("SQLITE_CORRUPT", "SQLITE_NOTADB", "SQLITE_ERROR")  # the last: a table or a column is missing
_BAD_ROW = (sqlite3.DataError, sqlite3.OperationalError)

# Item N takes a file from schema version N to N + 1. Append to this list; never edit a released item.
MIGRATIONS = [
    """
    CREATE TABLE runs (
        id INTEGER PRIMARY KEY, key TEXT NOT NULL UNIQUE, started REAL NOT NULL, label TEXT NOT NULL,
        commit_id TEXT NOT NULL, suite TEXT NOT NULL, entry TEXT NOT NULL, host TEXT NOT NULL,
        machine TEXT NOT NULL, folder TEXT NOT NULL, remeasures TEXT NOT NULL
    );
    CREATE TABLE series (
        id INTEGER PRIMARY KEY, case_name TEXT NOT NULL, backend TEXT NOT NULL, device TEXT NOT NULL,
        timer TEXT NOT NULL, UNIQUE (case_name, backend, device, timer)
    );
    CREATE TABLE environments (id INTEGER PRIMARY KEY, json TEXT NOT NULL UNIQUE);
    CREATE TABLE points (
        id INTEGER PRIMARY KEY, series_id INTEGER NOT NULL REFERENCES series,
        run_id INTEGER NOT NULL REFERENCES runs, status TEXT NOT NULL, time_ms REAL, low_ms REAL, high_ms REAL,
        rel_error REAL, note TEXT NOT NULL, environment_id INTEGER REFERENCES environments
    );
    CREATE UNIQUE INDEX points_once ON points (series_id, run_id, ifnull(time_ms, 0));
    CREATE TABLE kernels (
        id INTEGER PRIMARY KEY, name TEXT NOT NULL, category TEXT NOT NULL, provider TEXT NOT NULL,
        nodes TEXT NOT NULL, -- a JSON list
        UNIQUE (name, category, provider, nodes)
    );
    CREATE TABLE kernel_times (
        point_id INTEGER NOT NULL REFERENCES points, kernel_id INTEGER NOT NULL REFERENCES kernels,
        calls REAL, time_ms REAL NOT NULL,
        node_ms BLOB NOT NULL, -- a little-endian float32 for each of the kernel's nodes
        PRIMARY KEY (point_id, kernel_id)
    ) WITHOUT ROWID;
    CREATE TABLE alerts (
        id INTEGER PRIMARY KEY, series_id INTEGER NOT NULL REFERENCES series, direction TEXT NOT NULL,
        began REAL NOT NULL, seen REAL NOT NULL, acknowledged INTEGER NOT NULL, note TEXT NOT NULL
    )
    """,
    # points.rel_error stays, empty, because SQLite drops a column only from 3.35 on.
    """
    CREATE TABLE point_values (
        point_id INTEGER NOT NULL REFERENCES points, name TEXT NOT NULL, value REAL NOT NULL,
        PRIMARY KEY (point_id, name)
    ) WITHOUT ROWID;
    INSERT INTO point_values SELECT id, 'rel_error', rel_error FROM points WHERE rel_error IS NOT NULL;
    UPDATE points SET rel_error = NULL WHERE rel_error IS NOT NULL;
    ALTER TABLE points ADD COLUMN method TEXT NOT NULL DEFAULT '';
    ALTER TABLE alerts ADD COLUMN quantity TEXT NOT NULL DEFAULT 'time_ms';
    ALTER TABLE alerts ADD COLUMN level REAL
    """,
]


@contextmanager
def transaction(connection: sqlite3.Connection, mode: str = "IMMEDIATE") -> Iterator[None]:
    """All or nothing. IMMEDIATE queues writers at the start, where they can wait without a deadlock."""
    if connection.in_transaction:
        yield
        return
    connection.execute(f"BEGIN {mode}")
    with connection:
        yield


@contextmanager
def checked_rows() -> Iterator[None]:
    """SQLite keeps no checksums, so a changed byte shows only as a value that makes no sense."""
    try:
        yield
    except (ValueError, TypeError, LookupError, ArithmeticError) as error:
        raise sqlite3.DataError(f"{type(error).__name__}: {error}"[:200]) from error


@contextmanager
def connect(path: Path, create: bool) -> Iterator[sqlite3.Connection]:
    try:
        _refuse_unusable(path, create)
        if create:
            path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        if is_full_disk(error):
            raise
        raise InputError(
            f"cannot use {path} as the history: {error.strerror}. Choose another --db."
        ) from None
    try:
        # The default rollback journal, unlike WAL, is safe on network drives and leaves one file to copy.
        with closing(
            sqlite3.connect(path.absolute(), _WAIT_FOR_WRITER_S, isolation_level=None)
        ) as connection:
            with checked_rows():
                connection.execute("PRAGMA cache_size = -65536")
                connection.execute("SELECT count(*) FROM sqlite_master")
                usable = _migrated(connection, path)
            with closing(usable):
                yield usable
    except sqlite3.DatabaseError as error:
        # Without a name it is not SQLite's own: a row holds what no compare wrote.
        cause = getattr(error, "sqlite_errorname", "")
        if cause.startswith(("SQLITE_FULL", "SQLITE_IOERR")):  # the machine's fault, not the input's
            raise OSError(errno.ENOSPC if cause == "SQLITE_FULL" else errno.EIO, str(error), path) from None
        if cause.startswith(_DAMAGE) or (not cause and isinstance(error, _BAD_ROW)):
            raise InputError(
                f"{path} is damaged ({error}). Restore a copy, or import the runs anew."
            ) from None
        if isinstance(error, sqlite3.OperationalError):
            raise InputError(
                f"cannot use {path}: {error}. Check its permissions and the free space."
            ) from None
        raise


def _refuse_unusable(path: Path, create: bool) -> None:
    """Judged from the header's bytes, because SQLite may write to a database that it merely opens."""
    if not path.exists():
        if create:
            return
        raise InputError(
            f"there is no history at {path}. Name it with --db, or start one with `compare nightly` or "
            "`compare history import`."
        )
    with path.open("rb") as file:
        header = file.read(72)
    if not header:
        return
    magic, version, application = struct.unpack(">16s44xI4xI", header.ljust(72, b"\0"))
    if magic != b"SQLite format 3\0" or application != APPLICATION_ID:
        raise InputError(f"{path} is not a history of compare's, and was left as it is. Choose another --db.")
    _refuse_newer(path, version)


def _refuse_newer(path: Path, version: int) -> None:
    if version > len(MIGRATIONS):
        raise InputError(
            f"{path} was written by a newer compare (schema {version}; this one knows {len(MIGRATIONS)}), "
            "and was left as it is. Upgrade compare."
        )


def _migrated(connection: sqlite3.Connection, path: Path) -> sqlite3.Connection:
    """An older file that we may only read is migrated in memory."""
    try:
        _migrate(connection, path)
    except sqlite3.OperationalError as error:
        if not getattr(error, "sqlite_errorname", "").startswith("SQLITE_READONLY"):
            raise
        copy = sqlite3.connect(":memory:", isolation_level=None)
        connection.backup(copy)
        _migrate(copy, path)
        copy.execute("PRAGMA query_only = ON")
        return copy
    return connection


def _migrate(connection: sqlite3.Connection, path: Path) -> None:
    def version() -> int:
        return int(connection.execute("PRAGMA user_version").fetchone()[0])

    if version() == len(MIGRATIONS):
        return
    with transaction(connection):
        _refuse_newer(path, version())  # another process may have migrated while we waited
        for migration in MIGRATIONS[version() :]:
            for statement in migration.split(";"):  # executescript would commit halfway
                connection.execute(statement)
        connection.execute(f"PRAGMA application_id = {APPLICATION_ID}")
        connection.execute(f"PRAGMA user_version = {len(MIGRATIONS)}")
