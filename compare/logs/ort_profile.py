"""ONNX Runtime's profile, read as one record for each inference. Standard library only: workers use it too."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from compare.graphs.operator_categories import category_of
from compare.records import Json, Kernel

NODE_SUFFIX = "_kernel_time"
# Their nodes return once the work is queued, so the host's clock does not time it.
GPU_PROVIDERS = {"cuda", "tensorrt", "nvtensorrtrtx", "rocm", "migraphx", "dml", "webgpu", "cann"}


@dataclass
class NodeTime:
    """One node of the graph that ran, with all of its calls in one inference."""

    name: str
    operator: str
    provider: str
    shape: str = ""
    result_type: str = ""
    result_shape: str = ""
    within: str = ""  # the control-flow node whose body it is in
    calls: int = 0
    host_us: float = 0.0  # less the nodes inside it, if it is control flow
    device_us: float = 0.0

    @property
    def is_queued(self) -> bool:
        return self.provider in GPU_PROVIDERS

    def kernel(self, on_device: bool) -> Kernel:
        time_us = self.device_us if on_device and self.is_queued else self.host_us
        category = category_of(self.operator)
        return Kernel(self.operator, category, self.provider, self.calls, time_us / 1e3, shape=self.shape)


@dataclass
class ProfiledRun:
    total_ms: float = 0.0  # with the profiler's own cost
    nodes: list[NodeTime] = field(default_factory=list)

    @property
    def has_device_times(self) -> bool:
        return any(node.device_us for node in self.nodes)

    @property
    def times_launches_only(self) -> bool:
        """Whether it ran on a GPU without device events, so that its node times are not kernel times."""
        return not self.has_device_times and any(node.is_queued for node in self.nodes)

    def kernels(self) -> list[Kernel]:
        """One for each of `nodes`, in order."""
        on_device = self.has_device_times
        return [node.kernel(on_device) for node in self.nodes]


def provider_word(provider: str) -> str:
    return provider.lower().removesuffix("executionprovider")


def profiled_runs(events: Iterable[Json]) -> Iterator[ProfiledRun]:
    """Every whole run, warm-up runs too. A run's own event comes last, so one cut off by the cap has none."""
    tally = _Tally()
    for event in events:
        kind, name = event.get("cat"), event.get("name", "")
        if kind == "Node" and name.endswith(NODE_SUFFIX):
            tally.add_node(event)
        elif kind == "Kernel":
            tally.add_device_kernel(event)
        elif kind == "Session" and name == "model_run":
            yield ProfiledRun(float(event["dur"]) / 1e3, list(tally.nodes.values()))
            tally = _Tally()


class _Tally:
    def __init__(self) -> None:
        self.nodes: dict[tuple[str, str], NodeTime] = {}
        self._latest: dict[str, NodeTime] = {}  # by event name, which is how device events name their node
        self._finished: dict[object, list[tuple[float, float, NodeTime]]] = defaultdict(list)  # by thread

    def add_node(self, event: Json) -> None:
        arguments = event.get("args", {})
        key = (event["name"], arguments.get("op_name", "unknown"))
        if (node := self.nodes.get(key)) is None:
            provider = provider_word(arguments.get("provider", ""))
            node = self.nodes[key] = NodeTime(key[0].removesuffix(NODE_SUFFIX), key[1], provider)
            node.shape = _gemm_shape(node.operator, arguments)
            results = (pair for made in arguments.get("output_type_shape") or [] for pair in made.items())
            node.result_type, sizes = next(results, ("", []))
            node.result_shape = "x".join(map(str, sizes))
        elif node.shape and node.shape != _gemm_shape(node.operator, arguments):
            node.shape = ""  # it changes from one turn of a loop to the next
        node.calls += 1
        node.host_us += self._own_time(node, event)
        self._latest[event["name"]] = node

    def add_device_kernel(self, event: Json) -> None:
        if node := self._latest.get(event.get("args", {}).get("parent_name", "")):
            node.device_us += float(event["dur"])

    def _own_time(self, node: NodeTime, event: Json) -> float:
        """Events are written as they end, so those that began after this one did ran inside it."""
        start, duration = float(event["ts"]), float(event["dur"])
        if not (math.isfinite(start) and 0 <= duration < math.inf):
            raise ValueError(f"{node.name} starts at {start} and lasts {duration}")
        finished, inside = self._finished[event.get("tid")], 0.0
        while finished and finished[-1][0] >= start and duration:
            _, inner_us, inner = finished.pop()
            inside += inner_us
            if inner is not node:
                inner.within = node.name
        finished.append((start, duration, node))
        return max(duration - inside, 0.0)


def _gemm_shape(operator: str, arguments: Json) -> str:
    """MxNxK, with any batch folded into M. Packed weights are not listed, so K comes from the left operand."""
    if category_of(operator) != "gemm" or operator in ("Einsum", "MoE", "QMoE"):
        return ""
    inputs, outputs = (
        [sizes for tensor in arguments.get(side) or [] for sizes in tensor.values()]
        for side in ("input_type_shape", "output_type_shape")
    )
    if not (inputs and outputs and inputs[0] and outputs[0]):
        return ""
    left, result = inputs[0], outputs[0]
    if operator == "MatMul" and len(result) < len(left):  # the right operand is a vector
        result = [*result, 1]
    m, n, k = math.prod(result[:-1]), result[-1], left[-1]
    if len(left) > 1 and len(result) > 1 and left[-2] != result[-2] and left[-1] == result[-2]:
        k = left[-2]  # transposed
    return f"{m}x{n}x{k}"
