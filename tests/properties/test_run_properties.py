"""Run folders: run.json and results.jsonl. The figures are made up."""

import io
import json
import math
import shutil
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st
from properties.edits import Editor, damaged, editors, seeded

from compare.analysis.results import analyse
from compare.diff.entries import read_entries
from compare.diff.pairing import pair_files
from compare.errors import InputError
from compare.graphs.table import GRAPHS_FACT, SIDE_FACT
from compare.history.importers.run_folders import read_run_folder
from compare.outputs import view_of
from compare.records import (
    CATEGORIES,
    Case,
    CaseResult,
    Kernel,
    Measurement,
    Profile,
    Round,
    Run,
    RunInfo,
)
from compare.render.csv_files import print_csv
from compare.render.tables import run_tables
from compare.store.run_folder import RunFolder
from compare.store.run_reader import read_run

INFO = RunInfo(
    "id", "2026-01-02T03:04:05+00:00", ["compare", "gemm"], {"cpu": "a CPU", "gpus": [{"name": "A", "driver": "5"}]},
    {"torch": "2.11"}, {"backends": ["a", "b"], "tolerance_pct": 1.0, "case_count": 1}, {"label": "Größe"},
)  # fmt: skip
texts, times, counts = st.text(max_size=6), st.floats(1e-6, 1e9), st.integers(0, 9)
kernels = st.builds(Kernel, texts, st.sampled_from(CATEGORIES), texts, st.none() | counts, times)
sides = st.builds(
    Measurement,
    texts,
    rel_error=st.none() | st.floats(0),
    rounds=st.lists(st.builds(Round, counts, counts, st.lists(times, min_size=1, max_size=3)), max_size=2),
    profiles=st.lists(st.builds(Profile, counts, counts, st.lists(kernels, max_size=2)), max_size=2),
)
results = st.builds(
    CaseResult,
    st.builds(Case, texts, st.just("model"), st.dictionaries(texts, st.none() | texts | times, max_size=2)),
    st.lists(sides, min_size=1, max_size=2, unique_by=lambda side: side.backend),
    design=st.just("independent"),
)


@pytest.fixture(scope="module")
def write_run(tmp_path_factory):
    """The text of both files."""
    path = tmp_path_factory.mktemp("written") / "run"

    def write(cases):
        shutil.rmtree(path, ignore_errors=True)
        with RunFolder.create(path, INFO, "run") as folder:
            for result in cases:
                folder.save(result)
        return (path / "run.json").read_text(), (path / "results.jsonl").read_text()

    return write


@seeded(30)
@given(
    cases=st.lists(results, min_size=1, max_size=2, unique_by=lambda result: result.case.name),
    editor=editors,
    encoding=st.sampled_from(["utf-8", "utf-8-sig"]),
)
def test_a_run_comes_back(save, write_run, cases, editor, encoding):
    info, records = write_run(cases)
    save(Editor(encoding, editor.newline, editor.ending, editor.packed).saved(records), "results.jsonl")
    assert read_run(save(editor.saved(info), "run.json").parent) == Run(INFO, cases)


@pytest.fixture(scope="module")
def whole(write_run):
    def side(name, ms):
        facts = {"flops": 1024, "bytes": 768, "precision": "fp16", "ceilings": {"tflops": 9.5, "gbps": 80}}
        facts |= {"device": "A", "timer": "graph", "versions": {"torch": "2.11"}, SIDE_FACT: "g"}
        profiles = [
            Profile(0, at, [Kernel("mm", "gemm", name, 1, ms / 2, ["fc"], "8x8x8")]) for at in range(2)
        ]
        rounds = [Round(0, at, [ms, ms + at / 100]) for at in range(2)]
        return Measurement(name, "ok", "checked", 1e-4, ["a note"], facts, {"copies": 4}, rounds, profiles)

    columns = {"b": 1, "m": 8, "n": 8, "k": 8, "precision": "fp16", "layout": "nt", "epilogue": "none"}
    graphs = {GRAPHS_FACT: {"g": {"format": 1, "nodes": [["fc", "MatMul", "up", "8x8", "8x8x8", 1024]]}}}
    return write_run(
        [CaseResult(Case("gemm 8", "gemm", columns), [side("a", 2.5), side("b", 1.5)], facts=graphs)]
    )


def assert_can_be_used(folder):
    """By `compare report`, `compare diff` and `compare history import`."""
    analysis = analyse(read_run(folder))
    for columns, rows in run_tables(analysis, view_of(analysis)).values():
        print_csv(io.StringIO(), columns, rows)
    for reading in read_run_folder(folder):
        assert reading.time_ms is None or 0 < reading.time_ms < math.inf
        assert all(0 <= kernel.time_ms < math.inf for kernel in reading.kernels)
        json.dumps(reading)
    pair_files(["x", "y"], [read_entries(folder)] * 2)


@pytest.mark.parametrize("name", ["run.json", "results.jsonl"])
@seeded(200)
@given(data=st.data())
def test_a_damaged_run_gives_real_times_or_a_message(save, whole, name, data):
    for file, text in zip(["run.json", "results.jsonl"], whole, strict=True):
        folder = save(data.draw(damaged(text)) if file == name else text, file).parent
    with suppress(InputError):
        assert_can_be_used(folder)


def test_the_undamaged_run_can_be_used(save, whole):
    save(whole[0], "run.json")
    assert_can_be_used(save(whole[1], "results.jsonl").parent)
