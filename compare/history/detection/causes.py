"""Which kernels moved with a change, and what else differed."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median
from typing import NamedTuple

from compare.analysis.quantities import TIME
from compare.history.database import History
from compare.history.detection.findings import Finding
from compare.history.records import KernelTime

_RUNS_COMPARED = 5  # on each side of the change
_MOST_NODES = 3
_SMALLEST_SHARE = 0.1  # of the largest kernel move; less is left out as noise


class KernelMove(NamedTuple):
    name: str
    before_ms: float | None  # None where it did not run
    after_ms: float | None
    before_calls: float | None
    after_calls: float | None
    nodes: Sequence[str] = ()  # filled if a few nodes of the graph account for most of the move

    @property
    def diff_ms(self) -> float:
        return (self.after_ms or 0) - (self.before_ms or 0)

    @property
    def how(self) -> str:
        if self.before_ms is None or self.after_ms is None:
            return "appeared" if self.before_ms is None else "vanished"
        return "slower" if self.diff_ms > 0 else "faster"


class Difference(NamedTuple):
    name: str
    before: str | None  # None where it was not set
    after: str | None


@dataclass
class Causes:
    kernels: list[KernelMove] | None  # largest move first; None without profiles on both sides
    differences: list[Difference] | None  # None unless both sides' environments are known
    failure: str  # what a broken series' latest run said


def find_causes(finding: Finding, history: History) -> Causes:
    series, change = finding.series, finding.change
    kernels = differences = None
    if finding.last_good is not None:
        # Over every run that the change may lie in, so that a step placed a night off keeps its cause.
        good, bad = finding.last_good, finding.settled
        if change and change.kind == "step":
            good, bad = min(good, finding.surely_good), finding.latest
        before, after = (history.environment(int(series.points[at])) for at in (good, bad))
        if before and after:
            differences = [
                Difference(name, before.get(name), after.get(name))
                for name in sorted(before.keys() | after.keys())
                # A back end that failed to start leaves most of its facts unsaid.
                if before.get(name) != after.get(name) and (change or name in after)
            ]
    if change and finding.quantity is TIME:
        first, settled = series.timed.searchsorted([finding.first, finding.settled]).tolist()

        def profiles(first: int, stop: int) -> list[list[KernelTime]]:
            runs = series.timed[first:stop].tolist()
            points = [point for at in runs for point in (series.points[at], *series.extra_points.get(at, ()))]
            return [kernels for point in points if (kernels := history.kernels(int(point)))]

        old = profiles(first - min(_RUNS_COMPARED, change.runs_before), first)
        new = profiles(settled, settled + min(_RUNS_COMPARED, change.runs_after))
        kernels = kernel_moves(old, new) if old and new else None
    return Causes(kernels, differences, "" if change else history.note(int(series.points[-1])))


def kernel_moves(
    before: Sequence[Sequence[KernelTime]], after: Sequence[Sequence[KernelTime]]
) -> list[KernelMove]:
    """From several runs' profiles on each side. A move must stand out from that kernel's own scatter."""
    old, new = _by_name(before), _by_name(after)
    moves = []
    for name in {**old, **new}:
        (old_ms, old_calls, old_scatter), (new_ms, new_calls, new_scatter) = (
            side.get(name, (None, None, 0.0)) for side in (old, new)
        )
        move = KernelMove(name, old_ms, new_ms, old_calls, new_calls)
        if abs(move.diff_ms) > max(2 * (old_scatter + new_scatter), 0.01 * (old_ms or 0)):
            moves.append(move)
    moves.sort(key=lambda move: -abs(move.diff_ms))
    return [
        move._replace(nodes=_nodes_behind(move, before, after))
        for move in moves
        if abs(move.diff_ms) >= _SMALLEST_SHARE * abs(moves[0].diff_ms)
        or move.how in ("appeared", "vanished")
    ]


def _nodes_behind(move: KernelMove, *sides: Sequence[Sequence[KernelTime]]) -> list[str]:
    def node_ms(profiles: Sequence[Sequence[KernelTime]]) -> dict[str, float]:
        times = defaultdict(list)
        for kernel in (kernel for profile in profiles for kernel in profile if kernel.name == move.name):
            for node, time_ms in kernel.node_ms.items():
                times[node].append(time_ms)
        return {node: median(taken) for node, taken in times.items()}

    old, new = map(node_ms, sides)
    if old and new and len(old.keys() & new.keys()) < min(len(old), len(new)) / 2:
        return []  # a new export has renamed them
    shares = {node: (new.get(node, 0) - old.get(node, 0)) / move.diff_ms for node in old | new}
    largest = sorted(shares, key=lambda node: -shares[node])[:_MOST_NODES]
    counts = range(1, len(largest) + 1)
    return next(
        (largest[:count] for count in counts if sum(shares[node] for node in largest[:count]) > 0.8), []
    )


def _by_name(profiles: Sequence[Sequence[KernelTime]]) -> dict[str, tuple[float | None, float | None, float]]:
    """The median time, the calls and the median deviation of each kernel that ran in most of the profiles."""
    times: dict[str, dict[int, float]] = defaultdict(lambda: defaultdict(float))
    calls = {}
    for number, profile in enumerate(profiles):
        for kernel in profile:
            times[kernel.name][number] += kernel.time_ms
            calls[kernel.name] = kernel.calls
    middles = {
        name: median(taken.values()) for name, taken in times.items() if 2 * len(taken) >= len(profiles)
    }
    return {
        name: (middle, calls[name], median(abs(time - middle) for time in times[name].values()))
        for name, middle in middles.items()
    }
