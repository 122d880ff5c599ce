"""Ties the kernels that a tracer saw to the nodes that launched them. Worker side."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from compare.backends.ort.worker.profiling import source_nodes
from compare.graphs.operator_categories import category_of
from compare.logs.ort_profile import NODE_SUFFIX, ProfiledRun
from compare.records import Json, Kernel
from compare.worker.gpu_events import DeviceEvent, mean_kernels

_ROUNDING_US = 2  # the profile cuts both a start and a duration to whole microseconds


def tie_to_nodes(
    launches: Sequence[DeviceEvent], profile: Iterable[Json], began_ns: int
) -> list[DeviceEvent]:
    """Each launch gets as its scope the innermost node that the host was running. The profile began at `began_ns`."""
    spans = [
        (event["ts"], event["ts"] + event["dur"] + _ROUNDING_US, event["name"].removesuffix(NODE_SUFFIX))
        for event in profile
        if event.get("cat") == "Node" and event["name"].endswith(NODE_SUFFIX)
    ]
    waiting = sorted(spans, key=lambda span: (-span[0], span[1]))
    started, scopes = [], {}
    for launched_ns in sorted(launch.launched_ns for launch in launches):
        now_us = (launched_ns - began_ns) / 1e3
        while waiting and waiting[-1][0] <= now_us:
            started.append(waiting.pop())
        while started and started[-1][1] < now_us:
            started.pop()
        scopes[launched_ns] = started[-1][2] if started else ""
    return [replace(launch, scope=scopes[launch.launched_ns]) for launch in launches]


def node_kernels(
    events: Iterable[DeviceEvent], calls: int, run: ProfiledRun, sources: Mapping[str, list[str]]
) -> list[Kernel]:
    """All that a node launches counts as its operator's work: a GEMM's bias and reduction too."""
    nodes = {
        node.name: (node, origins)
        for node, origins in zip(run.nodes, source_nodes(run, sources), strict=True)
    }
    kernels = mean_kernels(events, calls)
    for scope, kernel in kernels:
        if scope in nodes:
            node, kernel.nodes = nodes[scope]
            if (category := category_of(node.operator)) not in ("other", "overhead"):
                kernel.category = category
            kernel.provider, kernel.shape = kernel.provider or node.provider, node.shape
    return [kernel for _, kernel in kernels]
