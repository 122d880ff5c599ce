"""`--mp` and `--devices`, with real agents and workers on GPUs that are only listed."""

import json
from collections import Counter

import psutil
import pytest
from processes import SCRIPTED, committed, finish, records, start, traced, wait_for
from scripted import ScriptedOps

from compare.errors import InputError
from compare.measure.run import Options, PlannedRun
from compare.spread.link import LocalLink
from compare.spread.placement import Placement
from compare.spread.planning import place_run
from compare.spread.run import LocalSpreadRun, SpreadRun
from compare.store.run_reader import read_run

CASES = list("abcdefgh")


@pytest.fixture
def spread(tmp_path, gpus):
    gpus("Test GPU", "Test GPU", "Other GPU")
    said = []

    def run(*backends, cases=CASES, placement=None, **options):
        options = Options(backends, out=tmp_path / "run", budget_s=0.05, **options)
        run = place_run(ScriptedOps(cases), options, placement or Placement(0), said.append)
        with run.open_folder() as folder:
            run.measure(folder, lambda *_: None, said.append)
        return read_run(folder.path).results

    run.said = said
    before = set(psutil.Process().children(recursive=True))
    yield run
    assert set(psutil.Process().children(recursive=True)) <= before


def statuses(results):
    return Counter(side.status for result in results for side in result.measurements)


def test_each_device_measures_whole_cases_while_the_other_does(tmp_path, gpus, read_csv):
    gpus("Test GPU", "Test GPU")
    trace, cure, out = tmp_path / "trace", tmp_path / "cure", tmp_path / "run"
    # The first case stays in its check until every other one is saved, which takes a second device.
    held = f"s,gpu=on,label=b,fault=wait,at=check,on=a,unless={cure},trace={trace}"
    run = start(
        [
            *SCRIPTED,
            "--ops",
            "--cases",
            ",".join(CASES),
            "-b",
            "s,gpu=on",
            "-b",
            held,
            "--mp",
            2,
            "--out",
            out,
            "--budget",
            0.05,
        ]
    )
    wait_for(lambda: len(committed(out)) == len(CASES) - 1, run)
    cure.touch()
    finish(run)
    assert committed(out) == [*CASES[1:], "a"]
    rows = read_csv(out / "summary.csv")
    assert [row["case"] for row in rows[::2]] == CASES
    assert all(row["place"] == f"{row['host']}/{row['device_id']}" for row in rows)
    assert {row["device_id"] for row in rows} == {"GPU-0f", "GPU-1f"}
    assert all(record["host"] and record["device"] and record["device_id"] for record in records(out))
    assert [case for _, _, case in traced(trace, "check")].count("a") == 1
    assert {"GPU_0.providers.log", "GPU_1.providers.log"} <= {path.name for path in (out / "logs").iterdir()}


