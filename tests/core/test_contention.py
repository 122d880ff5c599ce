import itertools
import os

import pytest
from processes import records
from scripted import ScriptedModels

from compare.measure import contention
from compare.measure.run import Options, PlannedRun
from compare.store.run_reader import read_run

MS = 1_000_000


def watch_with(monkeypatch, waits_ms):
    """One side, which runs for 20 ms in each round."""
    watch = contention.Contention()
    for index, wait_ms in enumerate(waits_ms):
        readings = iter([{"1": (500, 900)}, {"1": (500 + 15 * MS, 900), "2": (5 * MS, wait_ms * MS)}])
        monkeypatch.setattr(contention, "thread_times", lambda pid, readings=readings: next(readings))
        with watch.watching("a", 1, (0, index)):
            pass
    return watch


@pytest.mark.parametrize(
    ("waits_ms", "aside", "share"),
    [
        ([0, 0, 0, 20, 0, 0], {2, 3}, 0),
        ([20, 0, 0, 20, 0, 0, 0, 0], {0, 1, 2, 3}, 0),
        ([4] * 6, set(), 0.167),
        ([20, 20, 20, 0, 0, 0], set(), 0.333),  # too few would remain
        ([20] * 18 + [0] * 4, set(), 0.45),  # too small a share would
    ],
)
def test_crowded_rounds_are_set_aside_in_twos_if_enough_remain(monkeypatch, waits_ms, aside, share):
    watch = watch_with(monkeypatch, waits_ms)
    assert watch.to_set_aside() == {(0, index) for index in aside}
    assert watch.shares() == {"a": share}
    assert watch.note().partition(" rounds")[0] == "threads waited for a core in 4 of 8" * (len(aside) == 4)


def test_a_process_that_has_ended_has_no_share():
    watch = contention.Contention()
    with watch.watching("gone", 2**31, (0, 0)):
        pass
    assert not watch.shares()
    assert contention.thread_times(os.getpid()) or not os.path.exists("/proc/self/schedstat")  # noqa: PTH110


def test_they_stay_in_the_records_and_out_of_every_sides_time(monkeypatch, tmp_path):
    calls = itertools.count()  # the second reading is the first side's, after its first round
    monkeypatch.setattr(contention, "thread_times", lambda pid: {"1": (0, 50 * MS * (next(calls) == 1))})
    run = PlannedRun(ScriptedModels(), Options(["s", "s"], out=tmp_path))
    with run.open_folder() as folder:
        run.measure(folder, lambda *_: None, print)
    taken = {(record["process"], record["round"]) for record in records(tmp_path, "round")}
    for side in read_run(tmp_path).results[0].measurements:
        assert taken - {(round_.process, round_.index) for round_ in side.rounds} == {(0, 0), (0, 1)}
