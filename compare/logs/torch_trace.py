"""A Chrome trace from the PyTorch profiler."""

import math
import re
import sys
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from compare.files.json_items import JsonItems
from compare.logs.kernel_names import NameRules, category_by, classify
from compare.logs.kernel_tables import BARRIER, bare_name
from compare.logs.logged import LoggedRun, typed_events
from compare.records import Category, Json, Kernel

# Before PyTorch 1.13 the categories were Kernel, Memcpy, Memset and Operator.
_ON_DEVICE = {"kernel", "gpu_memcpy", "gpu_memset", "memcpy", "memset"}
_OPERATORS = {"cpu_op", "operator"}
_LAUNCHES = {"cuda_runtime", "cuda_driver", "runtime", "xpu_runtime", "privateuse1_runtime"}
_DEVICES = re.compile(r'"deviceProperties"\s*:\s*\[([^\]]*)')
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
    launch: int | None = None  # the correlation id, which counts up with each call into the GPU's runtime

    @property
    def end_us(self) -> float:
        return self.start_us + self.duration_us


def read_trace(events: JsonItems) -> list[LoggedRun]:
    on_device: list[_Span] = []
    steps: list[_Span] = []
    threads: dict[object, list[_Span]] = defaultdict(list)
    launched_us: dict[int, float] = {}
    device_ids: set[str] = set()
    for event in typed_events(events):
        category = event.get("cat", "").lower()
        if category in _ON_DEVICE:
            if (span := _span(event)).name != BARRIER:
                on_device.append(span)
                device_ids.add(str(event.get("args", {}).get("device", event.get("pid"))))
        elif category in _LAUNCHES:
            if (launch := _launch_id(event)) is not None:
                launched_us[launch] = float(event["ts"])
        elif event.get("name", "").startswith("ProfilerStep#"):
            steps += [_span(event)] * (category != "gpu_user_annotation")
        elif category in _OPERATORS:
            threads[event.get("pid"), event.get("tid")] += [_span(event)] * (not on_device)
    run = LoggedRun("PyTorch profiler", facts={"target": "gpu" if on_device else "cpu"})
    if on_device and (device := _device(events.before + events.after(), device_ids)):
        run.facts["device"] = device
    spans = on_device or [span for thread in threads.values() for span in _self_times(thread)]
    if not spans:
        run.status, run.notes = "failed", ["the trace holds no PyTorch kernel or operator"]
    elif steps and events.complete:
        _per_step(run, spans, sorted(steps, key=lambda step: step.start_us), launched_us, bool(on_device))
    else:
        run.kernels = _kernels(spans, 1, bool(on_device))
        cause = (
            "has no ProfilerStep marks (they come from a schedule and step())"
            if events.complete
            else "is cut off"
        )
        run.notes.append(f"the trace {cause}, so kernel times are totals for all that it holds")
    return [run]


def _span(event: Json) -> _Span:
    name = sys.intern(bare_name(event["name"]))
    if event["ph"] != "X":
        raise ValueError(f"{name[:100]} has the phase {event['ph'][:20]!r}, not 'X'")
    span = _Span(float(event["ts"]), float(event["dur"]), name, _launch_id(event))
    if not (math.isfinite(span.end_us) and span.duration_us >= 0):
        raise ValueError(f"{name[:100]} starts at {span.start_us} and lasts {span.duration_us}")
    return span


def _launch_id(event: Json) -> int | None:
    launch = event.get("args", {}).get("correlation")
    return None if launch is None else int(launch)


def _device(around_events: str, used_ids: set[str]) -> str:
    """The names of the GPUs that ran kernels. The list has all of the machine's."""
    listed = _DEVICES.search(around_events)
    names = {}
    for properties in listed[1].split("}") if listed else ():
        if name := re.search(r'"name"\s*:\s*"([^"]*)"', properties):
            number = re.search(r'"id"\s*:\s*(\d+)', properties)
            names[number[1] if number else ""] = name[1]
    used = sorted({name for number, name in names.items() if number in used_ids})
    return " + ".join(used) or next(iter(names.values()), "")


def _per_step(
    run: LoggedRun, spans: list[_Span], steps: list[_Span], launched_us: dict[int, float], on_device: bool
) -> None:
    """A kernel belongs to the step that launched it, however much later the device gets to it."""
    start, host_end = steps[0].start_us, steps[-1].end_us
    recorded = sorted(launched_us)

    def issued_us(span: _Span) -> float:
        if span.launch is None or not recorded:
            return min(span.start_us, host_end)
        # Not every launch is recorded. One that is not stands with the one before it, or before the recording.
        earlier = bisect_right(recorded, span.launch)
        return launched_us[recorded[earlier - 1]] if earlier else -math.inf

    own = [span for span in spans if start <= issued_us(span) <= host_end]
    if not own:
        run.status, run.notes = "failed", ["its profiler steps hold no PyTorch kernel or operator"]
        return
    # Leaving the profiler right after step() opens one more step, which holds no work.
    last_issued = max(map(issued_us, own))
    steps = [step for step in steps if step.start_us <= last_issued]
    backlog = [span.end_us for span in spans if issued_us(span) < start < span.end_us] if on_device else []
    device_start = min(max(backlog, default=start), min(span.start_us for span in own))
    # The device may begin late and end late. The steps take as long as the slower of it and the host.
    device_us = max(span.end_us for span in own) - max(device_start, start)
    run.total_ms = max(steps[-1].end_us - start, device_us) / len(steps) / 1e3 or None
    run.kernels = _kernels(own, len(steps), on_device)
    run.facts["steps"] = len(steps)
    run.notes.append(f"times are means of {len(steps)} profiler steps, and include the profiler's own cost")
    if backlog:
        run.notes.append(f"{len(backlog)} kernels that were launched before the first step are left out")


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
