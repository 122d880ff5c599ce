"""A saved ONNX Runtime profile as one run: its inferences shared a process, so they are not repeats."""

from statistics import median

from compare.readers.json_items import JsonItems
from compare.readers.logged import LoggedRun
from compare.readers.ort_profile import ProfiledRun, profiled_runs
from compare.store.records import Kernel

_TOOL = "ONNX Runtime profiler"


def read_profile(events: JsonItems) -> list[LoggedRun]:
    inferences = profiled_runs(events)
    first = next(inferences, None)
    if first is None:
        cause = (
            "the session never ran" if events.complete else "it is cut off before its first inference ends"
        )
        return [LoggedRun(_TOOL, status="failed", notes=[cause])]
    totals_ms: list[float] = []
    kernels: dict[tuple[str, str, str], Kernel] = {}

    def add(inference: ProfiledRun) -> None:
        totals_ms.append(inference.total_ms)
        for kernel in inference.kernels():
            known = kernels.setdefault((kernel.name, kernel.provider, kernel.shape), kernel)
            if known is not kernel:
                known.time_ms += kernel.time_ms
                known.calls = (known.calls or 0) + (kernel.calls or 0)

    for inference in inferences:
        add(inference)
    if totals_ms:
        notes = [
            f"its time is the median of {len(totals_ms)} inferences after the first, with the profiler's own cost"
        ]
    else:
        add(first)
        notes = ["it holds one inference, which includes the warm-up"]
    if first.times_launches_only:
        notes.append("it has no device events, so its kernel times are those of launching, not of running")
    if not events.complete:
        notes.append("the profile is cut off; its whole inferences were read")
    for kernel in kernels.values():
        kernel.time_ms /= len(totals_ms)
        kernel.calls = (kernel.calls or 0) / len(totals_ms)
    target = "gpu" if any(node.is_queued for node in first.nodes) else "cpu"
    return [
        LoggedRun(
            _TOOL, median(totals_ms) or None, list(kernels.values()), notes=notes, facts={"target": target}
        )
    ]
