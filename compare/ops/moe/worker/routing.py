"""Seeded routes, the same for every back end and device. Workers use it too."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from compare.ops.moe.problem import MoeProblem

_DRAWS_AT_ONCE = 1 << 22


@dataclass(frozen=True)
class Routes:
    ids: np.ndarray  # int32 [tokens, topk]; a token's experts all differ
    weights: np.ndarray  # fp32 [tokens, topk]; a token's weights add up to 1

    @property
    def touched(self) -> np.ndarray:
        return np.unique(self.ids)

    def shifted(self, turn: int, experts: int) -> np.ndarray:
        """The ids with other experts in the same roles, so that a call does not find its weights in the cache."""
        touched = self.touched
        order = np.concatenate([touched, np.setdiff1d(np.arange(experts), touched)])
        stand_in = np.empty(experts, np.int32)
        stand_in[order] = np.roll(order, -turn * len(touched))
        return stand_in[self.ids]


def routes_of(problem: MoeProblem) -> Routes:
    return _draw(problem.tokens, problem.experts, problem.topk, problem.routing, problem.seed)


@lru_cache(maxsize=2)
def _draw(tokens: int, experts: int, topk: int, routing: str, seed: int) -> Routes:
    """Skewed routing follows Zipf's law: the n-th most popular expert is drawn 1/n as often as the first."""
    generator = np.random.default_rng(seed)
    rarity = generator.permutation(experts) + 1.0 if routing == "skewed" else np.ones(experts)
    ids = np.empty((tokens, topk), np.int32)
    step = max(1, _DRAWS_AT_ONCE // experts)
    for start in range(0, tokens, step):
        # The first k to arrive in a race of exponential clocks are a weighted draw without replacement.
        arrivals = generator.standard_exponential((min(step, tokens - start), experts)) * rarity
        ids[start : start + step] = np.argsort(arrivals, axis=1)[:, :topk]
    # No weight is near zero, so that the check sees any expert that is left out.
    weights = generator.uniform(0.6, 1.4, (tokens, topk))
    return Routes(ids, (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32))
