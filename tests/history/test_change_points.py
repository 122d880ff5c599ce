import csv
from pathlib import Path

import numpy as np
import pytest
from histories import noisy, stepped
from hypothesis import given, settings
from hypothesis import strategies as st

from compare.history.detection.change_points import find_trend

SAMPLES = Path(__file__).parents[3] / "shared/samples/history"


def changes(times, **options):
    return find_trend(times, 2.5, **options).changes


def confirmed(times):
    return [change for change in changes(times) if change.confirmed]


@pytest.mark.parametrize("pct", [6, -6, 300])
def test_a_step_gets_its_night_and_its_size(pct):
    (step,) = confirmed(stepped(noisy(120, one_offs=0.03), 70, pct))
    assert (step.kind, step.first) == ("step", 70)
    assert step.low_pct < pct < step.high_pct
    assert step.before == pytest.approx(10, rel=0.01)


def test_steps_are_found_and_quiet_series_stay_quiet():
    found = false_alarms = 0
    for seed in range(100):
        times = noisy(120, seed, noise=0.005 + 0.00015 * seed, one_offs=0.03)
        false_alarms += len(confirmed(times))
        at, pct = 15 + seed * 37 % 90, 4 + seed * 7 % 61 / 10
        found += [abs(step.first - at) <= 2 for step in confirmed(stepped(times, at, pct))] == [True]
    assert found >= 97
    assert false_alarms <= 1


def test_a_step_too_small_to_matter_is_left_out():
    times = stepped(noisy(120, noise=0.002), 60, 1.5)
    assert changes(times) == []
    assert [step.first for step in find_trend(times, 1).changes] == [60]


def test_a_regression_that_is_reverted_is_two_steps():
    times = noisy(200)
    times[100:107] *= 1.1
    assert [(step.first, round(step.pct, -1)) for step in changes(times)] == [(100, 10), (107, -10)]


@pytest.mark.parametrize("bad", [[0], [50], [50, 51], [50, 52], [118]])
@pytest.mark.parametrize("factor", [0.5, 3])
def test_one_off_nights_are_no_change(bad, factor):
    times = noisy(120)
    times[bad] *= factor
    trend = find_trend(times, 2.5)
    assert trend.changes == []
    assert trend.one_off[bad].all()


@pytest.mark.parametrize("pct", [10, -10])
def test_slow_drift_is_one_change(pct):
    (drift,) = changes(noisy(200) * (1 + pct / 100 * np.clip((np.arange(200) - 60) / 100, 0, 1)))
    assert drift.kind == "drift"
    assert drift.earliest <= 60 < 160 <= drift.latest
    assert drift.pct == pytest.approx(pct, abs=1)


def test_small_steps_add_up_to_a_drift():
    (drift,) = changes(noisy(200, noise=0.002) * 1.015 ** (np.arange(200) // 40))
    assert (drift.kind, round(drift.pct)) == ("drift", 6)


def test_a_step_in_the_middle_of_a_drift_keeps_its_own_size():
    found = changes(stepped(noisy(200, noise=0.005) * np.exp(np.arange(200) / 2000), 100, 10))
    assert [change.kind for change in found] == ["drift", "step", "drift"]
    assert (found[1].first, round(found[1].pct)) == (100, 10)


@pytest.mark.parametrize("share", [0.1, 0.3, 0.5])
def test_a_series_with_two_modes_is_quiet(share):
    for seed in range(10):
        slow = np.random.default_rng(seed).random(200) < share
        assert confirmed(noisy(200, seed) * (1 + slow)) == []


@pytest.mark.parametrize(("nights", "is_confirmed"), [(1, False), (2, False), (3, True), (4, True)])
def test_a_jump_is_suspected_until_three_measurements_agree(nights, is_confirmed):
    (jump,) = changes(stepped(noisy(60), 60 - nights, 15))
    assert (jump.first, jump.confirmed) == (60 - nights, is_confirmed)


@pytest.mark.parametrize(("again", "is_confirmed"), [([11.4, 11.6], True), ([10.0, 11.6], False)])
def test_measuring_again_confirms_a_jump_at_once(again, is_confirmed):
    (jump,) = changes([*noisy(20), 11.5], measurements={20: [11.5, *again]})
    assert jump.confirmed is is_confirmed


@pytest.mark.parametrize("nights", [1, 2])
@pytest.mark.parametrize("history", [3, 40])
def test_a_poor_night_just_before_a_jump_is_not_blamed_for_it(history, nights):
    (jump,) = changes([*noisy(history, noise=0.002), 11, *[30] * nights])
    assert jump.first == history + 1


def test_rounded_times():
    assert [step.first for step in changes([5.0] * 30 + [5.5] * 30)] == [30]
    assert confirmed(np.round(noisy(120, noise=0.02) / 800, 3)) == []


@settings(deadline=None, max_examples=150)
@given(st.lists(st.tuples(st.floats(1e-6, 1e9), st.integers(1, 20)), max_size=20))
def test_any_positive_times_give_ordered_changes(plateaus):
    times = [time for time, length in plateaus for _ in range(length)]
    trend = find_trend(times, 2.5)
    assert np.isfinite(trend.level).all()
    for change in trend.changes:
        assert 0 < change.earliest <= change.first <= change.settled <= change.latest < len(times)
        assert change.low_pct <= change.high_pct


@pytest.mark.skipif(not SAMPLES.is_dir(), reason="needs the real series")
@pytest.mark.parametrize(
    ("name", "steps"),
    [
        ("mozilla_runs1", [111]),
        ("mozilla_runs2", [899, 972, 1551]),
        ("mozilla_runs5", []),
        ("tigerbeetle", [15, 71]),
    ],
)
def test_real_series(name, steps):
    with (SAMPLES / f"{name}.csv").open() as file:
        found = [change.first for change in changes([float(row["value"]) for row in csv.DictReader(file)])]
    assert all(any(abs(first - step) <= 1 for first in found) for step in steps)
    assert bool(found) == bool(steps)
    assert not {10, 11} & set(found)  # tigerbeetle's one-night dip
