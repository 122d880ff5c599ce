"""One example of each kind of fault that the property tests are after, with the answer that it must get."""

import json
import sqlite3
from contextlib import closing

import pytest
from histories import upgrade_that_unfuses
from saved_logs import perf_log, rocblas_log

from compare.cli.main import cli
from compare.diff.entries import read_entries
from compare.errors import InputError
from compare.history.database import open_history
from compare.history.importers.saved_files import read_history_file
from compare.history.nightly.suite import load_suite
from compare.model.catalogue import read_entry
from compare.ops.gemm.problem import GemmProblem
from compare.ops.registry import workload_of
from compare.ops.tuned.tuned_file import Entry, TunedFile
from compare.records import Case, CaseResult, Measurement, Round, RunInfo
from compare.store.run_folder import RunFolder
from compare.store.run_reader import read_run


@pytest.fixture
def save(tmp_path):
    def save(text, encoding="utf-8"):
        (tmp_path / "file").write_text(text, encoding)
        return tmp_path / "file"

    return save


def trace(**changes):
    event = {"ph": "X", "cat": "kernel", "name": "mm", "ts": 0, "dur": 5}
    return json.dumps({"traceEvents": [event | changes]})


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (trace(ts=float("nan")), "mm starts at nan"),
        (trace(dur=10**400), "damaged entry"),
        (trace(dur=1e300), "time_ms cannot be"),
        (trace(name="\ud800"), "name cannot be"),
        (rocblas_log((64, 1e300)), "reported 1e.300 us"),
        (rocblas_log((64, 5)).replace(",128,", f",{10**400},"), "no sizes can be read"),
        (perf_log().replace("size: 1", "size: " + "9" * 5000), "limit of 18 digits"),
        (
            perf_log(listing=f"@2 = gpu::gemm(x,x) -> half_type, {{{10**400}}}: 1ms, 9%\n"),
            "limit of 18 digits",
        ),
    ],
    ids=range(8),
)
def test_impossible_figures_in_a_log(save, text, cause):
    with pytest.raises(InputError, match=cause):
        read_entries(save(text))


def test_another_librarys_line_between_a_header_and_its_values(save):
    (entry,) = read_entries(save(rocblas_log((64, 250)).replace("us\n", "us\nhipBLASLt version: 900\n")))
    assert entry.measurement.rounds[0].samples_ms == [0.25]


def test_a_torn_time_line_of_trtexec_is_no_time(save):
    line = "GPU Compute Time: min = 1 ms, median = {} ms\n"
    (entry,) = read_entries(save(line.format("1.2.3") + line.format(4.5)))
    assert [round_.samples_ms for round_ in entry.measurement.rounds] == [[4.5]]


TUNED = "arch,b,m,n,k,precision,sol_type,sol_id,time_us\n"
WINNER = Entry("here", GemmProblem(1, 8, 8, 8, "fp16").case(), "triton", "a", 2.5)


def test_a_tuned_file_as_a_french_spreadsheet_saves_it(save):
    text = TUNED.replace(",", ";") + "gfx942;1;4\xa0096;1.024;8;fp16;ck;576,0;1\xa0234,5\n"
    file = TunedFile(save(text), workload_of("gemm").tuned_format)
    file.record(WINNER)
    old = Entry("gfx942", GemmProblem(1, 4096, 1024, 8, "fp16").case(), "ck", "576", 1234.5)
    assert file.entries() == [old, WINNER]
    assert ";4\xa0096;" in file.path.read_text()


def test_a_tuned_time_that_is_no_number_draws_a_warning(save):
    file = TunedFile(save(TUNED + "here,1,8,8,8,fp16,ck,1,about 5\n"), workload_of("gemm").tuned_format)
    assert file.entries() == []
    assert "line 2: time_us is 'about 5'" in file.warning


@pytest.mark.parametrize("text", [TUNED + 'here,1,4,4,4,fp16,ck,"1,5\n', TUNED.replace("sol_id", '"sol_id')])
def test_no_winner_is_written_into_an_open_quote(save, text):
    file = TunedFile(save(text), workload_of("gemm").tuned_format)
    with pytest.raises(InputError, match="a quote opens"):
        file.record(WINNER)
    assert file.path.read_text() == text


