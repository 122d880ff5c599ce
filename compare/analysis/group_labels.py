"""What a group of kernels is called, and which groups are repeats of one layer."""

import re
from collections import Counter
from collections.abc import Hashable, Sequence
from functools import lru_cache
from itertools import takewhile

from compare.analysis.alignment import Group
from compare.graphs.operator_categories import category_of
from compare.graphs.table import SourceNode
from compare.records import Category, Kernel

_NUMBER = re.compile(r"\d+")
# A group is named after the first of these that it holds; failing that, after its slowest kernel.
_LEADING: tuple[Category, ...] = ("attention", "convolution", "gemm")
_LEADING_SHARE = 0.1  # of its time, under which they are not what it is about
_RANKS = {
    category: rank for rank, category in enumerate(("other", "softmax", "norm", *reversed(_LEADING)), 2)
}
_RANKS |= {"pointwise": 1}
# An operator that an export spelled out in more nodes than this is better known by its kernel: BiasGelu, not Mul.
_SPELLED_OUT = 3
_LONGEST_NAME = 60
_VIEWS = frozenset({
    "contiguous", "dropout", "expand", "permute", "reshape", "select", "slice", "squeeze", "t", "to",
    "transpose", "unsqueeze", "view",
})  # fmt: skip


def group_category(kernels: Sequence[Kernel]) -> Category:
    least_ms = _LEADING_SHARE * sum(kernel.time_ms for kernel in kernels)
    present = {kernel.category for kernel in kernels}
    has_weight = sum(kernel.time_ms for kernel in kernels if kernel.category in _LEADING) >= least_ms
    leading = (category for category in _LEADING if category in present and has_weight)
    return next(leading, None) or max(kernels, key=lambda kernel: kernel.time_ms).category


def fold_key(group: Group) -> Hashable:
    """Equal for the groups that do the same work in the same part of different layers."""
    main = main_node(group.nodes)
    work = sorted((node.op, node.gemm, node.flops) for node in group.nodes if _rank(node) > (0, 0))
    return _NUMBER.sub("*", main.scope), main.op, main.output, tuple(work), tuple(map(bool, group.places))


def main_node(nodes: Sequence[SourceNode]) -> SourceNode:
    """Of equals the last, as a run of small operators is known by where it ends."""
    return max(reversed(nodes), key=_rank)


def group_shape(group: Group) -> str:
    """MxNxK if all its products have one shape; otherwise the shape of its result."""
    if group.matched_by != "nodes":
        return group.key if group.matched_by == "shape" else ""
    products = {node.gemm for node in group.nodes if node.flops or node.gemm}
    if len(products) > 1:
        return ""
    working = [node for node in group.nodes if _rank(node) > (0, 0)] or group.nodes
    return next(iter(products), "") or working[-1].output


def node_label(groups: Sequence[Group], kernels: Sequence[Kernel], category: Category) -> str:
    """As in "12 x layer.*.intermediate.dense MatMul, 384x3072x768", for one group or several repeats."""
    first = groups[0]
    main = main_node(first.nodes)
    products = sum(bool(node.flops) for node in first.nodes)
    what = main.op if products < 2 else "attention" if category == "attention" else f"{main.op} ({products})"
    fusion = max(kernels, key=lambda kernel: len(kernel.nodes) * kernel.name.isalpha())
    if category not in _LEADING and fusion.name.isalpha() and len(fusion.nodes) > _SPELLED_OUT:
        what = fusion.name
    if place := _place([_scope(group) for group in groups]):
        what = f"{place} {what}"
    elif len(groups) == 1:
        what = f"{main.name} {what}" if main.op not in main.name else main.name
    if category not in _LEADING and any(kernel.category in _LEADING for kernel in kernels):
        what = f"{max(kernels, key=lambda kernel: kernel.time_ms).name[:_LONGEST_NAME]} beside {what}"
    count = f"{len(groups)} x " if len(groups) > 1 else ""
    return count + ", ".join(filter(None, (what, group_shape(first))))


def distinct(labels: Sequence[str], taken: Sequence[str] = ()) -> list[str]:
    seen, result = Counter(taken), []
    for label in labels:
        seen[label] += 1
        result.append(label if seen[label] == 1 else f"{label} #{seen[label]}")
    return result


def _rank(node: SourceNode) -> tuple[int, int]:
    return node.flops, _operator_rank(node.op)


@lru_cache(maxsize=1024)
def _operator_rank(op: str) -> int:
    """PyTorch's operators are not in ONNX's table, so all but its views count as "other"."""
    return 0 if op in _VIEWS else _RANKS.get(category_of(op), 0)


def _scope(group: Group) -> list[str]:
    """The module that holds all its products, or else its main node."""
    paths = [node.scope.split(".") for node in group.nodes if node.flops and node.scope]
    shared = takewhile(lambda parts: len(set(parts)) == 1, zip(*paths, strict=False))
    return [parts[0] for parts in shared] or main_node(group.nodes).scope.split(".")


def _place(scopes: list[list[str]]) -> str:
    """With a star where the repeats differ. What comes before the first list of layers says nothing."""
    parts = [names[0] if len(set(names)) == 1 else "*" for names in zip(*scopes, strict=False)]
    index = next((number for number, part in enumerate(parts) if part == "*" or part.isdecimal()), 0)
    if not index and len(parts) > 1 and parts[0] == "model":
        index = 2
    return ".".join(parts[max(index - 1, 0) :])
