"""Sweeps of single ops: rates against the device's ceilings, and wins and losses over many cases."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from statistics import geometric_mean

from compare.analysis.results import Comparison, Summary

# The ceilings are measurements too, so a rate a little above one is no surprise.
_IMPOSSIBLE_SHARE = 1.15


@dataclass(frozen=True)
class Rates:
    tflops: float  # tera-operations for integers
    gbps: float
    ceiling_tflops: float | None
    ceiling_gbps: float | None
    from_cache: bool  # its operands were not rotated out of the cache, so memory does not bound it

    @property
    def intensity(self) -> float:
        """Operations for each byte."""
        return 1e3 * self.tflops / self.gbps

    @property
    def shares(self) -> dict[str, float]:
        """Of each ceiling. The larger is the share of the roofline, and names the bound."""
        pairs = {"compute": (self.tflops, self.ceiling_tflops), "memory": (self.gbps, self.ceiling_gbps)}
        return {name: rate / ceiling for name, (rate, ceiling) in pairs.items() if rate and ceiling}

    @property
    def roofline_share(self) -> float | None:
        return max(self.shares.values(), default=None)

    @property
    def bound(self) -> str | None:
        return max(self.shares, key=self.shares.__getitem__, default=None)

    @property
    def warning(self) -> str:
        for name, share in self.shares.items():
            if share > _IMPOSSIBLE_SHARE and not (name == "memory" and self.from_cache):
                return f"its rate is {share:.0%} of the {name} ceiling measured on this device, so doubt one of the two"
        return ""


def rates_of(summary: Summary) -> Rates | None:
    """From the facts that OpWorkload records."""
    facts = summary.measurement.facts
    if summary.time is None or "bytes" not in facts:
        return None
    time_ms, ceilings = summary.time.value, facts.get("ceilings", {})
    return Rates(
        facts["flops"] / time_ms / 1e9,
        facts["bytes"] / time_ms / 1e6,
        ceilings.get("tflops"),
        ceilings.get("gbps"),
        from_cache=facts.get("cache") != "rotated",
    )


def floor_ms(summary: Summary) -> float | None:
    """The larger of its bytes over the device's bandwidth, and its operations over the compute ceiling."""
    rates = rates_of(summary)
    if summary.time is None or rates is None or rates.roofline_share is None:
        return None
    return summary.time.value * rates.roofline_share


def floor_multiple(summary: Summary) -> float | None:
    """How far it is from the device's limit: its time over its floor."""
    floor = floor_ms(summary)
    return summary.time.value / floor if summary.time and floor else None


@dataclass(frozen=True)
class Tally:
    """One candidate against the baseline, over many cases."""

    verdicts: Counter[str]
    speedups: list[tuple[float, str]]  # with the case's name, of the cases that both ran, slowest first
    total_speedup: float | None  # of their summed times

    @property
    def geometric_mean(self) -> float:
        return geometric_mean(speedup for speedup, _ in self.speedups)


def tally(comparisons: Iterable[Comparison]) -> Tally:
    verdicts: Counter[str] = Counter()
    speedups, baseline_ms, candidate_ms = [], 0.0, 0.0
    for comparison in comparisons:
        verdicts[comparison.verdict] += 1
        if totals := comparison.totals_ms:
            speedups.append((totals[0] / totals[1], comparison.result.case.name))
            baseline_ms, candidate_ms = baseline_ms + totals[0], candidate_ms + totals[1]
    return Tally(verdicts, sorted(speedups), baseline_ms / candidate_ms if speedups else None)


def by_precision_and_candidate(comparisons: Iterable[Comparison]) -> dict[tuple[str, str], list[Comparison]]:
    groups: dict[tuple[str, str], list[Comparison]] = {}
    for comparison in comparisons:
        precision = str(comparison.result.case.columns.get("precision", ""))
        groups.setdefault((precision, comparison.candidate.backend), []).append(comparison)
    return groups
