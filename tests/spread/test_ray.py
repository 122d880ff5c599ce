"""`--ray`, on a real cluster. The tests share it, and the last two kill its nodes."""

import importlib.util
import json
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import psutil
import pytest
from onnx import helper, numpy_helper
from processes import COMPARE, SCRIPTED, committed, finish, records, traced, wait_for
from two_nodes import ADDRESS, ISOLATED, TwoNodes

from compare.worker.runner import SCRATCH_VARIABLE

_CAN_ISOLATE = shlex.join([*ISOLATED, "ip", "link", "set", "lo", "up"])
pytestmark = pytest.mark.skipif(
    importlib.util.find_spec("ray") is None
    or subprocess.run(["sh", "-c", _CAN_ISOLATE], capture_output=True).returncode != 0,
    reason="needs Ray, iproute2 and a network namespace",
)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    nodes = TwoNodes(tmp_path_factory.mktemp("cluster"))
    try:
        nodes.start_nodes()
        yield nodes
    finally:
        nodes.close()


def save_model(path, weights):
    path.parent.mkdir(exist_ok=True)
    ends = [[helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["batch", 64])] for name in "xy"]
    nodes = [helper.make_node("MatMul", ["x", "w"], ["y"], "product")]
    graph = helper.make_graph(nodes, "net", *ends, [numpy_helper.from_array(weights, "w")])
    model = helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 18)])
    onnx.save(model, path, save_as_external_data=True, location="weights.bin")


def test_models_and_their_external_data_reach_nodes_that_cannot_see_them(cluster, read_csv):
    weights = np.random.default_rng(0).normal(size=(64, 64)).astype(np.float32)
    save_model(cluster.home / "old/net.onnx", weights)
    save_model(cluster.home / "new/net.onnx", 1.0001 * weights)
    sides = ["-b", "ort", "-b", "ort,model=new/net.onnx"]
    flags = ["--batch", "1,2", "--budget", 0.05, "--out", "models", "--ray", ADDRESS]
    output = finish(cluster.start([*COMPARE, "old/net.onnx", *sides, *flags], {"ORT_SWITCH": "1"}))
    assert "The nodes do not have this shell's ORT_SWITCH" in output
    rows = read_csv(cluster.home / "models/summary.csv")
    assert [(row["batch"], row["backend"], row["status"]) for row in rows] == [
        (batch, backend, "ok") for batch in "12" for backend in sides[1::2]
    ]
    assert float(rows[1]["rel_error"]) == pytest.approx(1e-4, rel=0.01)  # so each side got its own weights
    assert {row["host"] for row in rows} <= {"first", "second"}
    assert not cluster.agents_and_workers()


def test_a_tuner_writes_its_table_where_the_command_ran(cluster, read_csv):
    flags = ["-b", "ort", "--n", 8, "--k", 8, "--budget", 0.02, "--ray", ADDRESS, "--mp", 1]
    finish(cluster.start([*COMPARE, "tune", "gemm", "--m", "8,16", *flags]))
    assert [row["sol_type"] for row in read_csv(cluster.home / "tuned_gemm.csv")] == ["ort", "ort"]
    output = finish(cluster.start([*COMPARE, "tune", "gemm", "--m", "8,16,32", *flags, "--dry-run"]))
    assert "in tuned_gemm.csv: 2." in output and output.count("\n") == 3


def test_runs_take_the_node_that_is_free_and_leave_nothing_on_it_even_if_killed(cluster):
    trace, cure = cluster.folder / "waiting", cluster.folder / "enough"
    flags = ["--ops", "--cases", "a", "--budget", 0.02, "--ray", ADDRESS, "--mp", 1]
    killed, finished = (
        cluster.start([*SCRIPTED, "-b", f"s,label=a,at=check,trace={trace},{fault}", *flags])
        for fault in ("fault=hang", f"fault=wait,unless={cure}")
    )
    wait_for(lambda: len(traced(trace, "check")) == 2, finished)
    assert len(cluster.agents_and_workers()) == 4
    psutil.Process(killed.pid).children()[0].kill()
    killed.communicate()
    wait_for(lambda: len(cluster.agents_and_workers()) == 2)
    folders = [Path(process.environ()[SCRATCH_VARIABLE]) for process in cluster.agents_and_workers()]
    assert any(folder.exists() for folder in folders)
    cure.touch()
    finish(finished)
    assert not cluster.agents_and_workers() and not any(folder.exists() for folder in folders)


def test_an_address_where_nothing_answers(cluster):
    (line,) = finish(cluster.start([*SCRIPTED, "--ray", "127.0.0.2:1"]), 2).splitlines()
    assert "no Ray cluster answers at 127.0.0.2:1" in line


def test_a_lost_nodes_case_runs_again_elsewhere_and_is_recorded_once(cluster, read_csv):
    trace, cure, out = cluster.folder / "trace", cluster.folder / "cure", cluster.home / "lost"
    cases = [f"c{number}" for number in range(6)]
    # Whichever node gets c3 or c4 stays in its timed rounds, so the kill finds the second one in mid-case.
    sides = [f"s,gpu=on,label={case},fault=wait,on={case},unless={cure},trace={trace}" for case in cases[3:5]]
    flags = ["--ops", "--cases", ",".join(cases), "--budget", 0.05, "--out", out, "--ray", ADDRESS]
    run = cluster.start([*SCRIPTED, "-b", sides[0], "-b", sides[1], *flags])
    wait_for(lambda: {("c3", "c3"), ("c4", "c4")} <= {row[::2] for row in traced(trace, "run")}, run)
    cluster.kill_second()
    cure.touch()
    output = finish(run)
    assert "Lost second GPU 0" in output and output.count("will be measured again") == 1
    assert sorted(committed(out)) == cases
    assert {record["attempt"] for record in records(out)} == {1}
    rows = read_csv(out / "summary.csv")
    assert [(row["case"], row["status"]) for row in rows] == [(case, "ok") for case in cases for _ in sides]
    assert all(row["place"] == f"{row['host']}/0" and row["device_id"] == "GPU-0f" for row in rows)
    assert {row["host"] for row in rows[6:]} == {"first"}
    assert {row["omp"] for row in rows} == {""}  # Ray would have set it to 1
    assert [label for label, _, _ in traced(trace, "check")].count("c3") == len(cases) + 1
    assert json.loads((out / "run.json").read_text())["machine"]["host"] in ("first", "second")


_IMPATIENT = """
import scripted
from compare.spread import ray_cluster
ray_cluster._HEAD_RETURNS_S, ray_cluster._PROBE_EVERY_S = 1, 0.1
scripted.main()
"""


def test_a_lost_head_ends_the_run_as_a_failure_that_can_be_resumed(cluster):
    trace = cluster.folder / "headless"
    flags = ["--ops", "-b", f"s,label=a,fault=hang,at=check,trace={trace}", "--ray", ADDRESS]
    run = cluster.start(
        [sys.executable, "-c", _IMPATIENT, *flags], {"RAY_task_events_shutdown_flush_timeout_ms": "1"}
    )
    wait_for(lambda: traced(trace, "check"), run)
    below = psutil.Process(cluster.nodes["first"].pid).children(recursive=True)
    next(process for process in below if process.name() == "gcs_server").kill()
    output = finish(run, 3)
    assert "head node no longer answers" in output and "--resume" in output
