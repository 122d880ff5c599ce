"""kernel_diff.csv, and the same rows in words: where each difference comes from."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from compare.analysis.groups import UNATTRIBUTED, GroupDiff
from compare.analysis.results import Analysis, Comparison, Summary
from compare.render.csv_files import Row, case_cells

KERNEL_DIFF_COLUMNS = (
    "candidate", "group", "category", "baseline_ms", "candidate_ms", "diff_ms", "diff_low_ms", "diff_high_ms",
    "verdict", "matched_by", "repeats", "shape", "baseline_tflops", "candidate_tflops", "baseline_kernels",
    "candidate_kernels", "nodes",
)  # fmt: skip
EXPANDED_COLUMNS = ("candidate", "folded_into", *KERNEL_DIFF_COLUMNS[1:])

KERNELS_SHOWN = 3
CATEGORY_NAMES = {"gemm": "GEMM", "norm": "normalization", "quantize": "quantization", "pack": "packing"}
_SEPARATOR = "; "
_LONGEST_CELL = 32_000  # characters; spreadsheets break a row at 32,767


def kernel_diff_rows(analysis: Analysis) -> Iterator[Row]:
    return (_row(comparison, group) for comparison in analysis.comparisons for group in comparison.groups)


def expanded_rows(analysis: Analysis) -> Iterator[Row]:
    """The same table with each folded row replaced by its members, so it adds up to the same."""
    for comparison in analysis.comparisons:
        for group in comparison.groups:
            for member in group.members or [group]:
                yield _row(comparison, member) | {"folded_into": group.group}


def kernels_shown(analysis: Analysis) -> int:
    count = analysis.info.settings.get("kernels_shown")
    return count if isinstance(count, int) else KERNELS_SHOWN


def top_groups(comparison: Comparison, count: int = KERNELS_SHOWN) -> list[GroupDiff]:
    """The largest changes, less those shown to be none."""
    groups = (group for group in comparison.groups if group.group != UNATTRIBUTED)
    return [group for group in groups if group.verdict != "same" and group.diff_ms][:count]


def category_rows(comparison: Comparison) -> list[GroupDiff]:
    """What the closing sentence draws on: a row for each category, with its kernels as members.

    Fusing attention moves products out of `gemm`, which saves nothing. Only aligned groups can tell, so they are
    summed instead.
    """
    rows = comparison.categories
    parts = [group for group in comparison.groups if group.group != UNATTRIBUTED]
    if parts and any(r.category == "attention" and not (r.baseline_ms and r.candidate_ms) for r in rows):
        rows = _summed([replace(part, group=part.category) for part in parts])
    else:
        parts = _summed(
            [GroupDiff(k.name, k.category, k.time_ms, 0, None, "") for k in comparison.baseline.kernels]
            + [GroupDiff(k.name, k.category, 0, k.time_ms, None, "") for k in comparison.candidate.kernels]
        )
    return [
        replace(
            row,
            group=CATEGORY_NAMES.get(row.category, row.category),
            members=tuple(part for part in parts if part.category == row.category),
        )
        for row in rows
    ]


def has_group_verdicts(comparison: Comparison) -> bool:
    """A sweep profiles each case once. Its kernels' "undecided" must not seem to dispute the case's own verdict."""
    verdicts = {row.verdict for row in (*comparison.groups, *comparison.categories)}
    return bool(verdicts & {"faster", "slower"}) or ("same" in verdicts and comparison.verdict == "same")


def in_reading_order(group: GroupDiff) -> list[GroupDiff]:
    """Its members: layers as the graph has them, and kernels by their change."""
    places = {node: place for place, node in enumerate(group.nodes)}
    return sorted(group.members, key=lambda member: places.get(member.nodes[0], 0) if member.nodes else 0)


def kernels_only_in(side: Summary, other: Summary) -> list[str]:
    """Slowest first. Empty if the other side was not profiled."""
    theirs = {kernel.name for kernel in other.kernels}
    return list(dict.fromkeys(k.name for k in side.kernels if k.name not in theirs)) if theirs else []


def _summed(rows: Sequence[GroupDiff]) -> list[GroupDiff]:
    """One row, without a verdict, for each name and category. Largest change first."""
    sums: dict[tuple[str, str], tuple[float, float]] = {}
    for row in rows:
        before, after = sums.get((row.group, row.category), (0.0, 0.0))
        sums[row.group, row.category] = before + row.baseline_ms, after + row.candidate_ms
    summed = (GroupDiff(*key, *times, None, "") for key, times in sums.items())
    return sorted(summed, key=lambda row: -abs(row.diff_ms))


def _row(comparison: Comparison, group: GroupDiff) -> Row:
    width = group.half_width_ms
    return {
        **case_cells(comparison),
        "candidate": comparison.candidate.backend,
        "group": group.group,
        "category": group.category,
        "baseline_ms": group.baseline_ms,
        "candidate_ms": group.candidate_ms,
        "diff_ms": group.diff_ms,
        "diff_low_ms": None if width is None else group.diff_ms - width,
        "diff_high_ms": None if width is None else group.diff_ms + width,
        "verdict": group.verdict,
        "matched_by": group.matched_by,
        "repeats": len(group.members) or 1 if group.matched_by == "nodes" else None,
        "shape": group.shape,
        "baseline_tflops": group.baseline_tflops,
        "candidate_tflops": group.candidate_tflops,
        "baseline_kernels": _listed(group.baseline_kernels),
        "candidate_kernels": _listed(group.candidate_kernels),
        "nodes": _listed(group.nodes),
    }


def _listed(names: Sequence[str]) -> str:
    text = _SEPARATOR.join(names)
    if len(text) <= _LONGEST_CELL:
        return text
    kept = text[:_LONGEST_CELL].split(_SEPARATOR)[:-1]
    return _SEPARATOR.join([*kept, f"and {len(names) - len(kept)} more"])
