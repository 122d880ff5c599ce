from datetime import UTC, datetime

import pytest

from compare.errors import InputError
from compare.files.dates import DateReader
from compare.history.importers.run_folders import read_run_folder
from compare.history.importers.saved_files import read_history_file
from compare.records import Case, CaseResult, Kernel, Measurement, Profile, Round, RunInfo
from compare.store.run_folder import RunFolder

HEADER = ",Total Time (ms),CK GEMM Time (ms),RB GEMM Time (ms),GEMM Pack Time (ms),Total GEMM Time (ms)"
OLD_SCRIPT = f"""2023-06-01 02:00:03.123456
gfx90a
/models/bert_base_cased_1.onnx
Int8 / BatchSize: 64
{HEADER}
CK,40.5,30.25,0.0,0.0,30.25
CK + rocBLAS(k>2048),41.5,20.0,10.0,1.5,31.5
rocBLAS,0.0,0.0,0.0,0.0,0.0

FP16 / BatchSize: 1
{HEADER}
CK,2.5,1.25,0.0,0.0,1.25

2023-06-02 02:00:03.123456
gfx908
/models/bert_base_cased_1.onnx
Int8 / BatchSize: 64
{HEADER}
CK,50.5,30.25,0.0,0.0,30.25
"""


def read(tmp_path, text, order=None):
    (tmp_path / "h.csv").write_text(text)
    return list(read_history_file(tmp_path / "h.csv", order))


def dates(*texts, order=None):
    reader = DateReader(lambda: texts, order)
    return [f"{datetime.fromtimestamp(reader.seconds(text), UTC):%F %H:%M}" for text in texts]


@pytest.mark.parametrize(
    "text",
    ["2026-03-14", "2026/3/14", "2026.03.14", "20260314", "14.03.2026", "14/03/26", "3/14/2026", "14-Mar-26",
     "March 14, 2026", "Sat, 14th Mar 2026", "46095", "2026年3月14日", "14. 3. 2026"],
)  # fmt: skip
def test_spellings_of_a_day(text):
    assert dates(text) == ["2026-03-14 00:00"]


@pytest.mark.parametrize(
    "text",
    ["2026-03-14T15:30:00Z", "2026-03-14 17:30+02:00", "3/14/2026 3:30 PM", "14.03.2026 15:30:00", "1773502200",
     "1773502200000", "Sat Mar 14 08:30:00 PDT 2026", "Sat Mar 14 2026 16:30:00 GMT+0100 (CET)", "46095.645833"],
)  # fmt: skip
def test_spellings_of_a_time(text):
    assert dates(text) == ["2026-03-14 15:30"]


@pytest.mark.parametrize(
    "text", ["", "7", "March 14", "2026-03", "2026-02-30", "2026-14-03", "soon", "9" * 30]
)
def test_what_is_no_date(text):
    with pytest.raises(ValueError, match="is not a date"):
        dates(text)


def test_day_and_month_are_never_guessed():
    assert dates("01/02/2026", "13/02/2026")[0] == dates("01/02/2026", order="dmy")[0] == "2026-02-01 00:00"
    assert dates("01/02/2026", "01/13/2026")[0] == dates("26/01/02", order="ymd")[0] == "2026-01-02 00:00"
    with pytest.raises(ValueError, match="--date-order"):
        dates("01/02/2026", "02/02/2026")
    with pytest.raises(ValueError, match="mixes two orders"):
        dates("13/02/2026", "02/13/2026")


def test_a_spreadsheets_csv(tmp_path):
    text = "Nightly\nSeries;Time (ms);Date;Commit\nbert;1,5;14.03.2026;abc\nbert;n/a;15.03.2026\nbert;2 ms;16.03.2026"
    assert [(r.series.case, r.run.date, r.run.commit, r.time_ms) for r in read(tmp_path, text)] == [
        ("bert", "2026-03-14", "abc", 1.5),
        ("bert", "2026-03-16", "", 2),
    ]


def test_names_that_look_the_same_are_one_series(tmp_path):
    names = ["bert café", "bert\xa0cafe\u0301", "bert  café\u200b"]
    found = read(tmp_path, "date,series,time_ms\n" + "".join(f"2026-01-01,{name},1\n" for name in names))
    assert [reading.series.case for reading in found] == ["bert café"] * 3


