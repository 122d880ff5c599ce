import math

import pytest
from scripted import ScriptedModels, ScriptedOps

from compare.analysis.metrics import METRICS, Readings, add_samples, metric_diffs, metric_values
from compare.analysis.results import analyse
from compare.measure.run import Options, PlannedRun
from compare.records import Measurement
from compare.store.run_folder import read_run
from compare.worker.runner import Runner
from compare.worker.serve import Requests


def side(**samples):
    metrics = {name: [(p, 0, v) for p, v in enumerate(values)] for name, values in samples.items()}
    return Measurement("side", metrics=metrics)


def measured(folder, workload, *backends):
    planned = PlannedRun(workload, Options(backends=backends, out=folder))
    with planned.open_folder() as opened:
        planned.measure(opened, lambda *_: None, print)
    return analyse(read_run(folder)).cases[0]


@pytest.mark.parametrize(
    ("name", "baseline", "candidate", "verdict"),
    [
        ("peak_memory_mb", [100, 101, 100], [500, 502, 501], "worse"),
        ("peak_memory_mb", [100, 100, 100], [101, 101, 101], "same"),
        ("peak_memory_mb", [100], [140], "worse"),
        ("peak_memory_mb", [100], [104], "undecided"),
        ("build_s", [60, 61, 60], [1.0], "better"),
        ("build_s", [1.0], [1.5], "undecided"),
        ("first_call_ms", [10, 10], [11, 40], "undecided"),
    ],
)
def test_verdicts(name, baseline, candidate, verdict):
    (diff,) = metric_diffs(side(**{name: baseline}), side(**{name: candidate}), 1.0)
    assert diff.verdict == verdict
    assert diff.ratio().low <= diff.values[1] / diff.values[0] <= diff.ratio().high


def test_a_metric_that_one_side_lacks_has_no_row():
    assert metric_diffs(side(build_s=[1, 1, 1]), side(p99_ms=[1, 1, 1]), 1.0) == []


def test_samples_follow_from_the_readings():
    measurement = Measurement("side")
    add_samples(measurement, (0, 0), Readings(calls_ms=[1.0] * 199))
    assert not measurement.metrics
    calls_ms = [1.0] * 980 + [9.0] * 20
    add_samples(measurement, (0, 0), Readings(2, 0.5, 3_000_000, calls_ms, [10.0, 10.0], [600, 700, 700]))
    values = {name: found.value for name, found in metric_values(measurement).items()}
    assert values == pytest.approx(dict(zip(METRICS, [2, 500, 3, 9, 10, 7], strict=True)))


class Compiling(Runner):
    def build_caches(self):
        return [self.config]

    def prepare(self):
        (self.config / "kernel").touch()

    def run(self, copy):
        pass


def test_only_a_build_from_empty_caches_is_cold(tmp_path):
    builds = []
    for _ in range(2):
        worker = Requests(print)
        worker.load("side", f"{__name__}:Compiling", tmp_path)
        worker.prepare("side")
        builds.append(worker.costs("side", True).cold_build_s)
    assert 0 < builds[0] < math.inf
    assert builds[1] is None


def test_a_run_shows_the_memory_that_a_candidate_adds(tmp_path):
    case = measured(tmp_path / "run", ScriptedModels(), "s,label=a", "s,label=b", "s,megabytes=100")
    same, larger = ({diff.metric.name: diff for diff in c.metrics} for c in case.comparisons)
    assert set(larger) == {"build_s", "first_call_ms", "peak_memory_mb"}
    assert same["peak_memory_mb"].ratio().value == pytest.approx(1, abs=0.1)
    assert larger["peak_memory_mb"].verdict == "worse"
    before, after = larger["peak_memory_mb"].values
    assert after - before == pytest.approx(104.9, abs=3)


def test_sides_that_share_a_process_have_no_costs_of_their_own(tmp_path):
    assert not measured(tmp_path / "run", ScriptedOps(), "s,label=a", "s,label=b").comparisons[0].metrics
