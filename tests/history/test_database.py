import signal
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest
from histories import night, readings, upgrade_that_unfuses

from compare.errors import InputError
from compare.history import database_file as history_file
from compare.history.database import open_history
from compare.history.records import Reading, SeriesKey

WRITER = """
import os, pathlib, signal, sys
from histories import readings
from compare.history.database import open_history

path, name, dies = sys.argv[1:]
with open_history(pathlib.Path(path), create=True) as history:
    for reading in readings([1.0] * 20, name):
        history.add([reading])
    if dies:
        history._db.execute("PRAGMA cache_size = 1")  # so that the unfinished transaction reaches the file
        with history.writing():
            history.add(readings([2.0] * 5000, "unfinished"))
            os.kill(os.getpid(), signal.SIGKILL)
"""


def writer(path, name, dies=""):
    return subprocess.Popen([sys.executable, "-c", WRITER, path, name, dies])


def lengths(path):
    with open_history(path) as history:
        return {series.key.case: len(series.runs) for series in history.series()}


def test_everything_comes_back_and_twice_is_once(history):
    taken = upgrade_that_unfuses(case="'; DROP TABLE points; --") + readings(["failed"], "other")
    assert history.add(reversed(taken)) == (41, 0)
    assert history.add(taken) == (0, 41)
    series, last = history.series()[0], taken[39]
    assert series.runs == [reading.run for reading in taken[:40]]
    assert (
        series.times_ms[-1],
        series.low_ms[-1],
        series.high_ms[-1],
    ) == last[3:6]
    assert series.values["rel_error"].tolist() == [1e-6] * 40
    point = int(series.points[-1])
    assert history.environment(point) == last.environment
    assert {kernel[:5] for kernel in history.kernels(point)} == {kernel[:5] for kernel in last.kernels}


def test_unlike_devices_and_timers_never_mix(history):
    keys = [
        SeriesKey("bert", "ort", *rest) for rest in (("A100", "graph"), ("A100", "host"), ("H100", "graph"))
    ]
    history.add(Reading(night(0), key, "ok", 1.0) for key in keys)
    names = ["bert | ort | A100 | graph", "bert | ort | A100 | host", "bert | ort | H100"]
    assert [series.name for series in history.series()] == names


def test_a_failure_with_no_device_joins_its_own_machines_series(history):
    for number, gpu in enumerate(["A100", "H100"]):
        history.add(
            [Reading(night(number, host=gpu, machine=gpu), SeriesKey("bert", "ort", gpu, "graph"), "ok", 1.0)]
        )
    history.add([Reading(night(2, host="another", machine="A100"), SeriesKey("bert", "ort"), "failed", None)])
    assert [series.statuses for series in history.series()] == [["ok", "failed"], ["ok"]]


def test_writers_at_once_lose_nothing(tmp_path):
    writers = [writer(tmp_path / "h.db", name) for name in "abc"]
    assert [process.wait() for process in writers] == [0, 0, 0]
    assert lengths(tmp_path / "h.db") == {"a": 20, "b": 20, "c": 20}


def test_a_kill_keeps_what_was_committed_and_nothing_else(tmp_path):
    assert writer(tmp_path / "h.db", "finished", "dies").wait() == -signal.SIGKILL
    assert (tmp_path / "h.db-journal").exists()
    assert lengths(tmp_path / "h.db") == {"finished": 20}


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("PRAGMA journal_mode = WAL; CREATE TABLE runs (id)", "not a history of compare's"),
        (f"PRAGMA application_id = {history_file.APPLICATION_ID}; PRAGMA user_version = 99", "newer compare"),
        (None, "not a history of compare's"),
    ],
)
def test_other_files_are_refused_and_left_untouched(tmp_path, script, message):
    path = tmp_path / "h.db"
    if script:
        with closing(sqlite3.connect(path)) as connection:
            connection.executescript(script)
    else:
        path.write_text("date,series,time_ms\n")
    before = path.read_bytes()
    with pytest.raises(InputError, match=message), open_history(path, create=True):
        pass
    assert (path.read_bytes(), list(tmp_path.iterdir())) == (before, [path])


def test_a_cut_file_a_folder_and_no_file(tmp_path):
    with open_history(tmp_path / "h.db", create=True) as history:
        history.add(readings([1.0] * 500))
    (tmp_path / "h.db").write_bytes((tmp_path / "h.db").read_bytes()[:20_000])
    for name, message in (("h.db", "is damaged"), (".", "Is a directory"), ("absent.db", "no history at")):
        with pytest.raises(InputError, match=message):
            lengths(tmp_path / name)
    assert not (tmp_path / "absent.db").exists()


def test_a_migration_is_applied_whole_or_not_at_all(tmp_path, monkeypatch):
    path, released, addition = tmp_path / "h.db", history_file.MIGRATIONS, "ALTER TABLE runs ADD COLUMN owner"
    with open_history(path, create=True) as history:
        history.add(readings([1.0, 2.0]))
    monkeypatch.setattr(history_file, "MIGRATIONS", [*released, f"{addition}; ALTER TABLE absent ADD x"])
    with pytest.raises(InputError, match="no such table"):
        lengths(path)
    monkeypatch.setattr(history_file, "MIGRATIONS", [*released, addition])  # fails if the column was left
    assert lengths(path) == lengths(path) == {"bert": 2}
