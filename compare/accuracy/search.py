"""Finds the nodes that cost accuracy, and the cheapest set to keep in float. It sees only names and numbers."""

import math
from bisect import bisect_left
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

_PARTS = 6  # into which a group is split
_TOGETHER = 4  # a group that errs this many times more than its parts do is harmful only as a whole
_MOST_RELEASES = 6
_LEAST_SAVING = 0.2  # of the mean; a smaller one is noise, and must not make a harmless node look cheap


@dataclass(frozen=True)
class Group:
    nodes: Sequence[str]
    error: (
        float  # at the model's outputs, with only these nodes lowered; inf if that is wrong under any limit
    )


def split(
    whole: Group, error_of: Callable[[Sequence[str]], float], affordable: Callable[[], float]
) -> list[Group]:
    """The most harmful group is split first, while there is time for `affordable` more trials.

    One that holds most of the error is split whatever the time.
    """
    waiting, found = [whole], []
    while waiting:
        waiting.sort(key=lambda group: group.error)
        group, left = waiting.pop(), affordable()
        count = len(group.nodes)
        count = count if left >= count + sum(len(other.nodes) for other in waiting) else min(count, _PARTS)
        if count == 1 or (left < count and group.error < 0.8 * whole.error):
            found.append(group)
            continue
        ends = [len(group.nodes) * part // count for part in range(count + 1)]
        parts = [
            Group(nodes, error_of(nodes))
            for nodes in map(group.nodes.__getitem__, map(slice, ends, ends[1:]))
        ]
        if group.error > _TOGETHER * sum(part.error for part in parts):
            found += _shortest_harmful_run(group, error_of, parts)
        else:
            waiting += parts
    return sorted(found, key=lambda group: -group.error / math.sqrt(len(group.nodes)))


def _shortest_harmful_run(
    group: Group, error_of: Callable[[Sequence[str]], float], parts: Sequence[Group]
) -> list[Group]:
    """With the nodes on either side of it."""
    nodes, harmless = group.nodes, _TOGETHER * sum(part.error for part in parts)
    end = bisect_left(range(len(nodes)), True, 1, key=lambda end: error_of(nodes[:end]) > harmless)
    start = bisect_left(range(end), True, 1, key=lambda start: error_of(nodes[start:end]) <= harmless) - 1
    return [Group(run, error_of(run)) for run in (nodes[:start], nodes[start:end], nodes[end:]) if run]


def cheapest_to_keep(
    groups: Sequence[Group], saved_ms: Mapping[str, float], suffices: Callable[[Collection[str]], bool]
) -> list[str]:
    """The shortest run that suffices, in the order of harm for the time saved, less what then proves needless.

    Independent errors add as squares. If nothing less suffices, it is all of them.
    """
    least_ms = _LEAST_SAVING * fmean(map(abs, saved_ms.values())) or 1.0
    harm = {node: group.error**2 / len(group.nodes) for group in groups for node in group.nodes}
    order = sorted(harm, key=lambda node: -harm[node] / max(saved_ms[node], least_ms))
    low, high = 0, 0
    while high < len(order) and not suffices(order[:high]):
        low, high = high + 1, min(max(2 * high, 1), len(order))
    kept = order[: bisect_left(range(high), True, low, key=lambda count: suffices(order[:count]))]
    for node in sorted(kept[:-1], key=lambda node: -saved_ms[node])[:_MOST_RELEASES]:
        if suffices(rest := [other for other in kept if other != node]):
            kept = rest
    return kept
