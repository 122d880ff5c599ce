"""The history database: every series' times, kernels and environment, run by run."""

import json
import sqlite3
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import lru_cache
from itertools import groupby
from math import inf, nan
from pathlib import Path
from statistics import median
from typing import Annotated, Any, Literal, TypeVar

import numpy as np

from compare.analysis.quantities import TIME
from compare.files.value_types import Amount, type_check
from compare.history.database_file import checked_rows, connect, transaction
from compare.history.records import (
    MISSING,
    REPLACED,
    Alert,
    KernelTime,
    Reading,
    RunRecord,
    Series,
    SeriesKey,
)

_RUN_COLUMNS = "key, started, label, commit_id, suite, entry, host, machine, folder, remeasures"
_SERIES_COLUMNS = "case_name, backend, device, timer"
_ADD_POINT = "INSERT OR IGNORE INTO points VALUES (NULL, ?, ?, ?, ?, ?, ?, NULL, ?, ?, ?)"
_Date = Annotated[float, lambda seconds: 0 <= seconds < 1e11]
_STRICTER = {
    "started": _Date, "began": _Date, "seen": _Date, "acknowledged": int, "calls": Amount | None,
    "time_ms": Amount, "node_ms": dict[str, Amount], "level": Annotated[float, lambda cost: cost > 0] | None,
    "direction": Literal["slower", "faster", "worse", "better", "broken"],
}  # fmt: skip

_Row = TypeVar("_Row", Alert, KernelTime, RunRecord, SeriesKey)
_CHECKS = {
    kind: type_check(kind.__annotations__ | _STRICTER) for kind in (Alert, KernelTime, RunRecord, SeriesKey)
}


def _built(kind: type[_Row], cells: Iterable[Any]) -> _Row:
    row = kind._make(cells)
    _CHECKS[kind](row._asdict())
    return row


@contextmanager
def open_history(path: Path, create: bool = False) -> Iterator["History"]:
    with connect(path, create) as connection:
        yield History(connection)


