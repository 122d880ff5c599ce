"""The smallest change that this machine can detect, from comparisons of one back end with itself."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from compare.analysis.results import Comparison
from compare.render.sentences import contention_warning

REPEATS = 3
# A change of one half-width is found half of the time. Nine times in ten takes (1.96 + 1.28) / 1.96 of it.
_NINE_IN_TEN = 1.65


@dataclass(frozen=True)
class Calibration:
    detectable_pct: float
    largest_error_pct: float  # the true change was none
    false_verdicts: int
    warning: str  # empty unless the figures are those of a busy machine


def calibrate(comparisons: Sequence[Comparison]) -> Calibration | None:
    """None if some comparison has no interval."""
    estimates = [comparison.speedup for comparison in comparisons if comparison.speedup]
    widths = [estimate.log_half_width for estimate in estimates if estimate.log_half_width is not None]
    if not widths or len(widths) < len(comparisons):
        return None
    typical_width = math.sqrt(fmean(width**2 for width in widths))
    return Calibration(
        detectable_pct=100 * math.expm1(_NINE_IN_TEN * typical_width),
        largest_error_pct=max(100 * abs(estimate.value - 1) for estimate in estimates),
        false_verdicts=sum(comparison.verdict in ("faster", "slower") for comparison in comparisons),
        warning=contention_warning(comparisons),
    )
