"""The history database: every series' times, kernels and environment, run by run."""

import json
import sqlite3
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import lru_cache
from itertools import groupby
from math import nan
from pathlib import Path
from statistics import median
from typing import Annotated, Any, Literal, TypeVar

import numpy as np

from compare.files.value_types import Amount, type_check
from compare.history.database_file import checked_rows, connect, transaction
from compare.history.records import MISSING, Alert, KernelTime, Reading, RunRecord, Series, SeriesKey

_RUN_COLUMNS = "key, started, label, commit_id, suite, entry, host, machine, folder, remeasures"
_SERIES_COLUMNS = "case_name, backend, device, timer"
_ADD_POINT = "INSERT OR IGNORE INTO points VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?)"
_Date = Annotated[float, lambda seconds: 0 <= seconds < 1e11]
_STRICTER = {
    "started": _Date, "began": _Date, "seen": _Date, "acknowledged": int, "calls": Amount | None,
    "time_ms": Amount, "node_ms": dict[str, Amount], "direction": Literal["slower", "faster", "broken"],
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
            run, key, status, time_ms, low_ms, high_ms, rel_error, note, environment, _ = reading
            series = row_id("series", _SERIES_COLUMNS, key if time_ms else self._series_of(reading))
            text = environment and json.dumps(environment, sort_keys=True)
            environment_id = row_id("environments", "json", (text,)) if text else 0
            run_id = row_id("runs", _RUN_COLUMNS, run, 1)
            # sqlite3 binds None several times as slowly as a number, and SQLite stores NaN as NULL.
            error = nan if rel_error is None else rel_error
            times = time_ms or nan, low_ms or nan, high_ms or nan
            return series, run_id, status, *times, error, note, environment_id or nan

        with self.writing():
            for profiled, group in groupby(readings, lambda reading: bool(reading.kernels)):
                if not profiled:
                    new += self._db.executemany(_ADD_POINT, map(point, group)).rowcount
                    continue
                for reading in group:
                    added = self._db.execute(_ADD_POINT, point(reading))
                    new += added.rowcount
                    for kernel in reading.kernels if added.rowcount else ():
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

    def _series_of(self, reading: Reading) -> SeriesKey:
        """A back end that failed to start cannot name its device and timer: take those that it last had."""
        key, run = reading.series, reading.run
        if key.timer or not key.backend:
            return key
        found = self._db.execute(
            f"""SELECT {_SERIES_COLUMNS} FROM series
                JOIN points ON series_id = series.id JOIN runs ON runs.id = run_id
                WHERE case_name = ? AND backend = ? AND (host = ? OR machine = ?)
                ORDER BY key = ? DESC, timer != '' DESC, machine = ? DESC, started DESC LIMIT 1""",
            (key.case, key.backend, run.host, run.machine, run.key, run.machine),
        ).fetchone()
        return SeriesKey(*found) if found else key

    @checked_rows()
    def series(self) -> list[Series]:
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
            found = [
                self._load(id_, key, " | ".join(filter(None, key if uses[key[:3]] > 1 else key[:3])), runs)
                for id_, key in keys.items()
            ]
        return sorted((series for series in found if series.runs), key=lambda series: series.name)

    def _load(self, id_: int, key: SeriesKey, name: str, runs: dict[int, RunRecord]) -> Series:
        query = (
            "SELECT run_id, status, id, time_ms, low_ms, high_ms, rel_error FROM points WHERE series_id = ?"
        )
        rows = sorted(self._db.execute(query, (id_,)), key=lambda row: (runs[row[0]].started, row[2]))
        checks = [row for row in rows if runs[row[0]].remeasures]
        if checks:
            rows = [row for row in rows if not runs[row[0]].remeasures]
        points, *numbers = np.array([row[2:] for row in rows], float).reshape(-1, 5).T
        if np.isnan(points).any() or (numbers[0] <= 0).any() or np.isinf(numbers[0]).any():
            raise ValueError(f"{name} has an impossible point")
        statuses = [sys.intern(row[1]) for row in rows]
        series = Series(
            id_, key, name, [runs[row[0]] for row in rows], points.astype(int), statuses, *numbers
        )
        places = {series.runs[at].key: int(at) for at in series.timed} if checks else {}
        for run_id, _, point, time_ms, *_ in checks:
            if time_ms and (at := places.get(runs[run_id].remeasures)) is not None:
                series.measurements.setdefault(at, [float(series.times_ms[at])]).append(time_ms)
                series.extra_points.setdefault(at, []).append(point)
        for at, times in series.measurements.items():
            series.times_ms[at] = median(times)
            series.low_ms[at], series.high_ms[at] = min(times), max(times)
        return series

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
    def expected(self, suite: str, host: str, machine: str) -> list[tuple[SeriesKey, RunRecord]]:
        """The series that the suite has been measuring here, each with its latest run."""
        rows = self._db.execute(
            f"""SELECT {_SERIES_COLUMNS}, {_RUN_COLUMNS}, status, max(started) FROM runs
                JOIN points ON run_id = runs.id JOIN series ON series.id = series_id
                WHERE suite = ? AND (host = ? OR machine = ?) AND remeasures = '' GROUP BY series_id""",
            (suite, host, machine),
        )
        return [
            (_built(SeriesKey, row[:4]), _built(RunRecord, row[4:-2])) for row in rows if row[-2] != MISSING
        ]

    @checked_rows()
    def alerts(self) -> list[Alert]:
        return [_built(Alert, row) for row in self._db.execute("SELECT * FROM alerts")]

    def save_alert(self, alert: Alert) -> None:
        """Add an alert whose id is 0, or replace the one with its id."""
        with self.writing():
            self._db.execute(
                "REPLACE INTO alerts VALUES (?, ?, ?, ?, ?, ?, ?)", (alert.id or None, *alert[1:])
            )
