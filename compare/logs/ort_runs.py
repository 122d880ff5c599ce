"""A saved ONNX Runtime profile as one run: its inferences shared a process, so they are not repeats."""

from collections import defaultdict
from statistics import median

from compare.files.json_items import JsonItems
from compare.logs.kernel_sums import add_up
from compare.logs.logged import LoggedRun, typed_events
from compare.logs.ort_profile import ProfiledRun, profiled_runs
from compare.records import Json, Kernel

_TOOL = "ONNX Runtime profiler"
_COMPARED_NODES = 50


def read_profile(events: JsonItems) -> list[LoggedRun]:
    inferences = profiled_runs(typed_events(events))
    first = next(inferences, None)
    if first is None:
        cause = (
            "the session never ran" if events.complete else "it is cut off before its first inference ends"
        )
        return [LoggedRun(_TOOL, status="failed", notes=[cause])]
    by_shapes: dict[tuple[tuple[str, str], ...], list[tuple[float, list[Kernel]]]] = defaultdict(list)
    for inference in inferences:
        by_shapes[_shapes(inference)].append((inference.total_ms, add_up(inference.kernels(), by_shape=True)))
    shapes, timed = max(by_shapes.items(), key=lambda item: len(item[1]), default=(_shapes(first), []))
    if len(by_shapes) > 1:  # no one size stands for the profile
        timed = [inference for alike in by_shapes.values() for inference in alike]
    notes = [
        f"its time is the median of {len(timed)} inferences after the first, with the profiler's own cost"
    ]
    if not timed:
        timed, notes = (
            [(first.total_ms, first.kernels())],
            ["it holds one inference, which includes the warm-up"],
        )
    if len(by_shapes) > 1:
        notes.append(
            f"warning: its inferences have {len(by_shapes)} different sets of shapes, and its time mixes them"
        )
    if first.times_launches_only:
        notes.append("it has no device events, so its kernel times are those of launching, not of running")
    if not events.complete:
        notes.append("the profile is cut off; its whole inferences were read")
    # One stalled inference would otherwise make a kernel's mean longer than the median total.
    timed.sort(key=lambda inference: inference[0])
    typical = timed[len(timed) // 4 : len(timed) - len(timed) // 4]
    kernels = add_up((kernel for _, own in typical for kernel in own), by_shape=True, share=1 / len(typical))
    target = "gpu" if any(node.is_queued for node in first.nodes) else "cpu"
    total_ms = median(total_ms for total_ms, _ in timed)
    facts: Json = {"target": target, "node_shapes": dict(shapes)}
    if total_ms and any(kernel.provider not in ("cpu", "") for kernel in kernels):
        on_cpu = add_up(kernel for kernel in kernels if kernel.provider == "cpu")
        facts["fell_back"] = {kernel.name: kernel.time_ms / total_ms for kernel in on_cpu}
    return [LoggedRun(_TOOL, total_ms or None, kernels, notes=notes, facts=facts)]


def _shapes(inference: ProfiledRun) -> tuple[tuple[str, str], ...]:
    """A profile does not list the model's inputs, but their sizes show in what its nodes make."""
    nodes = sorted(inference.nodes, key=lambda node: node.name)[:_COMPARED_NODES]
    return tuple(sorted((f"{n.operator} {n.name}", n.result_shape) for n in nodes if n.result_shape))
