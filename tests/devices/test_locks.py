import itertools

from processes import SCRIPTED, committed, finish, start, traced, wait_for
from scripted import ScriptedOps

from compare.devices import locks
from compare.devices.device import Device
from compare.measure.run import Options, PlannedRun

FIRST, SECOND = (Device("nvidia", f"GPU-{number}", "Test GPU", number) for number in (0, 1))


def test_a_second_run_starts_nothing_until_the_first_has_left_the_device(tmp_path):
    trace, cure = tmp_path / "trace", tmp_path / "cure"

    def run(label):
        spec = f"s,label={label},fault=wait,at=check,unless={cure},trace={trace}"
        return start([*SCRIPTED, "--ops", "-b", spec, "--budget", 0.02, "--out", tmp_path / label])

    first = run("first")
    wait_for(lambda: traced(trace, "check"), first)
    second = run("second")
    assert (
        second.stdout.readline()
        == f"Waiting for the CPU, which another run (process {first.pid}) is using.\n"
    )
    cure.touch()
    finish(first)
    finish(second)
    labels = (line.split()[0] for line in trace.read_text().splitlines())
    assert [label for label, _ in itertools.groupby(labels)] == ["first", "second"]
    assert committed(tmp_path / "second") == ["one", "two"]


def test_a_long_run_gives_way_between_cases_and_takes_its_workers_along(tmp_path, monkeypatch):
    monkeypatch.setattr(locks, "TURN_S", 0)
    trace, visitors = tmp_path / "trace", []

    def invite(index, _share, doing):
        if (index, doing) == (1, "saved"):
            command = [*SCRIPTED, "--ops", "--cases", "x", "-b", f"s,label=visitor,trace={trace}"]
            visitors.append(start([*command, "--budget", 0.02, "--out", tmp_path / "visitor"]))
            visitors[0].stdout.readline()

    run = PlannedRun(
        ScriptedOps("abc"), Options([f"s,label=long,trace={trace}"], out=tmp_path / "long", budget_s=0.02)
    )
    with run.open_folder() as folder:
        run.measure(folder, invite, print)
    finish(visitors[0])
    _, pids, cases = zip(*traced(trace, "check"), strict=True)
    assert cases == ("a", "b", "x", "c")
    assert pids[0] == pids[1] != pids[3]


def test_other_devices_stay_free():
    said = []
    held = [locks.DeviceLocks(devices, said.append) for devices in ([FIRST, FIRST], [SECOND])]
    for lock in held:
        lock.acquire()
    for lock in held:
        lock.release()
    assert not said


def test_a_run_goes_on_with_a_warning_where_it_cannot_lock(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("COMPARE_LOCKS", str(tmp_path / "file/below"))
    said = []
    lock = locks.DeviceLocks([FIRST], said.append)
    for _ in range(2):
        lock.acquire()
        lock.release()
    assert len(said) == 1 and "Set COMPARE_LOCKS" in said[0]