class History:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._db = connection

    def writing(self) -> AbstractContextManager[None]:
        """Make several steps one transaction."""
        return transaction(self._db)

    def add(self, readings: Iterable[Reading]) -> tuple[int, int]:
        """Store all or none. Returns how many were new, and how many were there already."""
        row_id = lru_cache(maxsize=1 << 16)(self._row_id)
        new = seen = 0

        def point(reading: Reading) -> tuple[Any, ...]:
            nonlocal seen
            seen += 1
            run, key, status, time_ms, low_ms, high_ms, _, note, environment, _, method = reading
            series = row_id("series", _SERIES_COLUMNS, key if time_ms else self.series_of(reading))
            text = environment and json.dumps(environment, sort_keys=True)
            environment_id = row_id("environments", "json", (text,)) if text else 0
            run_id = row_id("runs", _RUN_COLUMNS, run, 1)
            # sqlite3 binds None several times as slowly as a number, and SQLite stores NaN as NULL.
            times = time_ms or nan, low_ms or nan, high_ms or nan
            return series, run_id, status, *times, note, environment_id or nan, method

        with self.writing():
            for has_more, group in groupby(readings, lambda reading: bool(reading.kernels or reading.values)):
                if not has_more:
                    new += self._db.executemany(_ADD_POINT, map(point, group)).rowcount
                    continue
                for reading in group:
                    added = self._db.execute(_ADD_POINT, point(reading))
                    new += added.rowcount
                    if not added.rowcount:
                        continue
                    values = [(added.lastrowid, *item) for item in reading.values.items()]
                    self._db.executemany("INSERT INTO point_values VALUES (?, ?, ?)", values)
                    for kernel in reading.kernels:
                        name = (*kernel[:3], json.dumps(list(kernel.node_ms)))
                        kernel_id = row_id("kernels", "name, category, provider, nodes", name)
                        node_ms = np.array(list(kernel.node_ms.values()), "<f4").tobytes()
                        self._db.execute(
                            "INSERT INTO kernel_times VALUES (?, ?, ?, ?, ?)",
                            (added.lastrowid, kernel_id, kernel.calls, kernel.time_ms, node_ms),
                        )
        return new, seen - new

    def _row_id(
        self, table: str, columns: str, values: tuple[Any, ...], identifying: int | None = None
    ) -> int:
        """Find or add a row, known by its first `identifying` columns. `table` and `columns` are never users'."""
        # A path or a label that is not valid UTF-8 cannot be stored as it is.
        values = tuple(
            value.encode(errors="replace").decode() if isinstance(value, str) else value for value in values
        )
        condition = " AND ".join(f"{column} = ?" for column in columns.split(", ")[:identifying])
        found = self._db.execute(f"SELECT id FROM {table} WHERE {condition}", values[:identifying]).fetchone()
        if found:
            return int(found[0])
        marks = ", ".join("?" * len(values))
        return self._db.execute(f"INSERT INTO {table} ({columns}) VALUES ({marks})", values).lastrowid or 0

    def series_of(self, reading: Reading) -> SeriesKey:
        """A back end that failed to start cannot name its device and timer: take those that it last had."""
        key, run = reading.series, reading.run
        if key.timer or not key.backend:
            return key
        found = self._db.execute(
            f"""SELECT {_SERIES_COLUMNS} FROM series
                JOIN points ON series_id = series.id JOIN runs ON runs.id = run_id
                WHERE case_name = ? AND backend = ? AND (host = ? OR machine = ?)
                ORDER BY key = ? DESC, timer != '' DESC, machine = ? DESC, entry = ? DESC, started DESC LIMIT 1""",
            (key.case, key.backend, run.host, run.machine, run.key, run.machine, run.entry),
        ).fetchone()
        return SeriesKey(*found) if found else key

    @checked_rows()
    def series(self, with_misdated: bool = False) -> list[Series]:
        """A run dated in the future is misdated in a series that a nightly has measured."""
        now = time.time() if not with_misdated else inf
        with transaction(self._db, "DEFERRED"):
            runs = {
                row[0]: _built(RunRecord, row[1:])
                for row in self._db.execute(f"SELECT id, {_RUN_COLUMNS} FROM runs")
            }
            keys = {
                row[0]: _built(SeriesKey, row[1:])
                for row in self._db.execute(f"SELECT id, {_SERIES_COLUMNS} FROM series")
            }
            uses = Counter(key[:3] for key in keys.values())
            names = {
                key: " | ".join(filter(None, key if uses[key[:3]] > 1 else key[:3])) for key in keys.values()
            }
            found = [self._load(id_, key, names[key], runs, now) for id_, key in keys.items()]
        return sorted((series for series in found if series.runs), key=lambda series: series.name)

    def _load(self, id_: int, key: SeriesKey, name: str, runs: dict[int, RunRecord], now: float) -> Series:
        query = "SELECT run_id, status, method, id, time_ms, low_ms, high_ms FROM points WHERE series_id = ?"
        rows = sorted(self._db.execute(query, (id_,)), key=lambda row: (runs[row[0]].started, row[3]))
        misdated = []
        if rows and runs[rows[-1][0]].started > now:
            past = [row for row in rows if runs[row[0]].started <= now]
            if any(runs[row[0]].suite for row in past):
                rows, misdated = past, [runs[row[0]] for row in rows[len(past) :]]
        checks = [row for row in rows if runs[row[0]].remeasures]
        if checks:
            rows = [row for row in rows if not runs[row[0]].remeasures]
        points, times, low, high = np.array([row[3:] for row in rows], float).reshape(-1, 4).T
        if np.isnan(points).any() or (times <= 0).any() or np.isinf(times).any():
            raise ValueError(f"{name} has an impossible point")
        stored = self._values(id_)
        values = {
            quantity: np.array([by_point.get(row[3], nan) for row in rows], float)
            for quantity, by_point in stored.items()
        }
        statuses, methods = ([sys.intern(row[column]) for row in rows] for column in (1, 2))
        series = Series(
            id_, key, name, [runs[row[0]] for row in rows], points.astype(int), statuses, methods, low, high,
            values | {TIME.name: times}, misdated=misdated,
        )  # fmt: skip
        places = {series.runs[at].key: int(at) for at in series.timed} if checks else {}
        stored[TIME.name] = {row[3]: row[4] for row in checks}
        for run_id, _, _, point, time_ms, *_ in checks:
            if time_ms and (at := places.get(runs[run_id].remeasures)) is not None:
                series.extra_points.setdefault(at, []).append(point)
        for quantity, column in series.values.items():
            for at, extra in series.extra_points.items():
                if column[at] >= 0 and (
                    again := [stored[quantity][p] for p in extra if p in stored[quantity]]
                ):
                    taken = series.measurements.setdefault(quantity, {})[at] = [float(column[at]), *again]
                    column[at] = median(taken)
        for at, taken in series.measurements.get(TIME.name, {}).items():
            low[at], high[at] = min(taken), max(taken)
        return series

    def _values(self, series_id: int) -> dict[str, dict[int, float]]:
        """By name, then by point."""
        query = "SELECT name, id, value FROM points JOIN point_values ON point_id = id WHERE series_id = ?"
        found: dict[str, dict[int, float]] = defaultdict(dict)
        for name, point, value in self._db.execute(query, (series_id,)):
            if not (isinstance(name, str) and value >= 0):
                raise ValueError(f"{name} cannot be {value}")
            found[name][point] = value
        return found

    @checked_rows()
    def kernels(self, point: int) -> list[KernelTime]:
        rows = self._db.execute(
            """SELECT name, category, provider, calls, time_ms, nodes, node_ms
               FROM kernel_times JOIN kernels ON kernels.id = kernel_id WHERE point_id = ?""",
            (point,),
        )
        return [
            _built(
                KernelTime,
                [*row, dict(zip(json.loads(nodes), np.frombuffer(times, "<f4").tolist(), strict=True))],
            )
            for *row, nodes, times in rows
        ]

    @checked_rows()
    def environment(self, point: int) -> dict[str, str]:
        query = "SELECT json FROM points JOIN environments ON environments.id = environment_id WHERE points.id = ?"
        found = self._db.execute(query, (point,)).fetchone()
        return {name: str(value) for name, value in dict(json.loads(found[0])).items()} if found else {}

    @checked_rows()
    def note(self, point: int) -> str:
        return str(self._db.execute("SELECT note FROM points WHERE id = ?", (point,)).fetchone()[0])

    @checked_rows()
    def has_run(self, entry: str) -> bool:
        return bool(self._db.execute("SELECT 1 FROM runs WHERE entry = ?", (entry,)).fetchone())

    @checked_rows()
    def expected(self, suite: str, host: str, machine: str) -> dict[SeriesKey, tuple[RunRecord, str]]:
        """The series that the suite has been measuring here, each with its latest run and that one's method."""
        rows = self._db.execute(
            f"""SELECT {_SERIES_COLUMNS}, {_RUN_COLUMNS}, method, status, max(started) FROM runs
                JOIN points ON run_id = runs.id JOIN series ON series.id = series_id
                WHERE suite = ? AND (host = ? OR machine = ?) AND remeasures = '' AND started <= ?
                GROUP BY series_id""",
            (suite, host, machine, time.time()),
        )
        return {
            _built(SeriesKey, row[:4]): (_built(RunRecord, row[4:-3]), row[-3])
            for row in rows
            if row[-2] not in (MISSING, REPLACED)
        }

    @checked_rows()
    def alerts(self) -> list[Alert]:
        return [_built(Alert, row) for row in self._db.execute("SELECT * FROM alerts")]

    def save_alert(self, alert: Alert) -> None:
        """Add an alert whose id is 0, or replace the one with its id."""
        with self.writing():
            self._db.execute(
                "REPLACE INTO alerts VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", (alert.id or None, *alert[1:])
            )
