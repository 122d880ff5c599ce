"""A suite's entries share the GPUs out among themselves."""

import signal

import psutil
import pytest
from processes import COMPARE, finish, has_ended, start, traced, wait_for

from compare.history.nightly.commands import _Process, _slots_for
from compare.spread.placement import Demand

GPUS = [0, 1, 2]


@pytest.mark.parametrize(
    ("demand", "busy", "slots"),
    [
        (Demand(1, True, GPUS), [0], [1]),
        (Demand(2, True, GPUS), [1], [0, 2]),
        (Demand(500, True, GPUS), [1], []),
        (Demand(500, True, GPUS), [], GPUS),
        (Demand(0, True, GPUS), [], [0]),
        (Demand(1, False, [0]), [2], []),
    ],
)
def test_an_entry_waits_for_the_devices_that_it_can_use(demand, busy, slots):
    running = [_Process(None, None, Demand(1, True, GPUS), [slot]) for slot in busy]
    assert list(_slots_for(demand, running)) == slots


@pytest.fixture
def night(tmp_path, gpus, monkeypatch):
    """Two entries of one case, under a scripted provider that another package adds to `compare topk`."""
    gpus("Test GPU", "Test GPU")
    package = tmp_path / "site/scripted-1.dist-info"
    package.mkdir(parents=True)
    (package / "METADATA").write_text("Name: scripted\nVersion: 1\n")
    (package / "entry_points.txt").write_text("[compare.backends.topk]\ns = scripted:ScriptedBackend\n")
    monkeypatch.setenv("PYTHONPATH", str(package.parent), prepend=":")
    files = f"unless={tmp_path / 'cure'},trace={tmp_path / 'trace'}"
    backend = f"s,env.TOKEN=hush,gpu=on,label=a,fault=wait,at=check,{files}"
    entries = "".join(f'[[entry]]\ncommand = "topk --cols 64 --k {k} -b {backend}"\n' for k in (1, 2))
    (tmp_path / "suite.toml").write_text(f"[defaults]\nbudget = 0.02\n{entries}")
    process = start([*COMPARE, "nightly", "suite.toml", "--mp", 2, "--db", "history.db"], cwd=tmp_path)
    wait_for(lambda: len(traced(tmp_path / "trace", "check")) == 2, process)  # so both run at once
    return process


def test_entries_run_side_by_side_and_reach_the_history(night, tmp_path, read_csv):
    (tmp_path / "cure").touch()
    assert "2 series: no new alerts" in finish(night)
    summaries = sorted(tmp_path.glob("compare-runs/*/*/summary.csv"))
    assert [read_csv(path)[0]["device_id"] for path in summaries] == ["GPU-0f", "GPU-1f"]
    for path in [tmp_path / "history.db", *tmp_path.glob("compare-runs/**/*")]:
        assert "hush" not in path.name and not (path.is_file() and b"hush" in path.read_bytes()), path


def test_a_killed_night_leaves_no_entry_running(night):
    below = psutil.Process(night.pid).children(recursive=True)
    assert len(below) == 6  # for each entry: its command, its agent and its worker
    night.kill()
    finish(night, -signal.SIGKILL)
    wait_for(lambda: all(map(has_ended, below)))
