"""Fits dispatch rules to a sweep, and scores them on shapes that the fit did not see."""

import math
import random
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from compare.triton_kernels.gemm_rule import FEATURES, Split, Tree, decide, features

FOLDS = 5
MIN_SHAPES = 10
TREE_DEPTH = 3
FOLK_RULE = Split("k", 2048, at_most=True, above=False)

_MAX_THRESHOLDS = 24  # for each feature
# What a split must gain in the geometric mean over all shapes, so that the tree does not learn the noise.
_SPLIT_COST = 0.001
# Past a few tiles, m or n alone mostly stands in for the number of outputs, and misleads beyond the sweep.
_WIDE_SIDE, _WIDE_SIDE_COST = 512, 0.004
_UNUSABLE_GAIN = math.log(10)  # how hard the fit avoids a side that has no valid time

Sizes = tuple[int, int, int, int]  # b, m, n, k


@dataclass(frozen=True)
class Point:
    """One case. At least one side has a valid time."""

    sizes: Sizes
    baseline_ms: float | None
    candidate_ms: float | None
    noise: float = 0.0  # the half-width of the log speed-up

    @property
    def gain(self) -> float:
        if self.baseline_ms and self.candidate_ms:
            return math.log(self.baseline_ms / self.candidate_ms)
        return _UNUSABLE_GAIN if self.candidate_ms else -_UNUSABLE_GAIN


@dataclass(frozen=True)
class Loss:
    """The extra time against always picking the winner, over the cases that both sides ran."""

    mean_pct: float  # geometric mean: every shape weighs alike
    total_pct: float  # of the summed time: large shapes weigh more
    worst_pct: float
    unusable: int  # other cases, sent to the side that has no valid time

    @property
    def rank(self) -> tuple[int, float]:
        return self.unusable, self.mean_pct

    def is_worse_than(self, other: "Loss") -> bool:
        return self.rank > other.rank or (self.unusable, self.total_pct) > (other.unusable, other.total_pct)


@dataclass(frozen=True)
class Derivation:
    threshold: Tree
    tree: Tree
    losses: dict[str, Loss]  # by policy; held out for the two that are fitted


def derive(points: Sequence[Point]) -> Derivation | None:
    """None if too few shapes ran on both sides. The rules returned are fitted to every shape.

    One that does worse on held-out shapes than one back end throughout gives way to the next simpler one.
    """
    if len({point.sizes for point in points if point.baseline_ms and point.candidate_ms}) < MIN_SHAPES:
        return None
    fixed: dict[str, Tree] = {
        "always_baseline": False,
        "always_candidate": True,
        "baseline_above_k_2048": FOLK_RULE,
    }
    losses = {name: loss(points, [decide(tree, *p.sizes) for p in points]) for name, tree in fixed.items()}
    best = min(("always_baseline", "always_candidate"), key=lambda name: losses[name].rank)
    kept, kept_loss = fixed[best], losses[best]
    rules = []
    for name, depth in (("threshold", 1), ("tree", TREE_DEPTH)):
        held_out = loss(points, held_out_choices(points, depth))
        if held_out.is_worse_than(losses[best]):
            losses[f"rejected_{name}"] = held_out
        else:
            kept, kept_loss = fit(points, depth), held_out
        rules.append(kept)
        losses[name] = kept_loss
    return Derivation(rules[0], rules[1], losses)


def held_out_choices(points: Sequence[Point], depth: int) -> list[bool]:
    """Each case's choice by a tree fitted without its shape, in any layout or epilogue."""
    shapes = sorted({point.sizes for point in points})
    random.Random(0).shuffle(shapes)
    fold_of = {sizes: position % FOLDS for position, sizes in enumerate(shapes)}
    trees = [fit([point for point in points if fold_of[point.sizes] != fold], depth) for fold in range(FOLDS)]
    return [decide(trees[fold_of[point.sizes]], *point.sizes) for point in points]


