"""Events and graphs for work that PyTorch puts on a CUDA or ROCm device. Worker side."""

import gc
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch


def capture(
    run: Callable[[int], object], calls: int, copies: int = 1, is_first: bool = True
) -> torch.cuda.CUDAGraph:
    """A graph of `calls` calls. `torch.cuda.graph` also empties the allocator, which a sweep cannot afford."""
    stream = _capture_stream()
    stream.wait_stream(torch.cuda.current_stream())
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.stream(stream), _collector_off():
        if is_first:
            run(0)  # libraries set up their per-stream workspaces on first use, which capture forbids
            stream.synchronize()
        graph.capture_begin()
        try:
            for call in range(calls):
                run(call % copies)
        finally:
            graph.capture_end()
    torch.cuda.current_stream().wait_stream(stream)
    return graph


class TorchStream:
    """The `GpuStream` of the timers: PyTorch's current one."""

    capture = staticmethod(capture)

    def event(self) -> torch.cuda.Event:
        return torch.cuda.Event(enable_timing=True)

    def make_room(self, graphs: deque[Any]) -> None:
        # `memory_reserved` flattens and sorts all statistics, which a sweep would feel.
        reserved = torch.cuda.memory_stats_as_nested_dict()["reserved_bytes"]["all"]["current"]
        if reserved > torch.cuda.get_device_properties(torch.cuda.current_device()).total_memory / 2:
            graphs.clear()
            torch.cuda.empty_cache()


@contextmanager
def _collector_off() -> Iterator[None]:
    """Collecting an old graph while a new one is being captured is an error of the device."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


@cache
def _capture_stream() -> torch.cuda.Stream:
    return torch.cuda.Stream()
