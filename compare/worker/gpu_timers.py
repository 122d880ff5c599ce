"""Timers for work that PyTorch puts on a CUDA or ROCm device. Worker side."""

import gc
import math
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from itertools import pairwise

import torch

from compare.worker.runner import Runner
from compare.worker.timers import MAX_SAMPLES, Timer

# Starting a replay leaves the device idle for a few microseconds, so a graph holds enough calls to make that
# about 1% of it. Capturing costs about 0.1 ms for each call, hence the cap.
_GRAPH_S = 400e-6
_MAX_GRAPH_CALLS = 128
_KEPT_GRAPHS = 64
_SELF_WARMING_S = 0.5  # a call this long needs no untimed one before it


class EventTimer(Timer):
    """Device events between plain calls."""

    calls_per_step = 1

    def __init__(self, runner: Runner) -> None:
        super().__init__(runner)
        self._copy = 0

    def step(self) -> None:
        self.runner.run(self._copy)
        self._copy = (self._copy + 1) % self.runner.copies

    def warm_up(self) -> None:
        self.step()
        self.call_s = min(time_steps(self.step, samples=2)) / 1e3 / self.calls_per_step

    def round(self, seconds: float) -> list[float]:
        steps = max(1, round(seconds / (self.call_s * self.calls_per_step)))
        batch = math.ceil(steps / MAX_SAMPLES)
        # These re-warm clocks and caches, and keep the device busy while the timed steps are queued.
        lead = math.ceil(steps / 4) if self.call_s < _SELF_WARMING_S else 0
        samples = time_steps(self.step, steps // batch, batch, lead)
        if self.calls_ms is not None and batch == self.calls_per_step == 1:
            self.calls_ms += samples
        return [sample / self.calls_per_step for sample in samples]


class GraphTimer(EventTimer):
    """Device events between replays of a captured graph that visits every copy of the inputs."""

    _graph: torch.cuda.CUDAGraph

    def __init__(self, runner: Runner) -> None:
        super().__init__(runner)
        self._is_used = False
        # Kept, or the next graph would lie where one of them did.
        self._earlier: deque[torch.cuda.CUDAGraph] = deque(maxlen=_KEPT_GRAPHS)

    def step(self) -> None:
        self._graph.replay()

    def round(self, seconds: float) -> list[float]:
        if self._is_used and self.runner.graph_per_round:
            self._capture_anew()
        self._is_used = True
        return super().round(seconds)

    def _capture_anew(self) -> None:
        """Where a graph and its work space lie moves its time by up to 2%, the same in every replay.

        With a new one in each round, that shows in the rounds' scatter, and so in the interval.
        """
        self._earlier.append(self._graph)
        del self._graph
        if _reserved_share() > 0.5:
            self._earlier.clear()
            torch.cuda.empty_cache()
        self._graph = capture(self.runner.run, self.calls_per_step, self.runner.copies, is_first=False)

    def warm_up(self) -> None:
        run, copies = self.runner.run, self.runner.copies
        self.calls_per_step, self._is_used = copies, False
        self._graph = capture(run, copies, copies)
        super().warm_up()
        passes = min(int(_GRAPH_S / (self.call_s * copies)), _MAX_GRAPH_CALLS // copies)
        if passes > 1:
            self.calls_per_step = copies * passes
            self._graph = capture(run, self.calls_per_step, copies, is_first=False)
            super().warm_up()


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


def time_steps(step: Callable[[], object], samples: int, batch: int = 1, lead: int = 1) -> list[float]:
    """Milliseconds per step, from `samples` batches queued back to back behind `lead` untimed steps."""
    events = [torch.cuda.Event(enable_timing=True) for _ in range(samples + 1)]
    for _ in range(lead):
        step()
    events[0].record()
    for event in events[1:]:
        for _ in range(batch):
            step()
        event.record()
    events[-1].synchronize()
    return [start.elapsed_time(end) / batch for start, end in pairwise(events)]


def _reserved_share() -> float:
    """Of the device's memory. `memory_reserved` flattens and sorts all statistics, which a sweep would feel."""
    reserved = torch.cuda.memory_stats_as_nested_dict()["reserved_bytes"]["all"]["current"]
    return reserved / torch.cuda.get_device_properties(torch.cuda.current_device()).total_memory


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
