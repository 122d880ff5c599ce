"""Which of a back end's solutions are tried, and in what order. It sees only ids and times.

An id is FAMILY[+PART]... Within a family each part adds its own share to the time, so the parts can be varied
one at a time: n + m timings in place of n * m.
"""

import math
from collections.abc import Callable, Sequence

Parts = tuple[str, ...]
Timing = Callable[[str], float | None]  # None for a solution that is discarded


def search(solutions: Sequence[str], time_of: Timing, exhaustive: bool = False) -> None:
    """Calls `time_of` at most once for each solution, starting with the first."""
    walk = _Walk(solutions, time_of)
    if exhaustive:
        walk.fastest(walk.solutions)
        return
    leaders = [walk.improved(start) for family in walk.families() if (start := walk.first_working(family))]
    # One disturbed timing can mislead a pass, so the leader must also beat all of its own neighbours.
    leader = walk.fastest(leaders) if leaders else None
    while leader and (better := walk.improved(leader)) != leader:
        leader = better


class _Walk:
    def __init__(self, solutions: Sequence[str], time_of: Timing) -> None:
        self.solutions: list[Parts] = [tuple(solution.split("+")) for solution in dict.fromkeys(solutions)]
        self._time_of = time_of
        self._times: dict[Parts, float] = {}

    def families(self) -> list[list[Parts]]:
        families: dict[tuple[str, int], list[Parts]] = {}
        for parts in self.solutions:
            families.setdefault((parts[0], len(parts)), []).append(parts)
        return list(families.values())

    def first_working(self, family: list[Parts]) -> Parts | None:
        """After a failure, the one least like it: a part that hangs would cost a time-out in each that has it."""
        untried, suspects = list(family), set[tuple[int, str]]()
        while untried:
            parts = min(untried, key=lambda each: len(suspects.intersection(enumerate(each))))
            if self._time(parts) < math.inf:
                return parts
            untried.remove(parts)
            suspects.update(enumerate(parts))
        return None

    def improved(self, best: Parts) -> Parts:
        for at in range(1, len(best)):
            others = best[:at], best[at + 1 :]
            variants = [parts for parts in self.solutions if (parts[:at], parts[at + 1 :]) == others]
            best = self.fastest([best, *variants])
        return best

    def fastest(self, solutions: list[Parts]) -> Parts:
        return min(solutions, key=self._time)

    def _time(self, parts: Parts) -> float:
        if parts not in self._times:
            self._times[parts] = self._time_of("+".join(parts)) or math.inf
        return self._times[parts]
