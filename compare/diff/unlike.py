"""Every check that two saved runs did the same work, over the problem and the facts that their readers record."""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

from compare.records import Cell, Json

_MOST_INPUTS = 10
_SIZE_LABELS = {"batch": "batch size", "b": "batch size"}
_CONDITIONS = {
    "target": "kind of device",
    "device": "device",
    "product": "GPU",
    "cache": "cache mode",
    "concurrency": "number of inferences in flight",
}
_MEANS = {"tool": "tool", "backend": "back end"}
_VARIATIONS = ("model", "precision", "layout", "quant_type", "count")
_GEMM_SIZES = ("m", "n", "k")
_MUCH_ON_CPU = 0.1  # less is usual: shapes are computed there by design

# Dense 16-bit TFLOP/s of each family's fastest GPU, rounded well up. The first match counts.
_PEAK_TFLOPS = {
    "gfx90[06c]": 40, "gfx908": 220, "gfx90a": 450, "gfx94.": 1500, "gfx950": 2800, "gfx10..": 70, "gfx11..": 170,
    "gfx120.": 260, "gfx.*": 20_000, ".*": 2800,
}  # fmt: skip


class Side(NamedTuple):
    problem: dict[str, Cell]
    facts: Json
    time_ms: float | None


def other_work(side: Side, baseline: Side) -> list[str]:
    """Why the side's time does not answer the baseline's question. Only what both files state can differ."""
    ours, theirs = side.problem, baseline.problem
    pairs = [(label, side.facts.get(key), baseline.facts.get(key)) for key, label in _CONDITIONS.items()]
    pairs += [
        (_SIZE_LABELS.get(key, key), ours.get(key), theirs[key])
        for key in theirs
        if key not in ("case", *_GEMM_SIZES, *_VARIATIONS)
    ]
    if not _is_transposed(side, baseline):
        pairs.append(("m x n x k", _gemm_size(ours), _gemm_size(theirs)))
    clauses = _differing(pairs)
    inputs, their_inputs = (one.facts.get("inputs") for one in (side, baseline))
    if isinstance(inputs, dict) and isinstance(their_inputs, dict):
        sizes = [(f"input {name}", inputs[name], their_inputs.get(name)) for name in sorted(inputs)]
        clauses += _differing(sizes)[:_MOST_INPUTS]
    made, theirs_made = (one.facts.get("node_shapes", {}) for one in (side, baseline))
    if node := next((name for name in made if theirs_made.get(name, made[name]) != made[name]), None):
        clauses.append(
            f"its batch size or input shape is not the baseline's: {node} makes {made[node]}, not {theirs_made[node]}"
        )
    for one, other, who in ((side, baseline, "it"), (baseline, side, "the baseline")):
        on_cpu, also = (each.facts.get("fell_back", {}) for each in (one, other))
        alone = {name: share for name, share in on_cpu.items() if name not in also}
        if sum(alone.values()) >= _MUCH_ON_CPU:
            clauses.append(f"only {who} ran {_some(alone)} on the CPU")
    return clauses


def variations(side: Side, baseline: Side) -> list[str]:
    """Differences that are often meant, so that the verdict stands."""
    ours, theirs = side.problem, baseline.problem
    # A command without a precision flag runs the model in its own precision.
    unset = (
        {"precision": "as in its file"} if side.facts.get("command") and baseline.facts.get("command") else {}
    )
    return _differing([(key, (unset | ours).get(key), (unset | theirs).get(key)) for key in _VARIATIONS])


def other_means(side: Side, baseline: Side) -> list[str]:
    """Notes on the same work run another way."""
    pairs = [(label, side.facts.get(key), baseline.facts.get(key)) for key, label in _MEANS.items()]
    notes = [f"warning: {clause}" for clause in _differing(pairs)]
    if _is_transposed(side, baseline):
        notes.append("one tool is column-major and the other row-major, so swapped m and n are the same GEMM")
    return notes


def fallback_notes(side: Side) -> list[str]:
    if not (shares := side.facts.get("fell_back")):
        return []
    return [f"{_some(shares)} fell back to the CPU and took {min(sum(shares.values()), 1):.1%} of the time"]


def impossible_rate(side: Side) -> list[str]:
    """A kernel that was not built for the GPU returns at once, and the benchmark programs time that."""
    sizes = [side.problem.get("b", 1), *map(side.problem.get, _GEMM_SIZES)]
    if not side.time_ms or side.facts["tool"] == "compare" or None in sizes:
        return []
    tflops = 2 * math.prod(size for size in sizes if isinstance(size, int)) / side.time_ms / 1e9
    device, precision = str(side.facts.get("device", "")), str(side.problem.get("precision", ""))
    peak = next(peak for family, peak in _PEAK_TFLOPS.items() if re.match(family, device))
    if re.search(r"[a-z][46](?!\d)", precision):
        peak *= 4
    elif precision not in ("fp16", "bf16", "fp32", "fp64"):
        peak *= 2
    if tflops <= peak:
        return []
    gpu = f"this GPU ({device})" if device else "any GPU that it runs on"
    return [f"{tflops:,.0f} TFLOP/s is beyond {gpu}, so the kernel cannot have run"]


def _differing(pairs: Sequence[tuple[str, object, object]]) -> list[str]:
    return [
        f"its {label} ({own}) is not the baseline's ({other})"
        for label, own, other in pairs
        if own is not None and other is not None and own != other
    ]


def _is_transposed(side: Side, baseline: Side) -> bool:
    orders = {one.facts.get("layout") for one in (side, baseline)}
    (m, n, k), theirs = (tuple(map(one.problem.get, _GEMM_SIZES)) for one in (side, baseline))
    return len(orders - {None}) > 1 and m != n and (n, m, k) == theirs


def _gemm_size(problem: dict[str, Cell]) -> str | None:
    return "x".join(str(problem[size]) for size in _GEMM_SIZES if size in problem) or None


def _some(shares: dict[str, float]) -> str:
    names = sorted(shares, key=lambda name: -shares[name])
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")
