"""The adapters of ROCm's programs, against scripts that print as those programs do."""

from dataclasses import replace
from shlex import split

import numpy as np
import pytest

from compare.devices.machine import Machine
from compare.errors import StepFailed, Unsupported
from compare.measure.context import Context
from compare.measure.registry import choose_backends
from compare.ops.gemm.problem import LAYOUTS, GemmProblem
from compare.ops.gemm.workload import GemmWorkload
from compare.plugins import resolve

PROBLEM = GemmProblem(1, 3, 5, 7, "fp16")
ROCBLAS = "transA,transB,M,N,K,rocblas-Gflops,us,norm_error_1\nT,N,5,3,7, 1.0, 12.5,{}"
CK = """Perf: 0.5 ms, 1 TFlops, 2 GB/s, Slow
Best Perf for datatype = f16 M = 3 N = 5 K = 7 : 0.25 ms, 1 TFlops, 2 GB/s, Xdl<1, 2>"""


@pytest.fixture
def runner(tmp_path):
    def build(name, output="", ending="exit 0", problem=PROBLEM):
        script = tmp_path / name
        script.write_text(f"#!/bin/sh\ncat <<'END'\n{output}\nEND\n{ending}\n")
        script.chmod(0o755)
        (side,) = choose_backends([f"{name},program={script}"], GemmWorkload.backends, Machine())
        job = side.backend.job(side.spec, problem, Context(Machine(), tmp_path, 60, print))
        return resolve(job.runner)(job.config)

    return build


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("name", "flag"), [("rocblas-bench", "--transpose"), ("hipblaslt-bench", "--trans")])
def test_the_column_major_call_computes_our_product(runner, name, flag, layout):
    words = runner(name, problem=replace(PROBLEM, layout=layout)).config["timed"]
    given = dict(zip(words[1::2], words[2::2], strict=True))
    a, b = np.arange(21.0).reshape(3, 7), np.arange(35.0).reshape(7, 5) ** 2

    def as_blas_reads(matrix, order, leading, transpose):
        read = (matrix.T if order == "t" else matrix).ravel().reshape(int(given[leading]), -1, order="F")
        return read.T if given[transpose] == "T" else read

    left, right = (
        as_blas_reads(b, layout[1], "--lda", flag + "A"),
        as_blas_reads(a, layout[0], "--ldb", flag + "B"),
    )
    assert (*left.shape, right.shape[1]) == tuple(int(given[size]) for size in ("-m", "-k", "-n"))
    assert np.array_equal((left @ right).ravel(order="F"), (a @ b).ravel()) and given["--ldd"] == "5"


@pytest.mark.parametrize(
    ("name", "b", "expected"),
    [
        ("ckprofiler", 1, "gemm 1 1 0 2 0 1 3 5 7 -1 -1 -1"),
        ("ckprofiler", 4, "batched_gemm 1 1 0 2 0 1 3 5 7 -1 -1 -1 -1 -1 -1 4"),
        ("ckprofiler:universal", 1, "gemm_universal 1 1 0 2 0 1 3 5 7 -1 -1 -1 -1"),
    ],
)
def test_ckprofiler_arguments(runner, name, b, expected):
    assert " ".join(runner(name, problem=replace(PROBLEM, b=b)).config["timed"][1:]) == expected


def test_times_and_checks_are_read(runner):
    rocblas, ck = runner("rocblas-bench", ROCBLAS.format(0.02)), runner("ckprofiler", CK)
    assert (rocblas.launch(0.1), ck.launch(0.1)) == ([0.0125], [0.25])
    assert (rocblas.check().rel_error, ck.check().checked) == (0.02, "self-checked")
    assert ck.describe().columns["kernel"] == "Xdl<1, 2>"


def test_a_failed_check_is_a_fault_and_a_missing_one_is_no_pass(runner):
    assert runner("ckprofiler", CK, "exit 1").check().fault
    assert runner("rocblas-bench", ROCBLAS.format("-nan")).check().fault
    assert runner("rocblas-bench", "M,N,K,rocblas-Gflops,us\n5,3,7,1,2").check().checked == "unchecked"


@pytest.mark.parametrize(
    ("name", "output", "ending", "error", "cause"),
    [
        ("ckprofiler", "Xdl does not support this problem", "exit 0", Unsupported, "no kernel"),
        ("hipblaslt-bench", "error: NO solution found!", "exit 1", Unsupported, "no kernel"),
        ("rocblas-bench", "usage", "exit 2", StepFailed, "status 2, and printed no time"),
        ("ckprofiler", CK, "kill -SEGV $$", StepFailed, "SIGSEGV"),
        ("ckprofiler", CK, "exit 1", StepFailed, "status 1"),
    ],
)
def test_a_bad_launch_gives_no_time(runner, name, output, ending, error, cause):
    with pytest.raises(error, match=cause):
        runner(name, output, ending).launch(0.1)


def test_an_epilogue_that_a_program_lacks_is_skipped(runner):
    with pytest.raises(Unsupported, match="no gelu epilogue"):
        runner("hipblaslt-bench", problem=replace(PROBLEM, epilogue="gelu"))


def test_a_crash_and_a_hang_are_one_row_each(cli, read_csv, tmp_path):
    script = tmp_path / "ckProfiler"
    script.write_text(
        f"#!/bin/sh\ncase $8 in 2) kill -SEGV $$;; 3) sleep 600;; esac\ncat <<'END'\n{CK}\nEND\n"
    )
    script.chmod(0o755)
    provider = f"ckprofiler,program={script}"
    cli(*split("gemm --m 2,3,4 --n 5 --k 7 -b"), provider, *split("--timeout 3 --out run"), status=3)
    rows = read_csv(tmp_path / "run/summary.csv")
    assert [(row["status"], row["time_ms"]) for row in rows] == [
        ("failed", ""),
        ("timeout", ""),
        ("ok", "0.25"),
    ]


def test_rocblas_bench_may_not_hand_its_work_to_hipblaslt(runner, monkeypatch):
    monkeypatch.setenv("ROCBLAS_USE_HIPBLASLT", "1")
    assert runner("rocblas-bench", ROCBLAS.format(0), "exit $ROCBLAS_USE_HIPBLASLT").launch(0.1) == [0.0125]


@pytest.mark.parametrize(
    ("name", "b", "sleeps"), [("ckprofiler", 1, 1), ("ckprofiler", 2, 0), ("ckprofiler:universal", 1, 0)]
)
def test_the_sleep_of_ckprofiler_is_announced_once_and_noted(tmp_path, name, b, sleeps):
    (side,), said = choose_backends([f"{name},program=true"], GemmWorkload.backends, Machine()), []
    for m in (1, 2):
        job = side.backend.job(
            side.spec, replace(PROBLEM, b=b, m=m), Context(Machine(), tmp_path, 60, said.append)
        )
        assert sum("idles for 2 s" in note for note in job.notes) == sleeps
    assert len(said) == sleeps
