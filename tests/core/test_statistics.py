import math
import random

import pytest
from scipy import stats

from compare.analysis import statistics
from compare.analysis.statistics import Estimate
from compare.measure import schedule
from compare.records import Round


def rounds(times, per_process=None):
    size = per_process or len(times)
    return [Round(index // size, index % size, [time]) for index, time in enumerate(times)]


def simulate(rng, processes, per_process, offset, noise, slowdown=1.0):
    """Two sides under a drift that they share, each process with an offset of its own."""
    drift = [math.exp(rng.gauss(0, 0.2)) for _ in range(processes * per_process)]
    sides = []
    for factor in (1.0, slowdown):
        offsets = [rng.gauss(0, offset) for _ in range(processes)]
        times = [
            factor * d * math.exp(offsets[i // per_process] + rng.gauss(0, noise))
            for i, d in enumerate(drift)
        ]
        sides.append(rounds(times, per_process))
    return statistics.speedup(*sides, "paired")


def test_time_is_the_geometric_mean_of_the_rounds_medians():
    assert statistics.time_ms([Round(0, 0, [1, 2, 900]), Round(0, 1, [8, 8, 0.1])]).value == pytest.approx(4)


def test_in_one_process_the_interval_is_students_t_on_paired_log_ratios():
    baseline, candidate = [10, 12, 11, 15, 9], [8, 10, 10, 12, 7]
    estimate = statistics.speedup(rounds(baseline), rounds(candidate), "shared")
    expected = stats.ttest_rel(
        *([math.log(t) for t in side] for side in (baseline, candidate))
    ).confidence_interval()
    assert (estimate.low, estimate.high) == pytest.approx([math.exp(bound) for bound in expected])
    assert estimate.value == pytest.approx(stats.gmean(baseline) / stats.gmean(candidate))


def test_separate_runs_get_welchs_interval():
    baseline, candidate = [10, 12, 11, 15, 9], [8, 10, 10, 12]
    estimate = statistics.speedup(rounds(baseline, 1), rounds(candidate, 1), "independent")
    logs = ([math.log(t) for t in side] for side in (baseline, candidate))
    expected = stats.ttest_ind(*logs, equal_var=False).confidence_interval()
    assert (estimate.low, estimate.high) == pytest.approx([math.exp(bound) for bound in expected])


def test_a_single_pair_of_processes_is_widened_by_the_allowance():
    estimate = statistics.speedup(rounds([1.02] * 6), rounds([1.0] * 6), "paired")
    assert estimate.widened
    assert estimate.log_half_width == pytest.approx(1.96 * 0.01 * math.sqrt(2), rel=1e-3)
    assert statistics.verdict(estimate, 1) == "undecided"


@pytest.mark.parametrize(
    ("processes", "offset", "noise"), [(3, 0, 0.05), (3, 0.01, 0.02), (6, 0.01, 0.01), (1, 0.01, 0.02)]
)
def test_identical_sides_rarely_get_a_winner(processes, offset, noise):
    rng = random.Random(0)
    verdicts = [statistics.verdict(simulate(rng, processes, 8, offset, noise), 1) for _ in range(1500)]
    assert (verdicts.count("faster") + verdicts.count("slower")) / len(verdicts) <= 0.05


def test_a_real_slowdown_is_found_and_covered():
    rng = random.Random(0)
    estimates = [simulate(rng, 3, 8, 0.01, 0.02, slowdown=1.1) for _ in range(500)]
    assert sum(statistics.verdict(estimate, 1) == "slower" for estimate in estimates) >= 470
    assert sum(estimate.low < 1 / 1.1 < estimate.high for estimate in estimates) >= 465


@pytest.mark.parametrize(
    ("value", "half_width", "count", "expected"),
    [
        (1.05, 0.02, 8, "faster"),
        (0.95, 0.02, 8, "slower"),
        (1.005, 0.002, 8, "same"),  # significant, but inside the tolerance
        (1.005, 0.02, 8, "undecided"),
        (1.05, 0.06, 8, "undecided"),
        (2.0, 0.01, 3, "undecided"),
        (2.0, None, 1, "undecided"),
    ],
)
def test_verdicts(value, half_width, count, expected):
    assert statistics.verdict(Estimate(value, half_width, count, 3), 1) == expected


def test_stopping_looks_at_width_and_never_at_significance():
    steady, noisy = rounds([1.0, 1.001] * 4), rounds([5.0, 6.0] * 4)
    assert schedule.is_precise([steady, rounds([1.0] * 8)], 1, "shared")
    assert not schedule.is_precise([steady, noisy], 1, "shared")


@pytest.mark.parametrize(
    ("budget_s", "call_s", "processes", "min_rounds"),
    [(6, 0.01, 3, 2), (6, 1.0, 3, 2), (6, 10.0, 1, 4), (150, 10.0, 3, 2), (100, 0.01, 10, 2)],
)
def test_only_calls_of_seconds_give_up_fresh_processes(budget_s, call_s, processes, min_rounds):
    plan = schedule.plan(budget_s, [call_s, call_s], fresh_processes=True)
    assert (plan.processes, plan.min_rounds) == (processes, min_rounds)
