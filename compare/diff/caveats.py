"""What a reader of a comparison of saved files must be told: unlike runs and missing totals."""

from collections.abc import Sequence
from dataclasses import replace

from compare.analysis.results import mean_kernels
from compare.logs.migraphx_names import without_detail
from compare.logs.provider_times import provider_columns
from compare.records import CaseResult, Cell, Kernel, Measurement

_MOST_INPUTS = 10
_PROBLEM_LABELS = {"batch": "batch size", "b": "batch size"}
# A different device or timer is reported for every kind of run, by the analysis.
_FACT_LABELS = {"tool": "tool", "target": "kind of device", "backend": "back end"}
_WAYS_OF_RUNNING = ("tool", "back end")
_VARIATIONS = ("model", "precision")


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
        if index and baseline.status == "ok":
            _mark_unlike(measurement, baseline, problems[index], problems[0])
            if kernels[0] and kernels[index]:
                measurement.notes += _without_totals(measurement, baseline, kernels[index], kernels[0])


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


def _mark_unlike(
    candidate: Measurement, baseline: Measurement, ours: dict[str, Cell], theirs: dict[str, Cell]
) -> None:
    pairs = [
        (label, candidate.facts.get(key), baseline.facts.get(key)) for key, label in _FACT_LABELS.items()
    ]
    pairs += [
        (_PROBLEM_LABELS.get(key, key), ours.get(key), theirs[key])
        for key in theirs
        if key not in ("case", *"mnk")
    ]
    pairs.append(("m x n x k", _gemm_size(ours), _gemm_size(theirs)))
    if (
        candidate.facts.get("command")
        and baseline.facts.get("command")
        and ("precision" in ours) != ("precision" in theirs)
    ):
        pairs.append(
            ("precision", ours.get("precision", "as in its file"), theirs.get("precision", "as in its file"))
        )
    inputs = [side.facts.get("inputs") for side in (candidate, baseline)]
    if isinstance(inputs[0], dict) and isinstance(inputs[1], dict):
        pairs += [(f"input {name}", sizes, inputs[1].get(name)) for name, sizes in sorted(inputs[0].items())][
            :_MOST_INPUTS
        ]
    notes = []
    for label, own, other in pairs:
        if own is not None and other is not None and own != other:
            clause = f"its {label} ({own}) is not the baseline's ({other})"
            if label in _WAYS_OF_RUNNING:
                notes.append(f"warning: {clause}")
            else:
                (candidate.variations if label in _VARIATIONS else candidate.unlike).append(clause)
    made, theirs_made = (side.facts.get("node_shapes", {}) for side in (candidate, baseline))
    if node := next((name for name in made if theirs_made.get(name, made[name]) != made[name]), None):
        candidate.unlike.append(
            f"its batch size or input shape is not the baseline's: {node} makes {made[node]}, "
            f"not {theirs_made[node]}"
        )
    layouts = {side.facts.get("layout") for side in (candidate, baseline)} - {None}
    if len(layouts) > 1 and ours.get("m") == theirs.get("n") != ours.get("n") == theirs.get("m"):
        notes.append("one tool is column-major and the other row-major, so swapped m and n are the same GEMM")
        candidate.unlike = [clause for clause in candidate.unlike if not clause.startswith("its m x n x k")]
        if ours.get("k") != theirs.get("k"):
            candidate.unlike.append(f"its k ({ours.get('k')}) is not the baseline's ({theirs.get('k')})")
    candidate.notes[:0] = notes


def _gemm_size(problem: dict[str, Cell]) -> str | None:
    return "x".join(str(problem[size]) for size in "mnk" if size in problem) or None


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
