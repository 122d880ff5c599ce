"""What users see of the check."""

import pytest
from scripted import ScriptedOps

from compare.analysis.results import analyse, analyse_case
from compare.cli.measuring import conclude
from compare.devices.machine import Machine
from compare.history.importers.run_folders import read_run_folder
from compare.measure.run import Options, PlannedRun, new_run_info
from compare.records import Case, CaseResult, Measurement, Round
from compare.render.sentences import conclusion
from compare.store.run_folder import RunFolder, read_run

ROUNDS = [Round(0, index, [1.0]) for index in range(4)]
CHECK = {"limit": 0.5, "worst": "output 'logits', row 7", "rows": [9, 64]}


def checked(label, **fields):
    return Measurement(label, "ok", "checked", 0.02, facts={"check": CHECK}, rounds=ROUNDS, **fields)


def test_every_output_shows_it(tmp_path, capsys, read_csv):
    sides = [checked("a"), checked("b", agreement_pct=93.75, cosine=0.987)]
    with RunFolder.create(tmp_path / "run", new_run_info({}, Machine()), "run") as folder:
        folder.save(CaseResult(Case("net", "model"), sides))
    assert conclude(folder.path) == 0
    pages = [(folder.path / name).read_text() for name in ("summary.md", "report.html")]
    for text in (capsys.readouterr().out, *pages):
        for words in ("a limit of 0.5", "9 of 64 rows checked", "row 7", "agreement 93.75%", "cosine 0.9870"):
            assert words in text
        assert "Output error: 0.02 (limit 0.5) on 9 of 64 rows" in text
    row = read_csv(folder.path / "summary.csv")[1]
    names = "agreement_pct", "cosine", "error_limit", "rows_checked", "rows_total", "worst_output"
    assert [row[name] for name in names] == ["93.75", "0.987", "0.5", "9", "64", CHECK["worst"]]


@pytest.mark.parametrize("order", [1, -1])
def test_the_closing_sentence_says_why_a_side_is_unchecked(order):
    sides = [checked("a"), Measurement("b", facts={"unchecked": "its outputs are random"}, rounds=ROUNDS)]
    (comparison,) = analyse_case(CaseResult(Case("net", "model"), sides[::order]), 1).comparisons
    assert "b is unchecked: its outputs are random." in conclusion(comparison)


def test_a_wrong_side_is_timed_on_request_and_never_wins(tmp_path, read_csv):
    specs = ["s,ms=3,check=off", "s,ms=0.1,error=0.9,label=quick"]
    run = PlannedRun(ScriptedOps(), Options(specs, out=tmp_path, time_wrong=True))
    with run.open_folder() as folder:
        run.measure(folder, lambda *_: None, print)
    assert conclude(tmp_path) == 3
    row, diff = read_csv(tmp_path / "summary.csv")[1], read_csv(tmp_path / "diff.csv")[0]
    assert row["status"] == "wrong" and float(row["time_ms"]) >= 0.1
    assert row["note"].startswith("its relative error is 0.9")
    assert (diff["verdict"], diff["speedup"]) == ("wrong", "")
    assert [reading.time_ms for reading in read_run_folder(tmp_path) if reading.status == "wrong"] == [None]
    assert (
        analyse(read_run(tmp_path)).cases[0].summaries[0].measurement.facts["unchecked"] == "it has check=off"
    )