@pytest.mark.parametrize(
    ("row", "cause"),
    [("1e308,ok,1", "under 30 years"), ("1,fine,1", "status is 'fine'"), ("1,ok,-1", "cannot be below 0")],
)
def test_impossible_cells_in_a_history_export(save, row, cause):
    header = "date,series,run_id,case,backend,timer,time_ms,status,time_low_ms"
    with pytest.raises(InputError, match=f"line 2: .*{cause}"):
        list(read_history_file(save(f"{header}\n2026-01-01,a,r,a,b,host,{row}\n")))


def test_the_old_scripts_header_may_be_filled_in_and_pasted(save):
    text = "2023-06-01\ngfx90a\nbert.onnx\nInt8 / BatchSize: 64\nProvider,Total\xa0Time (ms)\nCK,40.5\n"
    assert [(found.series.backend, found.time_ms) for found in read_history_file(save(text))] == [
        ("CK", 40.5)
    ]


@pytest.mark.parametrize(
    "change",
    [
        "UPDATE points SET time_ms = -time_ms",
        "UPDATE runs SET started = 1e300",
        "UPDATE series SET backend = x'ff'",
        "UPDATE series SET backend = CAST(x'ff' AS TEXT)",
        "UPDATE kernel_times SET node_ms = x'00'",
        "DELETE FROM runs",
        "DROP TABLE kernels",
    ],
)
def test_a_database_with_impossible_rows_is_damaged(tmp_path, change):
    with open_history(tmp_path / "h.db", create=True) as history:
        history.add(upgrade_that_unfuses()[:1])
    with closing(sqlite3.connect(tmp_path / "h.db")) as connection, connection:
        connection.execute(change)
    with pytest.raises(InputError, match="is damaged"), open_history(tmp_path / "h.db") as history:
        history.kernels(int(history.series()[0].points[0]))


@pytest.fixture
def records(tmp_path):
    sides = [
        Measurement(name, rounds=[Round(0, at, [ms])]) for name, at, ms in (("a", 7, 2.5), ("b", 7, 1.5))
    ]
    with RunFolder.create(tmp_path / "run", RunInfo("id", "2026-01-01", [], {}, {}, {}), "run") as folder:
        folder.save(CaseResult(Case("one", "gemm", {"m": 64}), sides))
    return folder.path / "results.jsonl"


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        *(("[2.5]", times, "samples_ms cannot be") for times in ("[NaN]", "[-2.5]", "[0]", "[]", '["n/a"]')),
        ('"m":64', '"m":"64"', "m cannot be '64'"),
        ('"status":"ok"', '"status":"fine"', "status cannot be 'fine'"),
        ('"round":7', '"round":8', "no round in common"),
    ],
)
def test_impossible_values_in_a_run(records, old, new, cause):
    records.write_text(records.read_text().replace(old, new, 1))
    with pytest.raises(InputError, match=cause):
        read_run(records.parent)


def test_the_zeros_that_a_crash_leaves_after_the_records_are_a_torn_line(records):
    records.write_bytes(records.read_bytes() + bytes(4096))
    assert read_run(records.parent).results[0].measurements[0].rounds == [Round(0, 7, [2.5])]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('command = "gemm --help"', "No such option"),
        ('command = "gemm"\nshapes = "\\u0000"', "NUL character"),
        ("command = " + "[" * 2000, "not valid TOML"),
    ],
    ids=range(3),
)
def test_a_suite_entry_that_could_not_start(save, line, cause):
    with pytest.raises(InputError, match=cause):
        load_suite(str(save(f"[[entry]]\n{line}\n")), cli)


@pytest.mark.parametrize("line", ['image_size = "224"', "image_size = [224, -1]", "num_channels = 0"])
def test_a_model_entry_with_an_impossible_size(save, line):
    with pytest.raises(InputError, match=f"{line.split()[0]} cannot be"):
        read_entry(save(f'model_type = "vit"\ninputs = ["pixel_values"]\n[config]\n{line}\n'))