@pytest.mark.parametrize(
    ("row", "message"),
    [("01/02/2026,a,1", "day or its month"), ("2026-01-01,,1", "series is empty"), ("2026-01-01,a,-69", "above 0"),
     ("2026-01-01,a,fast", "not a number")],
)  # fmt: skip
def test_faults_name_their_line(tmp_path, row, message):
    with pytest.raises(InputError, match=f"h.csv, line 3: .*{message}"):
        read(tmp_path, f"date,series,time_ms\n2026-01-01,a,1\n{row}\n")


@pytest.mark.parametrize(
    "text", [OLD_SCRIPT, OLD_SCRIPT.replace(",", ";").replace("\n", ";;\n")], ids=["plain", "resaved"]
)
def test_the_old_scripts_output(tmp_path, text):
    found = read(tmp_path, text)
    assert [(*r.series[:3], r.run.date[:10], r.time_ms) for r in found] == [
        ("bert_base_cased_1 batch=64 int8", "CK", "gfx90a", "2023-06-01", 40.5),
        ("bert_base_cased_1 batch=64 int8", "CK + rocBLAS(k>2048)", "gfx90a", "2023-06-01", 41.5),
        ("bert_base_cased_1 batch=64 int8", "rocBLAS", "gfx90a", "2023-06-01", None),
        ("bert_base_cased_1 batch=1 fp16", "CK", "gfx90a", "2023-06-01", 2.5),
        ("bert_base_cased_1 batch=64 int8", "CK", "gfx908", "2023-06-02", 50.5),
    ]
    assert [kernel.time_ms for kernel in found[1].kernels] == [20, 10, 1.5]


def save_run(path, cores):
    machine = {"host": "rig", "cpu": "Xeon", "cores": cores}
    info = RunInfo(
        path.name, "2026-03-14T02:00:00+00:00", [], machine, {"onnxruntime": "1.32"}, {}, {"commit": "abc"}
    )
    facts = {
        "device": "Xeon",
        "timer": "host",
        "versions": {"onnxruntime": "1.30"},
        "switches": {"OMP_NUM_THREADS": "2"},
    }
    rounds = [Round(0, index, [2.0]) for index in range(4)]
    kernels = [Kernel("MatMul", "gemm", "ort", 1, time, [node]) for node, time in (("a", 0.5), ("b", 1.0))]
    measurement = Measurement("ort", facts=facts, rounds=rounds, profiles=[Profile(0, 0, kernels)])
    with RunFolder.create(path, info, "") as folder:
        folder.save(CaseResult(Case("bert", "model"), [measurement], facts={"model_hash": "f00d"}))


def test_a_run_folder(tmp_path):
    save_run(tmp_path / "run", 8)
    (reading,) = read_run_folder(tmp_path / "run")
    assert (reading.series, reading.run.commit) == (("bert", "ort", "Xeon x8", "host"), "abc")
    assert reading.low_ms < reading.time_ms == pytest.approx(2)
    assert reading.kernels == [("MatMul", "gemm", "ort", 2, 1.5, {"a": 0.5, "b": 1.0})]
    assert {
        "onnxruntime": "1.30",
        "OMP_NUM_THREADS": "2",
        "model_hash": "f00d",
    }.items() <= reading.environment.items()


def test_import_is_all_or_nothing_and_twice_is_once(cli, tmp_path, history):
    save_run(tmp_path / "runs/small", 2)
    save_run(tmp_path / "runs/deep/large", 64)
    (tmp_path / "bad.csv").write_text("date,series,time_ms\n2026-01-01,a,1\nnever,a,1\n")
    assert "bad.csv, line 3" in cli("history", "import", "runs", "bad.csv", status=2).stderr
    assert history.series() == []
    said = cli("history", "import", "runs", "runs/small").stdout
    assert said == "runs: 2 new results\nruns/small: 0 new results, 1 already there\n"
    assert [series.key.device for series in history.series()] == ["Xeon x2", "Xeon x64"]
