import gzip
import json
import os
import threading
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from saved_logs import rocblas_log

from compare.cli.main import cli
from compare.diff import entries
from compare.errors import InputError
from compare.files import limits, memory
from compare.files.limits import GB, MB, FileLimit
from compare.files.text import read_text
from compare.history.importers.saved_files import read_history_file
from compare.history.nightly.suite import load_suite
from compare.logs import recognise
from compare.model import program_model
from compare.model.catalogue import read_entry
from compare.model.given_inputs import read_inputs
from compare.model.onnx_file import read_outline
from compare.model.problem import ModelOptions
from compare.model.signature import Parameter, Signature
from compare.ops.gemm.workload import GemmWorkload
from compare.ops.moe.workload import MoeWorkload
from compare.ops.topk.workload import TopkWorkload
from compare.ops.tuned.tuned_file import TunedFile
from compare.store.rule_file import load_rule
from compare.store.run_reader import read_records

READERS = {
    "gemm": lambda path: GemmWorkload.read_shapes(str(path)),
    "moe": lambda path: MoeWorkload.read_shapes(str(path)),
    "topk": lambda path: TopkWorkload.read_shapes(str(path)),
    "tuned": lambda path: TunedFile(path, GemmWorkload.tuned_format).entries(),
    "rule": load_rule,
    "suite": lambda path: load_suite(str(path), cli),
    "model": read_entry,
    "history": read_history_file,
    "log": entries.read_entries,
    "records": lambda path: list(read_records(path.parent)),
    "onnx": read_outline,
    "inputs": lambda path: read_inputs(path, Signature("net", [Parameter("x", "uint8", None)])),
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "results.jsonl"  # the other readers take any name


def sparse(path, size, start=b"x"):
    """Its content would be refused for another reason, if it were read."""
    path.write_bytes(start)
    os.truncate(path, size)
    return path


@pytest.mark.parametrize(
    ("kind", "size", "limit"),
    [
        *((kind, 100 * MB + 1, "100 MB for a table. Split") for kind in ("gemm", "moe", "topk", "tuned")),
        *((kind, 10 * MB + 1, "10 MB for a file of settings") for kind in ("rule", "suite", "model")),
        ("history", 2 * GB + 1, "2 GB for a history CSV. Import it in parts"),
        ("log", 10 * GB + 1, "10 GB for a log"),
        ("records", 10 * GB + 1, "10 GB for a run's records"),
        ("onnx", 2**31, "2 GB for one file"),
    ],
)
def test_a_file_over_its_limit_is_refused_unread(path, kind, size, limit):
    with pytest.raises(InputError, match=f"limit of {limit}"):
        READERS[kind](sparse(path, size))


@pytest.mark.parametrize(("kind", "megabytes"), [("gemm", 101), ("tuned", 101), ("rule", 11)])
def test_the_limit_holds_for_what_a_gzip_file_unpacks_to(path, kind, megabytes):
    path.write_bytes(gzip.compress((b"x" * 999 + b"\n") * 1000) * megabytes)
    with pytest.raises(InputError, match=f"limit of {megabytes - 1} MB"):
        READERS[kind](path)


def test_a_pipe_may_reach_the_limit_and_not_pass_it(path):
    os.mkfifo(path)

    def read(size):
        threading.Thread(target=path.write_text, args=["x" * size]).start()
        return read_text(path, FileLimit("a note", 1000, "Shorten it."))

    assert read(1000) == "x" * 1000
    with pytest.raises(InputError, match=r"for a note\. Shorten it"):
        read(1001)


@pytest.mark.parametrize(
    ("kind", "lines"), [("gemm", 10**6), ("tuned", 10**6), ("log", 10**6), ("history", 10**7)]
)
def test_too_many_lines(path, kind, lines):
    path.write_text("Name,Calls,TotalDurationNs\n" + "\n" * lines)
    with pytest.raises(InputError, match=f"more lines than the limit of {lines:,}"):
        READERS[kind](path)


def test_kernel_statistics_are_held_to_the_limit_of_a_table(path, monkeypatch):
    monkeypatch.setattr(recognise, "TABLE", replace(limits.TABLE, most_bytes=MB))
    path.write_text("Name,Calls,TotalDurationNs\n" + "gemm,1,1000\n" * 100_000)
    with pytest.raises(InputError, match="limit of 1 MB for a table"):
        entries.read_entries(path)


@pytest.mark.parametrize("kind", ["gemm", "moe", "topk"])
def test_too_many_shapes_are_refused_before_one_is_built(path, kind):
    rows = "".join(f"no size {number}\n" for number in range(100_001))
    path.write_text(f"m,n,k,cols,hidden_size,inter_size,experts,topk\n{rows}")
    with pytest.raises(InputError, match="100,001 cases are more than the limit of 100,000"):
        READERS[kind](path)


def test_a_repeated_row_or_run_counts_once(path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_CASES", 2)
    monkeypatch.setattr(entries, "MAX_CASES", 2)
    path.write_text("m,n,k\n" + "1,2,3\n4,5,6\n" * 3)
    assert GemmWorkload(GemmWorkload.read_shapes(str(path))).shape_count() == 2
    path.write_text(rocblas_log((8, 10), (16, 10)) * 3)
    assert len(entries.read_entries(path)) == 2
    path.write_text(rocblas_log((8, 10), (16, 10), (32, 10)))
    with pytest.raises(InputError, match="more different runs than the limit of 2 cases"):
        entries.read_entries(path)


@pytest.mark.parametrize(
    ("kind", "needed"), [("history", "1 GB"), ("records", "2 GB"), ("onnx", "2 GB"), ("inputs", "2 GB")]
)
def test_a_file_that_cannot_fit_in_memory(path, monkeypatch, kind, needed):
    monkeypatch.setattr(memory, "free_memory_bytes", lambda: 500 * MB)
    with pytest.raises(InputError, match=f"takes at least {needed} of memory, and 500 MB are free"):
        READERS[kind](sparse(path, GB, np.lib.format.MAGIC_PREFIX))


def test_archives_are_judged_by_what_they_unpack_to(path, monkeypatch):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("net/models/model.json", json.dumps(" " * 2 * MB))
    monkeypatch.setattr(program_model, "PROGRAM_GRAPH", replace(limits.PROGRAM_GRAPH, most_bytes=MB))
    with pytest.raises(InputError, match="limit of 1 MB for a program's graph"):
        program_model.ProgramModel(path, ModelOptions())
    monkeypatch.setattr(limits, "_ALWAYS_FITS_BYTES", 0)
    monkeypatch.setattr(memory, "free_memory_bytes", lambda: 3 * MB)
    with pytest.raises(InputError, match="takes at least 4 MB of memory"):
        READERS["inputs"](path)


def test_the_page_states_every_limit():
    page = (Path(__file__).parents[2] / "docs/limits.md").read_text()
    assert f"{limits.MAX_CASES:,}" in page
    for limit in (value for value in vars(limits).values() if isinstance(value, FileLimit)):
        lines = f" {limit.most_lines:,}" if limit.most_lines else ""
        assert f"| {limits.size_text(limit.most_bytes)} |{lines} |" in page


def test_a_benchmarks_json_over_its_limit_is_refused_unread(tmp_path):
    with pytest.raises(InputError, match="limit of 200 MB for a benchmark's JSON"):
        read_history_file(sparse(tmp_path / "data.js", 200 * MB + 1))


@pytest.mark.parametrize(
    "header", ["Kernel_Name,Start_Timestamp,End_Timestamp", "Total Time (ns),Instances,Name"]
)
def test_other_tables_of_kernels_have_the_limit_on_lines(path, header):
    path.write_text(header + "\n" * (10**6 + 1))
    with pytest.raises(InputError, match="more lines than the limit of 1,000,000"):
        entries.read_entries(path)