def test_devices_picks_from_the_visible_ones_and_plans_for_that_kind(spread, tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1,2")
    (result,) = spread("s,gpu=on", cases=["a"], placement=Placement(numbers=[1]))
    assert result.device_id == "GPU-2f"
    assert json.loads((tmp_path / "run/run.json").read_text())["settings"]["hardware"] == "Other GPU"


def test_a_broken_gpu_is_dropped_and_its_cases_run_elsewhere(spread):
    results = spread("s,gpu=on,fault=raise,at=load,where=GPU-1f", cases=[str(n) for n in range(24)])
    assert statuses(results) == {"ok": 24}
    assert "Lost GPU 1: cases that failed there run elsewhere." in spread.said


def delay_first_gpu(monkeypatch, condition):
    set_up = SpreadRun.set_up

    def delayed(run, link, at_once):
        wait_for(lambda: link.name != "GPU 0" or condition())
        set_up(run, link, at_once)

    monkeypatch.setattr(SpreadRun, "set_up", delayed)


def test_a_broken_gpu_that_starts_first_leaves_its_cases_to_the_other(spread, tmp_path, monkeypatch):
    trace = tmp_path / "trace"
    delay_first_gpu(monkeypatch, lambda: len(traced(trace, "load")) >= 3)
    results = spread(f"s,gpu=on,label=a,fault=raise,at=load,where=GPU-1f,trace={trace}", cases=CASES[:3])
    assert statuses(results) == {"ok": 3}


def test_a_failed_case_does_not_wait_for_ever_for_a_second_device(spread, tmp_path, monkeypatch):
    monkeypatch.setattr("compare.spread.dispatch._STARTING_S", 1.5)
    delay_first_gpu(monkeypatch, lambda: committed(tmp_path / "run"))
    assert statuses(spread("s,gpu=on,fault=raise,at=load", cases=["a"])) == {"failed": 1}


def test_a_case_that_fails_everywhere_is_recorded_once_with_its_log(spread, tmp_path):
    results = spread("s,gpu=on,fault=raise,on=c")
    assert sorted(committed(tmp_path / "run")) == CASES
    note = results[2].measurements[0].notes[0]
    assert "scripted failure" in (tmp_path / "run" / note.partition("see ")[2].rstrip(")")).read_text()
    assert statuses(results) == {"ok": 7, "failed": 1}


def test_a_case_that_kills_every_agent_fails_alone(spread, tmp_path):
    results = spread("s,gpu=on,fault=kill-agent,on=b", cases=CASES[:3])
    assert [result.measurements[0].status for result in results] == ["ok", "failed", "ok"]
    assert "3 devices were lost under this case" in results[1].measurements[0].notes[0]
    assert spread.said.count("b will be measured again.") == 2


def test_a_full_disk_under_every_agent_ends_the_run_and_fails_no_case(spread, tmp_path):
    backend = f"s,gpu=on,fault=fill,on=b,unless={tmp_path / 'room'}"
    with pytest.raises(OSError, match="No space left"):
        spread(backend, cases=CASES[:2])
    (tmp_path / "room").touch()
    assert statuses(spread(backend, cases=CASES[:2], resume=True, placement=Placement())) == {"ok": 2}
    assert sorted(committed(tmp_path / "run")) == CASES[:2]


def test_an_agent_that_plans_another_run_measures_nothing(spread, tmp_path, monkeypatch):
    monkeypatch.setattr(ScriptedOps, "recipe", lambda *_: {"names": ["other"]})
    with pytest.raises(InputError, match="is unlike the run's first device: its cases had other sizes"):
        spread("s,gpu=on", cases=["a"])
    assert not records(tmp_path / "run")


def test_a_spare_stands_in_for_a_device_that_is_left_out(spread, monkeypatch):
    def connections(run, *_):
        run.spares = [lambda: LocalLink("spare", {"CUDA_VISIBLE_DEVICES": "1"})]
        return [lambda: LocalLink("odd", {"CUDA_VISIBLE_DEVICES": "2"})], 1

    monkeypatch.setattr(LocalSpreadRun, "connections", connections)
    (result,) = spread("s,gpu=on", cases=["a"])
    assert result.device_id == "GPU-1f"
    assert any(text.startswith("Leaving out odd") for text in spread.said)
    assert not any("GPU 0" in text for text in spread.said)  # the agent's own number for it


def test_a_side_on_the_cpu_keeps_a_run_to_one_gpu(gpus):
    gpus("Test GPU", "Test GPU")
    said = []
    assert isinstance(
        place_run(ScriptedOps(), Options(["s,gpu=on", "s"]), Placement(2), said.append), PlannedRun
    )
    assert said == ["One back end runs on the CPU, which times one case at a time."]


@pytest.mark.parametrize(
    ("backend", "placement", "slots", "remark"),
    [
        ("s,gpu=on", Placement(0), [0, 1], "Using 2 x Test GPU"),
        ("s,gpu=on", Placement(8), [0, 1], "Using 2 x Test GPU"),
        ("s,gpu=on", Placement(2), [0, 1], ""),
        ("s,gpu=on", Placement(1, [1, 0]), [1], ""),
        ("s,gpu=on", Placement(1), None, ""),
        ("s", Placement(2), None, "These back ends run on the CPU"),
        (
            "s,gpu=on,env.CUDA_VISIBLE_DEVICES=1",
            Placement(2),
            None,
            "-b s,gpu=on,env.CUDA_VISIBLE_DEVICES=1 chooses",
        ),
    ],
)
def test_the_choice_of_gpus(gpus, backend, placement, slots, remark):
    gpus("Test GPU", "Test GPU", "Other GPU")
    said = []
    run = place_run(ScriptedOps(), Options([backend]), placement, said.append)
    assert (None if isinstance(run, PlannedRun) else run.slots) == slots
    assert [text[: len(remark)] for text in said] == [remark] * bool(remark)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--devices", "5"], "there is no GPU 5. Choose from: 0 (Test GPU), 1 (Other GPU)."),
        (["--devices", "0,1"], "Choose GPUs of one kind."),
        (["--devices", "0", "-b", "s,gpu=on,env.CUDA_VISIBLE_DEVICES=1"], "chooses its own GPU"),
        (["--devices", "first"], "such as 0 or 0,2"),
        (["--devices", "0", "--ray", "auto"], "Use --mp N with --ray."),
        (["--ray", "local"], "--ray expects an address"),
        (["--ray", "127.0.0.1:port"], "--ray expects an address"),
    ],
)
def test_bad_placements_are_refused_in_one_line(gpus, tmp_path, flags, message):
    gpus("Test GPU", "Other GPU")
    (line,) = finish(start([*SCRIPTED, *flags, "--out", tmp_path / "run"]), 2).splitlines()
    assert message in line
    assert not (tmp_path / "run").exists()
