"""What is known of each configuration."""

import math
from dataclasses import dataclass

from compare.accuracy.limits import Limits, memory_mb
from compare.analysis import statistics
from compare.records import Measurement, Status


@dataclass(frozen=True)
class Trial:
    """One measurement of one configuration."""

    spec: str  # less its secrets
    stage: str
    status: Status
    time_ms: float | None
    rel_error: float | None
    agreement_pct: float | None
    peak_memory_mb: float | None
    objection: str  # why it cannot be chosen
    excess: float | None  # with an objection: how many times its limit the worst figure is, if it has figures

    @classmethod
    def of(cls, side: Measurement, stage: str, limits: Limits) -> "Trial":
        time_ms = statistics.time_ms(side.rounds).value if side.rounds else None
        excess = max((times for times, _ in limits.broken_by(side)), default=math.inf)
        figures = time_ms, side.rel_error, side.agreement_pct, memory_mb(side)
        return cls(
            side.backend,
            stage,
            side.status,
            *figures,
            limits.objection(side),
            excess if excess < math.inf else None,
        )

    @property
    def pace(self) -> float:
        """Its time, for ranking. A wrong side has one too, which tells whether mending it could pay."""
        return self.time_ms or math.inf
