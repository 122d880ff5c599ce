"""Which nodes of two different graphs of a model do the same work."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import groupby, product

from compare.graphs.table import SourceNode

Tie = tuple[list[str], list[str]]  # names in the first graph, and in the second


def names_agree(first: Sequence[SourceNode], second: Sequence[SourceNode]) -> bool:
    """Two exports can both have a MatMul_30 and mean different nodes, so most of the smaller must agree."""
    one, other = ({(node.name, node.op, node.scope) for node in graph} for graph in (first, second))
    return 2 * len(one & other) >= min(len(one), len(other))


def unshared_runs(graph: Sequence[SourceNode], other: Sequence[SourceNode]) -> list[list[str]]:
    """Each unbroken run of nodes of one module that `other` lacks: what an edit added or took away."""
    shared = {node.name for node in other}
    runs = groupby(graph, lambda node: None if node.name in shared else node.scope)
    return [[node.name for node in run] for scope, run in runs if scope is not None]


def ties_by_scope(first: Sequence[SourceNode], second: Sequence[SourceNode]) -> list[Tie]:
    """Exports of one model differ in their nodes, but visit the same modules in the same order.

    A module's own nodes are split where it calls another module, so that the two residual additions of a
    layer stay apart. A module that only one graph has, such as a dropout or a batch normalization that was
    folded away, belongs with the nodes before it. If it holds a product, that was fused under the name of
    what follows, and belongs there.
    """
    readings = product(*(([node.scope for node in graph], _without_root(graph)) for graph in (first, second)))
    scopes = max(readings, key=lambda pair: len(set(pair[0]) & set(pair[1])))
    shared = set(scopes[0]) & set(scopes[1]) - {""}
    if 2 * len(shared) < min(len(set(side)) for side in scopes):
        return []
    visits = [_visits(graph, side, shared) for graph, side in zip((first, second), scopes, strict=True)]
    return [tie for scope in visits[0] if scope in visits[1] for tie in _pair(*(v[scope] for v in visits))]


def _without_root(graph: Sequence[SourceNode]) -> list[str]:
    """An exporter may wrap a model under a name of its own. The outermost module itself becomes a dot."""
    paths = [node.scope.partition(".") for node in graph]
    roots = Counter(root for root, _, _ in paths if root)
    wrapper = max(roots, key=roots.__getitem__, default=None)
    return [(rest or ".") if root == wrapper else root + dot + rest for root, dot, rest in paths]


_Visits = list[tuple[str, list[str]]]  # the module visited before, and the nodes


def _visits(graph: Sequence[SourceNode], scopes: list[str], shared: set[str]) -> dict[str, _Visits]:
    visits: dict[str, _Visits] = defaultdict(list)
    current, waiting = "", []
    for node, scope in zip(graph, scopes, strict=True):
        if scope in shared and scope != current:
            visits[scope].append((current, []))
            current = scope
        waiting.append(node.name)
        if scope in shared or (current and len(waiting) == 1 and not node.flops):
            visits[current][-1][1].extend(waiting)
            waiting.clear()
    return visits


def _pair(first: _Visits, second: _Visits) -> list[Tie]:
    if len(first) == len(second):
        return [(one, other) for (_, one), (_, other) in zip(first, second, strict=True)]
    # An optimiser removed or moved a visit. Those that follow the same module still pair; the rest go together.
    common = {before for before, _ in first} & {before for before, _ in second}
    ties: dict[str | None, Tie] = defaultdict(lambda: ([], []))
    for side, visits in enumerate((first, second)):
        for before, names in visits:
            ties[before if before in common else None][side].extend(names)
    return [tie for tie in ties.values() if all(tie)]
