import os

from compare.measure import contention


def test_only_the_waiting_inside_the_watch_counts(monkeypatch):
    readings = iter([{"1": (500, 900)}, {"1": (700, 950), "2": (100, 50)}])
    monkeypatch.setattr(contention, "_thread_times", lambda pid: next(readings))
    watch = contention.Contention()
    with watch.watching({"a": 1}):
        pass
    assert watch.shares() == {"a": 0.25}


def test_a_process_that_has_ended_has_no_share():
    watch = contention.Contention()
    with watch.watching({"gone": 2**31, "live": os.getpid()}):
        pass
    assert "gone" not in watch.shares()
