"""A Chrome trace from the PyTorch profiler."""

import math
import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from compare.files.json_items import JsonItems
from compare.logs.kernel_names import NameRules, category_by, classify
from compare.logs.logged import LoggedRun
from compare.records import Category, Kernel

# Before PyTorch 1.13 the categories were Kernel, Memcpy, Memset and Operator.
_ON_DEVICE = {"kernel", "gpu_memcpy", "gpu_memset", "memcpy", "memset"}
_OPERATORS = {"cpu_op", "operator"}
_DEVICE_NAME = re.compile(r'"deviceProperties"\s*:\s*\[\s*\{[^}]*?"name"\s*:\s*"([^"]*)"')
_ATEN: NameRules = (
    # These only choose another operator, which does the work and is listed too.
    (
        "overhead",
        r"^aten::(linear|matmul|conv\dd|_?convolution|layer_norm|softmax|scaled_dot_product_attention)$",
    ),
    ("attention", r"attention"),
    ("convolution", r"conv(?!ert)"),
    ("gemm", r"(::|_)(b?mm|addb?mm|baddbmm|matmul|q?linear|mv|addmv|dot)(_|$)"),
    ("norm", r"_norm"),
    ("softmax", r"softmax"),
    ("quantize", r"quantize"),
    ("memory", r"::_?(copy|to_copy|clone|cat|stack|contiguous|embedding|index|gather|scatter|fill|zero)"),
    (
        "overhead",
        r"::_?(unsafe_)?(view|reshape|transpose|permute|expand|as_strided|empty|t$|to$|slice|select"
        r"|narrow|(un)?squeeze|detach|resolve_|resize_|flatten|split|unbind)",
    ),
    (
        "pointwise",
        r"::(add|sub|mul|div|gelu|relu|silu|tanh|sigmoid|exp|r?sqrt|pow|clamp|where|neg|masked_fill)",
    ),
)


class _Span(NamedTuple):
    start_us: float
    duration_us: float
    name: str


def read_trace(head: str, events: JsonItems) -> list[LoggedRun]:
    """`head` is the text before the events."""
    on_device: list[_Span] = []
    steps: list[_Span] = []
    threads: dict[object, list[_Span]] = defaultdict(list)
    for event in events:
        category = str(event.get("cat", "")).lower()
        if event.get("ph") != "X" or "dur" not in event:
            continue
        span = _Span(float(event["ts"]), float(event["dur"]), sys.intern(event["name"]))
        if not math.isfinite(span.start_us + span.duration_us):
            raise ValueError(f"{span.name} starts at {span.start_us} and lasts {span.duration_us}")
        if category in _ON_DEVICE:
            on_device.append(span)
        elif span.name.startswith("ProfilerStep#"):
            steps += [span] * (category != "gpu_user_annotation")
        elif category in _OPERATORS and not on_device:
            threads[event.get("pid"), event.get("tid")].append(span)
    run = LoggedRun("PyTorch profiler", facts={"target": "gpu" if on_device else "cpu"})
    if on_device and (device := _DEVICE_NAME.search(head)):
        run.facts["device"] = device[1]
    spans = on_device or [span for thread in threads.values() for span in _self_times(thread)]
    if not spans:
        run.status, run.notes = "failed", ["the trace holds no PyTorch kernel or operator"]
    elif steps and events.complete:
        _per_step(run, spans, steps, bool(on_device))
    else:
        run.kernels = _kernels(spans, 1, bool(on_device))
        cause = (
            "has no ProfilerStep marks (they come from a schedule and step())"
            if events.complete
            else "is cut off"
        )
        run.notes.append(f"the trace {cause}, so kernel times are totals for all that it holds")
    return [run]


def _per_step(run: LoggedRun, spans: list[_Span], steps: list[_Span], on_device: bool) -> None:
    # Leaving the profiler right after step() opens one more step, which holds no work.
    last_start = max(span.start_us for span in spans)
    steps = [step for step in sorted(steps) if step.start_us <= last_start] or steps
    start = steps[0].start_us
    spans = [span for span in spans if span.start_us >= start]
    # The device may still be working when the host ends its last step.
    end = max(span.start_us + span.duration_us for span in (*steps, *spans))
    run.total_ms = (end - start) / len(steps) / 1e3 or None
    run.kernels = _kernels(spans, len(steps), on_device)
    run.facts["steps"] = len(steps)
    run.notes.append(f"times are means of {len(steps)} profiler steps, and include the profiler's own cost")


def _self_times(operators: list[_Span]) -> Iterator[_Span]:
    """Each operator less the ones that it called, so that nothing counts twice."""
    operators.sort(key=lambda span: (span.start_us, -span.duration_us))
    own_us = [span.duration_us for span in operators]
    callers: list[int] = []
    for index, span in enumerate(operators):
        while (
            callers and operators[callers[-1]].start_us + operators[callers[-1]].duration_us <= span.start_us
        ):
            callers.pop()
        if callers:
            own_us[callers[-1]] -= span.duration_us
        callers.append(index)
    return (
        _Span(span.start_us, max(time_us, 0.0), span.name)
        for span, time_us in zip(operators, own_us, strict=True)
    )


def _classify_operator(name: str) -> tuple[Category, str]:
    return category_by(_ATEN, name), "torch"


def _kernels(spans: list[_Span], steps: int, on_device: bool) -> list[Kernel]:
    durations: dict[str, list[float]] = defaultdict(list)
    for span in spans:
        durations[span.name].append(span.duration_us)
    kind_of = classify if on_device else _classify_operator
    return [
        Kernel(name, *kind_of(name), len(times) / steps, sum(times) / steps / 1e3)
        for name, times in durations.items()
    ]
