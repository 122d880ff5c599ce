"""What the runners of ops share, whatever their runtime. Worker side."""

import os
import time
from collections.abc import Callable
from typing import Any

from compare.errors import InputError
from compare.measure.contention import thread_times
from compare.measure.runner import Check, Description, Runner
from compare.ops.arrays import Array, Arrays
from compare.ops.check import unwritten
from compare.plugins import resolve
from compare.store.records import Json

# Pausing and waking a worker alone makes its threads wait for up to a third of a short case.
_CROWDED_SHARE = 0.4


class OpRunner(Runner):
    """`prepare` calls `rotate`, and then puts one call for each copy of the operands in `calls`."""

    arrays: Arrays
    long_call_s = 0.004  # with rotated operands, there is little to warm
    graph_per_round = True

    def __init__(self, config: Json) -> None:
        super().__init__(config)
        self.calls: list[Callable[[], object]] = []
        self.description = Description(columns=dict(config.get("columns", {})))
        self._began = (0, 0)

    def rotate(self, call_bytes: int) -> None:
        self.copies = self.arrays.copies_for(call_bytes)
        self.cache = "rotated" if self.copies * call_bytes > self.arrays.cache_bytes else "warm"
        self.description.columns["copies"] = self.copies
        if self.timer == "host":
            self._began = _scheduler_times()

    def run(self, copy: int) -> None:
        self.calls[copy]()

    def check_into(self, output: Array, judge: Callable[[Array], Check]) -> Check:
        """Poison `output`, run the first copy into it and `judge` the result."""
        self.arrays.poison(output)
        started = time.perf_counter()
        self.run(0)
        call_s = time.perf_counter() - started
        check = unwritten(self.arrays, output) or judge(output)
        check.call_s = call_s
        return check

    def describe(self) -> Description:
        if self.timer == "host" and (note := crowding_note(self._began, _scheduler_times())):
            self.description.notes.append(note)
        return self.description

    def close(self) -> None:
        self.calls = []


def from_aiter(entry: str) -> Any:
    try:
        return resolve(entry)
    except ModuleNotFoundError as error:
        raise InputError(
            f"-b aiter: {error}. Install ROCm/aiter, or name its interpreter with python=."
        ) from error


def crowding_note(before: tuple[int, int], after: tuple[int, int]) -> str:
    """A thread pool that loses a core can be a hundred times slower, in every round, so no interval shows it."""
    running, waiting = after[0] - before[0], after[1] - before[1]
    if running <= 0 or waiting < _CROWDED_SHARE * (running + waiting):
        return ""
    return f"its threads waited for a core {waiting / (running + waiting):.0%} of the time; measure on an idle machine"


def _scheduler_times() -> tuple[int, int]:
    """Nanoseconds for which this process's threads have run, and have been ready but had no core."""
    threads = thread_times(os.getpid()).values()
    return sum(running for running, _ in threads), sum(waiting for _, waiting in threads)
