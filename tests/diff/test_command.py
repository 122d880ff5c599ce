import subprocess
import sys

import pytest
from saved_logs import ROWS, perf_log, perf_report, rocblas_log

from compare.analysis.results import analyse_case
from compare.diff.pairing import pair_files, split_file
from compare.errors import InputError

CK_ROWS = (("gpu::code_object::ck_gemm_kernel", 4.0, 12), *ROWS[1:])


@pytest.fixture
def pair(read):
    return lambda *texts: pair_files("abc"[: len(texts)], [read(text) for text in texts])


def totals(results):
    return {
        r.case.name: [m.rounds[0].samples_ms[0] if m.rounds else m.status for m in r.measurements]
        for r in results
    }


def test_logs_then_their_run_folders(cli, read_csv, tmp_path):
    (tmp_path / "rocblas.log").write_text("".join(perf_log(total) for total in (7.9, 8.1, 8, 8)))
    (tmp_path / "ck.log").write_text("".join(perf_log(total, CK_ROWS) for total in (5.9, 6.1, 6, 6)))
    (tmp_path / "once.txt").write_text(perf_log(4))
    shown = cli(
        "diff", "rocblas.log", "ck.log", "once.txt", "--out", "first", "--require-decision", status=4
    ).stdout

    ck, once = read_csv(tmp_path / "first/diff.csv")
    assert (ck["baseline"], ck["candidate"], ck["verdict"]) == ("rocblas", "ck", "faster")
    assert float(ck["speedup_low"]) < float(ck["speedup"]) == pytest.approx(8 / 6, rel=1e-3)
    assert (float(once["speedup"]), once["speedup_low"], once["verdict"]) == (
        pytest.approx(2, rel=1e-3),
        "",
        "undecided",
    )
    summary = read_csv(tmp_path / "first/summary.csv")
    assert [(row["gemm_ms"], row["ck_ms"], row["rocblas_ms"]) for row in summary[:2]] == [
        ("6", "0", "6"),
        ("4", "4", "0"),
    ]
    groups = [row for row in read_csv(tmp_path / "first/kernel_diff.csv") if row["candidate"] == "ck"]
    assert sum(float(row["diff_ms"]) for row in groups) == pytest.approx(float(ck["diff_ms"]))
    assert "Only in ck: gpu::code_object::ck_gemm_kernel" in shown
    assert "Only in rocblas: gpu::gemm" in shown
    assert list(tmp_path.glob("first/*.png"))

    (tmp_path / "ck.log").write_text("".join(perf_log(total, CK_ROWS) for total in (6.9, 7.1, 7, 7)))
    cli("diff", "rocblas.log", "ck.log", "--out", "second")
    cli("diff", "first", "second/", "--out", "third", "--fail-slower", "5", status=1)
    verdicts = {
        row["case"].rpartition(" / ")[2]: row["verdict"] for row in read_csv(tmp_path / "third/diff.csv")
    }
    assert verdicts == {"rocblas": "undecided", "ck": "slower", "once": "skipped"}


def test_bad_input_exits_2_and_writes_nothing(cli, tmp_path):
    (tmp_path / "a.log").write_text(perf_log())
    (tmp_path / "notes.txt").write_text("Remember the milk.\n")
    assert "notes.txt holds no timings" in cli("diff", "a.log", "notes.txt", status=2).stderr
    assert "two things" in cli("diff", "a.log", status=2).stderr
    assert "no run.json" in cli("diff", "a.log", ".", status=2).stderr
    assert not (tmp_path / "compare-runs").exists()


def test_no_runtime_is_loaded_and_a_pipe_can_be_read(tmp_path):
    (tmp_path / "a.log").write_text(perf_log())
    command = [sys.executable, "-X", "importtime", "-m", "compare", "diff", "a.log", "/dev/stdin"]
    done = subprocess.run(
        command, input=perf_log(4), cwd=tmp_path, capture_output=True, text=True, check=True
    )
    assert "2.00x" in done.stdout
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "compare.diff.pairing" in imported
    assert not imported & {"torch", "onnxruntime", "triton"}


def test_runs_meet_by_problem_whatever_their_order_and_switches(pair):
    ck = "MIGRAPHX_ENABLE_CK=1\\ \n"
    first = perf_log(8) + perf_log(80, batch=64) + perf_log(9, batch=2)
    second = perf_log(60, batch=64, audit=ck) + perf_log(6, audit=ck)
    assert totals(pair(first, second)) == {
        "net batch=1 fp16": [8, 6],
        "net batch=64 fp16": [80, 60],
        "net batch=2 fp16": [9, "skipped"],
    }


