import csv
import sys
from shlex import split
from types import SimpleNamespace

import pytest
import torch

from compare.errors import InputError, Unsupported
from compare.ops.shape_files import named_sets
from compare.ops.topk.problem import TopkProblem
from compare.ops.topk.worker.torch_runners import AiterTopkRunner
from compare.ops.topk.workload import AiterTopk, TopkWorkload, TritonTopk
from compare.ops.worker.runner import op_config

ON_CPU = ("-b", "torch,device=cpu", "-b", "ort")
OLD_COLUMNS = [
    "batch_size", "hiddensize", "topk", "error", "time_us (aiter)", "time_us (torch)", "time_us (triton)",
    "speedup (aiter vs torch)", "speedup (aiter vs triton)",
]  # fmt: skip


def planned(cli, *flags):
    return list(csv.DictReader(cli("topk", *ON_CPU, "--dry-run", *flags).stdout.splitlines()))


def test_the_default_grid(cli):
    cases = planned(cli)
    assert len(cases) == 84
    assert cases[-1]["case"] == "topk rows=64 cols=131072 k=2048 fp32"


def test_defaults_give_way_to_the_sizes_that_were_asked_for():
    assert [shape["k"] for shape in TopkWorkload.grid({"cols": [10]})] == [1, 2, 4, 8]
    assert [shape["cols"] for shape in TopkWorkload.grid({"k": [50_000]})] == [65536, 131072]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--cols", "100,8", "--k", "9"], "k = 9 is above the row length, 8"),
        (["--k", "200000"], "above the row length"),
        (["--k", "0"], "1 or more"),
        (["--shapes", "routing", "--k", "1"], "both choose the shapes"),
        (["--shapes", "routin"], "routing"),
        (["-b", "torch,precision=int8"], "top-k runs in fp32, fp16, bf16"),
    ],
)
def test_bad_input(cli, flags, message):
    assert message in cli("topk", *flags, status=2).stderr


def test_a_dry_run_is_a_shape_file_and_flags_override_it(cli, tmp_path):
    flags = ["--rows", "3", "--cols", "9", "--k", "2", "--bf16", "--smallest", "--sorted", "--data", "ties"]
    (tmp_path / "cases.csv").write_text(cli("topk", "--dry-run", *flags).stdout)
    assert (
        planned(cli, "--shapes", "cases.csv")[0]["case"] == "topk rows=3 cols=9 k=2 bf16 smallest sorted ties"
    )
    overridden = planned(
        cli, "--shapes", "cases.csv", "--fp16", "--largest", "--unsorted", "--data", "sorted"
    )
    assert overridden[0]["case"] == "topk rows=3 cols=9 k=2 fp16 ascending"


def test_shape_files(tmp_path):
    path = tmp_path / "old.csv"
    path.write_text(",".join(OLD_COLUMNS) + "\n3072,4096,16,0,1.5,9,0,6,0\n")
    assert TopkWorkload.read_shapes(str(path)) == [{"rows": 3072, "cols": 4096, "k": 16}]
    for text, message in [("4,5,6", "above the row length"), ("4,5,0", "line 2"), ("", "no shapes")]:
        path.write_text(f"rows,cols,k\n{text}\n")
        with pytest.raises(InputError, match=message):
            TopkWorkload.read_shapes(str(path))
    assert {name: len(TopkWorkload.read_shapes(name)) for name in named_sets("topk")} == {
        "long-rows": 15, "routing": 6, "sampling": 15,
    }  # fmt: skip


def test_a_sweep_on_the_cpu(cli, read_csv, tmp_path):
    flags = split("--cols 3000 --k 1,70 --fp32 --bf16 --smallest --sorted --budget 0.05")
    assert "the default is 64 rows" in cli("topk", *ON_CPU, *flags, "--out", "run").stdout
    summary, plain = (read_csv(tmp_path / "run" / name) for name in ("summary.csv", "topk_plain.csv"))
    assert [row["status"] for row in summary] == ["ok"] * 4 + ["ok", "skipped"] * 2
    first = {name: float(summary[0][name]) for name in ("gbps", "time_ms", "floor_ms", "roofline_pct")}
    assert first["gbps"] == pytest.approx(64 * 3000 * 4 / first["time_ms"] / 1e6)
    assert first["roofline_pct"] == pytest.approx(100 * first["floor_ms"] / first["time_ms"])
    assert list(plain[0]) == [*OLD_COLUMNS, "case"]
    assert float(plain[0].pop("time_us (torch)")) == pytest.approx(1e3 * first["time_ms"])
    assert list(plain[0].values())[:-1] == ["64", "3000", "1", "0", "", "", "", ""]
    table = (tmp_path / "run" / "topk.md").read_text().splitlines()
    assert len(table) == 6
    assert table[-1].startswith("| 64 | 3000 | 70 | bf16 |")
    assert (tmp_path / "run" / "speedup-fp32.png").exists()


@pytest.mark.parametrize(
    ("provider", "problem"),
    [
        (AiterTopk, TopkProblem(1, 9999, 2049)),
        (AiterTopk, TopkProblem(1, 9999, 8, sorted=True)),
        (TritonTopk, TopkProblem(1, 9999, 2049)),
    ],
)
def test_what_a_provider_cannot_do_never_reaches_it(provider, problem):
    with pytest.raises(Unsupported):
        provider().job(None, problem, None)


@pytest.mark.parametrize(("offset", "fault"), [(0, ""), (1, "does not point at its value")])
def test_aiter_is_called_as_it_declares_and_its_indices_are_checked(monkeypatch, offset, fault):
    def topk_plain(x, topk_ids, topk_out, topk, largest=True):
        assert topk_ids.dtype == torch.int32
        topk_out[:], indices = torch.topk(x, topk, largest=largest)
        topk_ids[:] = (indices + offset) % x.shape[1]

    monkeypatch.setitem(sys.modules, "aiter.ops.topk_plain", SimpleNamespace(topk_plain=topk_plain))
    problem = TopkProblem(2, 50, 5, largest=False)
    runner = AiterTopkRunner(op_config(problem, False, torch.get_num_threads()))
    runner.prepare()
    assert runner.check().fault.endswith(fault)
    assert bool(runner.check().fault) == bool(fault)


@pytest.mark.parametrize(
    ("calls", "timer", "notes"),
    [
        ({"hipLaunchKernel"}, "graph", 0),
        ({"hipMalloc", "hipLaunchKernel"}, "events", 1),
        (set(), "events", 0),
    ],
)
def test_aiter_is_captured_only_when_it_is_seen_not_to_allocate(monkeypatch, calls, timer, notes):
    module = SimpleNamespace(topk_plain=print, topk_plain_workspace_size=print)
    monkeypatch.setitem(sys.modules, "aiter.ops.topk_plain", module)
    monkeypatch.setattr("compare.ops.topk.worker.torch_runners.runtime_calls", lambda _: calls)
    runner = AiterTopkRunner(op_config(TopkProblem(2, 50, 5), False, torch.get_num_threads()))
    runner.timer = "graph"  # as on a GPU
    runner.prepare()
    assert (runner.timer, len(runner.describe().notes)) == (timer, notes)
