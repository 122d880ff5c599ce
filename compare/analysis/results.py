"""From a run's records to the summaries and comparisons that every output shows."""

from dataclasses import dataclass, field, replace
from functools import cached_property

from compare.analysis import statistics
from compare.analysis.groups import GroupDiff, category_diffs, group_diffs
from compare.analysis.metrics import MetricDiff, metric_diffs
from compare.analysis.places import Places, places_of
from compare.analysis.statistics import Estimate
from compare.logs.kernel_sums import add_up
from compare.records import (
    CORE_WAIT_FACT,
    GEMM_CATEGORIES,
    TIME_WRONG_FACT,
    Case,
    CaseResult,
    Kernel,
    Measurement,
    Profile,
    Run,
    RunInfo,
)

DEFAULT_TOLERANCE_PCT = 1.0
FAILURES = ("wrong", "failed", "timeout")  # of the statuses without a time, those that are not by design
STARVED_SHARE = 0.2  # of the time that a side's threads wanted a core, with none


@dataclass
class Summary:
    """One back end on one case."""

    measurement: Measurement
    time: Estimate | None  # None unless the status is ok and a total was measured
    kernels: list[Kernel]  # one for each name, averaged over the profiled rounds, slowest first
    notes: list[str]  # its own, and how it is unlike the baseline
    places: Places = field(default_factory=Places, compare=False)  # the same kernels, place by place

    @property
    def backend(self) -> str:
        return self.measurement.backend

    @property
    def wrong_time(self) -> Estimate | None:
        """Under --time-wrong. Kept out of `time`, so that nothing can rank it, chart it or store it as a good one."""
        measurement = self.measurement
        is_wanted = measurement.status == "wrong" and measurement.facts.get(TIME_WRONG_FACT)
        return statistics.time_ms(measurement.rounds) if is_wanted and measurement.rounds else None

    @property
    def shown_time(self) -> Estimate | None:
        """For a row that shows the status too."""
        return self.time or self.wrong_time

    @property
    def gemm_ms(self) -> float | None:
        times = [kernel.time_ms for kernel in self.kernels if kernel.category in GEMM_CATEGORIES]
        return sum(times) if times else None


@dataclass
class Comparison:
    """One candidate against the baseline, on one case."""

    result: CaseResult
    baseline: Summary
    candidate: Summary
    tolerance_pct: float

    @property
    def totals_ms(self) -> tuple[float, float] | None:
        if self.baseline.time is None or self.candidate.time is None:
            return None
        return self.baseline.time.value, self.candidate.time.value

    @property
    def diff_ms(self) -> float | None:
        totals = self.totals_ms
        return None if totals is None else totals[1] - totals[0]

    @cached_property
    def speedup(self) -> Estimate | None:
        return self.speedup_at(statistics.CONFIDENCE)

    def speedup_at(self, confidence: float) -> Estimate | None:
        if self.totals_ms is None:
            return None
        baseline, candidate = self._measurements
        return statistics.speedup(baseline.rounds, candidate.rounds, self.result.design, confidence)

    @property
    def is_starved(self) -> bool:
        """Then its times tell of the machine's other work: no rule or choice may be drawn from them."""
        return any(starved_share(self.result, side.backend) for side in self._measurements)

    @cached_property
    def doubt(self) -> str:
        """Why no interval, however narrow, could give a verdict. Empty if one can."""
        for side in reversed(self._measurements):
            if side.unlike:
                return f"for {side.backend}, {side.unlike[0]}"
        share, name = max((starved_share(self.result, m.backend), m.backend) for m in self._measurements)
        return f"the threads of {name} waited for a core {share:.0%} of the time" if share else ""

    @cached_property
    def verdict(self) -> str:
        for measurement in reversed(self._measurements):
            if measurement.status != "ok":
                return measurement.status
        if self.speedup is None or self.doubt:
            return "undecided"
        return statistics.verdict(self.speedup, self.tolerance_pct)

    @cached_property
    def metrics(self) -> list[MetricDiff]:
        diffs = metric_diffs(*self._measurements, self.tolerance_pct) if self._both_ok else []
        is_unlike = any(side.unlike for side in self._measurements)
        return [replace(d, doubt=self.doubt) if d.metric.needs_quiet or is_unlike else d for d in diffs]

    @cached_property
    def groups(self) -> list[GroupDiff]:
        if not self._both_ok:
            return []
        rows = group_diffs(self.result, self._measurements, self._places, self.totals_ms, self.tolerance_pct)
        return list(map(_undecided, rows)) if self.doubt else rows

    @cached_property
    def categories(self) -> list[GroupDiff]:
        rows = category_diffs(self.result.design, self._places, self.tolerance_pct)
        return list(map(_undecided, rows)) if self.doubt else rows

    @property
    def _places(self) -> tuple[Places, Places]:
        return self.baseline.places, self.candidate.places

    @property
    def _measurements(self) -> tuple[Measurement, Measurement]:
        return self.baseline.measurement, self.candidate.measurement

    @property
    def _both_ok(self) -> bool:
        return all(measurement.status == "ok" for measurement in self._measurements)


