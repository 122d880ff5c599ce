import random
from contextlib import nullcontext
from types import SimpleNamespace

import pytest

from compare.devices.sensors import POWER, ClockReading
from compare.measure import regimes
from compare.measure.side import Side
from compare.records import REGIME_FACT


@pytest.fixture
def clock(monkeypatch):
    """Time that passes only when it is slept or spent."""
    time = SimpleNamespace(now=0.0, rests=[])
    time.perf_counter = lambda: time.now

    def sleep(seconds):
        time.rests.append(seconds)
        time.now += seconds

    time.sleep = sleep
    monkeypatch.setattr(regimes, "time", time)
    return time


def gpu_side(label, call_s, asked):
    side = Side(SimpleNamespace(label=label), "fp16")
    side.call_s = call_s
    side.measurement.facts[REGIME_FACT] = "rested"
    side.ask = lambda request, seconds: asked.append(label) or [1e3 * call_s]
    return side


def test_a_rest_follows_the_gpus_work_and_counts_the_time_it_already_had_off(clock):
    pacing, side = regimes.Rested(), gpu_side("a", 0.02, [])
    for took_s in (0.04, 1.0, 0.04):
        with pacing.turn(side, 0.01):
            clock.now += took_s
    assert clock.rests[0] == clock.rests[2] == 0
    assert clock.rests[1] > 0.04


@pytest.mark.parametrize(("call_s", "share"), [(0.001, 1.5), (0.011, 4)])
def test_calls_that_outgrow_a_burst_rest_longer(clock, call_s, share):
    pacing, side = regimes.Rested(), gpu_side("a", call_s, [])
    for _ in range(2):
        with pacing.turn(side, 0.01):
            clock.now += 0.012
    assert clock.rests[1] == pytest.approx(share * 0.012)


def test_the_first_round_rests_from_the_warm_up(clock):
    pacing, side = regimes.Rested(), gpu_side("a", 0.01, [])
    pacing.begin(side)
    with pacing.turn(side, 0.01):
        assert clock.now == pytest.approx(0.3)


def test_each_sustained_round_follows_load_of_its_own_side():
    asked = []
    sides = [gpu_side("a", 0.01, asked), gpu_side("b", 0.02, asked)]
    pool = SimpleNamespace(turn=lambda side: nullcontext())
    regimes.sample_sustained(dict.fromkeys(sides), pool, random.Random(0))
    assert asked[1::2] == asked[2::2]
    for side in sides:
        assert [value for *_, value in side.measurement.metrics["sustained_ms"]] == [1e3 * side.call_s] * 4
        assert "energy_j" not in side.measurement.metrics


def test_a_rested_round_waits_for_the_clock_and_is_marked_if_it_ends_at_the_limit(clock):
    pacing, side = regimes.Rested(), gpu_side("a", 0.02, [])
    causes = iter([POWER, POWER, "", "", "", POWER])
    sensors = SimpleNamespace(clock=lambda: ClockReading(1700, next(causes)))
    for index in range(2):
        pacing.time_round(side, 0.01, sensors, (0, index))
    assert len(clock.rests) == 2
    assert pacing.held_back == {(0, 1)}
