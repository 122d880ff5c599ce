"""What the user asks of whatever is shipped."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from compare.analysis.metrics import metric_values
from compare.errors import InputError
from compare.measure.spec import Spec
from compare.records import Measurement
from compare.render.text import error_text


@dataclass(frozen=True)
class Limits:
    max_error: float | None = None
    min_agreement: float | None = None
    max_memory_mb: float | None = None

    def __str__(self) -> str:
        forms = "--max-error {:g}", "--min-agreement {:g}", "--max-memory {:g}"
        given = zip(forms, vars(self).values(), strict=True)
        return " and ".join(form.format(limit) for form, limit in given if limit is not None) or "the check"

    def allowing(self, spec: Spec, error_floor: float) -> Spec:
        """A --max-error above the check's own limit takes its place."""
        is_looser = spec.error_floor is None and (self.max_error or 0) > error_floor
        return replace(spec, error_floor=self.max_error) if is_looser else spec

    def require_labels(self, side: Measurement) -> None:
        if self.min_agreement is not None and side.rel_error is not None and side.agreement_pct is None:
            raise InputError("the model gives no labels or scores for --min-agreement. Use --max-error.")

    def broken_by(self, side: Measurement) -> Iterator[tuple[float, str]]:
        """How many times its limit each figure is, and that in words. One that is missing meets no limit."""
        error, agreement, memory = side.rel_error, side.agreement_pct, memory_mb(side)
        if side.status != "ok":
            yield math.inf, side.notes[0]
            return
        if error is None:
            yield math.inf, "its output was not checked against the reference"
        elif (most := self.max_error) is not None and not error <= most:
            yield error / most, f"its error, {error_text(error)}, is over {most:g}"
        if (least := self.min_agreement) is not None and not (agreement or 0) >= least:
            misses = (100 - (agreement or 0)) / max(100 - least, 1e-3)
            yield misses, f"its agreement, {agreement or 0:.4g}%, is under {least:g}%"
        if (most := self.max_memory_mb) is not None and not (memory or math.inf) <= most:
            said = f"its memory, {memory:,.0f} MB, is over {most:g} MB" if memory else "its memory is unknown"
            yield (memory or math.inf) / most, said

    def objection(self, side: Measurement) -> str:
        """Empty if it meets them."""
        return "; ".join(text for _, text in self.broken_by(side))


def memory_mb(side: Measurement) -> float | None:
    found = metric_values(side).get("peak_memory_mb")
    return found.value if found else None
