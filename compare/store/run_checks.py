"""Finds the values in a saved run that no compare wrote, before a table or a plot is made from them."""

from functools import cache
from statistics import median
from typing import Annotated, Any, get_type_hints

from compare.readers.value_types import Amount, Count, Duration, Finite, Size, is_time, require_types
from compare.store.graph_table import GRAPHS_FACT, SIDE_FACT, SourceNode
from compare.store.records import (
    CORE_WAIT_FACT,
    CaseResult,
    Json,
    Kernel,
    Measurement,
    Profile,
    Round,
    RunInfo,
)


def _holding(types: Json) -> Any:
    """A dict whose values are of `types` where those name them."""

    def holds(value: Json) -> bool:
        require_types(value, types)
        return True

    return Annotated[Json, holds]


def _is_node(row: list[Any]) -> bool:
    require_types(SourceNode(*row)._asdict(), SourceNode.__annotations__ | {"flops": Amount})
    return True


def _is_graph(graph: Json) -> bool:
    require_types(graph, {"format": int, "nodes": list[Annotated[list[Any], _is_node]]})
    return "format" in graph and "nodes" in graph


def _is_gpu(gpu: Json) -> bool:
    require_types(gpu, {"name": str, "driver": str})
    return "name" in gpu


_CASE_FACTS = {GRAPHS_FACT: dict[str, Annotated[Json, _is_graph]], CORE_WAIT_FACT: dict[str, Finite]}
_SIDE_FACTS = {
    **dict.fromkeys(("device", "timer", "cache", "precision", SIDE_FACT), str | None),
    **dict.fromkeys(("flops", "bytes"), Amount),
    **dict.fromkeys(("versions", "switches"), Json),
    "ceilings": dict[str, Amount | None],
}
# In place of the records' annotations. What a back end from another package chooses freely is left free.
_OVERRIDES: dict[type, Json] = {
    RunInfo: {
        "machine": _holding({"host": str, "cpu": str, "gpus": list[Annotated[Json, _is_gpu]]}),
        "settings": _holding(
            {"backends": list[str], "tolerance_pct": Amount, "budget_s": Amount, "case_count": Count}
        ),
    },
    CaseResult: {
        "measurements": Annotated[list[Any], bool],
        "facts": _holding(_CASE_FACTS),
        "timing_s": Amount,
    },
    Measurement: {"facts": _holding(_SIDE_FACTS), "columns": Json, "rounds": Any, "profiles": Any},
    Round: {"samples_ms": Annotated[list[Duration], lambda times: times and is_time(median(times))]},
    Profile: {"kernels": Any},
    Kernel: {"category": str, "calls": Amount | None, "time_ms": Duration},
}
# The columns from which each op's plots are drawn.
_SIZE_COLUMNS = {
    "gemm": ("b", "m", "n", "k"),
    "moe": ("tokens", "hidden_size", "inter_size", "experts", "topk"),
    "topk": ("rows", "cols", "k"),
}


def check_record(record: Any) -> None:
    """Raises ValueError or TypeError."""
    require_types(vars(record), _types_of(record.__class__))


def check_result(result: CaseResult) -> None:
    check_record(result)
    check_record(result.case)
    require_types(result.case.columns, dict.fromkeys(_SIZE_COLUMNS.get(result.case.kind, ()), Size))
    for side in result.measurements:
        if "bytes" in side.facts and "flops" not in side.facts:
            raise ValueError(f"{side.backend} lacks its flops")
        kernels = (kernel for profile in side.profiles for kernel in profile.kernels)
        for record in (side, *side.rounds, *side.profiles, *kernels):
            check_record(record)
    turns = [
        {(turn.process, turn.index) for turn in side.rounds}
        for side in result.measurements
        if side.status == "ok"
    ]
    if result.design != "independent" and any(own and turns[0] and turns[0].isdisjoint(own) for own in turns):
        raise ValueError(f"the sides of {result.case.name} have no round in common")


@cache
def _types_of(kind: type) -> Json:
    return get_type_hints(kind) | _OVERRIDES.get(kind, {})
