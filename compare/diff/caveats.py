"""What a reader of a comparison of saved files must be told: unlike runs and missing totals."""

from collections.abc import Sequence
from dataclasses import replace

from compare.analysis.results import mean_kernels
from compare.diff import unlike
from compare.logs.migraphx_names import without_detail
from compare.logs.provider_times import provider_columns
from compare.records import CaseResult, Cell, Kernel, Measurement


def add_caveats(result: CaseResult, problems: Sequence[dict[str, Cell]]) -> None:
    _drop_unshared_detail(result.measurements)
    kernels = [mean_kernels(measurement) for measurement in result.measurements]
    baseline = result.measurements[0]
    for index, measurement in enumerate(result.measurements):
        if measurement.status != "ok":
            continue
        if kernels[index]:
            measurement.columns["kernel_sum_ms"] = _sum(kernels[index])
            if measurement.facts["tool"] == "migraphx-driver perf":
                measurement.columns |= provider_columns(kernels[index])
        side = _side(measurement, problems[index])
        measurement.unlike += unlike.impossible_rate(side)
        measurement.notes += unlike.fallback_notes(side)
        if index and baseline.status == "ok":
            first = _side(baseline, problems[0])
            measurement.unlike += unlike.other_work(side, first)
            measurement.variations = unlike.variations(side, first)
            measurement.notes[:0] = unlike.other_means(side, first)
            if kernels[0] and kernels[index]:
                measurement.notes += _without_totals(measurement, baseline, kernels[index], kernels[0])


def _side(measurement: Measurement, problem: dict[str, Cell]) -> unlike.Side:
    times_ms = (time_ms for round_ in measurement.rounds for time_ms in round_.samples_ms)
    return unlike.Side(problem, measurement.facts, min(times_ms, default=None))


def _drop_unshared_detail(measurements: Sequence[Measurement]) -> None:
    """The names in a `--detailed` MIGraphX log would match none in a plain one."""
    profiled = [m for m in measurements if m.profiles and m.facts["tool"] == "migraphx-driver perf"]
    detailed = [m for m in profiled if all(k.name != without_detail(k.name) for k in m.profiles[0].kernels)]
    for measurement in detailed if len(detailed) < len(profiled) else []:
        measurement.profiles = [
            replace(
                profile,
                kernels=[replace(kernel, name=without_detail(kernel.name)) for kernel in profile.kernels],
            )
            for profile in measurement.profiles
        ]


def _without_totals(
    candidate: Measurement, baseline: Measurement, ours: list[Kernel], theirs: list[Kernel]
) -> list[str]:
    if candidate.rounds and baseline.rounds:
        return []
    return [
        "no speed-up without a latency on both sides; "
        f"its kernels add up to {_sum(ours):.6g} ms and the baseline's to {_sum(theirs):.6g} ms"
    ]


def _sum(kernels: list[Kernel]) -> float:
    return sum(kernel.time_ms for kernel in kernels)