def test_variants_meet_by_their_switches_and_one_file_can_be_split_by_them(pair, read):
    ck = "MIGRAPHX_ENABLE_CK=1\\ \n"
    first, second = perf_log(8) + perf_log(6, audit=ck), perf_log(5, audit=ck) + perf_log(7)
    assert totals(pair(first, second)) == {
        "net batch=1 fp16 / default": [8, 7],
        "net batch=1 fp16 / MIGRAPHX_ENABLE_CK=1": [6, 5],
    }
    labels, sides = split_file(read(first))
    assert (labels, totals(pair_files(labels, sides))) == (
        ["default", "MIGRAPHX_ENABLE_CK=1"],
        {"net batch=1 fp16": [8, 6]},
    )


def test_sweeps_with_nothing_in_common_are_refused(pair):
    with pytest.raises(InputError, match="no run in common"):
        pair(rocblas_log((1, 5), (2, 5)), rocblas_log((3, 5), (4, 5), (5, 5)))


@pytest.mark.parametrize(
    ("candidate", "warning"),
    [
        (perf_log(batch=64), "its batch size (64) is not the baseline's (1)"),
        (perf_log(flags=""), "its precision (as in its file) is not the baseline's (fp16)"),
        (rocblas_log((64, 5)), "its tool (rocblas-bench) is not the baseline's (migraphx-driver perf)"),
        (
            "$ migraphx-driver time net.onnx\nReading: net.onnx\nTotal time: 7ms\n",
            "its tool (migraphx-driver time)",
        ),
        (perf_log(rows=[("ref::dot", 1.0, 1)]), "its kind of device (cpu) is not the baseline's (gpu)"),
    ],
)
def test_unlike_logs_draw_a_warning(pair, candidate, warning):
    (result,) = pair(perf_log(), candidate)
    assert f"warning: {warning}" in " ".join(analyse_case(result, 1).summaries[1].notes)


def test_other_gpus_draw_a_warning_and_like_logs_none(pair):
    (result,) = pair(
        "Name: gfx90a\n" + perf_log(), "amdhsa--gfx9-4-generic\nName: gfx942\n" + perf_log(), perf_log(9)
    )
    _, other, unknown = analyse_case(result, 1.0).summaries
    assert (other.notes, unknown.notes) == (
        ["warning: its device (gfx942) is not the baseline's (gfx90a)"],
        [],
    )


def test_a_detailed_log_lines_up_with_a_plain_one(pair):
    detailed = [(f"{name}<half_type(1x8)>", time_ms, calls) for name, time_ms, calls in ROWS]
    (result,) = pair(perf_report(), perf_report(rows=detailed))
    assert result.measurements[1].notes == []


def test_files_of_many_runs_are_summed_up_and_drawn_on_one_page(cli, read_csv, tmp_path):
    def log(slowest_ms):
        times = [1.0] * 29 + [slowest_ms]
        return "".join(
            f"Batch size: {n}\nRate: {1000 * n / ms}/sec\nTotal time: {ms}ms\n"
            for n, ms in enumerate(times, 1)
        )

    (tmp_path / "a.log").write_text(log(1.0))
    (tmp_path / "b.log").write_text(log(2.0))
    shown = cli("diff", "a.log", "b.log", "--out", "out").stdout
    assert "3 worst of 30 cases" in shown and "batch=30" in shown and len(shown.splitlines()) < 50
    assert [path.name for path in (tmp_path / "out").glob("*.png")] == ["latency.png"]
    assert len(read_csv(tmp_path / "out/diff.csv")) == 30


def test_one_run_a_side_leads_with_the_change_and_lists_the_kernels_asked_for(cli, tmp_path):
    for name, scale in (("a", 1.0), ("b", 0.5)):
        rows = [(f"gpu::code_object::step{at}_kernel", scale * (9 - at), 1) for at in range(6)]
        (tmp_path / f"{name}.log").write_text(perf_log(20 * scale, rows))
    shown = cli("diff", "a.log", "b.log", "--kernels", 5, "--out", "out").stdout
    assert "\nb ran at 2.00x the speed of a. One run a side gives no interval: for a verdict, run" in shown
    assert "its kernel times (39.0 ms) add up to 1.95x its time" in shown
    summary = (tmp_path / "out/summary.md").read_text()
    assert "**2.00x** · " in summary and "**undecided**" not in summary
    assert all("step4" in text and "step5" not in text for text in (shown, summary))
