"""Types of flag values."""

import math
from typing import Any

import click


class Number(click.ParamType):
    """A finite number above zero, or from zero. click's FloatRange lets nan through."""

    name = "number"

    def __init__(self, zero_allowed: bool = False, suffix: str = "", most: float = math.inf) -> None:
        self._most = most
        self._zero_allowed = zero_allowed
        self._suffix = suffix

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        try:
            number = float(str(value).removesuffix(self._suffix))
        except ValueError:
            number = math.nan
        if not (0 < number < math.inf or (number == 0 and self._zero_allowed)):
            least = "of 0 or more" if self._zero_allowed else "above 0"
            self.fail(f"expected a number {least}, not {value!r}.", param, ctx)
        if number > self._most:
            self.fail(f"expected at most {self._most:g}, not {value!r}.", param, ctx)
        return number


class Sizes(click.ParamType):
    """A comma-separated list of whole numbers, each `least` or more."""

    name = "list"

    def __init__(self, least: int = 1) -> None:
        self._least = least

    def convert(
        self, value: Any, param: click.Parameter | None, ctx: click.Context | None
    ) -> tuple[int, ...]:
        if isinstance(value, tuple):
            return value
        words = [word.strip() for word in str(value).split(",")]
        if not all(
            word.isascii() and word.isdigit() and len(word) < 19 and int(word) >= self._least
            for word in words
        ):
            example = "1 or 1,64" if self._least else "0 or 0,2"
            self.fail(
                f"expected whole numbers of {self._least} or more, such as {example}, not {value!r}.",
                param,
                ctx,
            )
        return tuple(int(word) for word in words)


class MetricLimit(click.ParamType):
    name = "limit"

    def convert(
        self, value: Any, param: click.Parameter | None, ctx: click.Context | None
    ) -> tuple[str, float]:
        from compare.analysis.metrics import METRICS

        if isinstance(value, tuple):
            return value
        written, equals, percent = str(value).partition("=")
        name = written.strip().lower().replace("-", "_")
        if name not in METRICS or not equals:
            self.fail(f"expected METRIC=PCT with one of {', '.join(METRICS)}, not {value!r}.", param, ctx)
        return name, PERCENT.convert(percent.strip(), param, ctx)


SECONDS = Number(suffix="s")
PERCENT = Number(zero_allowed=True, suffix="%")
SHARE = Number(zero_allowed=True, suffix="%", most=100)
SIZES = Sizes()
NUMBERS = Sizes(least=0)
METRIC_LIMIT = MetricLimit()
