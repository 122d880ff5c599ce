import itertools
import json

import psutil
import pytest
from processes import traced
from scripted import ScriptedModels, ScriptedOps

from compare.analysis.results import analyse
from compare.errors import InputError
from compare.files import memory
from compare.measure.run import Options, PlannedRun
from compare.measure.worker_process import MAX_LOG_BYTES
from compare.store.run_folder import read_run


@pytest.fixture
def measure(tmp_path, monkeypatch):
    monkeypatch.setattr("compare.measure.contention.thread_times", lambda pid: {})  # no round is set aside

    def run(workload, *backends, progress=lambda *_: None, **options):
        planned = PlannedRun(workload, Options(backends=backends, out=tmp_path / "run", **options))
        with planned.open_folder() as folder:
            planned.measure(folder, progress, print)
        return analyse(read_run(folder.path)).cases

    before = set(psutil.Process().children(recursive=True))
    yield run
    assert set(psutil.Process().children(recursive=True)) <= before


@pytest.fixture
def trace(tmp_path):
    return tmp_path / "trace"


def statuses(case):
    return [summary.measurement.status for summary in case.summaries]


def test_a_model_gets_paired_rounds_in_three_fresh_processes_a_side(measure, trace):
    (case,) = measure(ScriptedModels(), f"s,label=a,trace={trace}", f"s,label=b,trace={trace}")
    first, second = ([(r.process, r.index) for r in s.measurement.rounds] for s in case.summaries)
    assert first == second
    assert {process for process, _ in first} == {0, 1, 2}
    assert len({pid for _, pid, _ in traced(trace, "run")}) == 6
    assert [label for label, _, _ in traced(trace, "check")] == ["a", "b"]
    assert case.summaries[0].notes == ["described"]
    assert case.summaries[0].kernels[0].name == "@sleep"


def test_each_side_goes_first_in_half_of_the_rounds(measure, tmp_path):
    measure(ScriptedOps(), "s,label=a", "s,label=b")
    records = [json.loads(line) for line in (tmp_path / "run/results.jsonl").read_text().splitlines()]
    leaders = [record["backend"] for record in records if record["type"] == "round"][::2]
    assert leaders.count("a") == leaders.count("b") >= 2


def test_a_waiting_worker_is_stopped(measure, trace):
    seen = []

    def look(_index, _share, doing):
        if doing == "timing" and not seen:
            workers = [psutil.Process(pid) for _, pid, _ in traced(trace, "check")]
            for _ in range(100_000):  # a signal takes a moment to arrive
                seen[:] = [worker.status() for worker in workers]
                if set(seen) == {psutil.STATUS_STOPPED}:
                    break

    measure(ScriptedModels(), f"s,label=a,trace={trace}", f"s,label=b,trace={trace}", progress=look)
    assert seen == [psutil.STATUS_STOPPED] * 2


def test_ops_share_one_worker_across_cases_unless_their_environments_differ(measure, trace):
    specs = [
        f"s,label={label},trace={trace}{env}" for label, env in (("a", ""), ("b", ""), ("c", ",env.X=1"))
    ]
    cases = measure(ScriptedOps(["one", "two"]), *specs)
    pids = {label: {pid for name, pid, _ in traced(trace, "run") if name == label} for label in "abc"}
    assert pids["a"] == pids["b"] != pids["c"]
    assert len(pids["a"]) == len(pids["c"]) == 1
    assert cases[0].comparisons[1].speedup.widened


@pytest.mark.parametrize(
    ("keys", "status", "reason"),
    [
        ("fault=segfault", "failed", "crashed (Segmentation fault)"),
        ("fault=kill,at=check", "failed", "lack of memory"),
        ("fault=exhaust,at=check", "failed", "MemoryError"),
        ("fault=raise,at=load", "failed", "RuntimeError: scripted failure"),
        ("fault=refuse,at=load", "skipped", "scripted refusal"),
        ("fault=hang,at=check", "timeout", "raise --timeout"),
        ("error=0.5", "wrong", "over the limit of 0.1"),
    ],
)
@pytest.mark.parametrize("workload", [ScriptedModels, ScriptedOps])
def test_a_fault_costs_only_its_own_side(measure, workload, keys, status, reason):
    (case,) = measure(workload(), "s", f"s,{keys}", timeout_s=3 if "hang" in keys else 60)
    assert statuses(case) == ["ok", status]
    assert reason in case.summaries[1].notes[0]
    assert case.summaries[0].time.rounds >= 4
    assert case.summaries[1].time is None
    assert case.comparisons[0].verdict == status


