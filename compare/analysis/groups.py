"""Splits the difference between two back ends into groups of kernels."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from compare.analysis import group_labels, statistics
from compare.analysis.alignment import SIDES, Alignment, Group, sort_kernels
from compare.analysis.group_intervals import GroupTimes, half_widths
from compare.analysis.places import Places
from compare.graphs.operator_categories import category_of
from compare.records import CaseResult, Kernel, Measurement

UNATTRIBUTED = "unattributed"

_PRODUCTS = ("gemm", "attention", "convolution")
# A layer leaves its repeats' row when its change differs from theirs by this many of their median deviations,
# and of its own standard errors.
_ODD_DEVIATIONS, _ODD_ERRORS = 8, 3
# A change under this share of the whole run's tolerance counts as none, however large it is for its group.
_NEGLIGIBLE = 0.1


@dataclass(frozen=True)
class GroupDiff:
    """One row of kernel_diff.csv."""

    group: str
    category: str
    baseline_ms: float
    candidate_ms: float
    half_width_ms: float | None
    verdict: str
    nodes: tuple[str, ...] = ()  # of the source graph
    baseline_kernels: tuple[str, ...] = ()  # their distinct names, slowest first
    candidate_kernels: tuple[str, ...] = ()
    matched_by: str = ""  # nodes, shape, name or category
    shape: str = ""
    baseline_tflops: float | None = None
    candidate_tflops: float | None = None
    members: tuple["GroupDiff", ...] = ()  # the layers that were folded into it, or a category's kernels

    @property
    def diff_ms(self) -> float:
        return self.candidate_ms - self.baseline_ms


@dataclass
class _Row:
    groups: list[Group]  # several where repeats are folded
    members: list["_Row"] = field(default_factory=list)
    picked: bool = False  # from among many by its own result, so it must pass the stricter test of a member
    places: list[list[int]] = field(init=False)

    def __post_init__(self) -> None:
        self.places = [[place for group in self.groups for place in group.places[side]] for side in SIDES]


def group_diffs(
    result: CaseResult,
    measurements: Sequence[Measurement],
    places: Sequence[Places],
    totals_ms: tuple[float, float] | None,
    tolerance_pct: float,
) -> list[GroupDiff]:
    """The groups, largest change first. With `totals_ms`, a last row makes them add up to the totals."""
    diffs = []
    if all(side.kernels for side in places):
        alignment = Alignment(result, measurements, [side.kernels for side in places])
        rows = list(_fold(alignment, places, _whole_ms(places) * tolerance_pct / 100))
        judged = _judge(rows, places, result.design, tolerance_pct)
        diffs = _largest_first([_described(*pair, alignment) for pair in zip(rows, judged, strict=True)])
    if totals_ms is not None:
        baseline_rest = totals_ms[0] - sum(diff.baseline_ms for diff in diffs)
        candidate_rest = totals_ms[1] - sum(diff.candidate_ms for diff in diffs)
        diffs.append(GroupDiff(UNATTRIBUTED, "overhead", baseline_rest, candidate_rest, None, "undecided"))
    return diffs


def category_diffs(design: str, places: Sequence[Places], tolerance_pct: float) -> list[GroupDiff]:
    """One row for each kernel category, largest change first. Empty unless both sides were profiled."""
    if not all(side.kernels for side in places):
        return []
    present = sort_kernels("category", [dict(enumerate(k.category for k in side.kernels)) for side in places])
    diffs = _judge([_Row([group]) for group in present], places, design, tolerance_pct)
    return _largest_first(
        [
            replace(diff, group=group.key, category=group.key, matched_by="category")
            for group, diff in zip(present, diffs, strict=True)
        ]
    )


def _fold(alignment: Alignment, places: Sequence[Places], material_ms: float) -> Iterator[_Row]:
    repeats = defaultdict(list)
    for group in alignment.groups:
        if group.matched_by == "nodes":
            repeats[group_labels.fold_key(group)].append(group)
        else:
            yield _Row([group], _by_kernel(group, alignment) if group.matched_by == "category" else [])
    for groups in repeats.values():
        odd = _odd_ones(groups, places, material_ms)
        yield from (_Row([groups[index]], picked=True) for index in odd)
        alike = [group for index, group in enumerate(groups) if index not in odd]
        yield _Row(alike, [_Row([group]) for group in alike] if len(alike) > 1 else [])


def _by_kernel(group: Group, alignment: Alignment) -> list[_Row]:
    names = [{place: alignment.kernels[side][place].name for place in group.places[side]} for side in SIDES]
    return [_Row([part]) for part in sort_kernels("name", names)]


def _odd_ones(groups: list[Group], places: Sequence[Places], material_ms: float) -> list[int]:
    """One slow layer must not hide among its eleven repeats, nor leave them for one slow round."""
    if len(groups) < 3:
        return []
    times = [_times(places[side], [group.places[side] for group in groups]).times_ms for side in SIDES]
    excess = [side - np.median(side, axis=1, keepdims=True) for side in times]
    change = np.abs(excess[1].mean(axis=0) - excess[0].mean(axis=0))
    error = np.sqrt(sum(side.var(axis=0) / max(len(side) - 1, 1) for side in excess))
    limit = np.maximum(max(_ODD_DEVIATIONS * float(np.median(change)), material_ms), _ODD_ERRORS * error)
    return np.flatnonzero(change > limit).tolist()


def _judge(rows: list[_Row], places: Sequence[Places], design: str, tolerance_pct: float) -> list[GroupDiff]:
    """Times, intervals and verdicts, as yet without names. Rows and members each get half the false alarms."""
    members = [member for row in rows for member in row.members]
    columns = [*rows, *members]
    strict = np.array([row.picked for row in rows] + [True] * len(members))
    families = 1 + strict.any()
    alphas = (1 - statistics.CONFIDENCE) / families / np.where(strict, strict.sum(), (~strict).sum())
    baseline, candidate = (
        _times(places[side], [column.places[side] for column in columns]) for side in SIDES
    )
    widths = half_widths(baseline, candidate, design, alphas)
    decidable = min(len(side.rounds) for side in places) >= statistics.MIN_ROUNDS
    negligible_ms = _NEGLIGIBLE * _whole_ms(places)
    diffs = []
    for index, (before, after) in enumerate(
        zip(baseline.means_ms.tolist(), candidate.means_ms.tolist(), strict=True)
    ):
        width, verdict = None if widths is None else float(widths[index]), "undecided"
        if width is not None and decidable:
            verdict = statistics.judge(
                before - after, width, max(before, negligible_ms) * tolerance_pct / 100
            )
        diffs.append(GroupDiff("", "", before, after, width, verdict))
    rest = iter(diffs[len(rows) :])
    return [
        replace(diff, members=tuple(next(rest) for _ in row.members))
        for row, diff in zip(rows, diffs, strict=False)
    ]


def _times(side: Places, columns: list[list[int]]) -> GroupTimes:
    sums = np.zeros((len(columns), len(side.rounds)))
    owners = np.repeat(np.arange(len(columns)), [len(column) for column in columns])
    np.add.at(sums, owners, side.times_ms.T[[place for column in columns for place in column]])
    return GroupTimes(sums.T, side.times_ms.sum(axis=1), side.rounds)


def _described(row: _Row, diff: GroupDiff, alignment: Alignment) -> GroupDiff:
    kernels = [[alignment.kernels[side][place] for place in row.places[side]] for side in SIDES]
    category, first = group_labels.group_category(kernels[0] + kernels[1]), row.groups[0]
    label = f"{category} {first.key}" if first.matched_by == "shape" else first.key
    if first.matched_by == "nodes":
        label = group_labels.node_label(row.groups, kernels[0] + kernels[1], category)
    rates = [_tflops(kernels[side], side, alignment) if category in _PRODUCTS else None for side in SIDES]
    members = [_described(*member, alignment) for member in zip(row.members, diff.members, strict=True)]
    return replace(
        diff,
        group=label,
        category=category,
        nodes=tuple(node.name for group in row.groups for node in group.nodes),
        baseline_kernels=_names(kernels[0]),
        candidate_kernels=_names(kernels[1]),
        matched_by=first.matched_by,
        shape=group_labels.group_shape(first),
        baseline_tflops=rates[0],
        candidate_tflops=rates[1],
        members=tuple(_largest_first(members)),
    )


def _tflops(kernels: list[Kernel], side: int, alignment: Alignment) -> float | None:
    """Of the whole group's time, fused work included. None unless the size of every product in it is known."""
    graph = alignment.graphs[side]
    nodes = {name: graph[name] for kernel in kernels for name in kernel.nodes if name in graph}
    flops: float = sum(node.flops for node in nodes.values())
    if flops and any(not node.flops and category_of(node.op) in _PRODUCTS for node in nodes.values()):
        return None
    for kernel in kernels:
        if kernel.category in _PRODUCTS and not any(nodes[n].flops for n in kernel.nodes if n in nodes):
            sizes = kernel.shape.split("x")
            if kernel.calls is None or not all(map(str.isdecimal, sizes)):
                return None
            flops += 2 * math.prod(map(int, sizes)) * kernel.calls
    time_ms = sum(kernel.time_ms for kernel in kernels)
    return flops / time_ms / 1e9 if flops and time_ms > 0 else None


def _names(kernels: list[Kernel]) -> tuple[str, ...]:
    times: dict[str, float] = defaultdict(float)
    for kernel in kernels:
        times[kernel.name] += kernel.time_ms
    return tuple(sorted(times, key=lambda name: -times[name]))


def _largest_first(diffs: list[GroupDiff]) -> list[GroupDiff]:
    """Each under a name of its own."""
    ordered = sorted(diffs, key=lambda diff: -abs(diff.diff_ms))
    labels = group_labels.distinct([diff.group for diff in ordered], taken=[UNATTRIBUTED])
    return [
        d if d.group == label else replace(d, group=label) for d, label in zip(ordered, labels, strict=True)
    ]


def _whole_ms(places: Sequence[Places]) -> float:
    return sum(kernel.time_ms for kernel in places[0].kernels)
