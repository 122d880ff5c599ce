"""What is compared beside time. A metric is its line in METRICS: no other code knows one by name."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import median, quantiles

from compare.analysis import statistics
from compare.analysis.statistics import Estimate
from compare.records import Measurement

_LEAST_CALLS_FOR_P99 = 200  # in one process, so that it is never simply the slowest call


@dataclass(frozen=True)
class Readings:
    """What the engine read of one side, in one process or one sustained round."""

    cold_build_s: float | None = None
    first_call_s: float | None = None
    peak_bytes: int | None = None
    calls_ms: Sequence[float] = ()
    sustained_ms: Sequence[float] = ()
    watts: Sequence[float] = ()


@dataclass(frozen=True)
class Metric:
    name: str
    unit: str
    title: str
    needs: str  # what a run must have to give it
    sample: Callable[[Readings], float | None]  # None where the readings do not give it
    tolerance_pct: float  # a smaller change counts as none
    scatter: float  # the standard deviation of its logarithm, assumed when too few processes ran to show it
    lower_is_better: bool = True
    needs_quiet: bool = True  # other work on the machine changes it


def _peak_mb(read: Readings) -> float | None:
    return read.peak_bytes and read.peak_bytes / 1e6


def _p99_ms(read: Readings) -> float | None:
    if len(read.calls_ms) < _LEAST_CALLS_FOR_P99:
        return None
    return quantiles(read.calls_ms, n=100, method="inclusive")[-1]


def _sustained_ms(read: Readings) -> float | None:
    return median(read.sustained_ms) if read.sustained_ms else None


def _energy_j(read: Readings) -> float | None:
    return median(read.watts) * median(read.sustained_ms) / 1e3 if read.watts else None


def _build_s(read: Readings) -> float | None:
    return read.cold_build_s


def _first_call_ms(read: Readings) -> float | None:
    return read.first_call_s and 1e3 * read.first_call_s


_OWN_PROCESS = "a model that runs in a worker of its own"
_MANY_CALLS = f"{_LEAST_CALLS_FOR_P99} calls of a model in each process, and so a larger --budget"
_STEADY_LOAD = "a GPU under sustained load, as with --regime sustained"
METRICS = {
    metric.name: metric
    for metric in (
        Metric("build_s", "s", "cold build", "a model that is built from empty caches", _build_s, 10, 0.2),
        Metric("first_call_ms", "ms", "first call", _OWN_PROCESS, _first_call_ms, 10, 0.2),
        Metric("peak_memory_mb", "MB", "peak memory", _OWN_PROCESS, _peak_mb, 3, 0.02, needs_quiet=False),
        Metric("p99_ms", "ms", "99th percentile", _MANY_CALLS, _p99_ms, 5, 0.2),
        Metric("sustained_ms", "ms", "sustained time", _STEADY_LOAD, _sustained_ms, 1, 0.01),
        Metric("energy_j", "J", "energy a call", _STEADY_LOAD, _energy_j, 2, 0.01),
    )
}


def add_samples(measurement: Measurement, turn: tuple[int, int], readings: Readings) -> None:
    for metric in METRICS.values():
        if (value := metric.sample(readings)) and value > 0:
            measurement.metrics.setdefault(metric.name, []).append((*turn, float(f"{value:.6g}")))


def metric_values(measurement: Measurement) -> dict[str, Estimate]:
    """Those that a valid side has, each the geometric mean of its samples."""
    return {
        name: statistics.estimate(
            [(process, math.log(value)) for process, _, value in samples], metric.scatter
        )
        for name, metric in METRICS.items()
        if measurement.status == "ok" and (samples := measurement.metrics.get(name))
    }


@dataclass(frozen=True)
class MetricDiff:
    """One metric of a candidate against the baseline, from the samples that were taken side by side."""

    metric: Metric
    pairs: Sequence[tuple[int, float, float]]  # a process, the baseline's sample and the candidate's
    tolerance_pct: float
    doubt: str = ""  # why no interval could give a verdict

    @property
    def values(self) -> tuple[float, float]:
        baseline = math.exp(math.fsum(math.log(value) for _, value, _ in self.pairs) / len(self.pairs))
        return baseline, baseline * self.ratio().value

    def ratio(self, confidence: float = statistics.CONFIDENCE) -> Estimate:
        """Candidate over baseline."""
        logs = [(process, math.log(candidate / baseline)) for process, baseline, candidate in self.pairs]
        return statistics.estimate(logs, self.metric.scatter * math.sqrt(2), confidence)

    def worsening(self, confidence: float = statistics.CONFIDENCE) -> tuple[float, float]:
        """The interval of how many times worse the candidate is."""
        ratio = self.ratio(confidence)
        assert ratio.low is not None and ratio.high is not None
        return (ratio.low, ratio.high) if self.metric.lower_is_better else (1 / ratio.high, 1 / ratio.low)

    @property
    def verdict(self) -> str:
        if self.doubt:
            return "undecided"
        low, high = map(math.log, self.worsening())
        tolerance = math.log1p(max(self.tolerance_pct, self.metric.tolerance_pct) / 100)
        word = statistics.judge(-(low + high) / 2, (high - low) / 2, tolerance)
        return {"faster": "better", "slower": "worse"}.get(word, word)


def metric_diffs(baseline: Measurement, candidate: Measurement, tolerance_pct: float) -> list[MetricDiff]:
    diffs = []
    for name, metric in METRICS.items():
        partners = {(process, index): value for process, index, value in candidate.metrics.get(name, ())}
        pairs = [
            (process, value, partners[process, index])
            for process, index, value in baseline.metrics.get(name, ())
            if (process, index) in partners
        ]
        if pairs:
            diffs.append(MetricDiff(metric, pairs, tolerance_pct))
    return diffs
