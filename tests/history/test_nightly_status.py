"""A night's exit status answers for every entry, and an acknowledgement covers only what it saw."""

import errno
import json
import re
import shutil
import sqlite3
from pathlib import Path

import onnx
import pytest
from histories import night, readings
from nights import ENTRY, NIGHTLY, save_model

from compare.analysis.gates import Exit, Gates, Outcome
from compare.history.database import open_history
from compare.history.nightly.conclusion import conclude
from compare.history.nightly.night import EntryResult
from compare.history.nightly.suite import Entry

RELEASED = Path(__file__).parents[1] / "release/frozen/0.1.0"
AN_ENTRY = Entry("bert", "entry 1", ("bert",), "key", Gates())


def acknowledge(history, findings):
    for finding in findings():
        history.save_alert(finding.as_alert()._replace(acknowledged=True))


def test_a_second_model_onnx_does_not_hide_that_the_first_is_wrong(cli, tmp_path, history):
    for folder in "ab":
        (tmp_path / "suite").mkdir(exist_ok=True)
        for name in ("model", "new"):
            save_model(tmp_path / f"suite/{folder}/{name}.onnx")
    broken = onnx.load(tmp_path / "suite/a/new.onnx")
    broken.graph.node[-1].op_type = "Neg"
    onnx.save(broken, tmp_path / "suite/a/new.onnx")
    entries = [
        ENTRY.format(f"{folder}/model.onnx").replace('"ort"', f'"ort,model={folder}/new.onnx,label=new"')
        for folder in "ab"
    ]
    (tmp_path / "suite/suite.toml").write_text("".join(entries))

    assert re.search(r"a/model.onnx: new on .* has the status wrong", cli(*NIGHTLY, status=3).stdout)
    assert sorted(series.statuses for series in history.series()) == [["ok"], ["wrong"]]


def test_an_entry_that_has_never_measured_anything_fails_the_night(history, reviews):
    skipped = readings(["skipped"])
    history.add(skipped)
    status, _, details = conclude([EntryResult(AN_ENTRY, readings=skipped)], reviews())
    assert status == Exit.MEASUREMENT_FAILED
    assert "in a run that timed nothing" in details[0]


def test_an_acknowledged_back_end_does_not_mute_its_entrys_gate(history, findings, reviews):
    tonight = [*readings([10]), *readings(["failed"], backend="broken")]
    history.add(tonight)
    assert conclude([EntryResult(AN_ENTRY, readings=tonight)], reviews()).status == Exit.MEASUREMENT_FAILED
    acknowledge(history, findings)
    for gate in (Exit.DONE, Exit.GATE_TRIPPED, Exit.UNDECIDED):
        assert conclude([EntryResult(AN_ENTRY, "", Outcome(gate), tonight)], reviews()).status == gate


def test_a_point_from_the_future_does_not_silence_its_series(history, findings):
    taken = readings([10, 10.1, 9.9, 10, 10, 20, 20, 20, "wrong"])
    history.add(each._replace(run=each.run._replace(suite="main")) for each in taken)
    history.add([taken[0]._replace(run=night(365 * 50))])
    assert {finding.direction for finding in findings() if finding.needs_attention} == {"slower", "broken"}


@pytest.mark.parametrize(
    ("seen", "later", "reopens"),
    [
        ([10.7] * 5, [10.7] * 5, False),
        ([10.7] * 5, [20] * 5, True),
        ([10.7] * 3, [10.7 * 1.03**step for step in range(22)], True),
        (["skipped"], ["skipped"], False),
        (["skipped"], ["wrong"], True),
    ],
)
def test_an_acknowledgement_covers_only_what_it_saw(history, findings, seen, later, reopens):
    before = [10, 10.02, 9.98, 10.01, 9.99] * 3 + seen
    history.add(readings(before))
    assert [finding.needs_attention for finding in findings()] == [True]
    acknowledge(history, findings)
    history.add(readings(later, first=len(before)))
    assert any(finding.needs_attention and finding.is_news for finding in findings()) is reopens


@pytest.mark.parametrize(
    ("later", "reopens"), [({"rel_error": 0.0021}, False), ({"rel_error": 2}, True), ({}, True)]
)
def test_a_slightly_wrong_output_that_was_acknowledged_covers_no_worse_one(history, findings, later, reopens):
    *before, seen, last = readings([10, 10, "wrong", "wrong"])
    history.add([*before, seen._replace(values={"rel_error": 0.002})])
    acknowledge(history, findings)
    history.add([last._replace(values=later)])
    assert any(finding.needs_attention and finding.is_news for finding in findings()) is reopens


def test_a_full_database_is_the_machines_fault(tmp_path):
    with (
        pytest.raises(OSError, match="full") as raised,
        open_history(tmp_path / "h.db", create=True) as opened,
    ):
        opened._db.execute("PRAGMA max_page_count = 1")
        opened.add(readings([10] * 5000))
    assert raised.value.errno == errno.ENOSPC


def test_a_released_history_goes_on_under_the_new_method_with_no_alert(cli, tmp_path):
    """Its nights were a hundred times as fast, as if the method had moved the time."""
    save_model(tmp_path / "suite/net.onnx")
    (tmp_path / "suite/suite.toml").write_text(ENTRY.format("net.onnx"))
    cli(*NIGHTLY, "--db", "trial.db")
    with sqlite3.connect(tmp_path / "trial.db") as trial:
        key = trial.execute("SELECT case_name, backend, device, timer FROM series").fetchone()
        time_ms = trial.execute("SELECT time_ms FROM points").fetchone()[0]
        place = trial.execute("SELECT suite, entry, host, machine FROM runs").fetchone()
    with sqlite3.connect(shutil.copy(RELEASED / "stored/history.db", tmp_path / "old.db")) as old:
        assert old.execute("PRAGMA user_version").fetchone() == (1,)
        series = old.execute("INSERT INTO series VALUES (NULL, ?, ?, ?, ?)", key).lastrowid
        for day in range(5):
            row = f"old {day}", night(day).started, *place
            run = old.execute(
                "INSERT INTO runs VALUES (NULL, ?, ?, '', '', ?, ?, ?, ?, '', '')", row
            ).lastrowid
            point = series, run, time_ms / 100
            old.execute("INSERT INTO points VALUES (NULL, ?, ?, 'ok', ?, NULL, NULL, 0, '', NULL)", point)

    said = cli(*NIGHTLY, "--db", "old.db").stdout
    assert "1 series: no new alerts." in said
    assert "start from new levels" in said
    changes = cli("history", "changes", "--json", "--db", "old.db", "--series", f"{key[0]} | ort").stdout
    assert not json.loads(changes)["changes"]
