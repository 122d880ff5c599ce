"""A dispatch rule. Standard library only: workers apply it inside models."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from compare.records import Json

FORMAT_VERSION = 1
# `outputs` counts the tiles and `flops` the work, so they say how a shape beyond the sweep will behave.
FEATURES = ("k", "outputs", "flops", "m", "n", "b")


def features(b: int, m: int, n: int, k: int) -> dict[str, int]:
    return {"k": k, "outputs": b * m * n, "flops": 2 * b * m * n * k, "m": m, "n": n, "b": b}


@dataclass(frozen=True)
class Split:
    feature: str
    threshold: float
    at_most: "Tree"
    above: "Tree"


Tree = Split | bool  # a leaf is True for the candidate


def decide(tree: Tree, b: int, m: int, n: int, k: int) -> bool:
    values = features(b, m, n, k)
    while isinstance(tree, Split):
        tree = tree.above if values[tree.feature] > tree.threshold else tree.at_most
    return tree


@dataclass(frozen=True)
class Rule:
    baseline: str  # back end names, such as "torch" and "triton"
    candidate: str
    device: str  # on which it was measured
    trees: dict[str, Tree]  # by precision
    specs: tuple[str, ...] = ()  # both sides in full, where a sweep wrote it

    @property
    def precisions(self) -> tuple[str, ...]:
        return tuple(self.trees)

    def prefers_candidate(self, precision: str, b: int, m: int, n: int, k: int) -> bool:
        """A precision that was not swept stays with the baseline."""
        return decide(self.trees.get(precision, False), b, m, n, k)


def tree_json(tree: Tree) -> Json | str:
    if isinstance(tree, Split):
        return vars(tree) | {"at_most": tree_json(tree.at_most), "above": tree_json(tree.above)}
    return "candidate" if tree else "baseline"


def tree_from(stored: Any) -> Tree:
    if not isinstance(stored, dict):
        if stored not in ("baseline", "candidate"):
            raise ValueError(f'a leaf is "baseline" or "candidate", not {stored!r}')
        return stored == "candidate"
    feature, threshold = stored["feature"], stored["threshold"]
    if feature not in FEATURES:
        raise ValueError(f"the feature {feature!r} is none of {', '.join(FEATURES)}")
    if type(threshold) not in (int, float) or not math.isfinite(threshold):
        raise ValueError(f"the threshold {threshold!r} is not a number")
    return Split(feature, threshold, tree_from(stored["at_most"]), tree_from(stored["above"]))


def conditions(tree: Tree) -> list[str]:
    """When the candidate is chosen: any one of these lines. Bounds on one feature are joined."""
    return [
        " and ".join(_bound(name, *pair) for name, pair in path.items()) or "always"
        for path in _paths(tree, {})
    ]


_Bounds = dict[str, tuple[float, float]]


def _paths(tree: Tree, bounds: _Bounds) -> Iterator[_Bounds]:
    if isinstance(tree, Split):
        low, high = bounds.get(tree.feature, (-math.inf, math.inf))
        at_most, above = (low, min(high, tree.threshold)), (max(low, tree.threshold), high)
        for branch, other, bound in ((tree.at_most, tree.above, at_most), (tree.above, tree.at_most, above)):
            # "A, or not A and B" is said as "A, or B".
            yield from _paths(branch, bounds if other is True else bounds | {tree.feature: bound})
    elif tree:
        yield bounds


def _bound(feature: str, low: float, high: float) -> str:
    name = {"outputs": "b*m*n", "flops": "2*b*m*n*k"}.get(feature, feature)
    if high == math.inf:
        return f"{name} > {low:,.0f}"
    return f"{name} <= {high:,.0f}" if low == -math.inf else f"{low:,.0f} < {name} <= {high:,.0f}"
