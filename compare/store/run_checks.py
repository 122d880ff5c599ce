"""Finds the values in a saved run that no compare wrote, before a table or a plot is made from them."""

from statistics import median
from typing import Annotated, Any, get_type_hints

from compare.files.value_types import (
    Amount,
    Count,
    Duration,
    Finite,
    ShapeText,
    Size,
    is_duration,
    is_time,
    type_check,
)
from compare.graphs.table import GRAPHS_FACT, SIDE_FACT, SourceNode
from compare.records import (
    CHECK_FACT,
    CORE_WAIT_FACT,
    Case,
    CaseResult,
    CheckFacts,
    Json,
    Kernel,
    Measurement,
    Profile,
    Round,
    RunInfo,
)


def _holding(types: Json, *required: str) -> Any:
    """The type of a dict that has the `required` keys, and values of `types` where those name them."""
    check = type_check(types)
    return Annotated[Json, lambda value: check(value) and all(key in value for key in required)]


def _are_samples(times: list[Any]) -> bool:
    """Without a call for each: they are most of a run."""
    are_numbers = bool(times) and set(map(type, times)) <= {float, int}
    return (
        are_numbers
        and min(times) >= 0
        and is_duration(max(times))
        and sum(times) > 0
        and is_time(median(times))
    )


def _is_metric_sample(sample: Any) -> bool:
    process, index, value = sample
    return isinstance(process, int) and isinstance(index, int) and is_time(value)


_MetricSample = Annotated[object, _is_metric_sample]
_check_node = type_check(get_type_hints(SourceNode) | {"flops": Amount})
_Node = Annotated[list, lambda row: _check_node(SourceNode(*row)._asdict())]
_Graph: Any = _holding({"format": int, "nodes": list[_Node]}, "format", "nodes")
_Gpu: Any = _holding({"name": str, "driver": str}, "name")
_SIDE_FACTS = {
    **dict.fromkeys(("device", "timer", "cache", "precision", SIDE_FACT), str | None),
    **dict.fromkeys(("flops", "bytes"), Amount),
    **dict.fromkeys(("versions", "switches"), dict),
    CHECK_FACT: _holding(
        {"limit": float, "worst": str, "rows": Annotated[list[Count], lambda rows: len(rows) == 2] | None},
        *CheckFacts.__annotations__,
    ),
    "ceilings": dict[str, Amount | None],
}
# In place of the records' annotations. What a back end from another package chooses freely is left free.
_OVERRIDES: dict[type, Json] = {
    RunInfo: {
        "machine": _holding({"host": str, "cpu": str, "gpus": list[_Gpu]}),
        "settings": _holding(
            {"backends": list[str], "tolerance_pct": Amount, "budget_s": Amount, "case_count": Count}
        ),
    },
    CaseResult: {
        "measurements": Annotated[list, bool],
        "facts": _holding({GRAPHS_FACT: dict[str, _Graph], CORE_WAIT_FACT: dict[str, Finite]}),
        "timing_s": Amount,
    },
    Case: {},
    Measurement: {
        "facts": _holding(_SIDE_FACTS),
        "columns": dict,
        "rounds": Any,
        "profiles": Any,
        "metrics": dict[str, list[_MetricSample]],
    },
    Round: {"samples_ms": Annotated[list, _are_samples]},
    Profile: {"kernels": Any},
    Kernel: {"category": str, "calls": Amount | None, "time_ms": Duration, "shape": ShapeText},
}
_CHECKS = {kind: type_check(get_type_hints(kind) | types) for kind, types in _OVERRIDES.items()}
# Of the columns that are the axes of an op's plots.
_COLUMN_CHECKS = {
    "gemm": type_check(dict.fromkeys("bmnk", Size)),
    "moe": type_check(dict.fromkeys(("tokens", "hidden_size", "inter_size", "experts", "topk"), Size)),
    "topk": type_check(dict.fromkeys(("rows", "cols", "k"), Size)),
    "attention": type_check(dict.fromkeys(("batch", "seq", "kv_seq"), Size)),
    "conv": type_check(dict.fromkeys(("in_channels", "out_channels", "height"), Size)),
}


def check_record(record: Any) -> None:
    """Raises ValueError or TypeError, as `check_result` does."""
    _CHECKS[type(record)](vars(record))


def check_result(result: CaseResult) -> None:
    check_record(result)
    check_record(result.case)
    if check_columns := _COLUMN_CHECKS.get(result.case.kind):
        check_columns(result.case.columns)
    for side in result.measurements:
        kernels = (kernel for profile in side.profiles for kernel in profile.kernels)
        for record in (side, *side.rounds, *side.profiles, *kernels):
            check_record(record)
        if "bytes" in side.facts and "flops" not in side.facts:
            raise ValueError(f"{side.backend} lacks its flops")
    timed = (side.rounds for side in result.measurements if side.status == "ok")
    turns = [{(turn.process, turn.index) for turn in rounds} for rounds in timed]
    if result.design != "independent" and any(own and turns[0] and turns[0].isdisjoint(own) for own in turns):
        raise ValueError(f"the sides of {result.case.name} have no round in common")
