"""How one round of a runner is timed. Worker side."""

import math
import time
from abc import ABC, abstractmethod

from compare.plugins import resolve
from compare.worker.runner import Runner

_NAP_S = 0.001
MAX_SAMPLES = 64  # a round keeps no more; quick calls are timed in batches


class Timer(ABC):
    def __init__(self, runner: Runner) -> None:
        self.runner = runner
        self.call_s = 0.0
        self.calls_ms: list[float] | None = None  # where it is a list, each call that is timed alone joins it

    @abstractmethod
    def warm_up(self) -> None:
        """Run until the first-call costs are paid, and set `call_s`. That may hold the first call's time already."""

    @abstractmethod
    def round(self, seconds: float) -> list[float]:
        """Milliseconds per call, sampled for about `seconds`, at least once."""


class HostTimer(Timer):
    def __init__(self, runner: Runner) -> None:
        super().__init__(runner)
        self._copy = 0

    def warm_up(self) -> None:
        self.call_s = self.call_s or self._time(1)
        if self.call_s < self.runner.long_call_s:
            self.call_s = min(self._time(1), self._time(1))

    def round(self, seconds: float) -> list[float]:
        # A resumed worker's threads tend to wake on one core, as the parent still holds the other. Without this
        # nap, which gets this thread placed again, they share it for several ticks of the scheduler.
        time.sleep(_NAP_S)
        batch = max(1, int(seconds / MAX_SAMPLES / self.call_s))
        if self.call_s < self.runner.long_call_s:
            self._time(math.ceil(seconds / 10 / self.call_s))
        deadline = time.perf_counter() + seconds
        time_batch = self._time if self.calls_ms is None else self._time_each
        samples = [time_batch(batch)]
        while time.perf_counter() + samples[-1] * batch / 2 < deadline and len(samples) < MAX_SAMPLES:
            samples.append(time_batch(batch))
        return [sample * 1e3 for sample in samples]

    def _time_each(self, calls: int) -> float:
        assert self.calls_ms is not None
        times_s = [self._time(1) for _ in range(calls)]
        self.calls_ms += [1e3 * time_s for time_s in times_s]
        return sum(times_s) / calls

    def _time(self, calls: int) -> float:
        run, copies = self.runner.run, self.runner.copies
        order = [(self._copy + call) % copies for call in range(calls)]
        self._copy += calls
        start = time.perf_counter()
        for copy in order:
            run(copy)
        return (time.perf_counter() - start) / calls


class ExternalTimer(Timer):
    def warm_up(self) -> None:
        """The program warms itself up at each launch."""

    def round(self, seconds: float) -> list[float]:
        samples = self.runner.launch(seconds)
        self.call_s = min(samples, default=0.0) / 1e3
        return samples


_TIMERS = {
    "host": "compare.worker.timers:HostTimer",
    "external": "compare.worker.timers:ExternalTimer",
    "graph": "compare.worker.gpu_timers:GraphTimer",
    "events": "compare.worker.gpu_timers:EventTimer",
}


def timer_for(runner: Runner) -> Timer:
    return resolve(_TIMERS[runner.timer])(runner)
