"""What one candidate's sweep in one precision says: a rule, its losses, and the gain to expect in a model."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

from compare.analysis.results import Comparison
from compare.ops.gemm import dispatch
from compare.ops.gemm.dispatch import Derivation, Loss, Point
from compare.ops.gemm.problem import GemmProblem
from compare.triton_kernels.gemm_rule import decide


@dataclass(frozen=True)
class Prediction:
    """The GEMM time of one inference under one policy, from the isolated times and how often each occurs."""

    source: str
    precision: str
    baseline: str
    candidate: str
    policy: str
    baseline_ms: float
    gemm_ms: float
    left_out: int  # shapes that lack a time on one side

    @property
    def saved_ms(self) -> float:
        return self.baseline_ms - self.gemm_ms

    @property
    def speedup(self) -> float:
        return self.baseline_ms / self.gemm_ms


@dataclass(frozen=True)
class Conclusions:
    precision: str
    baseline: str
    candidate: str
    points: tuple[Point, ...]
    derivation: Derivation | None
    losses: dict[str, Loss]
    predictions: list[Prediction]
    starved: int  # cases that no rule was fitted to or scored on


_derive = lru_cache(maxsize=16)(dispatch.derive)  # the files, the page and the terminal all ask


def conclude(comparisons: Sequence[Comparison]) -> Conclusions:
    usable = [c for c in comparisons if (c.baseline.time or c.candidate.time) and not c.is_starved]
    points = tuple(map(_point, usable))
    derivation = _derive(points)
    losses = dict(derivation.losses) if derivation else {}
    given = [c.result.case.params["rule"] for c in usable if "rule" in c.result.case.params]
    if given and any(comparison.totals_ms for comparison in usable):
        losses["given_rule"] = dispatch.loss(points, given)
    first = comparisons[0]
    names = str(first.result.case.columns["precision"]), first.baseline.backend, first.candidate.backend
    starved = sum(comparison.is_starved for comparison in comparisons)
    return Conclusions(*names, points, derivation, losses, list(_predictions(comparisons, names)), starved)


def _point(comparison: Comparison) -> Point:
    problem = GemmProblem.of(comparison.result.case)
    baseline, candidate = (
        side.time.value if side.time else None for side in (comparison.baseline, comparison.candidate)
    )
    noise = comparison.speedup.log_half_width if comparison.speedup else None
    return Point((problem.b, problem.m, problem.n, problem.k), baseline, candidate, noise or 0.0)


def _predictions(comparisons: Sequence[Comparison], names: tuple[str, str, str]) -> Iterator[Prediction]:
    sources: dict[str, list[tuple[int, Comparison]]] = {}
    for comparison in comparisons:
        for source, count in comparison.result.case.params.get("counts", {}).items():
            sources.setdefault(source, []).append((count, comparison))
    for source, uses in sources.items():
        totals: dict[str, float] = {}
        for count, comparison in uses:
            if times := comparison.totals_ms:
                for policy, takes_candidate in _choices(comparison, times).items():
                    totals[policy] = totals.get(policy, 0.0) + count * times[takes_candidate]
        left_out = sum(comparison.totals_ms is None for _, comparison in uses)
        for policy, gemm_ms in totals.items():
            yield Prediction(source, *names, policy, totals["always_baseline"], gemm_ms, left_out)


def _choices(comparison: Comparison, times: tuple[float, float]) -> dict[str, bool]:
    params = comparison.result.case.params
    return {
        "always_baseline": False,
        "always_candidate": True,
        "baseline_above_k_2048": decide(dispatch.FOLK_RULE, *_point(comparison).sizes),
        **({"given_rule": params["rule"]} if "rule" in params else {}),
        "winner": times[1] < times[0],
    }
