"""What a history follows from run to run: the time, each metric, and how right the output is."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from compare.analysis.metrics import METRICS, metric_values
from compare.records import Measurement


@dataclass(frozen=True)
class Quantity:
    """Changes are ratios of its cost, which is positive and better when lower."""

    name: str
    unit: str
    title: str
    least_change_pct: float = 0  # of its cost
    offset: float = 0  # added to the value, where that can be 0
    lower_is_better: bool = True
    follows_time: bool = False  # a slower call raises it too
    # For one that has no timing noise, so that a single run proves a change: where a measurement keeps it.
    exact: Callable[[Measurement], float | None] | None = None

    def cost(self, value: Any) -> Any:
        return self.offset + value if self.lower_is_better else 1 / (self.offset + value)

    def value(self, cost: Any) -> Any:
        return (cost if self.lower_is_better else 1 / cost) - self.offset


TIME = Quantity("time_ms", "ms", "time")
QUANTITIES = {
    quantity.name: quantity
    for quantity in (
        # Under the offset, errors are fp32's rounding, which moves with the order of a sum.
        Quantity("rel_error", "", "output error", 50, offset=1e-5, exact=lambda side: side.rel_error),
        # With its offset, 0.5% is one point of agreement.
        Quantity("agreement_pct", "%", "agreement", 0.5, 100, False, exact=lambda side: side.agreement_pct),
        *(
            Quantity(
                metric.name,
                metric.unit,
                metric.title,
                max(metric.tolerance_pct, 100 * metric.scatter),
                lower_is_better=metric.lower_is_better,
                follows_time=metric.needs_quiet,
            )
            for metric in METRICS.values()
        ),
    )
}


def values_of(measurement: Measurement) -> dict[str, float]:
    """Each of QUANTITIES that it has."""
    exact = {name: quantity.exact(measurement) for name, quantity in QUANTITIES.items() if quantity.exact}
    sampled = {name: estimate.value for name, estimate in metric_values(measurement).items()}
    return {name: value for name, value in exact.items() if value is not None and value >= 0} | sampled
