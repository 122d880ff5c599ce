"""Numbers and names as people read them."""

import math
import re
import shlex
from collections.abc import Sequence

from compare.analysis.statistics import Estimate

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")


def printable(text: str) -> str:
    """Names come from models and logs: no control character of theirs may reach a terminal or a font."""
    return _CONTROL.sub(lambda found: " " if found[0].isspace() else "\ufffd", text)


def shortened(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 1] + "…"


def significant(value: float, digits: int = 3) -> str:
    if value == 0 or not math.isfinite(value):
        return f"{value:g}"
    return f"{value:.{max(digits - 1 - math.floor(math.log10(abs(value))), 0)}f}"


def time_unit(ms: float) -> tuple[str, float]:
    """The unit that suits a time, and how many of it make a millisecond."""
    if abs(ms) >= 1000:
        return "s", 1e-3
    return ("µs", 1e3) if 0 < abs(ms) < 0.1 else ("ms", 1.0)


def duration(ms: float) -> str:
    unit, per_ms = time_unit(ms)
    return f"{significant(ms * per_ms)} {unit}"


def signed_duration(ms: float) -> str:
    return ("+" if ms > 0 else "") + duration(ms)


def ratio(value: float) -> str:
    return (
        f"{value:.3f}x" if 0.9 < value < 1.1 else f"{significant(value)}x" if value < 1e6 else f"{value:.2g}x"
    )


def ratio_range(estimate: Estimate) -> str:
    if estimate.low is None or estimate.high is None:
        return ""
    return f"{ratio(estimate.low)} to {ratio(estimate.high)}"


def plus_minus(estimate: Estimate) -> str:
    if estimate.log_half_width is None:
        return ""
    return f"±{significant(100 * math.expm1(min(estimate.log_half_width, 20)), 2)}%"


def error_text(rel_error: float) -> str:
    return f"{rel_error:.2g}" if rel_error >= 0.01 or rel_error == 0 else f"{rel_error:.1e}"


def command_line(command: Sequence[str]) -> str:
    return printable(shlex.join(command))