@dataclass
class CaseAnalysis:
    result: CaseResult
    summaries: list[Summary]
    comparisons: list[Comparison]


@dataclass
class Analysis:
    info: RunInfo
    cases: list[CaseAnalysis]

    @property
    def comparisons(self) -> list[Comparison]:
        return [comparison for case in self.cases for comparison in case.comparisons]

    @property
    def planned(self) -> int:
        return int(self.info.settings.get("case_count", 0))

    @property
    def unfinished(self) -> bool:
        return len(self.cases) < self.planned


def analyse(run: Run) -> Analysis:
    tolerance_pct = run.info.settings.get("tolerance_pct", DEFAULT_TOLERANCE_PCT)
    return Analysis(run.info, [analyse_case(result, tolerance_pct) for result in run.results])


def analyse_case(result: CaseResult, tolerance_pct: float) -> CaseAnalysis:
    summaries = [_summarise(measurement, result) for measurement in result.measurements]
    comparisons = [Comparison(result, summaries[0], summary, tolerance_pct) for summary in summaries[1:]]
    return CaseAnalysis(result, summaries, comparisons)


def samples_per_s(case: Case, summary: Summary) -> float | None:
    """A model's throughput, with one batch in flight at a time."""
    batch = case.columns.get("batch") if case.kind == "model" else None
    return 1e3 * batch / summary.time.value if summary.time and isinstance(batch, int) else None


def starved_share(result: CaseResult, backend: str) -> float:
    """The share of its time that a side waited for a core, if that spoils its time; otherwise 0."""
    share: float = result.facts.get(CORE_WAIT_FACT, {}).get(backend, 0.0)
    return share if share >= STARVED_SHARE else 0.0


def _undecided(row: GroupDiff) -> GroupDiff:
    return replace(row, verdict="undecided", members=tuple(map(_undecided, row.members)))


def tokens_per_s(case: Case, summary: Summary) -> float | None:
    """Of a language model's phase, over the whole batch: the prompt's tokens read, or the new ones made."""
    phase, context = case.columns.get("phase"), case.columns.get("context")
    rate = samples_per_s(case, summary)
    if not (rate and phase and isinstance(context, int)):
        return None
    return rate * context if phase == "prefill" else rate


def mean_kernels(measurement: Measurement) -> list[Kernel]:
    """One row for each kernel name and category, averaged over the profiled rounds, slowest first."""
    return _by_name(places_of(measurement))


def _by_name(places: Places) -> list[Kernel]:
    return sorted(add_up(places.kernels), key=lambda kernel: -kernel.time_ms)


def _summarise(measurement: Measurement, result: CaseResult) -> Summary:
    if measurement.status != "ok":
        return Summary(measurement, None, [], measurement.notes)
    time = statistics.time_ms(measurement.rounds) if measurement.rounds else None
    notes = [
        *(f"warning: {clause}" for clause in (*measurement.unlike, *measurement.variations)),
        *measurement.notes,
        *measurement.incomplete,
        *(
            note
            for note in _unlike_baseline(measurement, result.measurements[0])
            if note not in measurement.unlike
        ),
    ]
    if time and not measurement.profiles and (sole := measurement.facts.get("sole_kernel")):
        kernel = Kernel(**sole, calls=1, time_ms=time.value)
        places = places_of(replace(measurement, profiles=[Profile(0, 0, [kernel])]))
        return Summary(measurement, time, [kernel], notes, places)
    # Another tool's figures are shown as it gave them.
    places = places_of(measurement, cap_stalls=result.case.kind != "log")
    return Summary(measurement, time, _by_name(places), notes, places)


def _unlike_baseline(candidate: Measurement, baseline: Measurement) -> list[str]:
    """Notes on whatever makes the two times answer different questions."""
    if baseline.status != "ok":
        return []
    labels = {"device": "device", "timer": "timer", "cache": "cache mode", "fp32_math": "fp32 arithmetic"}
    if candidate.facts.get("precision") == baseline.facts.get("precision"):
        labels |= {"quantization": "quantization", "int8_gemms": "count of int8 GEMMs"}
    return [
        f"its {label} ({candidate.facts[key]}) is not the baseline's ({baseline.facts[key]})"
        for key, label in labels.items()
        if key in candidate.facts and key in baseline.facts and candidate.facts[key] != baseline.facts[key]
    ]