@pytest.mark.parametrize(
    ("workload", "fault"),
    [
        (ScriptedModels, "segfault"),
        (ScriptedOps, "raise"),
        (ScriptedOps, "segfault"),
    ],
)
def test_a_profiler_that_fails_costs_only_the_kernel_times(measure, workload, fault):
    (case,) = measure(workload(), "s", f"s,fault={fault},at=profile")
    baseline, candidate = case.result.measurements
    assert statuses(case) == ["ok", "ok"]
    assert len(candidate.rounds) == len(baseline.rounds)
    assert baseline.profiles and not candidate.profiles
    assert candidate.notes[0].startswith("no kernel times, since its profiler failed: ")
    assert ("described" in candidate.notes) == (workload is ScriptedModels or fault == "raise")


def test_a_sweep_goes_on_in_one_worker_after_a_crash(measure):
    cases = measure(ScriptedOps(["one", "two", "three"]), "s", "s,fault=segfault,on=two")
    assert [statuses(case) for case in cases] == [["ok", "ok"], ["ok", "failed"], ["ok", "ok"]]
    assert cases[2].result.design == "shared"


def test_a_flood_of_output_fills_no_disk(measure, tmp_path):
    (case,) = measure(ScriptedModels(), "s,fault=flood", timeout_s=3)
    assert statuses(case) == ["timeout"]
    assert all(log.stat().st_size < 1.1 * MAX_LOG_BYTES for log in (tmp_path / "run/logs").iterdir())


def test_the_error_limit_is_the_floor_or_twice_a_like_baseline(measure):
    candidates = [
        "error=0.15",
        "error=0.17",
        "error=0.15,precision=bf16",
        "error=9,check=off",
        "error=9,check=10",
    ]
    (case,) = measure(ScriptedModels(), "s,error=0.08", *(f"s,{keys}" for keys in candidates))
    assert statuses(case) == ["ok", "ok", "wrong", "wrong", "ok", "ok"]
    assert case.summaries[4].measurement.checked == "unchecked"


def test_a_wrong_baseline_excuses_no_one(measure):
    (case,) = measure(ScriptedModels(), "s,error=5", "s,error=4")
    assert statuses(case) == ["wrong", "wrong"]


def test_sides_that_do_not_fit_together_take_turns(measure, monkeypatch, trace):
    monkeypatch.setattr(memory, "free_memory_bytes", lambda: 60 << 20)
    (case,) = measure(ScriptedModels(), *(f"s,label={label},megabytes=50,trace={trace}" for label in "ab"))
    assert statuses(case) == ["ok", "ok"]
    assert "do not fit in memory together" in case.result.notes[0]
    turns = [
        pid for pid, _ in itertools.groupby(int(line.split()[2]) for line in trace.read_text().splitlines())
    ]
    assert len(turns) == len(set(turns))  # no process is heard from again once another has started


def test_resume_drops_a_torn_line_and_measures_only_unfinished_cases(measure, tmp_path, trace):
    def interrupt(index, _share, doing):
        if index == 1 and doing == "timing":
            raise KeyboardInterrupt

    workload, spec = ScriptedOps(["one", "two"]), f"s,label=a,trace={trace}"
    with pytest.raises(KeyboardInterrupt):
        measure(workload, spec, progress=interrupt)
    with (tmp_path / "run/results.jsonl").open("a") as records:
        records.write('{"type":"round","ca')
    cases = measure(workload, spec, resume=True)
    assert [case.result.case.name for case in cases] == ["one", "two"]
    assert [case for _, _, case in traced(trace, "check")] == ["one", "two", "two"]
    indices = [round_.index for round_ in cases[1].summaries[0].measurement.rounds]
    assert indices == list(range(len(indices)))


def test_resume_with_other_settings_is_refused(measure):
    measure(ScriptedOps(), "s")
    with pytest.raises(InputError, match=r"tolerance_pct was 1\.0, now 2"):
        measure(ScriptedOps(), "s", resume=True, tolerance_pct=2)


def test_resume_on_other_hardware_is_refused(measure, monkeypatch):
    measure(ScriptedOps(), "s")
    monkeypatch.setattr("compare.devices.device.cpu_name", lambda: "Another CPU")
    with pytest.raises(InputError, match=r"hardware was .*, now Another CPU"):
        measure(ScriptedOps(), "s", resume=True)


def test_secrets_reach_no_file(measure, tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_API_KEY", "hunter2")
    monkeypatch.setattr("sys.argv", ["compare", "-b", "s, env.HF_TOKEN=hunter2"])
    measure(ScriptedOps(), "s,env.HF_TOKEN=hunter2,env.PROXY=http://me:hunter2@localhost,api-key=hunter2")
    files = [path for path in (tmp_path / "run").rglob("*") if path.is_file()]
    assert not any("hunter2" in path.read_text() + path.name for path in files)
    assert "HF_TOKEN" in (tmp_path / "run/run.json").read_text()