def loss(points: Sequence[Point], choices: Sequence[bool]) -> Loss:
    chosen, best, unusable = [], [], 0
    for point, candidate in zip(points, choices, strict=True):
        time_ms = point.candidate_ms if candidate else point.baseline_ms
        if time_ms is None:
            unusable += 1
        elif point.baseline_ms and point.candidate_ms:
            chosen.append(time_ms)
            best.append(min(point.baseline_ms, point.candidate_ms))
    ratios = np.divide(chosen, best)
    factors = math.exp(np.log(ratios).mean()), sum(chosen) / sum(best), float(ratios.max())
    mean_pct, total_pct, worst_pct = (100 * (factor - 1) for factor in factors)
    return Loss(mean_pct, total_pct, worst_pct, unusable)


def fit(points: Sequence[Point], depth: int) -> Tree:
    """The best tree of at most that depth, by exhaustive search: a greedy one misses splits that pay only together."""
    values = [features(*point.sizes) for point in points]
    tests = [(name, cut) for name in FEATURES for cut in _thresholds([each[name] for each in values])]
    gains = np.array([point.gain for point in points])
    if not tests:
        return bool(gains.sum() > 0)
    above = np.array([[each[name] > cut for each in values] for name, cut in tests], dtype=float)
    costs = np.array(
        [_WIDE_SIDE_COST if name in ("m", "n") and cut > _WIDE_SIDE else _SPLIT_COST for name, cut in tests]
    )
    costs += 2 * float(np.median([point.noise for point in points])) / len(points)  # matters in a short sweep
    if depth == 1:
        costs /= 1000  # one threshold can hardly overfit; the costs only break ties
    # Equal splits go to the feature that is listed first.
    costs = len(points) * (costs + 1e-12 * np.arange(len(tests)))
    return _Search(tests, costs).best(above, gains, depth)


class _Search:
    """A tree's worth is the summed log speed-up of the shapes that it gives the candidate, less its splits' costs."""

    def __init__(self, tests: list[tuple[str, int]], costs: np.ndarray) -> None:
        self._tests = tests
        self._costs = costs

    def best(self, above: np.ndarray, gains: np.ndarray, depth: int) -> Tree:
        total = gains.sum()
        worths = self._split_worths(above, gains, depth) if depth else None
        if worths is None or worths.max() <= max(total, 0):
            return bool(total > 0)
        test = int(worths.argmax())
        low, high = (self.best(above[:, side], gains[side], depth - 1) for side in _sides(above[test]))
        return Split(*self._tests[test], low, high)

    def _split_worths(self, above: np.ndarray, gains: np.ndarray, depth: int) -> np.ndarray:
        """For each test, the worth of the best tree that starts with it."""
        total, high = gains.sum(), above @ gains
        if depth == 1:
            return np.maximum(high, 0) + np.maximum(total - high, 0) - self._costs
        if depth == 2:
            both = (above * gains) @ above.T
            return (
                self._stump_worths(both, high) + self._stump_worths(high - both, total - high) - self._costs
            )
        worths = [
            sum(self._worth(above[:, side], gains[side], depth - 1) for side in _sides(row)) for row in above
        ]
        return np.array(worths) - self._costs

    def _worth(self, above: np.ndarray, gains: np.ndarray, depth: int) -> float:
        return float(max(self._split_worths(above, gains, depth).max(), gains.sum(), 0))

    def _stump_worths(self, high: np.ndarray, totals: np.ndarray) -> np.ndarray:
        """For each row's subset, the worth of its best single split, or of none."""
        split = np.maximum(high, 0) + np.maximum(totals[:, None] - high, 0) - self._costs
        return np.maximum(split.max(axis=1), np.maximum(totals, 0))


def _sides(above: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return above == 0, above == 1


def _thresholds(values: Sequence[int]) -> list[int]:
    cuts = [_round_between(low, high) for low, high in pairwise(sorted(set(values)))]
    if len(cuts) <= _MAX_THRESHOLDS:
        return cuts
    return [cuts[round(position)] for position in np.linspace(0, len(cuts) - 1, _MAX_THRESHOLDS)]


def _round_between(low: int, high: int) -> int:
    """Their geometric mean, in as few digits as still part them: low <= it < high."""
    middle = math.isqrt(low * high)
    rounded = (round(middle, digits) for digits in range(2 - len(str(middle)), 0))
    return next((cut for cut in rounded if low <= cut < high), middle)
