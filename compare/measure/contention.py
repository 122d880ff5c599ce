"""How long the sides' threads waited for a core while they were timed. Linux counts it for each thread."""

import contextlib
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path


class Contention:
    """Pairing does not cancel a busy machine: a pool whose threads spin for each other loses far more than others."""

    def __init__(self) -> None:
        self._running_ns: Counter[str] = Counter()
        self._waiting_ns: Counter[str] = Counter()

    @contextlib.contextmanager
    def watching(self, pids: Mapping[str, int]) -> Iterator[None]:
        """`pids` holds each side's process, by its label."""
        before = {label: thread_times(pid) for label, pid in pids.items()}
        yield
        for label, pid in pids.items():
            for thread, (running, waiting) in thread_times(pid).items():
                earlier = before[label].get(thread, (0, 0))
                self._running_ns[label] += running - earlier[0]
                self._waiting_ns[label] += waiting - earlier[1]

    def shares(self) -> dict[str, float]:
        """Of the time that a side's threads wanted a core, the share in which they had none."""
        wanted = self._running_ns + self._waiting_ns
        return {label: round(self._waiting_ns[label] / total, 3) for label, total in wanted.items()}


def thread_times(pid: int) -> dict[str, tuple[int, int]]:
    """Nanoseconds spent running and waiting. Empty where the system does not tell."""
    times = {}
    with contextlib.suppress(OSError, ValueError):
        for file in Path(f"/proc/{pid}/task").glob("*/schedstat"):
            running, waiting, *_ = map(int, file.read_text().split())
            times[file.parent.name] = running, waiting
    return times
