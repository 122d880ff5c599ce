"""How long the sides' threads waited for a core in each timed round. Linux counts it for each thread."""

import contextlib
import io
import os
import time
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from compare.analysis.statistics import MIN_ROUNDS

Turn = tuple[int, int]  # a round's process and index

_CROWDED_SHARE = 0.2
_WAKING_NS = 3_000_000  # resuming a worker alone makes its threads wait for about this long
_NOTED_SHARE = 0.4  # of the rounds; short ones lose a third even on an idle machine
_LEAST_KEPT_SHARE = 0.2  # a side that is crowded in more of its rounds may be crowding itself


class _Reading(NamedTuple):
    label: str
    turn: Turn
    wanted_ns: int
    waiting_ns: int


class Contention:
    """Pairing does not cancel a busy machine: a pool whose threads spin for each other loses far more than others."""

    def __init__(self) -> None:
        self._readings: list[_Reading] = []
        self._turns: set[Turn] = set()
        self._crowded: set[Turn] = set()
        self._causes: set[str] = set()

    @contextlib.contextmanager
    def watching(self, label: str, pid: int, turn: Turn) -> Iterator[None]:
        before, started_ns = thread_times(pid), time.monotonic_ns()
        yield
        running_ns = waiting_ns = 0
        for thread, (running, waiting) in thread_times(pid).items():
            earlier = before.get(thread, (0, 0))
            running_ns, waiting_ns = running_ns + running - earlier[0], waiting_ns + waiting - earlier[1]
        # A side that mostly sleeps or blocks has still only lost its waits out of the whole round.
        wanted_ns = max(running_ns + waiting_ns, time.monotonic_ns() - started_ns)
        if running_ns + waiting_ns:
            self._readings.append(_Reading(label, turn, wanted_ns, waiting_ns * (waiting_ns > _WAKING_NS)))
        self.count(turn, waiting_ns > max(_WAKING_NS, _CROWDED_SHARE * (running_ns + waiting_ns)))

    def count(self, turn: Turn, is_disturbed: bool, by: str = "threads waited for a core") -> None:
        self._turns.add(turn)
        if is_disturbed:
            self._causes.add(by)
            process, index = turn
            self._crowded |= {turn, (process, index ^ 1)}  # with its reverse, to keep the order balanced

    def crowded_in(self, process: int) -> int:
        return sum(turn[0] == process for turn in self._crowded)

    def to_set_aside(self) -> set[Turn]:
        """The crowded rounds, for all sides alike, if enough others remain. No time is looked at."""
        kept = len(self._turns - self._crowded)
        enough = max(MIN_ROUNDS, _LEAST_KEPT_SHARE * len(self._turns))
        return self._crowded & self._turns if kept >= enough else set()

    def note(self) -> str:
        aside = len(self.to_set_aside())
        if not aside or aside < _NOTED_SHARE * len(self._turns):
            return ""
        cause = " or ".join(sorted(self._causes))
        return f"{cause} in {aside} of {len(self._turns)} rounds, which are left out of the times"

    def shares(self) -> dict[str, float]:
        """In the rounds that count: of the time that a side's threads wanted a core, the share with none."""
        aside, wanted, waiting = self.to_set_aside(), Counter[str](), Counter[str]()
        for reading in self._readings:
            if reading.turn not in aside:
                wanted[reading.label] += reading.wanted_ns
                waiting[reading.label] += reading.waiting_ns
        return {label: round(waiting[label] / total, 3) for label, total in wanted.items() if total > 0}


def thread_times(pid: int) -> dict[str, tuple[int, int]]:
    """Nanoseconds spent running and waiting. Empty where the system does not tell.

    It is read twice in each round, for up to hundreds of threads, so it avoids pathlib and text files.
    """
    times = {}
    with contextlib.suppress(OSError):
        for thread in os.listdir(f"/proc/{pid}/task"):  # noqa: PTH208
            with (
                contextlib.suppress(OSError, ValueError),
                io.FileIO(f"/proc/{pid}/task/{thread}/schedstat") as file,
            ):
                running, waiting, *_ = map(int, file.read(128).split())
                times[thread] = running, waiting
    return times
