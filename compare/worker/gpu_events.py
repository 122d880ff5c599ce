"""What a tracer saw on a GPU, and the kernels of one call that follow from it. Worker side."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from compare.logs.kernel_names import classify
from compare.records import Kernel


@dataclass(frozen=True)
class DeviceEvent:
    name: str
    time_ms: float
    scope: str = ""  # the node that launched it, where that is known
    launched_ns: int = 0  # by the host's wall clock, where the tracer tells


def own_times_ms(spans: Iterable[tuple[int, int, int]]) -> list[float]:
    """Of events in the order of their starts, each a start, an end and a stream.

    A kernel may be started while the one before it on its stream still runs, and waits for it. That is not its time.
    """
    times, ends = [], defaultdict[int, int](int)
    for start_ns, end_ns, stream in spans:
        times.append(max(end_ns - max(start_ns, ends[stream]), 0) / 1e6)
        ends[stream] = max(ends[stream], end_ns)
    return times


def tied_by_order(
    launches: Sequence[DeviceEvent], events: Sequence[DeviceEvent], calls: int
) -> list[DeviceEvent]:
    """`launches` for each call, with the times of `events`. Empty unless every call shows those very kernels."""
    if len(events) != calls * len(launches):
        return []
    pairs = list(zip([*launches] * calls, events, strict=True))
    # A copy or a fill has another name inside a graph.
    if any(a.name != b.name and not a.name.startswith(("Memset", "Memcpy")) for a, b in pairs):
        return []
    return [replace(launch, time_ms=event.time_ms) for launch, event in pairs]


def mean_kernels(events: Iterable[DeviceEvent], calls: int) -> list[tuple[str, Kernel]]:
    """Each kernel of each scope, with its calls and time in one of `calls` calls."""
    times: dict[tuple[str, str], list[float]] = defaultdict(list)
    for event in events:
        times[event.scope, event.name].append(event.time_ms)
    return [
        (scope, Kernel(name, *classify(name), len(each) / calls, sum(each) / calls))
        for (scope, name), each in times.items()
    ]
