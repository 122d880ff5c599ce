"""Timers for work on a GPU, whichever runtime queues it. Worker side."""

import math
from collections import deque
from collections.abc import Callable
from itertools import pairwise
from typing import Any, Protocol

from compare.plugins import resolve
from compare.worker.runner import Runner
from compare.worker.timers import MAX_SAMPLES, Timer

# Starting a replay leaves the device idle for a few microseconds, so a graph holds enough calls to make that
# about 1% of it. Capturing costs about 0.1 ms for each call, hence the cap.
_GRAPH_S = 400e-6
_MAX_GRAPH_CALLS = 128
_KEPT_GRAPHS = 64
_SELF_WARMING_S = 0.5  # a call this long needs no untimed one before it


class Graph(Protocol):
    def replay(self) -> None: ...


class GpuStream(Protocol):
    """Where a runner queues its work."""

    def event(self) -> Any:
        """With `record`, `synchronize` and `elapsed_time`, as PyTorch's."""

    def capture(
        self, run: Callable[[int], object], calls: int, copies: int = 1, is_first: bool = True
    ) -> Graph: ...

    def make_room(self, graphs: deque[Graph]) -> None:
        """Drop these, if the device is short of memory."""


class EventTimer(Timer):
    """Device events between plain calls."""

    calls_per_step = 1

    def __init__(self, runner: Runner) -> None:
        super().__init__(runner)
        self._stream: GpuStream = runner.stream or resolve("compare.worker.gpu_torch:TorchStream")()
        self._copy = 0

    def step(self) -> None:
        self.runner.run(self._copy)
        self._copy = (self._copy + 1) % self.runner.copies

    def warm_up(self) -> None:
        self.step()
        self.call_s = min(time_steps(self._stream, self.step, samples=2)) / 1e3 / self.calls_per_step

    def round(self, seconds: float) -> list[float]:
        steps = max(1, round(seconds / (self.call_s * self.calls_per_step)))
        batch = math.ceil(steps / MAX_SAMPLES)
        # These re-warm clocks and caches, and keep the device busy while the timed steps are queued.
        lead = math.ceil(steps / 4) if self.call_s < _SELF_WARMING_S else 0
        samples = time_steps(self._stream, self.step, steps // batch, batch, lead)
        if self.calls_ms is not None and batch == self.calls_per_step == 1:
            self.calls_ms += samples
        return [sample / self.calls_per_step for sample in samples]


class GraphTimer(EventTimer):
    """Device events between replays of a captured graph that visits every copy of the inputs."""

    _graph: Graph

    def __init__(self, runner: Runner) -> None:
        super().__init__(runner)
        self._is_used = False
        # Kept, or the next graph would lie where one of them did.
        self._earlier: deque[Graph] = deque(maxlen=_KEPT_GRAPHS)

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
        self._stream.make_room(self._earlier)
        self._graph = self._stream.capture(
            self.runner.run, self.calls_per_step, self.runner.copies, is_first=False
        )

    def warm_up(self) -> None:
        run, copies = self.runner.run, self.runner.copies
        self.calls_per_step, self._is_used = copies, False
        self._graph = self._stream.capture(run, copies, copies)
        super().warm_up()
        passes = min(int(_GRAPH_S / (self.call_s * copies)), _MAX_GRAPH_CALLS // copies)
        if passes > 1:
            self.calls_per_step = copies * passes
            self._graph = self._stream.capture(run, self.calls_per_step, copies, is_first=False)
            super().warm_up()


def time_steps(
    stream: GpuStream, step: Callable[[], object], samples: int, batch: int = 1, lead: int = 1
) -> list[float]:
    """Milliseconds per step, from `samples` batches queued back to back behind `lead` untimed steps."""
    events = [stream.event() for _ in range(samples + 1)]
    for _ in range(lead):
        step()
    events[0].record()
    for event in events[1:]:
        for _ in range(batch):
            step()
        event.record()
    events[-1].synchronize()
    return [start.elapsed_time(end) / batch for start, end in pairwise(events)]
