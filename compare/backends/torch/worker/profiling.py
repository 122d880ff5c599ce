"""Times each kernel of a rewritten graph, and ties it to the nodes of the exported program. Worker side."""

import time
from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean
from typing import Any

import torch
from torch import fx

from compare.backends.torch.worker.graph import Origin, origin_of
from compare.logs.kernel_names import classify
from compare.records import Category, Kernel
from compare.worker.gpu_events import DeviceEvent, mean_kernels, tied_by_order
from compare.worker.gpu_profile import device_events, scope
from compare.worker.gpu_torch import capture

# Calls that only make a view; on a CPU they are timed too, as there is no list of kernels to go by.
_VIEWS = {
    "reshape", "transpose", "permute", "slice", "select", "narrow", "expand", "unsqueeze", "squeeze", "getitem",
    "split", "flatten",
}  # fmt: skip
_CPU_CATEGORIES: dict[str, Category] = {
    "linear": "gemm", "vendor_linear": "gemm", "vendor_int8_product": "gemm", "contiguous": "memory",
    "cat": "memory", "to": "memory", "max_pool2d": "other", "adaptive_avg_pool2d": "other",
}  # fmt: skip


class GpuProfiler:
    """One plain run shows which node launches which kernel. Times come from replays, as the latency does."""

    def __init__(self, module: fx.GraphModule, inputs: Sequence[torch.Tensor], replay: bool) -> None:
        self._module = module
        self._inputs = inputs
        self._origins = {node.name: origin_of(node) for node in module.graph.nodes}
        self._launches = self._run_in_scopes()
        self._graph = capture(lambda _: module(*inputs), calls=1) if replay else None

    def kernels(self, calls: int) -> list[Kernel]:
        events = self._replayed(calls) or [event for _ in range(calls) for event in self._run_in_scopes()]
        return [
            _from(self._origins.get(node, Origin()), kernel) for node, kernel in mean_kernels(events, calls)
        ]

    def _replayed(self, calls: int) -> list[DeviceEvent]:
        graph, launches = self._graph, self._launches
        if graph is None or not launches:
            return []
        events = device_events(lambda: [graph.replay() for _ in range(2 * calls)])  # type: ignore[func-returns-value]
        # The first half brings the clocks to where they are under load.
        return tied_by_order(launches, events, 2 * calls)[calls * len(launches) :]

    def _run_in_scopes(self) -> list[DeviceEvent]:
        return device_events(lambda: _Scoped(self._module).run(*self._inputs), scopes=True)


class _Scoped(fx.Interpreter):
    def run_node(self, n: fx.Node) -> Any:
        with scope(n.name):
            return super().run_node(n)


class CpuProfiler(fx.Interpreter):
    """A call returns when its work is done, so the clock around each node is its kernel time."""

    def __init__(self, module: fx.GraphModule, inputs: Sequence[torch.Tensor]) -> None:
        super().__init__(module)
        self._inputs = inputs

    def kernels(self, calls: int) -> list[Kernel]:
        self._seconds: dict[fx.Node, list[float]] = defaultdict(list)
        for _ in range(calls):
            self.run(*self._inputs)
        return [_cpu_kernel(node, fmean(seconds) * 1e3) for node, seconds in self._seconds.items()]

    def run_node(self, n: fx.Node) -> Any:
        if n.op != "call_function":
            return super().run_node(n)
        args, kwargs = self.fetch_args_kwargs_from_env(n)
        started = time.perf_counter()
        result = self.call_function(n.target, args, kwargs)
        self._seconds[n].append(time.perf_counter() - started)
        return result


def _cpu_kernel(node: fx.Node, time_ms: float) -> Kernel:
    name = getattr(node.target, "__name__", str(node.target)).partition(".")[0]
    category = "memory" if name in _VIEWS else _CPU_CATEGORIES.get(name) or classify(name)[0]
    if category == "other" and torch.Tag.pointwise in getattr(node.target, "tags", ()):
        category = "pointwise"
    return _from(origin_of(node), Kernel(name, category, "torch", 1, time_ms))


def _from(origin: Origin, kernel: Kernel) -> Kernel:
    kernel.category, kernel.nodes = origin.category or kernel.category, origin.nodes
    kernel.shape = origin.shape if kernel.category == "gemm" else ""
    return kernel
