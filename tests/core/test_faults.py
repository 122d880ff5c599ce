"""Whatever ends a run, what was finished is kept, no process stays, and --resume does only the rest."""

import contextlib
import os
import re
import shlex
import signal
import subprocess
import sys

import psutil
import pytest
from gpu_doubles import list_gpus
from processes import SCRIPTED, committed, finish, has_ended, start, traced, wait_for

from compare import cache
from compare.errors import StepFailed, is_full_disk

PRIVATE_MOUNTS = ["unshare", "--map-root-user", "--mount"]
needs_mounts = pytest.mark.skipif(
    subprocess.run(["sh", "-c", shlex.join([*PRIVATE_MOUNTS, "true"])], capture_output=True).returncode != 0,
    reason="needs a mount namespace, for a small disk",
)


@pytest.mark.parametrize("spread", [[], ["--mp", 2]], ids=["alone", "spread"])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_stopped_parent(tmp_path, read_csv, number, spread):
    trace, out, cure, temp = (tmp_path / name for name in ("trace", "run", "cure", "temp"))
    temp.mkdir()
    env = list_gpus(tmp_path / "bin", "Test GPU", "Test GPU") | {"TMPDIR": str(temp)}
    hanging = f"s,gpu=on,label=b,fault=hang,at=check,on=two,unless={cure},trace={trace}"
    command = [*SCRIPTED, "-b", "s,gpu=on", "-b", hanging, "--budget", 0.03, "--out", out]
    parent = start([*command, *spread], env)
    wait_for(lambda: len(traced(trace, "check")) == 2 and committed(out), parent)
    workers = psutil.Process(parent.pid).children(recursive=True)
    assert psutil.STATUS_STOPPED in {worker.status() for worker in workers}
    parent.send_signal(number)
    if number == signal.SIGKILL:
        finish(parent, -number)
        wait_for(lambda: all(map(has_ended, workers)))
    else:
        assert "1 of 2 cases are saved" in finish(parent, 128 + number)
        assert all(map(has_ended, workers))
        assert not list(temp.iterdir())
    cure.touch()
    finish(start([*command, "--resume"], env))
    assert [(row["case"], row["status"]) for row in read_csv(out / "summary.csv")] == [
        (case, "ok") for case in ("one", "one", "two", "two")
    ]
    assert sorted(case for _, _, case in traced(trace, "check")) == ["one", "two", "two"]


_STARTS_A_POOL = """
import pathlib, sys, time
from compare.measure.worker_process import Worker
from compare.worker.serve import Requests
worker = Worker(pathlib.Path(sys.argv[1]), 60)
worker.ask(Requests.call, entry="os:system", arguments={"command": "sleep 600 &"})
worker.pause()
print(worker.pid, flush=True)
time.sleep(600)
"""


def test_what_a_paused_worker_started_ends_with_a_killed_parent(tmp_path):
    parent = start([sys.executable, "-c", _STARTS_A_POOL, tmp_path / "log"], {"TMPDIR": str(tmp_path)})
    group = int(parent.stdout.readline())
    members = [process for process in psutil.process_iter() if _group_of(process) == group]
    assert len(members) == 2
    parent.kill()
    finish(parent, -signal.SIGKILL)
    wait_for(lambda: all(map(has_ended, members)))


def _group_of(process):
    with contextlib.suppress(ProcessLookupError):
        return os.getpgid(process.pid)


@needs_mounts
def test_a_run_folder_on_a_disk_that_fills(tmp_path):
    disk, trace, kept = tmp_path / "disk", tmp_path / "trace", tmp_path / "kept"
    disk.mkdir()
    cases = [f"c{number}" for number in range(30)]
    flags = ["--ops", "--cases", ",".join(cases), "-b", f"s,label=a,trace={trace}", "--budget", 0.02]
    command = shlex.join(map(str, [*SCRIPTED, *flags, "--out", disk / "run"]))
    script = f"""
        mount -t tmpfs -o size=32k tmpfs "$1" || exit 9
        {command}; echo "status $?"
        cp -r "$1/run" "$2-full"
        mount -o remount,size=16m "$1" && {command} --resume >/dev/null && cp -r "$1/run" "$2"
    """
    output = finish(start([*PRIVATE_MOUNTS, "sh", "-c", script, "sh", disk, kept]))
    saved = committed(tmp_path / "kept-full")
    assert 0 < len(saved) < len(cases)
    assert f"{len(saved)} of 30 cases are saved" in output
    assert "results.jsonl: No space left on device. Free some space.\nstatus 3" in output
    assert committed(kept) == cases
    checked = [case for _, _, case in traced(trace, "check")]
    assert checked == [*cases[: len(saved) + 1], *cases[len(saved) :]]


def test_a_full_disk_under_a_worker_is_not_held_against_its_back_end(tmp_path, read_csv):
    out, room = tmp_path / "run", tmp_path / "room"
    command = [*SCRIPTED, "--ops", "-b", f"s,fault=fill,on=two,unless={room}", "--budget", 0.02, "--out", out]
    assert "No space left on device. Free some space." in finish(start(command), 3)
    assert committed(out) == ["one"]
    room.touch()
    finish(start([*command, "--resume"]))
    assert [row["status"] for row in read_csv(out / "summary.csv")] == ["ok", "ok"]


def test_a_library_that_fails_on_a_full_cache_is_understood(tmp_path, monkeypatch):
    def export(folder):
        (folder / "model").write_text("half")
        raise StepFailed("RuntimeError: unexpected pos 64 vs 0")

    monkeypatch.setenv("COMPARE_CACHE", str(tmp_path))
    with pytest.raises(StepFailed):
        cache.cached("exports", {}, export)
    monkeypatch.setattr("shutil.disk_usage", lambda _: psutil.disk_usage("/")._replace(free=4096))
    with pytest.raises(OSError) as raised:
        cache.cached("exports", {}, export)
    assert is_full_disk(raised.value) and raised.value.filename == str(tmp_path)
    assert not list(tmp_path.rglob("model"))


@pytest.mark.gpu
@pytest.mark.parametrize("kind", [[], ["--ops"]], ids=["models", "ops"])
@pytest.mark.parametrize(
    ("fault", "reason"), [("illegal-access", "illegal memory access"), ("exhaust-gpu", "out of memory")]
)
def test_a_gpu_fault_costs_one_side_of_one_case(tmp_path, read_csv, kind, fault, reason):
    out, trace = tmp_path / "run", tmp_path / "trace"
    sides = [
        "-b",
        f"s,gpu=on,cuda=on,trace={trace},label=a",
        "-b",
        f"s,gpu=on,cuda=on,fault={fault},on=one,label=b,trace={trace}",
    ]
    finish(start([*SCRIPTED, *kind, *sides, "--out", out]), 3)
    rows = read_csv(out / "summary.csv")
    assert [row["status"] for row in rows] == ["ok", "failed", "ok", "ok"]
    assert reason in rows[1]["note"]
    for _, pid, _ in traced(trace, "load"):
        assert not psutil.pid_exists(pid)
        assert not any(re.search(rf"python\S* {pid}\b", row["note"]) for row in rows)  # taken for a stranger
